"""How each head fared: its traced samples with the highest cost, and its confusion matrix."""

import contextlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.dumps.faults import position_of
from timlet.dumps.history import final_test
from timlet.io.stored import Stored

_MOST_CLASSES = 1024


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


@dataclass(frozen=True)
class Confusion:
    """`counts` has a row for each label and a column for each prediction. `source` says which samples it counts."""

    source: str
    classes: list[str]
    counts: NDArray[np.int64]


def confusion_of(stored: Stored) -> Confusion | None:
    recorded = stored.arrays.get("trainer/confusion")
    return (
        _checked(stored, "the test split", final_test(stored).get("confusion", []))
        or _checked(stored, "the validation split, at the last epoch's end", recorded.read() if recorded else [])
        or _checked(stored, "the traced batch", _of_trace(stored))
    )


def _checked(stored: Stored, source: str, counts: ArrayLike) -> Confusion | None:
    with contextlib.suppress(ValueError, TypeError, OverflowError):  # the log has no checksum
        matrix = np.asarray(counts, np.int64)
        if matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] and matrix.any() and matrix.min() >= 0:
            return Confusion(source, class_names(stored, len(matrix)), matrix)
    return None


def _of_trace(stored: Stored) -> ArrayLike:
    labels, predictions, classes = traced_classes(stored) or ([], [], 0)
    if classes > _MOST_CLASSES:
        return []
    counts = np.zeros((classes, classes), np.int64)
    for label, predicted in zip(labels, predictions, strict=True):
        if 0 <= label < classes and predicted >= 0:  # not the ignored label
            counts[label, predicted] += 1
    return counts
