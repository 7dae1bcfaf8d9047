"""Findings that name why a run went wrong, each with its evidence and its cure.

A rule asks for two things: harm in the curves, and a measurement that points at this cause and no other. Costs are
judged against that of guessing, and updates against the weights' size, so no rule depends on the data or the optimizer.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from timlet.dumps.evidence import Evidence, Floats, HeadCurves, Moments, number_in, recorded, rms
from timlet.dumps.findings import Finding
from timlet.dumps.heads import class_names
from timlet.io.snapshot import ended_by_early_stopping

_Rule: TypeAlias = Callable[[Evidence], Iterator[Finding]]

_STEPS_TO_JUDGE = 40

# Costs, as shares of guessing's.
_STRUGGLING = 0.5
_UNFINISHED = 0.25
_NEAR_CHANCE = 0.9
_SPIKE = 3
_CLEARLY_WORSE = 0.1

# Updates and movements, as shares of the weights' starting size.
_WRECKING_UPDATE = 0.4
_BRISK_UPDATE = 0.02
_HEALTHY_UPDATE = 3e-3
_TINY_UPDATE = 3e-4
_UNMOVED = 0.15
_SHRUNK = 0.5

_LARGE_INPUT, _SMALL_INPUT = 20, 0.02
_SPENT_RATE = 0.01  # of the optimizer's own
_SHIFTED = 0.6  # standard deviations
_STRETCHED = 2

_CLIPPING = {"relu": "below 0", "sigmoid": "outside 0 to 1", "softmax": "outside 0 to 1", "tanh": "outside -1 to 1"}
_PASSING_ON = ("dropout", "flatten", "reshape", "permute")
_TAKING_LOGITS = ("softmax_cost", "sigmoid_cost", "focal_cost")


def causes(run: Evidence) -> list[Finding]:
    """The causes that fit, the most basic first. One that merely follows from an earlier one is left out."""
    if not run.epochs and not run.has_diverged:
        return []
    with np.errstate(all="ignore"):
        found = [*_zero_start(run), *_clipped_logits(run), *_unscaled_input(run)]
        if all(finding.kind == "clipped_logits" for finding in found):
            found += _first_of(run, _rate_too_high, _decay_too_strong, _schedule_ran_out, _rate_too_low)
        found += _splits_differ(run)
        return found or _first_of(run, _majority_class, _labels_unrelated, _overfitting)


def checks_made(run: Evidence) -> list[str]:
    """What `causes` had the evidence to look at, in words."""
    has_validation = any(len(head.validation) for head in run.heads)
    checks = {
        "the starting weights": run.course,
        "the logits": run.epochs and any(head.table["type"] in _TAKING_LOGITS for head in run.heads),
        "the input's scale": run.epochs and any(run.inputs.values()),
        "the size of the updates": run.course and run.epochs and _is_under_way(run),
        "how alike the splits are": has_validation and any(splits[1:] for splits in run.inputs.values()),
        "the training curve": len(run.epochs) > 1,
        "the validation curve": len(run.epochs) > 1 and has_validation,
    }
    return [words for words, was_made in checks.items() if was_made]


def is_struggling(run: Evidence) -> bool:
    """Whether the training cost is still over half of guessing's, after enough steps to tell."""
    return _is_under_way(run) and run.unlearned > _STRUGGLING


def _first_of(run: Evidence, *rules: _Rule) -> list[Finding]:
    return next((found for rule in rules if (found := list(rule(run)))), [])


def _is_under_way(run: Evidence) -> bool:
    return run.stored.step >= _STEPS_TO_JUDGE


def _harm(run: Evidence) -> str:
    if run.has_diverged or not run.guessing:
        return "the run has diverged"
    return f"the training cost is {run.costs[-1]:.3g}, where guessing costs {run.guessing:.3g}"


def _zero_start(run: Evidence) -> Iterator[Finding]:
    """One such layer is harmless, as its neighbours tell its units apart. So they must still be alike."""
    if not (course := run.course) or not course.length or run.unlearned < _UNFINISHED:
        return
    for number, name in enumerate(course.arrays[:-1]):
        start = course.values[0, number]
        if (start != start[0]).any():
            continue
        weights = run.stored.views[name].view()
        if weights.shape[-1] > 1 and np.allclose(weights, weights[..., :1], rtol=1e-3, atol=0):
            yield Finding(
                "zero_start",
                course.layer(number),
                f"the weights of {course.layer(number)} all started at {start[0]:.3g}, so its units get the same "
                f'gradient, and are still alike: {_harm(run)}. Start them at random, as with init = "glorot_uniform"',
            )
            return


