"""Bundles of arrays and settings that layers hand to operations. Making one loads no compiler."""

from dataclasses import dataclass

from timlet.kernels.runtime.language import Floats, Ints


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


@dataclass(frozen=True, slots=True)
class Epilogue:
    """The work of later layers that an operation does on its results before it stores them: a norm, then a ReLU.

    `ceiling` is the ReLU's, with NaN for none, which no value reaches. It is 0 where there is no ReLU.
    """

    norm: Norm | None = None
    ceiling: float = 0.0


NO_EPILOGUE = Epilogue()


@dataclass(frozen=True, slots=True)
class Targets:
    """A pixel's target is 1 - smoothing at its label, plus smoothing / classes everywhere, times the class weights."""

    label: Ints
    class_weights: tuple[float, ...] | None
    smoothing: float
    ignored: int | None
