"""The way into and out of a Q format, in which a real value is an int8 times 2^-dec."""

import numpy as np
from llvmlite import ir
from numpy.typing import ArrayLike

from timlet.kernels.integer import affine
from timlet.kernels.integer.instructions import Int8s
from timlet.kernels.runtime.buffers import blocks, constant
from timlet.kernels.runtime.instructions import F32, I32, I64
from timlet.kernels.runtime.language import Floats, inline, kernel, primitive, single
from timlet.kernels.schedule.recorder import Recorder

_VALUES_IN_TASK = 16384
_MODES = {"half_even": 0, "half_up": 1, "toward_zero": 2}
_HALF_EVEN, _HALF_UP, _TOWARD_ZERO = _MODES.values()


@primitive
def _rounded(builder: ir.IRBuilder, value: float, mode: int) -> float:
    """Adding 1.5 * 2^23 leaves no fraction, on any processor. The value must be far smaller than that."""
    shifter = F32(1.5 * 2**23)
    even = builder.fsub(builder.fadd(value, shifter), shifter)
    half_up = builder.select(builder.fcmp_ordered("==", builder.fsub(value, even), F32(0.5)), F32(1), F32(0))
    to_zero = builder.sitofp(builder.fptosi(value, I32), F32)
    nearest = builder.select(builder.icmp_signed("==", mode, I64(_HALF_UP)), builder.fadd(even, half_up), even)
    return builder.select(builder.icmp_signed("==", mode, I64(_TOWARD_ZERO)), to_zero, nearest)


@primitive
def _as_int(builder: ir.IRBuilder, value: float) -> int:
    return builder.sext(builder.fptosi(value, I32), I64)


@inline
def _nearest_int8(value: float, mode: int) -> float:
    """NaN gives -128."""
    return _rounded(single(127) if value > 127 else value if value > -128 else single(-128), mode)


@kernel
def _quantize(x: Floats, scale: float, y: Int8s) -> None:
    for i in range(len(x)):
        y[i] = _as_int(_nearest_int8(x[i] * scale, _HALF_EVEN))


@kernel
def _round_to_format(x: Floats, scale: float, mode: int, y: Floats) -> None:
    """y stays float32, but holds only values that the format has. NaN propagates."""
    step = single(1) / scale
    for i in range(len(x)):
        y[i] = _nearest_int8(x[i] * scale, mode) * step if x[i] == x[i] else x[i]


@kernel
def _round_columns(x: Floats, scales: Floats, y: Floats) -> None:
    """x is a share of its format's range, and y the real value. Each column has its own format."""
    for start in range(0, len(x), len(scales)):
        source, target = x[start:], y[start:]
        for i in range(len(scales)):
            target[i] = _nearest_int8(source[i] * single(128), _HALF_EVEN) / scales[i]


@kernel
def _pass_unsaturated(x: Floats, low: float, high: float, dy: Floats, dx: Floats) -> None:
    for i in range(len(x)):
        gradient, value = dy[i], x[i]
        dx[i] = single(0) if value > high or value < low else gradient


def quantize(ops: Recorder, x: Floats, dec: int, y: Int8s) -> None:
    ops.for_each_block(lambda b: [_quantize(x[b.samples], 2.0**dec, y[b.samples])])


def dequantize(ops: Recorder, x: Int8s, dec: int, y: Floats) -> None:
    affine.dequantize(ops, x, 2.0**-dec, 0, y)


def round_to_format(ops: Recorder, x: Floats, dec: int, rounding: str, y: Floats) -> None:
    ops.for_each_block(lambda b: [_round_to_format(x[b.samples], 2.0**dec, _MODES[rounding], y[b.samples])])


def pass_unsaturated(ops: Recorder, x: Floats, low: float, high: float, dy: Floats, dx: Floats) -> None:
    ops.for_each_block(lambda b: [_pass_unsaturated(x[b.samples], low, high, dy[b.samples], dx[b.samples])])


def derive_rounded(ops: Recorder, latent: Floats, steps: ArrayLike, filters: int, rounded: Floats) -> None:
    """The int8 layer's real weights, from shares of their range. `steps` is one number, or one for each filter."""
    scales, size = constant(np.reciprocal(steps), filters), filters * max(1, _VALUES_IN_TASK // filters)
    ops.derive([[_round_columns(latent.ravel()[b], scales, rounded.ravel()[b])] for b in blocks(latent.size, size)])
