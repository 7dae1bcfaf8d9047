"""Causes in the data, told by the two splits' statistics, answers and curves."""

from collections.abc import Iterator

import numpy as np

from timlet.dumps.causes.harm import NEAR_CHANCE, STRUGGLING, input_text, is_under_way
from timlet.dumps.evidence import Evidence, Floats, HeadCurves, Moments, number_in, recorded, rms
from timlet.dumps.findings import Finding
from timlet.dumps.heads import class_names
from timlet.io.snapshot import ended_by_early_stopping

# Costs, as shares of guessing's.
_CLEARLY_WORSE = 0.1
_BY_HEART = 0.05  # between training and validation

_SHIFTED = 0.6  # standard deviations
_STRETCHED = 2

_CLEAR_AGREEMENT = 0.25  # Cohen's kappa, of answers and labels
_NO_CHANCE = 4  # standard errors


def splits_differ(run: Evidence) -> Iterator[Finding]:
    validation = run.column("validation_cost")
    if not len(validation) or not run.guessing or not is_under_way(run):
        return
    if not validation[-1] > run.costs[-1] + _CLEARLY_WORSE * run.guessing:
        return
    harm = f"They cost {validation[-1]:.3g}, against {run.costs[-1]:.3g}"
    for name, splits in run.inputs.items():
        if splits[1:] and (difference := _difference(*splits)):
            yield Finding(
                "splits_differ",
                name,
                f"the validation samples are unlike the training samples: at {input_text(run, name)}, {difference}. "
                f"{harm}. Prepare both splits in the same way, and draw them from the same source",
            )
            return
    for head in (head for head in run.heads if head.labels[1:]):
        train, held = head.labels
        if head.table["type"] == "softmax_cost":
            unseen = held.mean[train.mean < 0.1 * held.mean].sum()
            difference = f"{unseen:.0%} of them are of classes that training hardly has" if unseen > 0.2 else None
        else:
            difference = _difference(train, held)
        if difference:
            yield Finding(
                "splits_differ",
                _name_of(head),
                f"the validation labels{_at(head)} are unlike the training labels: {difference}. {harm}. "
                "If the data is sorted, shuffle it before it is split",
            )


def _difference(train: Moments, validation: Moments) -> str | None:
    if not train.spread or not validation.spread:  # a lone sample has none
        return None
    shift, stretch = rms(validation.mean - train.mean) / train.spread, validation.spread / train.spread
    signs = [f"their means lie {shift:.2g} standard deviations off"] if shift > _SHIFTED * max(1, stretch) else []
    if not 1 / _STRETCHED < stretch < _STRETCHED:
        signs.append(f"they vary {stretch:.2g} times as much")
    return " and ".join(signs) or None


def _name_of(head: HeadCurves) -> str | None:
    return None if head.head.is_alone else head.head.name


def _at(head: HeadCurves) -> str:
    return "" if head.head.is_alone else f" at {head.head.name}"


def majority_class(run: Evidence) -> Iterator[Finding]:
    for head in run.heads if is_under_way(run) or len(run.epochs) > 1 else ():
        if head.table.get("class_weights") == "balanced" or not (answers := _constant_answer(run, head)):
            continue
        commonest, shares = answers
        if shares[commonest] >= 2 * np.delete(shares, commonest).max() > 0:
            name = class_names(head.head, len(shares))[commonest]
            yield Finding(
                "majority_class",
                _name_of(head),
                f"nearly every answer{_at(head)} is the commonest class, {name}. It has {shares[commonest]:.0%} of the "
                "labels, so the accuracy says nothing. Weigh the rare classes up with class_weights, or get more of "
                "them, and judge by each class's recall",
            )


def _confusion(run: Evidence, head: HeadCurves) -> Floats | None:
    """The latest validation's counts, with a row for each label and a column for each answer."""
    counts = recorded(run.stored, f"{_name_of(head) or 'trainer'}/confusion", None, None)
    return counts if counts is not None and counts.shape[0] == counts.shape[1] > 1 else None


def _constant_answer(run: Evidence, head: HeadCurves) -> tuple[int, Floats] | None:
    """The class that a head gives whatever the sample, and each class's share of the labels."""
    if (counts := _confusion(run, head)) is not None:
        commonest, labels = int(counts.sum(0).argmax()), counts.sum(1)
        others, other_answers = labels.sum() - labels[commonest], counts.sum() - counts[:, commonest].sum()
        return (commonest, labels / labels.sum()) if other_answers < 0.05 * others else None
    accuracy = run.column(head.head.column("train", "accuracy"))
    if len(head.validation) or not head.labels or not len(accuracy) or not head.guessing or not len(head.train):
        return None
    shares = head.labels[0].mean
    if len(shares) == 1:
        shares = np.array([1 - shares[0], shares[0]])
    elif head.table["type"] != "softmax_cost":
        return None
    is_constant = abs(accuracy[-1] - shares.max()) < 0.05 * (1 - shares.max())
    return (int(shares.argmax()), shares) if is_constant and head.train[-1] > STRUGGLING * head.guessing else None


