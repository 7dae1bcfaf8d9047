"""Findings that name why a run went wrong, each with its evidence and its cure.

A rule asks for two things: harm in the curves, and a measurement that points at this cause and no other. Costs are
judged against that of guessing, and updates against the weights' size, so no rule depends on the data or the optimizer.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from timlet.dumps.causes.harm import is_under_way
from timlet.dumps.causes.splits import labels_unrelated, majority_class, overfitting, poor_transfer, splits_differ
from timlet.dumps.causes.start import TAKING_LOGITS, clipped_logits, unscaled_input, zero_start
from timlet.dumps.causes.updates import decay_too_strong, rate_too_high, rate_too_low, schedule_ran_out
from timlet.dumps.evidence import Evidence
from timlet.dumps.findings import Finding

_Rule: TypeAlias = Callable[[Evidence], Iterator[Finding]]


def causes(run: Evidence) -> list[Finding]:
    """The causes that fit, the most basic first. One that merely follows from an earlier one is left out."""
    if not run.epochs and not run.has_diverged:
        return []
    with np.errstate(all="ignore"):
        found = [*zero_start(run), *clipped_logits(run), *unscaled_input(run)]
        if all(finding.kind == "clipped_logits" for finding in found):
            found += _first_of(run, rate_too_high, decay_too_strong, schedule_ran_out, rate_too_low)
        found += splits_differ(run)
        return found or _first_of(run, majority_class, poor_transfer, labels_unrelated, overfitting)


def checks_made(run: Evidence) -> list[str]:
    """What `causes` had the evidence to look at, in words."""
    has_validation = any(len(head.validation) for head in run.heads)
    checks = {
        "the starting weights": run.course,
        "the logits": run.epochs and any(head.table["type"] in TAKING_LOGITS for head in run.heads),
        "the input's scale": run.epochs and any(run.inputs.values()),
        "the size of the updates": run.course and run.epochs and is_under_way(run),
        "how alike the splits are": has_validation and any(splits[1:] for splits in run.inputs.values()),
        "the training curve": len(run.epochs) > 1,
        "the validation curve": len(run.epochs) > 1 and has_validation,
    }
    return [words for words, was_made in checks.items() if was_made]


def _first_of(run: Evidence, *rules: _Rule) -> list[Finding]:
    return next((found for rule in rules if (found := list(rule(run)))), [])
