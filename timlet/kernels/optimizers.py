"""Each optimizer's formula, for a run of the flat parameter array."""

import numpy as np

from timlet.kernels.buffers import buffer
from timlet.kernels.powers import power
from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Doubles, Floats, inline, kernel, single
from timlet.kernels.scalars import fma, sqrt
from timlet.kernels.updates import APPLIED, CLIPPED_BY, LEARNING_RATE, STEP, Update, record_update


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


def sgd(ops: Recorder, u: Update, decay: float) -> None:
    record_update(ops, u, decay, _sgd)


def sgd_with_momentum(
    ops: Recorder, u: Update, decay: float, velocity: Floats, momentum: float, nesterov: bool
) -> None:
    record_update(ops, u, decay, _sgd_with_momentum, velocity, momentum, nesterov)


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
    record_update(ops, u, decay, _adam, *moments, exact, epsilon, decoupled)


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
    record_update(ops, u, decay, _rmsprop, *moments, np.array([alpha]), epsilon, momentum)
