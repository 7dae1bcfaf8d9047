"""Measure what quantising cost: a network before and after, on the same samples."""

from collections import Counter
from dataclasses import dataclass, replace
from math import prod

from timlet.codec.codec import Batch
from timlet.codec.learning import Selection, select
from timlet.codec.targets.scores import Evaluation
from timlet.datasets import Dataset
from timlet.deploy.sampling import chooses_a_class
from timlet.deploy.values import energy, even_batches
from timlet.errors import TimletError
from timlet.network import Network
from timlet.support.messages import say
from timlet.tools.scoring import evaluate


@dataclass(frozen=True)
class ClassChange:
    """A class's recall. Without labels, its samples are those that the float network gives it."""

    name: str
    samples: int
    recall_before: float
    recall_after: float

    @property
    def loss(self) -> float:
        return self.recall_before - self.recall_after


@dataclass(frozen=True)
class Scores:
    """A network before and after quantising, on the same samples.

    `output_error` is the change in the outputs, as a share of their root mean square. A regression's are measured
    from its targets' mean, since a large offset would hide any error.
    `agreement` is the share of samples that keep their likeliest class. Of several heads, those two are the worst
    one's. Only accuracy and cost need labels. `worst_class` is the one that loses most of its recall.
    """

    description: str
    samples: int
    output_error: float
    agreement: float | None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    cost_before: float | None = None
    cost_after: float | None = None
    worst_class: ClassChange | None = None

    @property
    def loses_much(self) -> bool:
        """Whether the accuracy falls by over a point, or a class's recall by five and by more than a sample or two.

        Without labels, near ties change class too, so it takes a tenth of the samples, or of the outputs' size.
        """
        if self.accuracy_before is None or self.accuracy_after is None:
            return self.output_error > 0.1 if self.agreement is None else self.agreement < 0.9
        worst = self.worst_class
        loses_a_class = worst is not None and worst.loss > max(0.05, 2.5 / worst.samples)
        return loses_a_class or self.accuracy_before - self.accuracy_after > 0.01 + 1e-9

    def is_worse_than(self, other: "Scores") -> bool:
        """By the accuracy, and where that doesn't tell, by the cost."""
        ours, theirs = ((-(each.accuracy_after or 0), each.cost_after or 0) for each in (self, other))
        return not ours <= theirs


class Scorer:
    """Scores networks against the one that they were made from, on a dataset's test samples if it has any."""

    def __init__(self, before: Network, dataset: Dataset) -> None:
        self._before, self._dataset, self._found = before, dataset, _select(before, dataset)
        self._was = self._evaluate(before)

    def __call__(self, after: Network) -> Scores:
        found, was = self._found, self._was
        error, agreement, changes = _output_changes(self._before, after, found.batch)
        scores = Scores(found.description, found.batch.size, error, agreement)
        if was and (now := self._evaluate(after)):
            changes = _recall_changes(was, now) or changes
            scores = replace(scores, accuracy_before=was.accuracy, accuracy_after=now.accuracy)
            scores = replace(scores, cost_before=was.cost, cost_after=now.cost)
        return replace(scores, worst_class=max(changes, key=lambda each: (each.loss, -each.recall_after), default=None))

    def _evaluate(self, network: Network) -> Evaluation | None:
        if self._found.is_scored:
            return network.evaluate_batch(self._found.batch)
        if self._before.codec.scored:
            return None
        try:  # an imported network may end in logits or a softmax, which `evaluate` can score
            return evaluate(network, self._dataset)[1]
        except TimletError:
            return None


def _recall_changes(was: Evaluation, now: Evaluation, prefix: str = "") -> list[ClassChange]:
    if was.heads:
        heads = zip(was.heads.items(), now.heads.values(), strict=True)
        return [change for (name, old), new in heads for change in _recall_changes(old, new, f"{name}/")]
    return [
        ClassChange(prefix + old.name, old.count, old.recall, new.recall)
        for old, new in zip(was.classes, now.classes, strict=True)
        if old.recall is not None and new.recall is not None
    ]


def _output_changes(before: Network, after: Network, batch: Batch) -> tuple[float, float | None, list[ClassChange]]:
    """The largest relative error of a head, the least agreement of one that chooses a class, and each class's."""
    shapes, heads = before.map_shapes(), list(before.heads)
    per_sample = sum(prod(shapes[name]) for name in before.inputs) + 4 * sum(prod(shapes[name]) for name in heads)
    change, total = (dict.fromkeys(heads, 0.0) for _ in range(2))
    choosing = [name for name, head in before.heads.items() if chooses_a_class(head.target)]
    chosen, kept = ({name: Counter[int]() for name in choosing} for _ in range(2))
    for chunk in even_batches(batch.size, per_sample):
        x = Batch({name: batch[name][chunk] for name in before.inputs})
        olds, news = before.run_batch(x, heads), after.run_batch(x, list(after.heads))
        for (name, old), new in zip(olds.items(), news.values(), strict=True):
            change[name] += energy(new - old)
            total[name] += energy(old - before.storage.target_scaling[name][0])
            if name in choosing:
                choices = old.argmax(-1).ravel()
                chosen[name].update(choices.tolist())
                kept[name].update(choices[choices == new.argmax(-1).ravel()].tolist())
    changes = [
        ClassChange(_class_name(before, name, number), count, 1.0, kept[name][number] / count)
        for name in choosing
        for number, count in chosen[name].most_common()
    ]
    error = max((change[name] / (total[name] or 1)) ** 0.5 for name in heads)
    return error, min((kept[name].total() / chosen[name].total() for name in choosing), default=None), changes


def _class_name(network: Network, head: str, number: int) -> str:
    names = network.heads[head].target.classes
    return (f"{head}/" if len(network.heads) > 1 else "") + (names[number] if number < len(names) else str(number))


def _select(network: Network, dataset: Dataset) -> Selection:
    """The samples to score on. They will do also if their labels are for another task."""
    try:
        return select(network.codec, dataset)
    except TimletError as error:
        found = select(network.codec, dataset, labels="unused")
        say(f"The labels don't suit the network, so there is no accuracy or cost. {error}")
        return found
