"""A run's epochs, and what `fit` gives back, with the tables and the plot that a notebook shows."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, needs_extra, suggest
from timlet.io.level1 import Best
from timlet.network import Evaluation
from timlet.support.annotations import MaybeNone
from timlet.support.messages import counted
from timlet.support.notebook import html_table, is_notebook
from timlet.trainer.progress import COLUMNS, Epoch

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SPLITS = "train", "validation"
_ROWS_AT_EACH_END = 10
_CHARTS_ACROSS = 3


class History(list[Epoch]):
    """A list with an `Epoch` for each row of metrics.csv."""

    def to_frame(self) -> "pd.DataFrame":
        """A data frame by epoch, without the columns that are empty."""
        import pandas as pd  # slow to import

        columns = self._filled_columns() or list(COLUMNS)
        return pd.DataFrame([epoch._asdict() for epoch in self], columns=columns).set_index("epoch")

    def plot(self, *metrics: str) -> "Figure":
        """A matplotlib figure with a chart for each metric, such as "learning_rate". By default, each score."""
        with needs_extra("report"):
            from matplotlib.figure import Figure
            from matplotlib.ticker import MaxNLocator

        if not self:
            raise TimletError("no epoch is finished, so there is nothing to plot")
        columns = self._filled_columns()
        scores = list(dict.fromkeys(name.partition("_")[2] for name in columns if name.startswith(_SPLITS)))
        shown = metrics or scores
        across = min(len(shown), _CHARTS_ACROSS)
        down = -(-len(shown) // across)
        figure = Figure(figsize=(4.2 * across, 2.8 * down), layout="constrained")
        for number, metric in enumerate(shown, start=1):
            if metric not in (*scores, *columns):
                raise TimletError(f"the history has no {metric!r}; {suggest(metric, [*scores, 'learning_rate'])}")
            axes = figure.add_subplot(down, across, number, xlabel="epoch")
            axes.set_title(metric, parse_math=False)
            for label, column in ({split: f"{split}_{metric}" for split in _SPLITS} | {"": metric}).items():
                if column in columns:
                    values = [getattr(epoch, column) for epoch in self]
                    axes.plot(range(1, len(self) + 1), values, label=label, marker=".", color=_colour(label))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if metric in scores:
                axes.legend(frameon=False)
        if is_notebook():
            _let_notebook_draw()
        return figure

    def _filled_columns(self) -> list[str]:
        columns = self[0]._fields if self else ()
        return [name for name in columns if any(getattr(epoch, name) is not None for epoch in self)]

    def _repr_html_(self) -> str:
        columns = self._filled_columns()
        rows = [[getattr(epoch, name) for name in columns] for epoch in self]
        if len(rows) > 2 * _ROWS_AT_EACH_END:
            rows[_ROWS_AT_EACH_END:-_ROWS_AT_EACH_END] = [["..."] * len(columns)]
        return html_table(columns, rows, text_columns=0)

    def __repr__(self) -> str:
        return f"<History of {counted(len(self), 'epoch')}{f', ending in {self[-1]!r}' if self else ''}>"


def _colour(split: str) -> str:
    return "C1" if split == "validation" else "C0"


def _let_notebook_draw() -> None:
    """A notebook shows a figure as a picture only once pyplot has loaded its back end."""
    from matplotlib import pyplot

    pyplot.close(pyplot.figure())


@dataclass(frozen=True, repr=False)
class FitResult:
    """`history` has every epoch of the run, also those before a resume.

    `test` is None without a test split, and `best` without a validation split.
    `held_out` has the positions, among the given training samples, of those that were held out to validate on.
    """

    step: int
    history: History
    test: Evaluation | MaybeNone
    run_dir: str | None
    best: Best | MaybeNone = None
    stopped_early: bool = False
    held_out: NDArray[np.intp] = field(default_factory=lambda: np.empty(0, np.intp), compare=False)

    def __repr__(self) -> str:
        parts = [f"{counted(len(self.history), 'epoch')} and {counted(self.step, 'step')}"]
        parts += ["stopped early"] if self.stopped_early else []
        parts += [f"best score {self.best.score:.4g} at epoch {self.best.epoch}"] if self.best else []
        parts += [f"test {self.test.scores_text()}"] if self.test else []
        return f"<FitResult{f' of {self.run_dir}' if self.run_dir else ''}: {'; '.join(parts)}>"
