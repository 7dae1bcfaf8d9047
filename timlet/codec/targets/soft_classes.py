"""Soft labels: a probability for each class, as a teacher network gives them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.samples import Shape
from timlet.codec.targets.base import Labels, Target, check_each
from timlet.codec.targets.classes import Classes
from timlet.codec.targets.scores import ClassTally, Tally
from timlet.support.arrays import Samples, map_rows

_ROUNDING = 0.02  # of probabilities that were written with two decimals


@dataclass(frozen=True)
class SoftClasses(Classes):
    """Plain labels become one-hot. Accuracy and metrics go by each label's likeliest class."""

    label_dtype = np.float32  # type: ignore[assignment]

    @property
    def label_shape(self) -> Shape:
        return self.shape

    def encode(self, labels: Labels, samples: int) -> Samples:
        if not labels.names and self._is_one_hot(labels.y):
            return self.checked(labels.y, samples)
        numbers = Classes(**vars(self)).encode(labels, samples)
        return map_rows(numbers, lambda chunk: (chunk[..., None] == np.arange(self.count)).astype(np.float32))

    def _check_values(self, y: Samples) -> Samples:
        return Target._check_values(self, y)

    def check_range(self, y: Samples) -> None:
        check_each(y, _are_probabilities, "soft labels are probabilities of 0 or more that add up to 1")

    def strata(self, y: Samples) -> NDArray[Any] | None:
        return y[:].reshape(len(y), -1).argmax(-1) if y.size == len(y) * self.count else None

    def _count_classes(self, y: NDArray[Any]) -> NDArray[Any]:
        return y.reshape(-1, self.count).sum(0, dtype=np.float64)

    def tally(self) -> Tally:
        return _LikeliestTally(self.names, None)


class _LikeliestTally(ClassTally):
    def add(self, outputs: NDArray[np.float32], labels: NDArray[Any], totals: NDArray[np.float64]) -> None:
        super().add(outputs, labels.argmax(-1), totals)


def _are_probabilities(values: NDArray[Any]) -> NDArray[np.bool_]:
    return (values >= 0) & (np.abs(values.sum(-1, keepdims=True) - 1) <= _ROUNDING)
