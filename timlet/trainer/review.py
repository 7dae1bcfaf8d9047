"""The validation samples that matter: the worst ones, the labels that are probably wrong, and curves of the ranking.

Scoring only keeps what passes by. It is sorted out when a checkpoint is saved, which few epochs are.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.codec.targets.metrics import Outcomes
from timlet.dumps.review import CURVES, DOUBTED, WORST
from timlet.io import Record
from timlet.network.plan import Plan
from timlet.ranks import Communicator

_MOST_WORST = 12
_MOST_WORST_BYTES = 1 << 21  # for each head
_MOST_BYTES_HELD = 1 << 18  # before all but the worst samples are let go
_MOST_OUTPUTS = 1 << 21  # of a classifier, over the whole split
_MOST_DOUBTED = 100
_MOST_CURVES = 10
_POINTS_ON_CURVE = 65
_RULED_OUT = 0.05  # a label's probability
_LEAST_ACCURACY = 0.7  # of a network whose word is taken against a label's

_Arrays: TypeAlias = dict[str, NDArray[Any]]  # each with a row for each sample


def _joined(parts: list[_Arrays]) -> _Arrays:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def _worst_first(costs: NDArray[np.float32], rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """The highest cost first, and a NaN before that. Ties go by row."""
    return np.lexsort((rows, np.fmax(-costs, -np.inf)))


@dataclass
class _Kept:
    """What is kept for one head: `candidates` for the worst samples, and a classifier's `answers` for all.

    A later sample is no candidate unless it costs more than `cutoff`.
    """

    candidates: list[_Arrays] = field(default_factory=list)
    answers: list[_Arrays] = field(default_factory=list)
    bytes_held: int = 0
    cutoff: float = math.nan

    def offer(self, arrays: _Arrays) -> None:
        """Copy those of these samples that may be among the worst."""
        costs = arrays["cost"]
        (chosen,) = (~(costs <= self.cutoff)).nonzero()
        if len(chosen) > _MOST_WORST:
            chosen = chosen[_worst_first(costs[chosen], chosen)[:_MOST_WORST]]
            self.cutoff = costs[chosen[-1]]
        if len(chosen):
            self.candidates.append(copies := {key: values.take(chosen, 0) for key, values in arrays.items()})
            self.bytes_held += sum(values.nbytes for values in copies.values())
        if self.bytes_held > _MOST_BYTES_HELD:
            self.keep_only_worst()

    def keep_only_worst(self) -> None:
        if not self.candidates:
            return
        arrays = _joined(self.candidates)
        sample_bytes = sum(4 * values[0].size for values in arrays.values())
        count = max(1, min(_MOST_WORST, _MOST_WORST_BYTES // sample_bytes))
        order = _worst_first(arrays["cost"], arrays["row"])[:count]
        self.candidates, self.bytes_held = [{key: values[order] for key, values in arrays.items()}], 0


class Review:
    """Watches one pass over the validation split. `positions` are its samples' numbers in their source."""

    def __init__(self, codec: Codec, positions: NDArray[np.intp]) -> None:
        self._codec, self._positions = codec, positions
        self._kept = {name: _Kept() for name in codec.scored}
        self._classifiers = {
            name
            for name, head in codec.scored.items()
            if head.target.has_accuracy
            and len(head.target.shape) == 1
            and head.target.shape[0] * len(positions) < _MOST_OUTPUTS
        }

    def add(self, chunk: slice, plan: Plan) -> None:
        """Called when the plan has scored these samples, and still holds them."""
        size, rows = chunk.stop - chunk.start, np.arange(chunk.start, chunk.stop)
        samples = {f"sample:{name}": values[:size] for name, values in plan.raw.items()}
        for name, kept in self._kept.items():
            outputs, labels = plan.maps[name][:size], plan.kept[name]["label"][:size]
            if self._codec.heads[name].target.kind == "classes" and labels.shape == outputs.shape:  # soft labels
                labels = labels.argmax(-1).astype(np.int32)
            if name in self._classifiers:
                kept.answers.append({"output": outputs.copy(), "label": labels.copy()})
            costs = plan.kept[name]["cost"][:size]
            kept.offer({"row": rows, "cost": costs, "output": outputs, "label": labels, **samples})

    def gathered(self, world: Communicator) -> Self:
        """With what the other ranks have seen."""
        if world.size > 1:
            for kept in self._kept.values():
                kept.keep_only_worst()
            ranks = world.all_gather("the worst samples", self._kept)
            self._kept = {
                name: _Kept(
                    [part for rank in ranks for part in rank[name].candidates],
                    [part for rank in ranks for part in rank[name].answers],
                )
                for name in self._kept
            }
        return self

    @cached_property
    def records(self) -> dict[str, Record]:
        return {f"{name}/{slot}": record for name in self._kept for slot, record in self._records_of(name)}

    def _records_of(self, head: str) -> Iterator[tuple[str, Record]]:
        kept = self._kept[head]
        kept.keep_only_worst()
        worst = dict(kept.candidates[0])
        worst["position"] = self._positions[worst.pop("row")].astype(np.int64)
        for key, values in worst.items():
            axes = "worst", *(f"axis{n}" for n in range(1, values.ndim))
            yield f"{WORST}_{key.replace('/', ':')}", Record(np.nan_to_num(values), 3, axes)
        if not kept.answers or not np.isfinite((answers := _joined(kept.answers))["output"]).all():
            return
        outputs, labels, target = answers["output"], answers["label"], self._codec.heads[head].target
        if len(doubted := _doubted_labels(outputs, labels, target.ignored)):
            doubted[:, 0] = self._positions[doubted[:, 0].astype(np.intp)]
            yield DOUBTED, Record(doubted, 3, ("doubted", "figures"))
        if target.shape[0] <= _MOST_CURVES and (curves := _curves(outputs, labels, target.ignored)):
            yield CURVES, Record(np.array(curves, np.float32), 3, ("classes", "points", "figures"))


