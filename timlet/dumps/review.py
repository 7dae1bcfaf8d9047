"""What a run kept of its latest validation: each head's worst samples, its doubted labels, and its ranking curves."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.dumps.evidence import Floats, recorded
from timlet.dumps.graph import Head, inputs_reaching
from timlet.dumps.heads import class_names
from timlet.io.runs import events_of
from timlet.io.snapshot import Snapshot

WORST = "worst"  # the start of several slots
DOUBTED = "doubted_labels"
CURVES = "ranking_curves"
PLACES = "places"  # the log's entry. A checkpoint holds no path.


@dataclass(frozen=True)
class ValidationSample:
    """A validation sample at one head: its `position` in its source, from 0, and its line or file as `place`.

    `label` and `predicted` are classes or single numbers, as text. `probability` is that of the predicted class.
    """

    head: str
    position: int
    place: str | None
    label: str | None
    predicted: str | None
    probability: float | None = None
    cost: float | None = None


@dataclass(frozen=True)
class RankingCurve:
    """One class against the rest, at a falling threshold."""

    name: str
    auc: float
    average_precision: float
    false_positive_rate: Floats
    recall: Floats
    precision: Floats


def review_arrays(stored: Snapshot, heads: Iterable[str]) -> list[str]:
    starts = tuple(f"{head}/{slot}" for head in heads for slot in (f"{WORST}_", DOUBTED, CURVES))
    return [name for name in stored.records if name.startswith(starts)]


def worst_array(stored: Snapshot, head: Head, key: str) -> NDArray[Any] | None:
    """Something of each of the worst samples: "position", "cost", "label", "output" or "sample:<input>"."""
    positions, record = (
        stored.records.get(f"{head.name}/{WORST}_{each.replace('/', ':')}") for each in ("position", key)
    )
    if not positions or not record or len(positions.shape) != 1 or positions.dtype.kind != "i":
        return None
    return record.values if record.shape[:1] == positions.shape and all(record.shape) else None


def worst_inputs(stored: Snapshot, head: Head) -> list[NDArray[Any]]:
    arrays = (worst_array(stored, head, f"sample:{name}") for name in inputs_reaching(stored, head.name))
    return [values for values in arrays if values is not None]


def worst_validation_samples(stored: Snapshot, head: Head) -> list[ValidationSample]:
    """Those with the highest cost, the highest first."""
    positions, costs, labels, outputs = (worst_array(stored, head, k) for k in ("position", "cost", "label", "output"))
    if positions is None or costs is None or labels is None or outputs is None or costs.ndim != 1:
        return []
    places = _places(stored)
    return [
        ValidationSample(head.name, position, places.get(str(position)), *_answer(head, label, output), float(cost))
        for position, cost, label, output in zip(positions.tolist(), costs, labels, outputs, strict=True)
    ]


def doubted_labels(stored: Snapshot, head: Head) -> list[ValidationSample]:
    """The samples whose labels are probably wrong, the likeliest first."""
    rows, names = recorded(stored, f"{head.name}/{DOUBTED}", None, 4), _classes(stored, head)
    if rows is None or not np.isfinite(rows).all():
        return []
    places = _places(stored)
    return [
        ValidationSample(head.name, int(at), places.get(str(int(at))), names.get(label), names.get(answer), probability)
        for at, label, answer, probability in rows.tolist()
    ]


def ranking_curves(stored: Snapshot, head: Head) -> list[RankingCurve]:
    curves = recorded(stored, f"{head.name}/{CURVES}", None, None, 3)
    if curves is None or not np.isfinite(curves).all():
        return []
    names, is_lone = _classes(stored, head), _outputs(stored, head) == 1
    return [
        RankingCurve(names.get(number + is_lone, ""), auc, precision, *curve[1:].T)
        for curve in curves[:10]
        for number, auc, precision in [curve[0].tolist()]
    ]


def _outputs(stored: Snapshot, head: Head) -> int:
    outputs = worst_array(stored, head, "output")
    return 0 if outputs is None else outputs.shape[-1]


def _classes(stored: Snapshot, head: Head) -> dict[float, str]:
    return dict(enumerate(class_names(head, max(2, _outputs(stored, head)))))


def _places(stored: Snapshot) -> dict[str, str]:
    """The lines or files that the log has for this step's samples, by position."""
    entries = [entry for entry in events_of(stored.run, PLACES) if entry["step"] == stored.step]
    places = entries[-1].get(PLACES) if entries else None
    return {key: str(place) for key, place in places.items()} if isinstance(places, dict) else {}


def _answer(head: Head, label: Any, output: Any) -> tuple[str | None, str | None, float | None]:
    """The label, the prediction and its probability, where a sample has just one of each."""
    if output.ndim == 1 and label.ndim == 0 and label.dtype.kind == "i":
        names = dict(enumerate(class_names(head, len(output))))
        return names.get(int(label)), names[int(output.argmax())], float(output.max())
    if label.size == output.size == 1:
        return f"{label.item():.4g}", f"{output.item():.4g}", None
    return None, None, None
