"""The validation samples that matter: the worst ones, the labels that are probably wrong, and curves of the ranking.

Scoring only keeps what passes by. It is sorted out when a checkpoint is saved, which few epochs are.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.classes import Classes
from timlet.codec.codec import Batch, Codec
from timlet.codec.metrics import Outcomes
from timlet.dumps.review import CURVES, DOUBTED, WORST
from timlet.io import Record
from timlet.network.plan import Plan
from timlet.ranks import Communicator
from timlet.support.curves import Ranking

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


def _worst_of(arrays: _Arrays) -> _Arrays:
    """The highest cost first, and a NaN before that. Ties go by row."""
    size = sum(4 * values[0].size for values in arrays.values())
    order = np.lexsort((arrays["row"], np.fmax(-arrays["cost"], -np.inf)))
    order = order[: max(1, min(_MOST_WORST, _MOST_WORST_BYTES // size))]
    return {key: values[order] for key, values in arrays.items()}


@dataclass
class _Kept:
    """What is kept for one head: `candidates` for the worst samples, and a classifier's `answers` for all."""

    candidates: list[_Arrays] = field(default_factory=list)
    answers: list[_Arrays] = field(default_factory=list)
    bytes_held: int = 0

    def keep_only_worst(self) -> None:
        parts = [_worst_of(part) for part in self.candidates]  # before they are joined, which copies them
        self.candidates, self.bytes_held = [_worst_of(_joined(parts))] if parts else [], 0


class Review:
    """Watches one pass over the validation split. `positions` are its samples' numbers in their source."""

    def __init__(self, codec: Codec, positions: NDArray[np.intp]) -> None:
        self._codec, self._positions = codec, positions
        self._kept = {name: _Kept() for name in codec.scored}

    def add(self, chunk: slice, batch: Batch, plan: Plan) -> None:
        """Called when the plan has scored these samples, which are the caller's own copy."""
        size, rows = chunk.stop - chunk.start, np.arange(chunk.start, chunk.stop)
        samples = {f"sample:{name}": batch[name] for name in plan.raw}
        for name, kept in self._kept.items():
            own, target = plan.kept[name], self._codec.heads[name].target
            answers = {"output": plan.maps[name][:size].copy(), "label": own["label"][:size].copy()}
            if isinstance(target, Classes) and own["label"].shape[1:] == target.shape and target.shape[-1] > 1:
                answers["label"] = answers["label"].argmax(-1).astype(np.int32)  # soft labels
            is_classifier = target.has_accuracy and len(target.shape) == 1
            if is_classifier and target.shape[0] * len(self._positions) < _MOST_OUTPUTS:
                kept.answers.append(answers)
            kept.candidates.append(arrays := {"row": rows, "cost": own["cost"][:size].copy(), **answers, **samples})
            kept.bytes_held += sum(values.nbytes for values in arrays.values())
            if kept.bytes_held > _MOST_BYTES_HELD:
                kept.keep_only_worst()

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
            if key.startswith("sample:"):  # as the network gets them, whatever type they are stored in
                values = values.astype(self._codec.inputs[key.removeprefix("sample:")].dtype)
            axes = "worst", *(f"axis{n}" for n in range(1, values.ndim))
            yield f"{WORST}_{key.replace('/', ':')}", Record(np.nan_to_num(values), 3, axes)
        if not kept.answers or not np.isfinite((answers := _joined(kept.answers))["output"]).all():
            return
        outputs, labels, target = answers["output"], answers["label"], self._codec.heads[head].target
        if target.kind == "classes" and labels.ndim > 1:  # soft labels
            labels = labels.argmax(1)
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
    is_multi_label = labels.ndim > 1
    outputs, labels = Outcomes("multi_label" if is_multi_label else "classes", outputs, labels, ignored).rows
    curves = []
    for c in [1] if outputs.shape[1] == 2 and not is_multi_label else range(outputs.shape[1]):
        ranking = Ranking(outputs[:, c], labels[:, c] > 0.5 if is_multi_label else labels == c)
        if not ranking.has_both_kinds:
            continue
        curve = ranking.curve()
        found, mistaken = curve.true_positives, curve.false_positives
        points = np.column_stack([mistaken / mistaken[-1], found / found[-1], found / (found + mistaken)])
        way = points[:, 0] + points[:, 1]  # so that the points are spread evenly along the ROC curve
        chosen = way.searchsorted(np.arange(_POINTS_ON_CURVE) * 2 / (_POINTS_ON_CURVE - 1))
        curves.append(np.vstack([[c, ranking.auc(), ranking.average_precision()], points[chosen]]))
    return curves
