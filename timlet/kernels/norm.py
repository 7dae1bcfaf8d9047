"""The arrays of a batch normalisation, as layers hand them over."""

from dataclasses import dataclass

from timlet.kernels.runtime.language import Floats


@dataclass(frozen=True, slots=True)
class Norm:
    """y = (x - mean) / sqrt(variance + epsilon) * gamma + beta"""

    mean: Floats
    variance: Floats
    epsilon: float
    gamma: Floats | None
    beta: Floats | None


@dataclass(frozen=True, slots=True)
class Running:
    """next = momentum * the running value + (1 - momentum) * the batch's, whose variance is made unbiased for this."""

    mean: Floats
    variance: Floats
    next_mean: Floats
    next_variance: Floats
    momentum: float
