"""An auto-encoder as a detector of anomalies: which labels mean normal, its threshold, and how well it does."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Split
from timlet.codec.targets.masks import Masks
from timlet.errors import TimletError
from timlet.support.curves import Ranking
from timlet.support.messages import option
from timlet.support.names import positions_in, some_of

VERDICTS = "normal", "anomaly"
_NORMAL_WORDS = "normal", "ok", "good", "healthy", "nominal"
_ANOMALY_WORDS = "anomaly", "anomalies", "anomalous", "abnormal"
_NO_AND_YES = ("0", "1"), ("no", "yes"), ("false", "true")


class UnclearNormalError(TimletError):
    """Nothing says which of several labels is the normal one."""


def labels_in(split: Split) -> tuple[list[str], NDArray[np.intp]] | None:
    """The labels that occur, and each sample's position among them. None unless a sample has just one label."""
    if split.y is None or isinstance(split.y, dict | Masks) or split.y.size != len(split):
        return None
    values, positions = np.unique(np.asarray(split.y).ravel(), return_inverse=True)
    return [split.names[value] if split.names else f"{value:g}" for value in values.tolist()], positions


def anomalies_in(split: Split, normal: Sequence[str]) -> NDArray[np.bool_] | None:
    """Whether each sample's label is not among the `normal` ones, or by default the usual words for that.

    None where the labels say nothing: there are none, or all are one that is unknown.
    """
    if not (found := labels_in(split)):
        return None
    names, positions = found
    is_normal: NDArray[np.bool_] | None = positions_in(normal or _NORMAL_WORDS, names) >= 0
    if not normal and not np.any(is_normal):
        is_normal = _usual_normal(names)
        if is_normal is None and len(names) == 1:
            return None
    if is_normal is None or (len(names) > 1 and not is_normal.any()):
        wrong = f"no label is {some_of(normal)}; " if normal else ""
        raise UnclearNormalError(f"{wrong}say which of the labels {some_of(names)} is normal: {option('normal')}")
    return ~is_normal[positions]


def _usual_normal(names: Sequence[str]) -> NDArray[np.bool_] | None:
    """Where the labels are no and yes, or one of at most two is a word for an anomaly."""
    if len(names) == 2:
        for pair in _NO_AND_YES:
            if ((answers := positions_in(pair, names)) >= 0).all():
                return answers == 0
    is_anomaly = positions_in(_ANOMALY_WORDS, names) >= 0
    return ~is_anomaly if is_anomaly.any() and len(names) <= 2 else None


def detection_figures(
    scores: NDArray[np.float32], is_anomaly: NDArray[np.bool_] | None, threshold: float | None
) -> dict[str, float | None]:
    """The AUC, and the shares of the anomalies and of the normal samples that are flagged, as far as there are such."""
    figures: dict[str, float | None] = {}
    if is_anomaly is not None and (ranking := Ranking(scores, is_anomaly)).is_defined:
        figures["auc"] = ranking.auc()
    if threshold is not None:
        flags = is_flagged(scores, threshold)
        shares = {"flagged": flags}
        if is_anomaly is not None:
            shares = {"detection_rate": flags[is_anomaly], "false_alarm_rate": flags[~is_anomaly]}
        figures |= {name: float(each.mean()) for name, each in shares.items() if len(each)}
    return figures


def is_flagged(scores: NDArray[np.float32], threshold: float) -> NDArray[np.bool_]:
    """A score that has overflowed is an anomaly too."""
    return ~(scores <= threshold)
