"""Move int8 values to other places: every padding, joining, repeating and transposing is one table of runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.integer.instructions import Int8s
from timlet.kernels.runtime.language import Ints, kernel
from timlet.kernels.schedule.recorder import Recorder

ZERO, LEAVE = -1, -2


@kernel
def _copy_runs(x: Int8s, y: Int8s, sources: Ints, targets: Ints, lengths: Ints, samples: int) -> None:
    for sample in range(samples):
        x_start, y_start = sample * (len(x) // samples), sample * (len(y) // samples)
        for run in range(len(sources)):
            source, target = x[x_start + max(sources[run], 0) :], y[y_start + targets[run] :]
            if sources[run] == ZERO:
                for i in range(lengths[run]):
                    target[i] = 0
            else:
                for i in range(lengths[run]):
                    target[i] = source[i]


def gather(ops: Recorder, x: Int8s, sources: NDArray[Any], y: Int8s) -> None:
    """For each value in a sample of y, `sources` gives its flat index in the sample of x, or ZERO, or LEAVE."""
    sources = sources.ravel()
    goes_on = sources[1:] == sources[:-1] + (sources[:-1] >= 0)
    starts = np.flatnonzero(np.r_[True, ~goes_on])
    runs = np.array([sources[starts], starts, np.diff(starts, append=len(sources))], np.int32)
    firsts, targets, lengths = np.ascontiguousarray(runs[:, runs[0] != LEAVE])
    ops.for_each_group(lambda g: [_copy_runs(x[g.samples], y[g.samples], firsts, targets, lengths, g.size)])


def join(ops: Recorder, xs: Sequence[Int8s], axis: int, y: Int8s) -> None:
    """Put the inputs side by side along an axis of a sample."""
    for position, x in enumerate(xs):
        parts = [np.full(other.shape[1:], LEAVE) for other in xs]
        parts[position] = np.arange(x[0].size).reshape(x.shape[1:])
        gather(ops, x, np.concatenate(parts, axis), y)
