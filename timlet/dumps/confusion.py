"""The confusion matrix that a run recorded, or else that of the traced batch."""

import contextlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.dumps.history import final_test
from timlet.dumps.samples import class_names, traced_classes
from timlet.io.stored import Stored

_MOST_CLASSES = 1024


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
