"""Gather what the report shows, and fill its template. This needs the extra `report`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

import jinja2
import numpy as np

from timlet.dumps import charts
from timlet.dumps.arrays import ArraySummary, histogram
from timlet.dumps.graph import Head, heads_of, inputs_of
from timlet.dumps.heads import confusion_of, scores_on_test
from timlet.dumps.history import Epoch, epochs_of, final_test
from timlet.dumps.inspection import inspect
from timlet.dumps.review import RankingCurve, doubted_labels, ranking_curves
from timlet.dumps.sample_charts import worst_drawn
from timlet.io.runs import events_of
from timlet.io.snapshot import Snapshot, best_step, ended_by_early_stopping
from timlet.support.messages import printable, shape_text

_LAYERS_DRAWN = 200
_CLASSES_IN_TABLE = 30
_WORST_SAMPLES = 12
_BINS = 40
_METRICS = ("cost", "accuracy")
Column: TypeAlias = Callable[[str, str], str]  # the history's name for a split's metric


def render(stored: Snapshot) -> str:
    found, epochs = inspect(stored), epochs_of(stored)
    summaries = {array.name: array for array in found.arrays}
    resumes = sorted({event["step"] for event in events_of(stored.run, "resume")})
    marks, best = _epochs_at(resumes, epochs), _epoch_ended_on(stored, epochs)
    heads = heads_of(stored)
    overall = _metrics_of(stored) if len(heads) == 1 else ("cost",)  # of several, each head shows its own accuracy
    scored_epoch = best or (epochs[-1] if epochs else {})
    boxes, edges = _diagram(inputs_of(found.network), found.layers)
    return fill_template(
        "page.html",
        title=found.network.get("name"),
        found=found,
        place=path.resolve().name if (path := stored.run or stored.path) else "",
        step=stored.step,
        epochs=epochs,
        scores=_scores(scored_epoch, final_test(stored), _overall, overall),
        best=best,
        resumes=resumes,
        curves=_curves(epochs, marks, _overall, overall),
        heads=[_head(stored, head, epochs, scored_epoch, marks) for head in heads],
        filters=charts.first_filters(stored),
        boxes=boxes,
        edges=edges,
        layers=[_layer(stored, layer, summaries) for layer in found.layers[:_LAYERS_DRAWN]],
    )


def fill_template(name: str, /, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("timlet.dumps", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name).render(values)


def _epoch_ended_on(stored: Snapshot, epochs: Sequence[Epoch]) -> Epoch | None:
    """The best epoch, of a finished run with early stopping: those weights are tested, and the run stands for them."""
    if not ended_by_early_stopping(stored.manifest):
        return None
    step = best_step(stored.manifest, stored.place)
    return next((epoch for epoch in epochs if epoch.get("step") == step), None)


def _metrics_of(stored: Snapshot) -> list[str]:
    """The figures that a head may have in the history."""
    asked = stored.manifest.get("training", {}).get("metrics")
    entries = asked if isinstance(asked, list) else []
    return [*_METRICS, *(str(each.get("function") if isinstance(each, dict) else each) for each in entries)]


def _overall(split: str, metric: str) -> str:
    return f"{split}_{metric}"


def _scores(epoch: Epoch, test: dict[str, Any], column: Column, metrics: Sequence[str]) -> dict[str, float]:
    """The epoch's scores, and the test split's once `fit` has ended."""
    scores = {}
    if isinstance(test.get("metrics"), dict):
        test = test | test["metrics"]
    for metric in reversed(metrics):
        scores[f"test {metric}"] = test.get(metric)
        scores |= {f"{split} {metric}": epoch.get(column(split, metric)) for split in ("validation", "train")}
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def _curves(epochs: Sequence[Epoch], marks: Sequence[float], column: Column, metrics: Sequence[str]) -> dict[str, str]:
    curves = {}
    for metric in metrics:
        if url := charts.curve(epochs, {split: column(split, metric) for split in ("train", "validation")}, marks):
            curves[metric] = url
    return curves


def _head(
    stored: Snapshot, head: Head, epochs: Sequence[Epoch], epoch: Epoch, marks: Sequence[float]
) -> dict[str, Any]:
    """What the page shows of one head. A lone head's scores and curves are the network's, which it shows already."""
    (is_validation, worst), confusion = worst_drawn(stored, head, _WORST_SAMPLES), confusion_of(stored, head)
    heat_map, metrics = None, _metrics_of(stored)
    if confusion and len(confusion.classes) > _CLASSES_IN_TABLE:
        shares = confusion.counts / np.maximum(1, confusion.counts.sum(axis=1, keepdims=True))
        heat_map = charts.picture(shares, (0, 1), "Blues", longest_side=len(shares))
    return {
        "name": head.name,
        "scores": {} if head.is_alone else _scores(epoch, scores_on_test(stored, head), head.column, metrics),
        "curves": {} if head.is_alone else _curves(epochs, marks, head.column, metrics),
        "confusion": confusion,
        "heat_map": heat_map,
        "worst": worst,
        "worst_are_validation": is_validation,
        "doubted": doubted_labels(stored, head),
        "ranking": _ranking(ranking_curves(stored, head)),
    }


def _ranking(curves: Sequence[RankingCurve]) -> dict[str, Any] | None:
    if not curves:
        return None
    rates = [(np.append(0, curve.false_positive_rate), np.append(0, curve.recall)) for curve in curves]
    return {
        "roc": charts.trade_off(rates, "false positive rate", "recall"),
        "precision": charts.trade_off([(curve.recall, curve.precision) for curve in curves], "recall", "precision"),
        "classes": list(zip(curves, charts.LINE_COLOURS, strict=False)),
    }


def _layer(stored: Snapshot, layer: dict[str, Any], summaries: dict[str, ArraySummary]) -> dict[str, Any]:
    output = f"{layer['name']}/feature_map"
    shown = dict.fromkeys(layer["weights"], "weights") | {output: "output"}
    shown |= {f"{name}_gradient": "gradient" for name in layer["weights"][:1]}
    histograms = []
    for name, role in shown.items():
        if (summary := summaries.get(name)) and summary.min is not None:
            counted = histogram(stored.views[name], summary, _BINS)
            histograms.append((stored.views[name].slot, summary, charts.bars(counted, charts.COLOURS[role])))
    return layer | {"histograms": histograms, "maps": charts.feature_maps(stored.views.get(output))}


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
    """An input or a layer in the diagram. `number` counts the layers from 1, and is 0 for an input."""

    number: int
    name: str
    type: str
    shape: str
    has_weights: bool


@dataclass(frozen=True)
class Edge:
    """An arrow from one row of the diagram to another. Lane 0 runs straight down."""

    start: int
    end: int
    lane: int


def _diagram(inputs: dict[str, dict[str, Any]], layers: Sequence[dict[str, Any]]) -> tuple[list[Box], list[Edge]]:
    """Lay the network out as a column of boxes, with a lane at the side for each connection that skips one.

    An input stands just above the first layer that reads it.
    """
    boxes: list[Box] = []
    edges: list[Edge] = []
    rows: dict[str, int] = {}
    busy_until: dict[int, int] = {}  # the row at which each lane is free again
    for number, layer in enumerate(layers, start=1):
        sources = layer.get("inputs", ())
        for name in sources:
            if name in inputs and name not in rows:
                rows[name] = len(boxes)
                boxes.append(Box(0, name, "", shape_text(inputs[name]["shape"]), has_weights=False))
        end = len(boxes)
        for start in (rows[source] for source in sources if source in rows):
            lane = 0 if start == end - 1 else next(lane for lane in count(1) if busy_until.get(lane, -1) <= start)
            busy_until[lane] = end
            edges.append(Edge(start, end, lane))
        rows[layer["name"]] = end
        has_weights = bool(layer["weights"] or layer.get("weights_of"))
        boxes.append(Box(number, layer["name"], layer["type"], shape_text(layer["output_shape"]), has_weights))
    return boxes, edges