def _validated(run: Evidence) -> Iterator[tuple[HeadCurves, float]]:
    """The heads whose validation curve is long enough to judge, each with the cost of guessing on that split."""
    momenta = [number_in(table, "momentum") for table in run.layers.values() if table["type"] == "batch_norm"]
    if not is_under_way(run) or run.stored.step * (1 - max(momenta, default=0)) < 5:  # running statistics lag behind
        return
    for head in run.heads:
        guessing = head.validation_guessing or head.guessing or (run.guessing if head.head.is_alone else None)
        if guessing and len(head.train) >= len(head.validation) > 2:
            yield head, guessing


def _learned_by_heart(run: Evidence) -> Iterator[tuple[HeadCurves, str]]:
    """The heads whose training cost fell while validation's never beat guessing, each with that evidence in words."""
    for head, guessing in _validated(run):
        best, last = head.validation.min(), head.train[-1]
        trained, validated = last / (head.guessing or guessing), head.validation[-1] / guessing
        # The less was learned by heart, the nearer to chance it must stay: some data has a faint signal, but has one.
        chance = max(NEAR_CHANCE, 1 - (validated - trained) / 4)
        if best > chance * guessing and trained < 0.98 and validated > max(1, trained + _BY_HEART):
            evidence = (
                f"the training cost fell to {last:.3g}, but the validation cost was never under {best:.3g}, "
                f"where guessing costs {guessing:.3g}"
            )
            yield head, evidence


def poor_transfer(run: Evidence) -> Iterator[Finding]:
    """A new speaker can cost more than guessing, through a few confident mistakes, although the labels are sound."""
    for head, evidence in _learned_by_heart(run):
        if accuracy := _accuracy_above_chance(run, head):
            labels = f"The labels are related to the samples, since {accuracy:.0%} of the answers are right"
        elif _is_split_by_group(run):
            labels = "If a split of single samples does no better, check the labels"
        else:
            continue
        others = "the held-out groups" if _is_split_by_group(run) else "the validation samples"
        yield Finding(
            "poor_transfer",
            _name_of(head),
            f"what the network learned{_at(head)} carries over badly to {others}: {evidence}. Train on more people, "
            f"devices or recordings, or use augmentation, dropout or weight decay. {labels}",
        )


def _is_split_by_group(run: Evidence) -> bool:
    match run.stored.manifest["network"]:
        case {"encoding": {"held_out": {"by": "group"}}}:
            return True
    return False


def _accuracy_above_chance(run: Evidence, head: HeadCurves) -> float | None:
    """The validation accuracy, if the same answers in a random order would be right far less often."""
    if (counts := _confusion(run, head)) is None:
        return None
    shares = counts / counts.sum()
    accuracy, chance = shares.trace(), shares.sum(0) @ shares.sum(1)
    needed = max(_CLEAR_AGREEMENT * (1 - chance), _NO_CHANCE * np.sqrt(chance * (1 - chance) / counts.sum()))
    return float(accuracy) if accuracy > chance + needed else None


def labels_unrelated(run: Evidence) -> Iterator[Finding]:
    for head, evidence in _learned_by_heart(run):
        yield Finding(
            "labels_unrelated",
            _name_of(head),
            f"the labels{_at(head)} seem unrelated to the samples: {evidence}. So the network only learns by heart. "
            "Check that samples and labels are in the same order, and that both splits number the classes alike. If "
            "they do, this kind of network may not suit the data",
        )


def overfitting(run: Evidence) -> Iterator[Finding]:
    if ended_by_early_stopping(run.stored.manifest):  # which is the cure
        return
    for head, guessing in _validated(run):
        costs, train = head.validation, head.train[-len(head.validation) :]
        best = int(costs.argmin())
        lately = costs[-max(3, len(costs) // 10) :].min()  # one bad epoch is no trend
        is_worse = lately > max(1.2 * costs[best], costs[best] + _CLEARLY_WORSE * guessing)
        if is_worse and costs[best] < NEAR_CHANCE * guessing and train[-1] < 0.8 * train[best]:
            yield Finding(
                "overfitting",
                _name_of(head),
                f"the network overfits{_at(head)}: since epoch {len(run.epochs) - len(costs) + best + 1:,} the "
                f"validation cost has risen from {costs[best]:.3g} to {costs[-1]:.3g}, while the training cost fell "
                f"from {train[best]:.3g} to {train[-1]:.3g}. Use the best epoch's weights, as early_stopping does. "
                "More data, augmentation, dropout or weight decay put the turn off",
            )
