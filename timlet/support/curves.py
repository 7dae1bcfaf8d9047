"""How well scores rank the samples that say yes above those that say no: ROC and precision-recall curves."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Curve(NamedTuple):
    """For each threshold, from the highest down, how many samples of each kind score at least that."""

    thresholds: NDArray[Any]
    true_positives: NDArray[np.intp]
    false_positives: NDArray[np.intp]

    @property
    def recall(self) -> NDArray[np.float64]:
        return self.true_positives / self.true_positives[-1]

    @property
    def precision(self) -> NDArray[np.float64]:
        return self.true_positives / (self.true_positives + self.false_positives)

    @property
    def false_positive_rate(self) -> NDArray[np.float64]:
        return self.false_positives / self.false_positives[-1]


class Ranking:
    """Scores, each with the truth of its sample. Its figures are NaN unless it `is_defined`."""

    def __init__(self, scores: ArrayLike, truth: ArrayLike) -> None:
        values, is_yes = np.ravel(scores), np.ravel(truth).astype(bool, copy=False)
        self._yes, self._no = np.sort(values.compress(is_yes)), np.sort(values.compress(~is_yes))

    @property
    def has_both_kinds(self) -> bool:
        return bool(len(self._yes) and len(self._no))

    @property
    def is_defined(self) -> bool:
        return self.has_both_kinds and not (np.isnan(self._yes[-1]) or np.isnan(self._no[-1]))  # NaN sorts last

    def auc(self) -> float:
        """The area under the ROC curve: the chance that a yes outscores a no, with a tie as half."""
        if not self.is_defined:
            return math.nan
        wins = sum(int(self._no.searchsorted(self._yes, side).sum()) for side in ("left", "right"))
        return wins / (2 * len(self._yes) * len(self._no))

    def average_precision(self) -> float:
        """The mean, over the samples that say yes, of the precision at that sample's score."""
        return float(self._at(self._yes).precision.mean()) if self.is_defined else math.nan

    def curve(self) -> Curve:
        """A point for each different score."""
        return self._at(np.union1d(self._yes, self._no)[::-1])

    def _at(self, thresholds: NDArray[Any]) -> Curve:
        return Curve(thresholds, *(len(scores) - scores.searchsorted(thresholds) for scores in (self._yes, self._no)))
