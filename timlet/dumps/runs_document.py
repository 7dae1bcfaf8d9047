"""The report of a folder of runs: their table, and their curves on shared axes. This needs the extra `report`."""

from collections.abc import Sequence
from itertools import cycle, product

from timlet.dumps import charts
from timlet.dumps.document import fill_template
from timlet.dumps.run_table import Run, RunTable

_STYLES = "solid", "dashed", "dotted"  # of a line: the same words in matplotlib and in CSS


def render_runs(name: str, table: RunTable) -> str:
    pens = cycle((str(colour), style) for style, colour in product(_STYLES, charts.LINE_COLOURS))
    drawn = list(zip(table.runs, pens, strict=False))
    curves = {
        column: charts.overlay(
            [([epoch.get(column) for epoch in run.epochs], *pen) for run, pen in drawn],
            column.endswith(("_cost", "_rate")),
        )
        for column in _columns_to_draw(table.runs)
    }
    return fill_template(
        "runs.html",
        title=name,
        columns=table.columns(),
        settings=table.settings,
        pens=[pen for _, pen in drawn],
        curves=curves,
    )


def _columns_to_draw(runs: Sequence[Run]) -> list[str]:
    """Each metric's validation curves beside its training curves, and the rate if any run changed its own."""
    known = dict.fromkeys(column for run in runs for epoch in run.epochs for column in epoch)
    metrics = dict.fromkeys(
        column.partition("_")[2] for column in known if column.startswith(("train_", "validation_"))
    )
    columns = [f"{split}_{metric}" for metric in metrics for split in ("validation", "train")]
    if any(len({epoch.get("learning_rate") for epoch in run.epochs}) > 1 for run in runs):
        columns.append("learning_rate")
    return [column for column in columns if column in known]
