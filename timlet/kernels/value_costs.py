"""Costs that have a target for each output: squared error and sigmoid cross-entropy. Each is a mean over a sample."""

import numpy as np

from timlet.kernels.buffers import buffer, constant
from timlet.kernels.chains import dot
from timlet.kernels.cross_entropy import add_scores
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Doubles, Floats, Ints, kernel, single
from timlet.kernels.scalars import exp, log


@kernel
def _squared_errors(x: Floats, target: Floats, errors: Floats, cost: Floats) -> None:
    size = len(x) // len(cost)
    for i in range(len(x)):
        errors[i] = x[i] - target[i]
    for sample in range(len(cost)):
        cost[sample] = dot(errors[sample * size :], errors[sample * size :], size) / single(size)


@kernel
def _sigmoid_costs(x: Floats, target: Floats, terms: Floats, ones: Floats, cost: Floats, hits: Ints) -> None:
    size = len(ones)
    for i in range(len(x)):
        terms[i] = (x[i] if x[i] > 0 else single(0)) - x[i] * target[i] + log(single(1) + exp(-abs(x[i])))
    for sample in range(len(cost)):
        outputs, wanted, right = x[sample * size :], target[sample * size :], 0
        for i in range(size):
            right += (outputs[i] > 0) == (wanted[i] > 0.5)
        cost[sample], hits[sample] = dot(terms[sample * size :], ones, size) / single(size), right


@kernel
def _scaled_difference(a: Floats, b: Floats, factor: float, result: Floats) -> None:
    for i in range(len(a)):
        result[i] = (a[i] - b[i]) * factor


def squared_error(ops: Recorder, x: Floats, target: Floats, cost: Floats, totals: Doubles) -> None:
    errors = ops.transient(ops.group_size, x[0].size)
    ops.for_each_group(lambda g: [_squared_errors(x[g.samples], target[g.samples], errors, cost[g.samples])])
    ops.defer([[add_scores(cost, buffer(len(x), dtype=np.int32), 1, False, totals)]])


def sigmoid_cross_entropy(ops: Recorder, x: Floats, target: Floats, cost: Floats, totals: Doubles) -> None:
    terms, ones, hits = ops.transient(ops.group_size, x[0].size), constant(1, x[0].size), buffer(len(x), dtype=np.int32)
    ops.for_each_group(
        lambda g: [_sigmoid_costs(x[g.samples], target[g.samples], terms, ones, cost[g.samples], hits[g.samples])]
    )
    ops.defer([[add_scores(cost, hits, len(ones), False, totals)]])


def scaled_difference(ops: Recorder, a: Floats, b: Floats, factor: float, result: Floats) -> None:
    """result = (a - b) * factor, which is the gradient of either cost."""
    ops.for_each_group(lambda g: [_scaled_difference(a[g.samples], b[g.samples], factor, result[g.samples])])
