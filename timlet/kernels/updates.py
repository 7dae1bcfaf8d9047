"""Optimizer updates over the flat parameter array. They change nothing unless the whole step was finite."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from timlet.kernels.buffers import blocks, buffer, ceil_div
from timlet.kernels.powers import power
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Call, Doubles, Floats, Ints, inline, kernel, single
from timlet.kernels.scalars import fma, sqrt
from timlet.kernels.sums import dot
from timlet.kernels.totals import COST

_VALUES_IN_TASK = 16384  # this fixes the order in which the gradient's norm is summed
_MOST_TASKS = 64
_LARGEST_GRADIENT = 2.0**63  # the square of a larger one overflows in Adam
_LARGEST_CHANGE = 2.0**100  # with room for momentum, so that no parameter overflows

# Positions in the `control` array that the trainer shares with the update.
# The update counts the step itself, so that no interrupt can fall between the two.
STEP, LEARNING_RATE, APPLIED, CLIPPED_BY = range(CONTROLS := 4)


@dataclass(frozen=True, slots=True)
class Update:
    """What every optimizer works on. Only the `trained` runs of the parameters and `moving` runs of statistics change.

    `limits` gives runs of the parameters that are then clipped to [-limit, limit].
    """

    parameters: Floats
    gradients: Floats
    statistics: Floats
    next_statistics: Floats
    totals: Doubles
    control: Doubles
    trained: Sequence[slice]
    moving: Sequence[slice]
    limits: Sequence[tuple[slice, float]]
    clip_norm: float | None


@kernel
def _find_faults(gradients: Floats, control: Doubles, faults: Ints) -> None:
    limit, found = single(min(_LARGEST_GRADIENT, _LARGEST_CHANGE / control[LEARNING_RATE])), False
    for i in range(len(gradients)):
        found |= not abs(gradients[i]) < limit
    faults[0] = found


@kernel
def _sum_squares(gradients: Floats, squares: Floats) -> None:
    squares[0] = dot(gradients, gradients, len(gradients))


@kernel
def _decide(
    faults: Ints, squares: Floats, clip_norm: float, totals: Doubles, next_statistics: Floats, control: Doubles
) -> None:
    """Whether the step counts, and by what its gradient is scaled down."""
    square = 0.0
    for value in squares:
        square += value
    sound = math.isfinite(totals[COST]) & math.isfinite(single(square))
    for fault in faults:
        sound &= not fault
    for value in next_statistics:
        sound &= math.isfinite(value)
    control[APPLIED], control[CLIPPED_BY] = sound, min(1.0, clip_norm / (sqrt(single(square)) + 1e-6))
    control[STEP] += sound


@kernel
def _take_statistics(statistics: Floats, next_statistics: Floats, control: Doubles) -> None:
    if control[APPLIED]:
        for i in range(len(statistics)):
            statistics[i] = next_statistics[i]


@kernel
def _limit(parameters: Floats, limit: float, control: Doubles) -> None:
    if control[APPLIED]:
        for i in range(len(parameters)):
            parameters[i] = -limit if parameters[i] < -limit else limit if parameters[i] > limit else parameters[i]


@inline
def _pull(gradient: float, clipped_by: float, parameter: float, decay: float) -> float:
    """The gradient that the optimizer sees."""
    return fma(decay, parameter, gradient * clipped_by) if decay else gradient * clipped_by


@kernel
def _sgd(parameters: Floats, gradients: Floats, control: Doubles, decay: float) -> None:
    if control[APPLIED]:
        rate, clipped_by = single(control[LEARNING_RATE]), single(control[CLIPPED_BY])
        for i in range(len(parameters)):
            parameters[i] = fma(-rate, _pull(gradients[i], clipped_by, parameters[i], decay), parameters[i])


@kernel
def _sgd_with_momentum(
    parameters: Floats,
    gradients: Floats,
    control: Doubles,
    decay: float,
    velocity: Floats,
    momentum: float,
    nesterov: bool,
) -> None:
    if control[APPLIED]:
        rate, clipped_by = single(control[LEARNING_RATE]), single(control[CLIPPED_BY])
        for i in range(len(parameters)):
            g = _pull(gradients[i], clipped_by, parameters[i], decay)
            v = fma(momentum, velocity[i], g)
            velocity[i], parameters[i] = v, fma(-rate, fma(momentum, v, g) if nesterov else v, parameters[i])


@kernel
def _adam(
    parameters: Floats,
    gradients: Floats,
    control: Doubles,
    decay: float,
    first: Floats,
    second: Floats,
    betas: Doubles,
    epsilon: float,
    decoupled: bool,
) -> None:
    if control[APPLIED]:
        step, clipped_by = int(control[STEP]), single(control[CLIPPED_BY])
        rate = single(control[LEARNING_RATE] / (1 - power(betas[0], step)))
        unbias = single(1) / sqrt(single(1 - power(betas[1], step)))
        beta1, rest1, beta2, rest2 = single(betas[0]), single(1 - betas[0]), single(betas[1]), single(1 - betas[1])
        kept, coupled = (single(1 - control[LEARNING_RATE] * decay), single(0)) if decoupled else (single(1), decay)
        for i in range(len(parameters)):
            g = _pull(gradients[i], clipped_by, parameters[i], coupled)
            m, v = fma(beta1, first[i], rest1 * g), fma(beta2, second[i], rest2 * g * g)
            first[i], second[i] = m, v
            parameters[i] = fma(-rate, m / fma(sqrt(v), unbias, epsilon), parameters[i] * kept)


@kernel
def _rmsprop(
    parameters: Floats,
    gradients: Floats,
    control: Doubles,
    decay: float,
    second: Floats,
    velocity: Floats,
    alpha: Doubles,
    epsilon: float,
    momentum: float,
) -> None:
    if control[APPLIED]:
        rate, clipped_by = single(control[LEARNING_RATE]), single(control[CLIPPED_BY])
        kept, rest = single(alpha[0]), single(1 - alpha[0])
        for i in range(len(parameters)):
            g = _pull(gradients[i], clipped_by, parameters[i], decay)
            second[i] = v = fma(kept, second[i], rest * g * g)
            change = g / (sqrt(v) + epsilon)
            if momentum:
                velocity[i] = change = fma(momentum, velocity[i], change)
            parameters[i] = fma(-rate, change, parameters[i])


def _record(ops: Recorder, u: Update, decay: float, update: Callable[..., Call], *settings: Any) -> None:
    """Arrays of float32 among the `settings` are moments, of which each task gets its own run."""
    size = max(_VALUES_IN_TASK, ceil_div(len(u.parameters), _MOST_TASKS * 16) * 16)
    pieces = [
        slice(run.start + block.start, run.start + block.stop)
        for run in u.trained
        for block in blocks(run.stop - run.start, size)
    ]
    faults, squares = buffer(len(pieces), dtype=np.int32), buffer(len(pieces))

    def check(index: int, piece: slice) -> list[Call]:
        norm = [_sum_squares(u.gradients[piece], squares[index:])] if u.clip_norm else []
        return [_find_faults(u.gradients[piece], u.control, faults[index:]), *norm]

    def apply(piece: slice) -> list[Call]:
        own = [s[piece] if getattr(s, "dtype", None) == np.float32 else s for s in settings]
        limited = [(slice(max(run.start, piece.start), min(run.stop, piece.stop)), limit) for run, limit in u.limits]
        limits = [_limit(u.parameters[run], limit, u.control) for run, limit in limited if run.start < run.stop]
        return [update(u.parameters[piece], u.gradients[piece], u.control, decay, *own), *limits]

    ops.settle()
    ops.spread([check(index, piece) for index, piece in enumerate(pieces)])
    decide = _decide(faults, squares, u.clip_norm or math.inf, u.totals, u.next_statistics, u.control)
    ops.spread([[decide, *(_take_statistics(u.statistics[r], u.next_statistics[r], u.control) for r in u.moving)]])
    ops.spread([apply(piece) for piece in pieces])


def sgd(ops: Recorder, u: Update, decay: float) -> None:
    _record(ops, u, decay, _sgd)


def sgd_with_momentum(
    ops: Recorder, u: Update, decay: float, velocity: Floats, momentum: float, nesterov: bool
) -> None:
    _record(ops, u, decay, _sgd_with_momentum, velocity, momentum, nesterov)


def adam(
    ops: Recorder,
    u: Update,
    decay: float,
    moments: tuple[Floats, Floats],
    betas: tuple[float, float],
    epsilon: float,
    decoupled: bool,
) -> None:
    exact = np.array(betas, np.float64)  # in float32, 1 - beta would lose half its digits
    _record(ops, u, decay, _adam, *moments, exact, epsilon, decoupled)


def rmsprop(
    ops: Recorder,
    u: Update,
    decay: float,
    second: Floats,
    velocity: Floats | None,
    alpha: float,
    epsilon: float,
    momentum: float,
) -> None:
    moments = second, buffer(0) if velocity is None else velocity
    _record(ops, u, decay, _rmsprop, *moments, np.array([alpha]), epsilon, momentum)