def _clipped_logits(run: Evidence) -> Iterator[Finding]:
    for head in (head for head in run.heads if head.table["type"] in _TAKING_LOGITS):
        layer, name = head.table, head.head.name
        for _ in run.layers:
            layer = run.layers.get(next(iter(layer.get("inputs", ())), ""), {})
            if layer.get("type") not in _PASSING_ON:
                break
        if cut := _CLIPPING.get(layer.get("type", "")):
            yield Finding(
                "clipped_logits",
                layer["name"],
                f"{layer['name']} cuts off the logits: {name} gets no value {cut}, which limits what it can answer "
                f"and the gradient that goes back. It applies its own activation, so remove {layer['name']}",
            )


def _unscaled_input(run: Evidence) -> Iterator[Finding]:
    began_badly = bool(run.guessing and (run.first_cost or 0) > _SPIKE * run.guessing)
    fares_badly = run.has_diverged or is_struggling(run)
    for name, splits in run.inputs.items():
        if not splits:
            continue
        size, spread = splits[0].size, splits[0].spread
        is_large = size > _LARGE_INPUT and (began_badly or fares_badly)
        is_faint = 0 < spread < _SMALL_INPUT * max(1, size) and fares_badly and not run.has_diverged
        if is_large or is_faint:
            harm = _harm(run) if fares_badly else f"the first batch cost {run.first_cost:.3g}"
            yield Finding(
                "unscaled_input",
                name,
                f"{_input_text(run, name)} is far from unit scale: the network gets values of about {size:.3g}, which "
                f'vary by {spread:.3g}, and {harm}. Train anew with scaling = "standardize"',
            )


def _input_text(run: Evidence, name: str) -> str:
    return "the input" if name == "input" else f"the input {name}"


def _rate_too_high(run: Evidence) -> Iterator[Finding]:
    if not (course := run.course):
        return
    updates = course.largest_update(are_aligned=False) * (course.growth > 1)  # decay's updates shrink the weights
    usual = max(run.guessing or 0, run.first_cost or 0)
    peak = float(np.max([0, *course.costs, *run.costs]))
    has_spiked = bool(usual) and peak > _SPIKE * usual
    is_blatant = has_spiked or updates.max() > 1
    is_harmed = run.unlearned > _UNFINISHED if is_blatant else is_struggling(run)
    if updates.max() > _WRECKING_UPDATE and (run.has_diverged or is_harmed):
        layer, rate = course.layer(worst := updates.argmax()), run.optimizer("learning_rate")
        # Only the first update is in proportion to the rate. Later ones may have run away.
        first = course.first_update
        such_as = f", such as {rate * _BRISK_UPDATE / first:.1g}" if first > 10 * _BRISK_UPDATE else ""
        spike = f"The cost rose to {peak:.3g}, and now " if has_spiked else "Now "
        yield Finding(
            "rate_too_high",
            layer,
            f"the learning rate of {rate:.3g} is too high: a step moved the weights of {layer} by {updates[worst]:.2g} "
            f"times their starting size, where under 0.1 is usual. {spike}{_harm(run)}. "
            f"Train with a lower rate{such_as}",
        )


def _decay_too_strong(run: Evidence) -> Iterator[Finding]:
    decay, course = run.optimizer("weight_decay"), run.course
    if not decay or not course or not is_struggling(run):
        return
    moved = course.growth[course.movement > 0]  # not the frozen layers
    if len(moved) and np.median(moved) < _SHRUNK:
        layer = course.layer(least := course.growth.argmin())
        yield Finding(
            "decay_too_strong",
            layer,
            f"the weight decay of {decay:.3g} outweighs the gradient: the weights of {layer} have shrunk to "
            f"{course.growth[least]:.2g} of their starting size, and {_harm(run)}. "
            f"Train anew with a lower weight_decay, such as {decay / 100:.1g}",
        )


def _schedule_ran_out(run: Evidence) -> Iterator[Finding]:
    rates, first = run.column("learning_rate"), run.optimizer("learning_rate")
    if not run.training.get("schedule") or not len(rates) or not _is_under_way(run) or run.unlearned < _UNFINISHED:
        return
    spent = int(np.logical_and.accumulate(rates[::-1] < _SPENT_RATE * first).sum())  # the last epochs, in a row
    is_warming_up = rates[-1] > rates[0]
    # A run that had levelled off before its rate fell has lost nothing, and its weights have come a long way.
    was_cut_short = not run.course or run.course.movement.max() < 1
    if spent > max(1, len(rates) / 2) and was_cut_short and not is_warming_up:
        schedule = run.training["schedule"]
        counts_steps = isinstance(schedule, dict) and schedule.get("unit") == "steps"
        yield Finding(
            "schedule_ran_out",
            None,
            f"the schedule ran out: it took the rate from {first:.3g} to {rates[-spent]:.2g} by the end of epoch "
            f"{len(run.epochs) - spent + 1:,} of {len(run.epochs):,}, and {_harm(run)}. Let it fall more slowly"
            + ('; it counts steps, and unit = "epochs" may be what was meant' if counts_steps else ""),
        )


