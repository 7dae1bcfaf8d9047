"""Run again what a level-3 checkpoint traced, from the checkpoint alone: the command `replay`."""

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from timlet import io
from timlet.dumps.comparison import ArrayDifference, diff
from timlet.dumps.faults import Fault, fault_of
from timlet.errors import DivergedError, TimletError
from timlet.io.runs import FAILED_STEP
from timlet.network.loading import load
from timlet.support.messages import say
from timlet.tools.tracing import traced
from timlet.trainer.resuming import reopen
from timlet.version import NUMERICS


@dataclass(frozen=True)
class Replay:
    """What came of running a dump again.

    `reproduced` says whether every value is as the dump recorded it, and `difference` is the first that is not.
    `step` counts from 1, and is None for what `dump` wrote. `cost` is the batch's weighted mean, if it has labels.
    All the `samples` are run, and the dump has the feature maps of the first `shown_samples` to hold against them.
    """

    path: str
    step: int | None
    samples: int
    shown_samples: int
    cost: float | None
    finite: bool
    fault: Fault | None
    reproduced: bool
    difference: ArrayDifference | None


def replay(source: io.Source) -> Replay:
    """Run a dump's step again, and write nothing. A run means its failed step, if it has one."""
    from timlet.trainer.step import traced_batch  # loads LLVM

    if isinstance(source, str | os.PathLike) and (failed := Path(source).expanduser() / FAILED_STEP).is_dir():
        source = failed
    recorded = io.read(source, which="last")
    recorded.require_level(3, "replaying")
    if not (samples := recorded.traced_samples):
        raise TimletError(f"{recorded.place}: it traces no batch, so there is nothing to replay")
    step, applied = None, True
    if "mode" in recorded.manifest["trace"]:
        network = load(recorded)
        records = traced(network, traced_batch(network, recorded, needs_labels=False), recorded.manifest)
    else:
        training, applied = reopen(recorded, {})[0], False
        network = training.network
        records, step = training.live_snapshot(3).copy().records, recorded.step + 1
        with contextlib.suppress(DivergedError):
            training.step_on(traced_batch(network, recorded))
            applied = True
    again = replace(recorded, records={name: records.get(name, kept) for name, kept in recorded.records.items()})
    differences = diff(recorded, again, atol=0).arrays  # a NaN's own bits may differ between processors
    state = recorded.manifest.get("state")
    if differences and state and (numerics := state.get("numerics", 1)) != NUMERICS:
        say(f"This timlet rounds differently: its numerics version is {NUMERICS}, and the run's was {numerics}")
    fault, heads = fault_of(again), network.codec.scored
    costs = [
        (head.weight, again.arrays[key]) for name, head in heads.items() if (key := f"{name}/cost") in again.arrays
    ]
    with np.errstate(all="ignore"):
        cost = sum(weight * float(each[:samples].mean(dtype=np.float64)) for weight, each in costs) if costs else None
    finite = applied and (step is not None or fault is None)
    shown, first = recorded.shown_samples, next(iter(differences), None)
    return Replay(recorded.place, step, samples, shown, cost, finite, fault, not differences, first)
