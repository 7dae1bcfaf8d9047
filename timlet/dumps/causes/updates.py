"""Causes in the optimizer and its schedule, told by how the weights moved."""

from collections.abc import Iterator

import numpy as np

from timlet.dumps.causes.harm import (
    SPIKE,
    STEPS_TO_JUDGE,
    STRUGGLING,
    UNFINISHED,
    UNMOVED,
    harm_text,
    is_struggling,
    is_under_way,
)
from timlet.dumps.evidence import Evidence, median, number_in
from timlet.dumps.findings import Finding

# Updates and movements, as shares of the weights' starting size.
_WRECKING_UPDATE = 0.4
_BRISK_UPDATE = 0.02
_HEALTHY_UPDATE = 3e-3
_TINY_UPDATE = 3e-4
_SHRUNK = 0.5


_SPENT_RATE = 0.01  # of the optimizer's own


def rate_too_high(run: Evidence) -> Iterator[Finding]:
    if not (course := run.course):
        return
    updates = course.largest_update(are_aligned=False) * (course.growth > 1)  # decay's updates shrink the weights
    usual = max(run.guessing or 0, run.first_cost or 0)
    peak = float(np.max([0, *course.costs, *run.costs]))
    has_spiked = bool(usual) and peak > SPIKE * usual
    is_blatant = has_spiked or updates.max() > 1
    last_cost = max([*run.costs[-1:], *run.column("validation_cost")[-1:]], default=0)
    is_harmed = last_cost > UNFINISHED * (run.guessing or np.inf) if is_blatant else is_struggling(run)
    if updates.max() > _WRECKING_UPDATE and (run.has_diverged or run.has_symptoms or is_harmed):
        layer, rate = course.layer(worst := updates.argmax()), run.optimizer("learning_rate")
        # Only the first update is in proportion to the rate. Later ones may have run away.
        first = course.first_update
        such_as = f", such as {rate * _BRISK_UPDATE / first:.1g}" if first > 10 * _BRISK_UPDATE else ""
        spike = f"The cost rose to {peak:.3g}, and now " if has_spiked else "Now "
        yield Finding(
            "rate_too_high",
            layer,
            f"the learning rate of {rate:.3g} is too high: a step moved the weights of {layer} by {updates[worst]:.2g} "
            f"times their starting size, where under 0.1 is usual. {spike}{harm_text(run)}. "
            f"Train with a lower rate{such_as}",
        )


def decay_too_strong(run: Evidence) -> Iterator[Finding]:
    decay, course = run.optimizer("weight_decay"), run.course
    if not decay or not course or not is_struggling(run):
        return
    moved = course.growth[course.movement > 0]  # not the frozen layers
    if len(moved) and median(moved) < _SHRUNK:
        layer = course.layer(least := course.growth.argmin())
        yield Finding(
            "decay_too_strong",
            layer,
            f"the weight decay of {decay:.3g} outweighs the gradient: the weights of {layer} have shrunk to "
            f"{course.growth[least]:.2g} of their starting size, and {harm_text(run)}. "
            f"Train anew with a lower weight_decay, such as {decay / 100:.1g}",
        )


def schedule_ran_out(run: Evidence) -> Iterator[Finding]:
    rates, first = run.column("learning_rate"), run.optimizer("learning_rate")
    if not run.training.get("schedule") or not len(rates) or not is_under_way(run) or run.unlearned < UNFINISHED:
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
            f"{len(run.epochs) - spent + 1:,} of {len(run.epochs):,}, and {harm_text(run)}. Let it fall more slowly"
            + ('; it counts steps, and unit = "epochs" may be what was meant' if counts_steps else ""),
        )


def rate_too_low(run: Evidence) -> Iterator[Finding]:
    course, rate = run.course, run.optimizer("learning_rate")
    if not course or course.length < STEPS_TO_JUDGE or run.unlearned < STRUGGLING or run.has_diverged:
        return
    was_trained = (run.first_cost or 0) < STRUGGLING * (run.guessing or 0) or run.costs[0] < 0.8 * (run.guessing or 0)
    update, movement = float(course.largest_update(are_aligned=True).max()), float(course.movement.max())
    if update < _TINY_UPDATE and movement < UNMOVED and not was_trained and not _is_warming_up(run):
        higher = f", such as {min(1, rate * _HEALTHY_UPDATE / update):.1g}" if update else ""
        yield Finding(
            "rate_too_low",
            None,
            f"the learning rate of {rate:.3g} is too low: a step moves no layer's weights by more than {update:.1g} "
            f"of their size, where 0.001 to 0.01 is usual. After {course.length:,} steps they are within "
            f"{movement:.2%} of their start, and {harm_text(run)}. Use a higher rate{higher}",
        )


def _is_warming_up(run: Evidence) -> bool:
    rates = run.column("learning_rate")
    has_warmup = number_in(run.training.get("schedule"), "warmup") > 0
    return has_warmup and len(rates) > 0 and rates[-1] == rates.max() < run.optimizer("learning_rate") / 2