def _rate_too_low(run: Evidence) -> Iterator[Finding]:
    course, rate = run.course, run.optimizer("learning_rate")
    if not course or course.length < _STEPS_TO_JUDGE or run.unlearned < _STRUGGLING or run.has_diverged:
        return
    was_trained = (run.first_cost or 0) < _STRUGGLING * (run.guessing or 0) or run.costs[0] < 0.8 * (run.guessing or 0)
    update, movement = float(course.largest_update(are_aligned=True).max()), float(course.movement.max())
    if update < _TINY_UPDATE and movement < _UNMOVED and not was_trained and not _is_warming_up(run):
        higher = f", such as {min(1, rate * _HEALTHY_UPDATE / update):.1g}" if update else ""
        yield Finding(
            "rate_too_low",
            None,
            f"the learning rate of {rate:.3g} is too low: a step moves no layer's weights by more than {update:.1g} "
            f"of their size, where 0.001 to 0.01 is usual. After {course.length:,} steps they are within "
            f"{movement:.2%} of their start, and {_harm(run)}. Use a higher rate{higher}",
        )


def _is_warming_up(run: Evidence) -> bool:
    rates = run.column("learning_rate")
    has_warmup = number_in(run.training.get("schedule"), "warmup") > 0
    return has_warmup and len(rates) > 0 and rates[-1] == rates.max() < run.optimizer("learning_rate") / 2


def _splits_differ(run: Evidence) -> Iterator[Finding]:
    validation = run.column("validation_cost")
    if not len(validation) or not run.guessing or not _is_under_way(run):
        return
    if not validation[-1] > run.costs[-1] + _CLEARLY_WORSE * run.guessing:
        return
    harm = f"They cost {validation[-1]:.3g}, against {run.costs[-1]:.3g}"
    for name, splits in run.inputs.items():
        if splits[1:] and (difference := _difference(*splits)):
            yield Finding(
                "splits_differ",
                name,
                f"the validation samples are unlike the training samples: at {_input_text(run, name)}, {difference}. "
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


def _majority_class(run: Evidence) -> Iterator[Finding]:
    for head in run.heads if _is_under_way(run) else ():
        if not (answers := _constant_answer(run, head)):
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


def _constant_answer(run: Evidence, head: HeadCurves) -> tuple[int, Floats] | None:
    """The class that a head gives whatever the sample, and each class's share of the labels."""
    counts = recorded(run.stored, f"{_name_of(head) or 'trainer'}/confusion", None, None)
    if counts is not None and counts.shape[0] == counts.shape[1] > 1:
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
    return (int(shares.argmax()), shares) if is_constant and head.train[-1] > _STRUGGLING * head.guessing else None


def _validated(run: Evidence) -> Iterator[tuple[HeadCurves, float]]:
    """The heads whose validation curve is long enough to judge, each with the cost of guessing on that split."""
    momenta = [number_in(table, "momentum") for table in run.layers.values() if table["type"] == "batch_norm"]
    if not _is_under_way(run) or run.stored.step * (1 - max(momenta, default=0)) < 5:  # running statistics lag behind
        return
    for head in run.heads:
        guessing = head.validation_guessing or head.guessing or (run.guessing if head.head.is_alone else None)
        if guessing and len(head.train) >= len(head.validation) > 2:
            yield head, guessing


def _labels_unrelated(run: Evidence) -> Iterator[Finding]:
    for head, guessing in _validated(run):
        best, last = head.validation.min(), head.train[-1]
        has_trained = last < _NEAR_CHANCE * (head.guessing or guessing)
        if has_trained and best > _NEAR_CHANCE * guessing and head.validation[-1] > max(guessing, last / 0.8):
            yield Finding(
                "labels_unrelated",
                _name_of(head),
                f"the labels{_at(head)} seem unrelated to the samples: the training cost fell to {last:.3g}, but the "
                f"validation cost was never under {best:.3g}, where guessing costs {guessing:.3g}. So the network only "
                "learns by heart. Check that samples and labels are in the same order, and that both splits number "
                "the classes alike",
            )


def _overfitting(run: Evidence) -> Iterator[Finding]:
    if ended_by_early_stopping(run.stored.manifest):  # which is the cure
        return
    for head, guessing in _validated(run):
        costs, train = head.validation, head.train[-len(head.validation) :]
        best = int(costs.argmin())
        lately = costs[-max(3, len(costs) // 10) :].min()  # one bad epoch is no trend
        is_worse = lately > max(1.2 * costs[best], costs[best] + _CLEARLY_WORSE * guessing)
        if is_worse and costs[best] < _NEAR_CHANCE * guessing and train[-1] < 0.8 * train[best]:
            yield Finding(
                "overfitting",
                _name_of(head),
                f"the network overfits{_at(head)}: since epoch {len(run.epochs) - len(costs) + best + 1:,} the "
                f"validation cost has risen from {costs[best]:.3g} to {costs[-1]:.3g}, while the training cost fell "
                f"from {train[best]:.3g} to {train[-1]:.3g}. Use the best epoch's weights, as early_stopping does. "
                "More data, augmentation, dropout or weight decay put the turn off",
            )
