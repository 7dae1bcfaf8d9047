"""The cells of recurrent layers: one sample's step, from the sums of its products to its next state, and back.

A row of sums or gates has `units` values for each gate, in Keras' order. `hidden` and `memory` are rows of scratch
in whole vectors. Backward replaces `dhidden` by the share that reaches the step before without passing a product.
"""

import math

from llvmlite import ir

from timlet.kernels.matmul.tile import finished
from timlet.kernels.runtime.instructions import INT_VECTOR, VECTOR, fused_multiply_add
from timlet.kernels.runtime.language import Floats, Vector, inline, primitive, single
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import add, beats, divide, fused, load, multiply, splat, store, subtract, where

_NO_CEILING = single(math.nan)
_SHIFTER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06  # the first has few bits


@primitive
def _expm1(builder: ir.IRBuilder, x: Vector) -> Vector:
    """e^x - 1 = 2^n (e^r - 1) + 2^n - 1, which keeps its digits near 0. It is flat beyond 80 either way."""

    def every(value: float) -> ir.Value:
        return VECTOR([value] * LANES)

    for comparison, end in ((">", every(80.0)), ("<", every(-80.0))):
        x = builder.select(builder.fcmp_ordered(comparison, x, end), end, x)
    shifted = fused_multiply_add(builder, x, every(1.4426950408889634), every(_SHIFTER))
    n = builder.fsub(shifted, every(_SHIFTER))
    r = fused_multiply_add(builder, n, every(-_LN2_LOW), fused_multiply_add(builder, n, every(-_LN2_HIGH), x))
    series = every(1 / math.factorial(7))
    for power in range(6, 1, -1):
        series = fused_multiply_add(builder, series, r, every(1 / math.factorial(power)))
    exponent = builder.add(builder.bitcast(shifted, INT_VECTOR), INT_VECTOR([127] * LANES))
    scale = builder.bitcast(builder.shl(exponent, INT_VECTOR([23] * LANES)), VECTOR)
    near = fused_multiply_add(builder, series, builder.fmul(r, r), r)
    return fused_multiply_add(builder, scale, near, builder.fsub(scale, every(1.0)))


@inline
def _sigmoid(x: Vector) -> Vector:
    return divide(splat(1), add(_expm1(subtract(splat(0), x)), splat(2)))


@inline
def _activated(x: Vector, is_relu: bool) -> Vector:
    if is_relu:
        return finished(x, _NO_CEILING)
    grown = _expm1(add(x, x))
    return divide(grown, add(grown, splat(2)))


@inline
def _through_sigmoid(y: Vector, dy: Vector) -> Vector:
    return multiply(dy, multiply(y, subtract(splat(1), y)))


@inline
def _through_activation(y: Vector, dy: Vector, is_relu: bool) -> Vector:
    if is_relu:
        return where(beats(y, splat(0)), dy, splat(0))
    return multiply(dy, subtract(splat(1), multiply(y, y)))


@inline
def _sum(sums: Floats, recurrent: Floats, index: int) -> Vector:
    return add(load(sums, index), load(recurrent, index))


@inline
def rnn_forward(sums: Floats, recurrent: Floats, hidden: Floats, units: int, is_relu: bool) -> None:
    for i in range(0, units, LANES):
        store(hidden, i, _activated(_sum(sums, recurrent, i), is_relu), LANES)


@inline
def rnn_backward(state: Floats, dhidden: Floats, dsums: Floats, units: int, is_relu: bool) -> None:
    for i in range(0, units, LANES):
        store(dsums, i, _through_activation(load(state, i), load(dhidden, i), is_relu), units - i)
        store(dhidden, i, splat(0), LANES)


@inline
def lstm_forward(
    sums: Floats, recurrent: Floats, gates: Floats, hidden: Floats, memory: Floats, units: int, is_relu: bool
) -> None:
    for i in range(0, units, LANES):
        enter, forget = _sigmoid(_sum(sums, recurrent, i)), _sigmoid(_sum(sums, recurrent, units + i))
        candidate = _activated(_sum(sums, recurrent, 2 * units + i), is_relu)
        store(gates, i, enter, units - i)
        store(gates, units + i, forget, units - i)
        store(gates, 2 * units + i, candidate, units - i)
        store(memory, i, fused(forget, load(memory, i), multiply(enter, candidate)), LANES)
    for i in range(0, units, LANES):  # in two loops, more of the long chains of instructions overlap
        leave = _sigmoid(_sum(sums, recurrent, 3 * units + i))
        store(gates, 3 * units + i, leave, units - i)
        store(hidden, i, multiply(leave, _activated(load(memory, i), is_relu)), LANES)


