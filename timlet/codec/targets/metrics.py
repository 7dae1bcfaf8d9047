"""The metrics that a run or an evaluation can ask for, as scikit-learn defines them.

Of two classes, a metric is the second one's. Of more, or of several yes-or-no outputs, it is the plain mean over them.
"""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, suggest
from timlet.settings import spelled
from timlet.support.curves import Curve, Ranking
from timlet.support.messages import either, option
from timlet.support.own_code import find_function, name_of

Kind: TypeAlias = Literal["classes", "multi_label", "numbers"]
ThresholdRule: TypeAlias = str  # "f1", "balanced_accuracy", "accuracy", or such as "95% recall"

_CLASSIFIERS: tuple[Kind, ...] = ("classes", "multi_label")
_LOWER_IS_BETTER = {"cost", "error", "loss"}
_HIGHER_IS_BETTER = {"score", "accuracy", "recall", "precision", "auc", "f1", "iou", "dice", "r2"}


class Counts(NamedTuple):
    """For each class: how many samples have it as their label, as their prediction, and as both."""

    labelled: NDArray[np.int64]
    predicted: NDArray[np.int64]
    found: NDArray[np.int64]


@dataclass
class Outcomes:
    """What one head gave on a split. It has `outputs` and `labels` only if a metric `needs_outputs`."""

    kind: Kind
    outputs: NDArray[np.float32]
    labels: NDArray[Any]
    ignored: int | None = None
    counts: Counts = field(default_factory=lambda: Counts(*np.zeros((3, 0), np.int64)))
    judged: int = 0  # samples or pixels
    errors: tuple[float, float] = math.nan, math.nan  # the mean squared and the mean absolute one

    @cached_property
    def rows(self) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """The outputs and the label of each sample or pixel that counts."""
        outputs = self.outputs.reshape(-1, self.outputs.shape[-1])
        if self.kind != "classes":
            return outputs, self.labels.reshape(outputs.shape)
        labels = self.labels.ravel()
        if self.ignored is None:
            return outputs, labels
        return outputs[labels != self.ignored], labels[labels != self.ignored]

    @cached_property
    def rankings(self) -> dict[int, Ranking]:
        """By class, for each that is there in some samples and not in others."""
        outputs, labels = self.rows
        classes = range(outputs.shape[1])
        if self.kind == "multi_label":
            found = {c: Ranking(outputs[:, c], labels[:, c] > 0.5) for c in classes}
        else:
            found = {c: Ranking(outputs[:, c], labels == c) for c in ([1] if len(classes) == 2 else classes)}
        return {c: ranking for c, ranking in found.items() if ranking.has_both_kinds}

    @property
    def averaged_counts(self) -> Counts:
        """Those of the classes that a mean goes over."""
        counts = self.counts
        if self.kind == "multi_label":
            return counts
        chosen = [1] if len(counts.found) == 2 else np.flatnonzero(counts.labelled + counts.predicted)
        return Counts(*(values[chosen] for values in counts))


@dataclass(frozen=True)
class Metric:
    """A figure of one head's outcomes. `function` is the user's own, if it is that."""

    name: str
    measure: Callable[[Outcomes], float] = field(compare=False, repr=False)
    kinds: tuple[Kind, ...] = (*_CLASSIFIERS, "numbers")
    needs_outputs: bool = False
    function: Callable[..., Any] | None = None

    @property
    def higher_is_better(self) -> bool | None:
        """What its function or its name says, or None if neither does."""
        if (stated := getattr(self.function, "higher_is_better", None)) is not None:
            return bool(stated)
        words = set(self.name.lower().split("_"))
        return False if words & _LOWER_IS_BETTER else True if words & _HIGHER_IS_BETTER else None

    def table(self) -> str | dict[str, str]:
        return {"function": self.name} if self.function else self.name


def _mean(values: Iterable[float]) -> float:
    values = list(values)
    return math.fsum(values) / len(values) if values else math.nan


def _of_counts(ratio: Callable[[Counts], tuple[Any, Any]], outcomes: Outcomes) -> float:
    above, below = ratio(outcomes.averaged_counts)
    return _mean((above / np.maximum(below, 1)).tolist())


def _of_rankings(figure: Callable[[Ranking], float], outcomes: Outcomes) -> float:
    return _mean(map(figure, outcomes.rankings.values()))


def _balanced_accuracy(outcomes: Outcomes) -> float:
    labelled, predicted, found = outcomes.counts
    if outcomes.kind == "multi_label":  # each output has the two classes yes and no
        noes = outcomes.judged - labelled
        labelled, found = np.append(labelled, noes), np.append(found, noes - (predicted - found))
    return _mean((found[labelled > 0] / labelled[labelled > 0]).tolist())


def _top_k_accuracy(k: int, outcomes: Outcomes) -> float:
    outputs, labels = outcomes.rows
    own = np.take_along_axis(outputs, labels[:, None], 1)
    is_earlier = np.arange(outputs.shape[1]) < labels[:, None]  # it wins a tie, as it does for the accuracy
    rivals = ((outputs > own) | (outputs == own) & is_earlier).sum(1)
    return float(((rivals < k) & ~np.isnan(own[:, 0])).mean()) if len(labels) else math.nan


def _r2(outcomes: Outcomes) -> float:
    found = []
    for outputs, labels in zip(*(rows.T for rows in outcomes.rows), strict=True):
        wanted = labels.astype(np.float64)
        left, whole = float(np.square(wanted - outputs).sum()), float(np.square(wanted - wanted.mean()).sum())
        found.append(1 - left / whole if whole else float(left == 0))
    return _mean(found)


