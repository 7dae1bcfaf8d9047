"""How well a network does on labelled samples."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ClassScore:
    """`recall` is None for a class that has no samples, and `precision` for one that was never predicted."""

    name: str
    count: int
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class Evaluation:
    """`accuracy` runs from 0 to 1. With a label for each pixel, it and the classes' figures count pixels."""

    samples: int
    accuracy: float
    cost: float
    classes: list[ClassScore]


class Tally:
    """Counts batches up to an `Evaluation`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._names = classes
        self._labelled, self._predicted, self._right = np.zeros((3, len(classes)), np.int64)
        self._samples, self._cost = 0, 0.0

    def add(self, outputs: NDArray[np.float32], labels: NDArray[np.int32], cost: float) -> None:
        self._samples += len(labels)
        self._cost += cost
        predicted = outputs.argmax(-1)
        right = labels[(predicted == labels) & ~np.isnan(outputs[..., 0])]
        for counts, classes in ((self._labelled, labels), (self._predicted, predicted), (self._right, right)):
            counts += np.bincount(classes.ravel(), minlength=len(counts))

    def result(self) -> Evaluation:
        rows = zip(self._names, self._labelled.tolist(), self._predicted.tolist(), self._right.tolist(), strict=True)
        classes = [
            ClassScore(name, count, right / count if count else None, right / predicted if predicted else None)
            for name, count, predicted, right in rows
        ]
        accuracy = int(self._right.sum()) / int(self._labelled.sum())
        return Evaluation(self._samples, accuracy, self._cost / self._samples, classes)
