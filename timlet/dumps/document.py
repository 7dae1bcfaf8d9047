"""Gather what the report shows, and fill its template. This needs the extra `report`."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import count
from typing import Any

import jinja2
import numpy as np

from timlet.dumps import charts
from timlet.dumps import charts as pictures
from timlet.dumps.arrays import ArraySummary, histogram
from timlet.dumps.heads import confusion_of, worst_samples
from timlet.dumps.history import Epoch, epochs_of, events_of, final_test
from timlet.dumps.inspection import inspect
from timlet.dumps.order import INPUT
from timlet.io.best import best_step, ended_by_early_stopping
from timlet.io.stored import Stored
from timlet.support.messages import printable, shape_text

_LAYERS_DRAWN = 200
_CLASSES_IN_TABLE = 30
_WORST_SAMPLES = 12
_BINS = 40


def render(stored: Stored) -> str:
    found, epochs = inspect(stored), epochs_of(stored)
    summaries = {array.name: array for array in found.arrays}
    resumes = sorted({event["step"] for event in events_of(stored.run, "resume")})
    marks, best = _epochs_at(resumes, epochs), _epoch_ended_on(stored, epochs)
    worst, confusion = worst_samples(stored, _WORST_SAMPLES), confusion_of(stored)
    heat_map = None
    if confusion and len(confusion.classes) > _CLASSES_IN_TABLE:
        shares = confusion.counts / np.maximum(1, confusion.counts.sum(axis=1, keepdims=True))
        heat_map = pictures.picture(shares, (0, 1), "Blues", longest_side=len(shares))
    boxes, edges = diagram(found.network["input_shape"], found.layers)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(resources.files(__package__).joinpath("page.html").read_text("utf-8")).render(
        found=found,
        place=path.resolve().name if (path := stored.run or stored.path) else "",
        step=stored.step,
        epochs=epochs,
        scores=_scores(stored, best or (epochs[-1] if epochs else {})),
        best=best,
        resumes=resumes,
        curves={metric: url for metric in ("cost", "accuracy") if (url := charts.curve(epochs, metric, marks))},
        confusion=confusion,
        heat_map=heat_map,
        worst=list(zip(worst, pictures.sample_pictures(stored, [score.sample for score in worst]), strict=True)),
        filters=pictures.first_filters(stored),
        boxes=boxes,
        edges=edges,
        layers=[_layer(stored, layer, summaries) for layer in found.layers[:_LAYERS_DRAWN]],
    )


def _epoch_ended_on(stored: Stored, epochs: Sequence[Epoch]) -> Epoch | None:
    """The best, where early stopping ended the run: those weights are tested, and the run stands for them."""
    if not ended_by_early_stopping(stored.manifest):
        return None
    step = best_step(stored.manifest, stored.place)
    return next((epoch for epoch in epochs if epoch.get("step") == step), None)


def _scores(stored: Stored, epoch: Epoch) -> dict[str, float]:
    """The epoch's, and the test split's once `fit` has ended."""
    latest = epoch | {f"test_{key}": value for key, value in final_test(stored).items()}
    columns = (f"{split}_{metric}" for metric in ("accuracy", "cost") for split in ("test", "validation", "train"))
    return {column.replace("_", " "): latest[column] for column in columns if isinstance(latest.get(column), float)}


def _layer(stored: Stored, layer: dict[str, Any], summaries: dict[str, ArraySummary]) -> dict[str, Any]:
    output = f"{layer['name']}/feature_map"
    shown = dict.fromkeys(layer["weights"], "weights") | {output: "output"}
    shown |= {f"{name}_gradient": "gradient" for name in layer["weights"][:1]}
    histograms = []
    for name, role in shown.items():
        if (summary := summaries.get(name)) and summary.min is not None:
            counted = histogram(stored.arrays[name], summary, _BINS)
            histograms.append((stored.arrays[name].slot, summary, charts.bars(counted, charts.COLOURS[role])))
    return layer | {"histograms": histograms, "maps": pictures.feature_maps(stored.arrays.get(output))}


def _epochs_at(steps: Sequence[int], epochs: Sequence[Epoch]) -> list[float]:
    """Where steps fall on the axis of epochs."""
    ends = [0, *(epoch.get("step", 0) for epoch in epochs)]
    return [float(np.interp(step, ends, np.arange(len(ends)))) for step in steps if 0 <= step <= ends[-1]]


def _as_text(value: Any) -> Any:
    """Escaping takes care of HTML. This spells out the control characters, which can hide or reorder text."""
    if isinstance(value, float):
        return f"{value:.3g}"
    return (
        value if hasattr(value, "__html__") or not isinstance(value, str) or value.isprintable() else printable(value)
    )


@dataclass(frozen=True)
class Box:
    name: str
    type: str
    shape: str
    has_weights: bool


@dataclass(frozen=True)
class Edge:
    """From one row to another. Lane 0 runs straight down."""

    start: int
    end: int
    lane: int


def diagram(input_shape: Sequence[int], layers: Sequence[dict[str, Any]]) -> tuple[list[Box], list[Edge]]:
    boxes = [Box(INPUT, "", shape_text(input_shape), False)]
    boxes += [Box(t["name"], t["type"], shape_text(t["output_shape"]), bool(t["weights"])) for t in layers]
    rows = {box.name: row for row, box in enumerate(boxes)}
    edges = []
    busy_until: dict[int, int] = {}
    for end, layer in enumerate(layers, start=1):
        for start in (rows[source] for source in layer.get("inputs", ()) if source in rows):
            lane = 0 if start == end - 1 else next(lane for lane in count(1) if busy_until.get(lane, -1) <= start)
            busy_until[lane] = end
            edges.append(Edge(start, end, lane))
    return boxes, edges
