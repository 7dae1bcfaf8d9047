"""Sample weights, and mixup (Zhang et al., 2018), in which a sample is a blend of two and is scored on both labels."""

import numpy as np

from timlet.kernels.runtime.language import Doubles, Floats, Matrix, Words, kernel, single
from timlet.kernels.runtime.scalars import exp, log, mixed, sigmoid
from timlet.kernels.schedule.recorder import Recorder


@kernel
def _weigh(values: Matrix, weights: Floats) -> None:
    for sample in range(len(values)):
        for i in range(values.shape[1]):
            values[sample, i] *= weights[sample]


@kernel
def _add_weighed(values: Matrix, others: Matrix, weights: Floats, above: Doubles, below: Doubles) -> None:
    ratio = single(above[0] / below[0]) if below[0] else single(0)
    for sample in range(len(values)):
        for i in range(values.shape[1]):
            values[sample, i] += others[sample, i] * (weights[sample] * ratio)


def weigh(ops: Recorder, values: Floats, weights: Floats) -> None:
    """Multiply each sample's values by its weight."""
    rows = values.reshape(len(values), -1)
    ops.for_each_block(lambda b: [_weigh(rows[b.samples], weights[b.samples])])


def add_weighed(
    ops: Recorder, values: Floats, others: Floats, weights: Floats, ratio: tuple[Doubles, Doubles] | None = None
) -> None:
    """Add to each sample's values its `others`, times its weight and the ratio of two numbers."""
    rows, more = values.reshape(len(values), -1), others.reshape(len(values), -1)
    above, below = ratio or (np.ones(1), np.ones(1))
    ops.for_each_block(lambda b: [_add_weighed(rows[b.samples], more[b.samples], weights[b.samples], above, below)])


@kernel
def draw_shares(key: int, clock: Words, alpha: float, shares: Floats) -> None:
    """The larger of b and 1 - b, for b from Beta(alpha, alpha), by Johnk's method. `clock` is as in `Draws`."""
    for sample in range(len(shares)):
        stream, tries = mixed(mixed(np.uint64(key), clock[0]), clock[1] + sample), 0
        while True:
            bits, tries = mixed(stream, tries), tries + 1
            first = log(single(int(bits >> np.uint64(40)) + 1) * single(2.0**-24)) / alpha
            second = log(single(int(bits & np.uint64(0xFFFFFF)) + 1) * single(2.0**-24)) / alpha
            if exp(first) + exp(second) <= 1:
                break
        shares[sample] = sigmoid(abs(first - second))


@kernel
def blend(x: Matrix, partners: Matrix, shares: Floats) -> None:
    for sample in range(len(x)):
        rest = single(1) - shares[sample]
        for i in range(x.shape[1]):
            x[sample, i] += (partners[sample, i] - x[sample, i]) * rest


@kernel
def share_weights(shares: Floats, rows: Words, partners: Words, weights: Floats, own: Floats, other: Floats) -> None:
    """Split each sample's weight between its two labels. `weights` has one for each sample of the split."""
    for sample in range(len(shares)):
        own[sample] = weights[rows[sample]] * shares[sample]
        other[sample] = weights[partners[sample]] * (single(1) - shares[sample])
