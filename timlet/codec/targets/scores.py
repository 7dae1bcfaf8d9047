"""How well a network does on labelled samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.targets.metrics import Counts, Metric, Outcomes, ThresholdRule, best_threshold
from timlet.kernels.operands import COST, TOTALS, WEIGHT
from timlet.support.messages import counted, printable
from timlet.support.notebook import html_table

_MOST_CLASSES_IN_CONFUSION = 100
_MOST_CLASSES_SHOWN = 100


@dataclass(frozen=True)
class ClassScore:
    """One class's scores. `recall` is None if it has no samples, and `precision` if it was never predicted."""

    name: str
    count: int
    recall: float | None
    precision: float | None


@dataclass(frozen=True)
class Evaluation:
    """A network's scores on labelled samples.

    `accuracy` runs from 0 to 1. With a label for each pixel, it and the classes' figures count pixels.
    A network that gives numbers has no accuracy, but the two errors, which are in the user's units. `confusion` has a
    row for each label and a column for each prediction, for a network with up to 100 classes.

    Of several heads, `heads` has each one's figures. `cost` is then their weighted sum, and `accuracy` is that of the
    one head that has any.

    `metrics` has those that were asked for, each None where the samples leave it undefined. `threshold` is that of a
    yes-or-no head or an auto-encoder that has its own.
    """

    samples: int
    accuracy: float | None
    cost: float
    classes: list[ClassScore] = field(default_factory=list)
    mean_squared_error: float | None = None
    mean_absolute_error: float | None = None
    confusion: list[list[int]] | None = None
    heads: dict[str, "Evaluation"] = field(default_factory=dict)
    metrics: dict[str, float | None] = field(default_factory=dict)
    threshold: float | None = None

    def figure(self, name: str) -> float | None:
        """The cost, the accuracy, the threshold or a metric."""
        return self.metrics[name] if name in self.metrics else getattr(self, name)

    def figures(self) -> dict[str, float]:
        """The scores that it has, by name."""
        names = "cost", "accuracy", "mean_squared_error", "mean_absolute_error", *self.metrics, "threshold"
        return {name: value for name in names if (value := self.figure(name)) is not None}

    def scores_text(self) -> str:
        text = ", ".join(f"{name} {value:.4g}" for name, value in self.figures().items())
        return printable(text + "".join(f"; {name}: {own.scores_text()}" for name, own in self.heads.items()))

    def __repr__(self) -> str:
        return f"<Evaluation of {counted(self.samples, 'sample')}: {self.scores_text()}>"

    def _repr_html_(self) -> str:
        return self._tables("") + "".join(own._tables(name) for name, own in self.heads.items())

    def _tables(self, head: str) -> str:
        figures = self.figures()
        overall = html_table(["", "samples", *figures], [[head, self.samples, *figures.values()]])
        rows = [[each.name, each.count, each.recall, each.precision] for each in self.classes]
        if len(rows) > _MOST_CLASSES_SHOWN:
            rows[_MOST_CLASSES_SHOWN:] = [["..."]]
        return overall + (html_table(["class", "samples", "recall", "precision"], rows) if rows else "")


