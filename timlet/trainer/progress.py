"""Where a run stands in its data, what each finished epoch scored, and what has come of the scores."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count
from typing import Annotated, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.io import Record, Snapshot
from timlet.io.level1 import Best, Counter
from timlet.network.graph import TRAINER
from timlet.trainer.schedules import Wait
from timlet.version import NUMERICS

_HISTORY = f"{TRAINER}/history"
_EMPTY = -1  # in the history, unless a figure is that. NaN would look like a fault to whoever scans a dump for one.


COLUMNS = "epoch", "step", "train_cost", "train_accuracy", "validation_cost", "validation_accuracy", "learning_rate"


class Epoch(tuple[Any, ...]):
    """One row of metrics.csv, as a named tuple. Every run has the `COLUMNS`, and heads and metrics add theirs.

    The training figures are means over the epoch's steps, and the rate is its last step's.
    """

    _fields: tuple[str, ...]

    def __new__(cls, values: Iterable[Any], columns: tuple[str, ...] = COLUMNS) -> Self:
        row = super().__new__(cls, values)
        row._fields = columns
        return row

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"an epoch has no {name}")
        return self[self._fields.index(name)]

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self, strict=True))

    def __repr__(self) -> str:
        return f"Epoch({', '.join(f'{name}={value!r}' for name, value in self._asdict().items())})"


def columns_with(metrics: Iterable[str]) -> tuple[str, ...]:
    """The columns of a history that has these further figures for both splits."""
    metrics = list(metrics)
    return *COLUMNS, *(f"{split}_{metric}" for split in ("train", "validation") for metric in metrics)


class _Counts(msgspec.Struct):
    """The keys of [state] that a `Progress` doesn't hold as they are."""

    step: Counter
    epoch: Counter
    metrics: list[str]  # the columns of the history
    empty_cell: float = _EMPTY


class Unfinished(msgspec.Struct):
    """A step whose update is made, while its callbacks, and the end of its epoch, are still to come."""

    cost: float
    learning_rate: float
    is_torn: bool = False  # they were cut short once, and what they had changed by then could not all be undone


class Progress(msgspec.Struct):
    """The [state] table. The first checkpoints of format 1 lack the keys that have a default."""

    position: Counter  # samples done in this epoch
    cost_sum: float
    accuracy_sum: float
    origin_digest: str  # see TrainingState.origin
    data_digest: str  # of the training samples, once `fit` has seen them
    validation_digest: str
    numerics: Counter = 1
    epoch_samples: Counter = 0
    rate_scale: Annotated[float, msgspec.Meta(ge=0)] = 1.0  # what plateaus and callbacks have made of the rate
    best: Best | None = None
    plateau: Wait | None = None
    early_stopping: Wait | None = None
    stopped_by: str = ""
    ends_on_best: bool | None = None  # the epochs have run out here, before the patience of early stopping did
    unfinished: Unfinished | None = None
    changes: list[str] = []  # whatever made a resume other than exact
    code: dict[str, str] = {}  # a digest of each of the user's own classes and functions
    callbacks: dict[str, dict[str, Any]] = {}
    metric_sums: dict[str, float] = {}  # as `cost_sum`, for any further figures
    history: list[Any] = []  # each an Epoch

    @classmethod
    def start(cls) -> Self:
        return cls(0, 0.0, 0.0, "", "", "", NUMERICS)

    @property
    def epoch(self) -> int:
        """How many are finished."""
        return len(self.history)

    def add_step(self, samples: int, cost_sum: float, accuracy_sum: float, others: Mapping[str, float]) -> None:
        self.position += samples
        self.ends_on_best = None
        self.cost_sum += cost_sum
        self.accuracy_sum += accuracy_sum
        if others:
            self.metric_sums = {name: self.metric_sums.get(name, 0.0) + more for name, more in others.items()}

    def add_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        self.position, self.cost_sum, self.accuracy_sum, self.metric_sums = 0, 0.0, 0.0, {}

    def widen_history(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Give each epoch these columns, and then any of metrics that are no longer asked for. Returns them all."""
        names = tuple(dict.fromkeys([*columns, *(self.history[0]._fields if self.history else ())]))
        self.history = [Epoch(map(row._asdict().get, names), names) for row in self.history]
        return names

    def forget_scores(self) -> None:
        """For when later scores can't be compared with those so far."""
        self.best = self.plateau = self.early_stopping = None

    def table(self, step: int, columns: Sequence[str], **instead: Any) -> dict[str, Any]:
        keys = msgspec.to_builtins(msgspec.structs.replace(self, history=[], **instead))
        keys = {key: value for key, value in keys.items() if value not in (None, "", [], {}) or key.endswith("digest")}
        if (empty := self._empty_cell()) != _EMPTY:
            keys["empty_cell"] = empty
        return {"step": step, "epoch": self.epoch, **keys, "metrics": list(columns)}

    def records(self, columns: Sequence[str]) -> dict[str, Record]:
        empty = self._empty_cell()
        rows = [[empty if value is None else value for value in row] for row in self.history]
        history = np.array(rows, np.float64).reshape(self.epoch, len(columns))
        return {_HISTORY: Record(history, 3, ("epochs", "metrics"))}

    def _empty_cell(self) -> int:
        taken = set(chain.from_iterable(self.history))
        return next(mark for mark in count(_EMPTY, -1) if mark not in taken)

    @classmethod
    def from_snapshot(cls, snapshot: Snapshot) -> Self:
        if "state" not in snapshot.manifest:
            raise TimletError(f"{snapshot.place}: it holds a trace but no training state, so it can't resume")
        try:
            counts = msgspec.convert(snapshot.manifest["state"], _Counts)
            progress = msgspec.convert(snapshot.manifest["state"], cls)
        except msgspec.ValidationError as error:
            raise TimletError(f"{snapshot.place}: [state]: {error}") from error
        if not set(COLUMNS[:3]) <= set(counts.metrics):
            raise TimletError(f"{snapshot.place}: [state]: metrics must include {', '.join(COLUMNS[:3])}")
        rows = snapshot.array(_HISTORY, (counts.epoch, len(counts.metrics)))
        progress.history = _history(dict(zip(counts.metrics, rows.T, strict=True)), counts.empty_cell, snapshot)
        return progress


def _history(stored: dict[str, NDArray[Any]], empty: float, snapshot: Snapshot) -> list[Epoch]:
    counts = np.array([stored["epoch"], stored["step"]])
    if not (np.abs(counts) <= 2**53).all():
        raise TimletError(f"{snapshot.place}: {_HISTORY} holds an epoch or a step that is not a whole number")
    names = (*COLUMNS, *(name for name in stored if name not in COLUMNS))
    figures = np.array([stored.get(name, np.full(counts.shape[1], empty)) for name in names[2:]])
    columns = counts.astype(np.int64).tolist() + np.where(figures == empty, None, figures).tolist()  # type: ignore[call-overload]
    return [Epoch(row, names) for row in zip(*columns, strict=True)]