def _doubted_labels(outputs: NDArray[np.float32], labels: NDArray[Any], ignored: int | None) -> NDArray[np.float64]:
    """The row, the label, the answer and its probability, where a good classifier all but rules the label out.

    As in confident learning (Northcutt et al., 2021), it must be as sure of its answer as it is on average of the
    samples that have that label.
    """
    if labels.ndim > 1 and outputs.shape[1] > 1:  # several labels to a sample
        return np.empty((0, 4))
    if labels.ndim > 1:
        outputs, labels = np.hstack([1 - outputs, outputs]), (labels[:, 0] > 0.5).astype(np.int32)
    rows = np.arange(len(labels)) if ignored is None else np.flatnonzero(labels != ignored)
    labels, answers, classes = labels[rows], outputs[rows].argmax(1), outputs.shape[1]
    own, best = outputs[rows, labels], outputs[rows, answers]
    counts = np.bincount(labels, minlength=classes)
    usual = np.bincount(labels, own, classes) / np.maximum(counts, 1)
    recalls = np.bincount(labels, answers == labels, classes) / np.maximum(counts, 1)
    is_known = np.minimum(recalls[labels], recalls[answers]) >= _LEAST_ACCURACY
    found = np.flatnonzero((answers != labels) & (own < _RULED_OUT) & (best >= usual[answers]) & is_known)
    found = found[np.argsort(own[found], kind="stable")[:_MOST_DOUBTED]]
    return np.column_stack([rows[found], labels[found], answers[found], best[found]]).astype(np.float64)


def _curves(outputs: NDArray[np.float32], labels: NDArray[Any], ignored: int | None) -> list[NDArray[np.float64]]:
    """For each class, a row of its number, AUC and average precision, and then points of its curves.

    A point is the false positive rate, the recall and the precision at one threshold.
    """
    outcomes = Outcomes("multi_label" if labels.ndim > 1 else "classes", outputs, labels, ignored)
    curves = []
    for c, ranking in outcomes.rankings.items():
        curve = ranking.curve()
        points = np.column_stack([curve.false_positive_rate, curve.recall, curve.precision])
        way = points[:, 0] + points[:, 1]  # so that the points are spread evenly along the ROC curve
        chosen = way.searchsorted(np.arange(_POINTS_ON_CURVE) * 2 / (_POINTS_ON_CURVE - 1))
        curves.append(np.vstack([[c, ranking.auc(), ranking.average_precision()], points[chosen]]))
    return curves
