"""Run again what a level-3 checkpoint traced, from the checkpoint alone: the command `replay`."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from timlet import io
from timlet.codec.samples import as_samples
from timlet.dumps.array_differences import ArrayDifference
from timlet.dumps.comparison import diff
from timlet.dumps.faults import Fault, fault_of
from timlet.errors import DivergedError, TimletError
from timlet.io.sources import FAILED_STEP
from timlet.io.stored import Stored
from timlet.network.loading import load
from timlet.support.messages import say
from timlet.tools.tracing import traced
from timlet.trainer.changes import reopen
from timlet.version import NUMERICS


@dataclass(frozen=True)
class Replay:
    """`reproduced` says whether every value is as the dump recorded it, and `difference` is the first that is not.

    `step` counts from 1, and is None for what `dump` wrote. `cost` is the batch's mean, where it has labels.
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
    """A run means its failed step, if it has one. Nothing is written."""
    if not isinstance(source, io.Snapshot) and (failed := Path(source).expanduser() / FAILED_STEP).is_dir():
        source = failed
    recorded = io.read(source, which="last")
    recorded.require_level(3, "replaying")
    if not (samples := recorded.traced_samples):
        raise TimletError(f"{recorded.place}: it traces no batch, so there is nothing to replay")
    last = recorded.manifest["layer"][-1]["name"]
    x, y = (recorded.arrays.get(name) for name in ("input/raw", f"{last}/label"))
    if x is None or not x.ndim or (y is not None and not y.ndim):
        raise TimletError(f"{recorded.place}: its trace doesn't hold the batch")
    x, y = x[:samples], None if y is None else y[:samples]
    step, applied = None, True
    if "mode" in recorded.manifest["trace"]:
        network = load(recorded)
        x, y = (as_samples(x, network.input_shape), None) if y is None else network.checked_batch(x, y)
        records = traced(network, x, y, recorded.manifest)
    else:
        training, applied = reopen(recorded, {})[0], False
        records, step = training.live_snapshot(3).copy().records, recorded.step + 1
        with contextlib.suppress(DivergedError):
            training.step_on(*training.network.checked_batch(x, y))  # a trace's labels are class numbers already
            applied = True
    again = replace(recorded, records={name: records.get(name, kept) for name, kept in recorded.records.items()})
    differences = diff(recorded, again, atol=0).arrays  # a NaN's own bits may differ between processors
    state = recorded.manifest.get("state")
    if differences and state and (numerics := state.get("numerics", 1)) != NUMERICS:
        say(f"This timlet rounds differently: its numerics version is {NUMERICS}, and the run's was {numerics}")
    fault, costs = fault_of(again), again.arrays.get(f"{last}/cost")
    with np.errstate(all="ignore"):
        cost = None if costs is None else float(costs[:samples].mean(dtype=np.float64))
    finite = applied and (step is not None or fault is None)
    shown, first = Stored.of(recorded).shown_samples, next(iter(differences), None)
    return Replay(recorded.place, step, samples, shown, cost, finite, fault, not differences, first)