_RATIOS: dict[str, Callable[[Counts], tuple[Any, Any]]] = {
    "precision": lambda c: (c.found, c.predicted),
    "recall": lambda c: (c.found, c.labelled),
    "f1": lambda c: (2 * c.found, c.labelled + c.predicted),
    "dice": lambda c: (2 * c.found, c.labelled + c.predicted),
    "iou": lambda c: (c.found, c.labelled + c.predicted - c.found),
}
_BUILT_IN = {
    metric.name: metric
    for metric in (
        Metric("auc", partial(_of_rankings, Ranking.auc), _CLASSIFIERS, True),
        Metric("average_precision", partial(_of_rankings, Ranking.average_precision), _CLASSIFIERS, True),
        *(Metric(name, partial(_of_counts, ratio), _CLASSIFIERS) for name, ratio in _RATIOS.items()),
        Metric("balanced_accuracy", _balanced_accuracy, _CLASSIFIERS),
        Metric("mean_squared_error", lambda o: o.errors[0], ("numbers",)),
        Metric("mean_absolute_error", lambda o: o.errors[1], ("numbers",)),
        Metric("r2", _r2, ("numbers",), True),
    )
}
_ALSO_CALLED = {"roc_auc": "auc", "f1_score": "f1", "mae": "mean_absolute_error", "mse": "mean_squared_error"}


def as_metrics(given: Any) -> tuple[Metric, ...]:
    """From names and functions. The cost and the accuracy are always there, so naming them adds nothing."""
    listed = given if isinstance(given, list | tuple) else () if given is None else (given,)
    found: dict[str, Metric] = {}
    for each in listed:
        if not (isinstance(each, str) and spelled(each, ["accuracy", "cost", "loss"])):
            metric = _as_metric(each)
            if found.setdefault(metric.name, metric) != metric:
                raise TimletError(f"two metrics are called {metric.name}")
    return tuple(found.values())


def _as_metric(given: Any) -> Metric:
    if isinstance(given, Metric):
        return given
    if isinstance(given, Mapping) and "function" in given:
        return _of_function(find_function(str(given["function"])))
    if callable(given):
        return _of_function(given)
    if not isinstance(given, str):
        raise TimletError(f"a metric is a name or a function of (outputs, labels), not {reprlib.repr(given)}")
    if name := spelled(given, [*_BUILT_IN, *_ALSO_CALLED]):
        return _BUILT_IN[_ALSO_CALLED.get(name, name)]
    if top := re.fullmatch(r"top[-_ ]?([1-9][0-9]{0,6})([-_ ]accuracy)?", given.strip().lower()):
        return Metric(f"top_{top[1]}_accuracy", partial(_top_k_accuracy, int(top[1])), ("classes",), True)
    try:
        function = find_function(given)
    except TimletError:
        raise _unknown(given) from None
    return _of_function(function)


def _unknown(given: str) -> TimletError:
    own = either(python="give the function itself", shell=f"name its module with {option('modules')}")
    hint = suggest(given, [*_BUILT_IN, "top_5_accuracy"])
    return TimletError(f"there is no metric {given!r} (for one of your own, {own}); {hint}")


def _of_function(function: Callable[..., Any]) -> Metric:
    name = getattr(function, "__name__", "")
    if not name.isidentifier() or name in ("cost", "accuracy", "threshold"):
        raise TimletError(f"a metric's function names its column, so define {reprlib.repr(function)} under a new name")
    if str(getattr(function, "__module__", "")).startswith("sklearn."):
        raise TimletError(f"{name} takes the labels first, so call it from a function of (outputs, labels)")
    name_of(function)  # so that a checkpoint of this process finds it again

    def measure(outcomes: Outcomes) -> float:
        value = function(outcomes.outputs.copy(), outcomes.labels.copy())
        if np.ndim(value) or np.asarray(value).dtype.kind not in "biuf":
            raise TimletError(f"the metric {name} must return one number, not {reprlib.repr(value)}")
        return float(value)

    return Metric(name, measure, needs_outputs=True, function=function)


def best_threshold(rule: ThresholdRule, scores: NDArray[np.float32], labels: NDArray[Any]) -> float:
    """The threshold at which a lone yes-or-no output does best by this rule. It lies halfway between two scores."""
    if not (ranking := Ranking(scores, labels > 0.5)).is_defined:
        return 0.5
    curve = ranking.curve()
    merits = _merits(rule, curve)
    if rule == "accuracy" and merits.max() < 0:  # it is best never to say yes
        return 1.0
    lowest_yes, highest_no = np.append(curve.thresholds, np.float32(0))[merits.argmax() :][:2]
    between = lowest_yes / 2 + highest_no / 2
    return float(between if between < lowest_yes else np.nextafter(lowest_yes, np.float32(-1)))


def _merits(rule: ThresholdRule, curve: Curve) -> NDArray[Any]:
    """How good each of the curve's thresholds is by this rule. Of equals, the first and highest is taken."""
    found, mistaken = curve.true_positives, curve.false_positives
    if rule.endswith("% recall"):
        # A new yes is as likely to fall into any of the n + 1 gaps around n scores.
        count = int(found[-1])
        needed = math.ceil(Fraction(rule.removesuffix("% recall")) / 100 * (count + 1))
        return found >= min(needed, count)
    return {
        "f1": found / (found + mistaken + found[-1]),
        "balanced_accuracy": found * mistaken[-1] - mistaken * found[-1],
        "accuracy": found - mistaken,
    }[rule]
