"""How each traced sample fared."""

from dataclasses import dataclass

import numpy as np

from timlet.dumps.faults import position_of
from timlet.io.stored import Stored


@dataclass(frozen=True)
class SampleScore:
    """`sample` is its row in the trace, and `position` its number in the data. Only a classifier has the last two."""

    sample: int
    position: int | None
    cost: float
    label: str | None
    predicted: str | None


def class_names(stored: Stored, count: int) -> list[str]:
    names = stored.manifest["network"].get("classes")
    return [str(name) for name in (names if isinstance(names, list | tuple) and len(names) == count else range(count))]


def traced_classes(stored: Stored) -> tuple[list[int], list[int], int] | None:
    """A classifier's label and prediction for each traced sample, and its number of classes. NaN predicts -1."""
    last = stored.manifest["layer"][-1]["name"]
    labels, outputs = stored.arrays.get(f"{last}/label"), stored.arrays.get(f"{last}/feature_map")
    if not labels or not outputs or labels.dtype.kind != "i" or len(outputs.shape) != 2 or not outputs.shape[1]:
        return None
    if labels.real_shape != outputs.real_shape[:1]:
        return None
    values = outputs.view()
    predictions = np.where(np.isfinite(values).all(axis=1), values.argmax(axis=1), -1)
    return labels.read().tolist(), predictions.tolist(), outputs.shape[1]


def worst_samples(stored: Stored, count: int) -> list[SampleScore]:
    """Those with the highest cost, the highest first. A cost that is NaN counts as the highest of all."""
    array = stored.arrays.get(f"{stored.manifest['layer'][-1]['name']}/cost")
    if array is None or array.real_shape != (stored.traced_samples,):
        return []
    costs = array.read().astype(np.float64)
    labels, predictions, classes = traced_classes(stored) or ([], [], 0)
    names = dict(enumerate(class_names(stored, classes)))
    scores = []
    for sample in np.argsort(-np.where(np.isnan(costs), np.inf, costs), kind="stable")[:count].tolist():
        label, predicted = (
            names.get(found[sample]) if sample < len(found) else None for found in (labels, predictions)
        )
        scores.append(SampleScore(sample, position_of(stored, sample), float(costs[sample]), label, predicted))
    return scores