class Tally:
    """Counts batches up to an `Evaluation`. It `keeps_outputs` and labels for the metrics that need them all."""

    def __init__(self) -> None:
        self.keeps_outputs = False
        self._kept: list[tuple[NDArray[np.float32], NDArray[Any]]] = []
        self._samples = 0
        self._totals = [np.zeros(TOTALS)]  # each batch's, so that they add up alike however the batches were shared out

    def add(self, outputs: NDArray[np.float32], labels: NDArray[Any], totals: NDArray[np.float64]) -> None:
        self._samples += len(labels)
        self._totals.append(totals.copy())
        if self.keeps_outputs:  # they are counted at the end, all at once
            self._kept.append((outputs.copy(), labels.copy()))
        else:
            self._count(outputs, labels)

    def add_costs(self, costs: NDArray[np.float32]) -> None:
        """Each sample's own cost, which few tallies need."""

    def choose_threshold(self, rule: Any) -> float:
        """Go by the threshold that this rule gives for what has been added."""
        raise NotImplementedError

    def add_real_steps(
        self, outputs: NDArray[np.float32], labels: NDArray[Any], totals: NDArray[np.float64], real: NDArray[np.bool_]
    ) -> None:
        """As `add`, for padded sequences. Metrics get a row for each real step."""
        samples = self._samples + len(labels)
        self.add(outputs[real], labels[real], totals)
        self._samples = samples

    def extend(self, later: Self) -> None:
        """Add the tally of the batches that follow these, as another process counted them."""
        self._samples += later._samples
        self._totals += later._totals
        self._kept += later._kept

    def result(self, metrics: Sequence[Metric] = ()) -> Evaluation:
        """Call it once, after the last batch."""
        outputs, labels = self._all_kept()
        self._count_kept(outputs, labels)
        evaluation = self._evaluation()
        outcomes = self._outcomes(outputs, labels, evaluation)
        values = {metric.name: metric.measure(outcomes) for metric in metrics}
        return replace(evaluation, metrics={name: None if math.isnan(x) else x for name, x in values.items()})

    def _all_kept(self) -> tuple[NDArray[np.float32], NDArray[Any]]:
        if not self._kept:
            return np.empty(0, np.float32), np.empty(0)
        outputs, labels = map(np.concatenate, zip(*self._kept, strict=True))
        return outputs, labels

    def _count_kept(self, outputs: NDArray[np.float32], labels: NDArray[Any]) -> None:
        if len(labels):
            self._count(outputs, labels)

    def _outcomes(self, outputs: NDArray[np.float32], labels: NDArray[Any], scores: Evaluation) -> Outcomes:
        raise NotImplementedError

    def _evaluation(self) -> Evaluation:
        cost, weight = np.cumsum(self._totals, 0)[-1, [COST, WEIGHT]].tolist()
        return Evaluation(self._samples, None, cost / weight if weight else 0.0)

    def _count(self, outputs: NDArray[np.float32], labels: NDArray[Any]) -> None:
        raise NotImplementedError


class _ByClass(Tally):
    def __init__(self, classes: Sequence[str]) -> None:
        super().__init__()
        self._names = classes
        self._labelled, self._predicted, self._found = np.zeros((3, len(classes)), np.int64)
        self._right = self._judged = 0

    def extend(self, later: Self) -> None:
        super().extend(later)
        self._labelled += later._labelled
        self._predicted += later._predicted
        self._found += later._found
        self._right, self._judged = self._right + later._right, self._judged + later._judged

    @property
    def _counts(self) -> Counts:
        return Counts(self._labelled, self._predicted, self._found)

    def _evaluation(self) -> Evaluation:
        rows = zip(self._names, self._labelled.tolist(), self._predicted.tolist(), self._found.tolist(), strict=True)
        classes = [
            ClassScore(name, count, found / count if count else None, found / predicted if predicted else None)
            for name, count, predicted, found in rows
        ]
        return replace(super()._evaluation(), accuracy=self._right / max(self._judged, 1), classes=classes)


class ClassTally(_ByClass):
    """A tally for outputs that choose one class."""

    def __init__(self, classes: Sequence[str], ignored: int | None) -> None:
        super().__init__(classes)
        self._ignored = ignored
        self._pairs = np.zeros(len(classes) ** 2, np.int64) if len(classes) <= _MOST_CLASSES_IN_CONFUSION else None

    def extend(self, later: Self) -> None:
        super().extend(later)
        if self._pairs is not None and later._pairs is not None:
            self._pairs += later._pairs

    def _outcomes(self, outputs: NDArray[np.float32], labels: NDArray[Any], scores: Evaluation) -> Outcomes:
        return Outcomes("classes", outputs, labels, self._ignored, self._counts, self._judged)

    def _evaluation(self) -> Evaluation:
        confusion = None if self._pairs is None else self._pairs.reshape(len(self._names), -1).tolist()
        return replace(super()._evaluation(), confusion=confusion)

    def _count(self, outputs: NDArray[np.float32], labels: NDArray[Any]) -> None:
        if self._ignored is not None:
            outputs, labels = outputs[labels != self._ignored], labels[labels != self._ignored]
        predicted = outputs.argmax(-1)
        right = labels[(predicted == labels) & ~np.isnan(outputs[..., 0])]
        for counts, classes in ((self._labelled, labels), (self._predicted, predicted), (self._found, right)):
            counts += np.bincount(classes.ravel(), minlength=len(counts))
        if self._pairs is not None:
            self._pairs += np.bincount((labels * len(self._names) + predicted).ravel(), minlength=len(self._pairs))
        self._right, self._judged = self._right + right.size, self._judged + labels.size


