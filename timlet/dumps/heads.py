"""How each head fared: its traced samples with the highest cost, and its confusion matrix."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.dumps.faults import position_of
from timlet.dumps.graph import Head
from timlet.dumps.history import final_test
from timlet.io.snapshot import Snapshot

_MOST_CLASSES = 1024


@dataclass(frozen=True)
class SampleScore:
    """One traced sample's cost at one head.

    `sample` is its row in the trace, and `position` its number in the data. Only a classifier has the two classes.
    """

    sample: int
    position: int | None
    cost: float
    label: str | None
    predicted: str | None
    head: str


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, with a row for each label and a column for each prediction, of the samples in `source`."""

    source: str
    classes: list[str]
    counts: NDArray[np.int64]


def worst_samples(stored: Snapshot, head: Head, count: int) -> list[SampleScore]:
    """The traced samples with the highest cost, the highest first. NaN counts as the highest of all."""
    array = stored.views.get(f"{head.name}/cost")
    if array is None or array.real_shape != (stored.traced_samples,):
        return []
    costs = array.read().astype(np.float64)
    pairs, classes = _traced_classes(stored, head)
    names = dict(enumerate(class_names(head, classes)))
    ranking = np.argsort(-np.where(np.isnan(costs), np.inf, costs), kind="stable")
    scores = []
    for sample in ranking[:count].tolist():
        label, predicted = map(names.get, pairs[sample] if sample < len(pairs) else (-1, -1))
        position = position_of(stored, sample)
        scores.append(SampleScore(sample, position, float(costs[sample]), label, predicted, head.name))
    return scores


def scores_on_test(stored: Snapshot, head: Head) -> dict[str, Any]:
    """A head's figures on the test split, if the run's log has them for this step."""
    logged = final_test(stored)
    with contextlib.suppress(KeyError, TypeError, ValueError):  # the log has no checksum
        return logged if head.is_alone else dict(logged["heads"][head.name])
    return {}


def confusion_of(stored: Snapshot, head: Head) -> Confusion | None:
    """The confusion matrix that the run recorded, or else that of the traced batch."""
    recorded = stored.views.get("trainer/confusion" if head.is_alone else f"{head.name}/confusion")
    return (
        _checked(head, "the test split", scores_on_test(stored, head).get("confusion", []))
        or _checked(head, "the validation split, at the last epoch's end", recorded.read() if recorded else [])
        or _checked(head, "the traced batch", _traced_confusion(stored, head))
    )


def _checked(head: Head, source: str, counts: ArrayLike) -> Confusion | None:
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        matrix = np.asarray(counts, np.int64)
        if matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1] and matrix.any() and matrix.min() >= 0:
            return Confusion(source, class_names(head, len(matrix)), matrix)
    return None


def _traced_confusion(stored: Snapshot, head: Head) -> ArrayLike:
    pairs, classes = _traced_classes(stored, head)
    if classes > _MOST_CLASSES:
        return []
    counts = np.zeros((classes, classes), np.int64)
    for label, predicted in pairs:
        if 0 <= label < classes and predicted >= 0:  # not the ignored label
            counts[label, predicted] += 1
    return counts


def _traced_classes(stored: Snapshot, head: Head) -> tuple[list[tuple[int, int]], int]:
    """A classifier's label and prediction for each traced sample, and its number of classes. NaN predicts -1."""
    labels, outputs = stored.views.get(f"{head.name}/label"), stored.views.get(f"{head.name}/feature_map")
    if not labels or not outputs or labels.dtype.kind != "i" or len(outputs.shape) != 2 or not outputs.shape[1]:
        return [], 0
    if labels.real_shape != outputs.real_shape[:1]:
        return [], 0
    values = outputs.view()
    predictions = np.where(np.isfinite(values).all(axis=1), values.argmax(axis=1), -1)
    return list(zip(labels.read().tolist(), predictions.tolist(), strict=True)), outputs.shape[1]


def class_names(head: Head, count: int) -> list[str]:
    """A yes-or-no head names only its yes as a class, but has both among its labels' values."""
    lists = (names for names in (head.classes, head.label_values) if isinstance(names, list | tuple))
    return [str(name) for name in next((names for names in lists if len(names) == count), range(count))]