@inline
def lstm_backward(
    gates: Floats,
    cell: Floats,
    cell_before: Floats,
    dhidden: Floats,
    dmemory: Floats,
    dsums: Floats,
    units: int,
    is_relu: bool,
) -> None:
    for i in range(0, units, LANES):
        enter, forget = load(gates, i), load(gates, units + i)
        candidate, leave = load(gates, 2 * units + i), load(gates, 3 * units + i)
        shown, dh = _activated(load(cell, i), is_relu), load(dhidden, i)
        dcell = add(load(dmemory, i), _through_activation(shown, multiply(dh, leave), is_relu))
        store(dsums, i, _through_sigmoid(enter, multiply(dcell, candidate)), units - i)
        store(dsums, units + i, _through_sigmoid(forget, multiply(dcell, load(cell_before, i))), units - i)
        store(dsums, 2 * units + i, _through_activation(candidate, multiply(dcell, enter), is_relu), units - i)
        store(dsums, 3 * units + i, _through_sigmoid(leave, multiply(dh, shown)), units - i)
        store(dmemory, i, multiply(dcell, forget), LANES)
        store(dhidden, i, splat(0), LANES)


@inline
def gru_gates(sums: Floats, recurrent: Floats, gates: Floats, units: int) -> None:
    """The update gate and the reset gate."""
    for i in range(0, 2 * units, LANES):
        store(gates, i, _sigmoid(_sum(sums, recurrent, i)), 2 * units - i)


@inline
def gru_reset(gates: Floats, hidden: Floats, memory: Floats, units: int) -> None:
    """What the candidate's product takes, where the reset comes before it."""
    for i in range(0, units, LANES):
        store(memory, i, multiply(load(gates, units + i), load(hidden, i)), LANES)


@inline
def gru_forward(
    sums: Floats, recalled: Floats, gates: Floats, hidden: Floats, units: int, is_relu: bool, resets_after: bool
) -> None:
    """`recalled` is the candidate's recurrent product."""
    for i in range(0, units, LANES):
        share = load(gates, units + i) if resets_after else splat(1)
        candidate = _activated(fused(share, load(recalled, i), load(sums, 2 * units + i)), is_relu)
        store(gates, 2 * units + i, candidate, units - i)
        store(hidden, i, fused(load(gates, i), subtract(load(hidden, i), candidate), candidate), LANES)


@inline
def gru_backward(gates: Floats, before: Floats, dhidden: Floats, dsums: Floats, units: int, is_relu: bool) -> None:
    """The gradients of the update gate's sum and of the candidate's."""
    for i in range(0, units, LANES):
        update, candidate, dh = load(gates, i), load(gates, 2 * units + i), load(dhidden, i)
        dcandidate = multiply(dh, subtract(splat(1), update))
        store(dsums, i, _through_sigmoid(update, multiply(dh, subtract(load(before, i), candidate))), units - i)
        store(dsums, 2 * units + i, _through_activation(candidate, dcandidate, is_relu), units - i)
        store(dhidden, i, multiply(dh, update), LANES)


@inline
def gru_reset_after_backward(gates: Floats, recalled: Floats, dsums: Floats, drecalled: Floats, units: int) -> None:
    for i in range(0, units, LANES):
        reset, dsum = load(gates, units + i), load(dsums, 2 * units + i)
        store(dsums, units + i, _through_sigmoid(reset, multiply(dsum, load(recalled, i))), units - i)
        store(drecalled, i, multiply(dsum, reset), LANES)


@inline
def gru_reset_before_backward(
    gates: Floats, before: Floats, drecalled: Floats, dhidden: Floats, dsums: Floats, units: int
) -> None:
    for i in range(0, units, LANES):
        reset, gradient = load(gates, units + i), load(drecalled, i)
        store(dsums, units + i, _through_sigmoid(reset, multiply(gradient, load(before, i))), units - i)
        store(dhidden, i, fused(gradient, reset, load(dhidden, i)), LANES)