class MultiLabelTally(_ByClass):
    """A tally for outputs that each stand for a class, which is there above the threshold: by default a half."""

    def __init__(self, classes: Sequence[str], threshold: float | None = None) -> None:
        super().__init__(classes)
        self._threshold = threshold

    def choose_threshold(self, rule: ThresholdRule) -> float:
        """Go by the threshold that does best on the outputs, which it must have kept."""
        self._threshold = best_threshold(rule, *self._all_kept())
        return self._threshold

    def _outcomes(self, outputs: NDArray[np.float32], labels: NDArray[Any], scores: Evaluation) -> Outcomes:
        return Outcomes("multi_label", outputs, labels, None, self._counts, self._judged // len(self._names))

    def _evaluation(self) -> Evaluation:
        """A lone output has the two classes no and yes."""
        if len(self._names) > 1:
            return super()._evaluation()
        found = int(self._found[0])
        missed, mistaken = int(self._labelled[0]) - found, int(self._predicted[0]) - found
        confusion = [[self._judged - found - missed - mistaken, mistaken], [missed, found]]
        return replace(super()._evaluation(), confusion=confusion, threshold=self._threshold)

    def _count(self, outputs: NDArray[np.float32], labels: NDArray[Any]) -> None:
        predicted, labelled = outputs > (0.5 if self._threshold is None else self._threshold), labels > 0.5
        right = (predicted == labelled) & ~np.isnan(outputs)
        for counts, marked in (
            (self._labelled, labelled),
            (self._predicted, predicted),
            (self._found, right & labelled),
        ):
            counts += marked.reshape(-1, len(counts)).sum(0)
        self._right, self._judged = self._right + int(right.sum()), self._judged + labels.size


class ErrorTally(Tally):
    """A tally for regression, in the user's units."""

    def __init__(self) -> None:
        super().__init__()
        self._sums: list[tuple[float, float, int]] = []

    def extend(self, later: Self) -> None:
        super().extend(later)
        self._sums += later._sums

    def _count(self, outputs: NDArray[np.float32], labels: NDArray[Any]) -> None:
        errors = np.subtract(outputs, labels, dtype=np.float64)
        self._sums.append((float(np.square(errors).sum()), float(np.abs(errors).sum()), errors.size))

    def _count_kept(self, outputs: NDArray[np.float32], labels: NDArray[Any]) -> None:
        for batch in self._kept:  # one by one, so that the sums have the same bits whichever metrics are asked for
            self._count(*batch)

    def _outcomes(self, outputs: NDArray[np.float32], labels: NDArray[Any], scores: Evaluation) -> Outcomes:
        errors = scores.mean_squared_error or 0.0, scores.mean_absolute_error or 0.0
        return Outcomes("numbers", outputs, labels, errors=errors)

    def _evaluation(self) -> Evaluation:
        squared, absolute, values = np.cumsum(self._sums, 0)[-1].tolist()
        values = values or 1  # all may be padding
        return replace(
            super()._evaluation(), mean_squared_error=squared / values, mean_absolute_error=absolute / values
        )


class ReconstructionTally(ErrorTally):
    """A tally for an auto-encoder that has a threshold. A sample's score is its cost."""

    def __init__(self, threshold: float | None) -> None:
        super().__init__()
        self._threshold = threshold
        self._scores: list[NDArray[np.float32]] = []

    def add_costs(self, costs: NDArray[np.float32]) -> None:
        self._scores.append(costs.copy())

    def extend(self, later: Self) -> None:
        super().extend(later)
        self._scores += later._scores

    def choose_threshold(self, rule: str) -> float:
        """For "99%", the lowest score that a new sample like these stays within with that chance, or else the highest.

        A new sample is as likely to fall into any of the n + 1 gaps around n scores.
        """
        scores = np.sort(np.concatenate(self._scores))
        rank = math.ceil(Fraction(rule.removesuffix("%")) / 100 * (len(scores) + 1))
        self._threshold = float(scores[min(rank, len(scores)) - 1])
        return self._threshold

    def _evaluation(self) -> Evaluation:
        return replace(super()._evaluation(), threshold=self._threshold)
