"""Optimizer updates over the flat parameter array. They change nothing unless the whole step was finite."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from timlet.kernels.buffers import blocks, buffer, ceil_div
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Call, Doubles, Floats, Ints, inline, kernel, single
from timlet.kernels.scalars import fma, sqrt

_LEAST_VALUES_IN_TASK = 16384
_MOST_TASKS = 64
_LARGEST_GRADIENT = 2.0**63  # the square of a larger one overflows in Adam
_LARGEST_CHANGE = 2.0**100  # with room for momentum, so that no parameter overflows

# Positions in the `control` array that the trainer shares with the update.
# The update counts the step itself, so that no interrupt can fall between the two.
STEP, LEARNING_RATE, APPLIED = range(3)


@dataclass(frozen=True, slots=True)
class Update:
    """What every optimizer works on. `totals[0]` is the batch's cost."""

    parameters: Floats
    gradients: Floats
    statistics: Floats
    next_statistics: Floats
    totals: Doubles
    control: Doubles


@kernel
def _find_faults(gradients: Floats, control: Doubles, faults: Ints) -> None:
    limit, found = single(min(_LARGEST_GRADIENT, _LARGEST_CHANGE / control[LEARNING_RATE])), False
    for i in range(len(gradients)):
        found |= not abs(gradients[i]) < limit
    faults[0] = found


@kernel
def _commit(faults: Ints, totals: Doubles, statistics: Floats, next_statistics: Floats, control: Doubles) -> None:
    """Decide whether the step counts. If so, take on its running statistics."""
    sound = math.isfinite(totals[0])
    for fault in faults:
        sound &= not fault
    for value in next_statistics:
        sound &= math.isfinite(value)
    control[APPLIED] = sound
    if sound:
        control[STEP] += 1
        for i in range(len(statistics)):
            statistics[i] = next_statistics[i]


@inline
def _power(base: float, exponent: int) -> float:
    """By squaring, since libm's pow differs between systems."""
    result = 1.0
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@kernel
def _sgd(parameters: Floats, gradients: Floats, control: Doubles) -> None:
    if control[APPLIED]:
        rate = single(control[LEARNING_RATE])
        for i in range(len(parameters)):
            parameters[i] = fma(-rate, gradients[i], parameters[i])


@kernel
def _sgd_with_momentum(
    parameters: Floats, gradients: Floats, velocity: Floats, control: Doubles, momentum: float
) -> None:
    if control[APPLIED]:
        rate = single(control[LEARNING_RATE])
        for i in range(len(parameters)):
            v = fma(momentum, velocity[i], gradients[i])
            velocity[i], parameters[i] = v, fma(-rate, v, parameters[i])


@kernel
def _adam(
    parameters: Floats,
    gradients: Floats,
    first: Floats,
    second: Floats,
    control: Doubles,
    betas: Doubles,
    epsilon: float,
) -> None:
    if control[APPLIED]:
        step = int(control[STEP])
        rate = single(control[LEARNING_RATE] / (1 - _power(betas[0], step)))
        unbias = single(1) / sqrt(single(1 - _power(betas[1], step)))
        beta1, rest1, beta2, rest2 = single(betas[0]), single(1 - betas[0]), single(betas[1]), single(1 - betas[1])
        for i in range(len(parameters)):
            g = gradients[i]
            m, v = fma(beta1, first[i], rest1 * g), fma(beta2, second[i], rest2 * g * g)
            first[i], second[i] = m, v
            parameters[i] = fma(-rate, m / fma(sqrt(v), unbias, epsilon), parameters[i])


def _record(ops: Recorder, u: Update, update: Callable[[slice], Call]) -> None:
    size = len(u.parameters)
    pieces = blocks(size, max(_LEAST_VALUES_IN_TASK, ceil_div(size, _MOST_TASKS * 16) * 16))
    faults = buffer(len(pieces), dtype=np.int32)
    ops.settle()
    ops.spread([[_find_faults(u.gradients[piece], u.control, faults[index:])] for index, piece in enumerate(pieces)])
    ops.spread([[_commit(faults, u.totals, u.statistics, u.next_statistics, u.control)]])
    ops.spread([[update(piece)] for piece in pieces])


def sgd(ops: Recorder, u: Update) -> None:
    _record(ops, u, lambda p: _sgd(u.parameters[p], u.gradients[p], u.control))


def sgd_with_momentum(ops: Recorder, u: Update, velocity: Floats, momentum: float) -> None:
    _record(ops, u, lambda p: _sgd_with_momentum(u.parameters[p], u.gradients[p], velocity[p], u.control, momentum))


def adam(ops: Recorder, u: Update, first: Floats, second: Floats, betas: tuple[float, float], epsilon: float) -> None:
    exact = np.array(betas, np.float64)  # in float32, 1 - beta would lose half its digits
    _record(ops, u, lambda p: _adam(u.parameters[p], u.gradients[p], first[p], second[p], u.control, exact, epsilon))
