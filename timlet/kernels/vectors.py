"""Explicit vectors, for loops along channels, which are too short for the compiler to vectorise well.

An index counts values from the start of the array, whatever its shape. A load always reads a whole vector,
which `buffers.buffer` leaves room for; a store writes at most `count` lanes.
"""

from llvmlite import ir

from timlet.kernels.runtime.instructions import (
    INT_VECTOR,
    VECTOR,
    broadcast,
    fused_multiply_add,
    load_vector,
    store_lanes,
)
from timlet.kernels.runtime.language import Floats, Ints, Mask, Vector, WideVector, primitive


@primitive
def splat(builder: ir.IRBuilder, value: float) -> Vector:
    return broadcast(builder, value)


@primitive
def load(builder: ir.IRBuilder, array: Floats, index: int) -> Vector:
    return load_vector(builder, array, index)


@primitive
def store(builder: ir.IRBuilder, array: Floats, index: int, value: Vector, count: int) -> None:
    store_lanes(builder, array, index, value, count)


@primitive
def load_ints(builder: ir.IRBuilder, array: Ints, index: int) -> Vector:
    return builder.sitofp(builder.bitcast(load_vector(builder, array, index), INT_VECTOR), VECTOR)


@primitive
def store_ints(builder: ir.IRBuilder, array: Ints, index: int, value: Vector, count: int) -> None:
    store_lanes(builder, array, index, builder.bitcast(builder.fptosi(value, INT_VECTOR), VECTOR), count)


@primitive
def add(builder: ir.IRBuilder, a: Vector, b: Vector) -> Vector:
    return builder.fadd(a, b)


@primitive
def widen(builder: ir.IRBuilder, value: Vector) -> WideVector:
    return builder.fpext(value, ir.VectorType(ir.DoubleType(), VECTOR.count))


@primitive
def add_wide(builder: ir.IRBuilder, total: WideVector, value: Vector) -> WideVector:
    """For the totals of a long sum's blocks."""
    return builder.fadd(total, builder.fpext(value, total.type))  # type: ignore[attr-defined]


@primitive
def narrow(builder: ir.IRBuilder, total: WideVector) -> Vector:
    return builder.fptrunc(total, VECTOR)


@primitive
def subtract(builder: ir.IRBuilder, a: Vector, b: Vector) -> Vector:
    return builder.fsub(a, b)


@primitive
def multiply(builder: ir.IRBuilder, a: Vector, b: Vector) -> Vector:
    return builder.fmul(a, b)


@primitive
def fused(builder: ir.IRBuilder, a: Vector, b: Vector, c: Vector) -> Vector:
    """a * b + c, rounded once."""
    return fused_multiply_add(builder, a, b, c)


@primitive
def divide(builder: ir.IRBuilder, a: Vector, b: Vector) -> Vector:
    return builder.fdiv(a, b)


@primitive
def equal(builder: ir.IRBuilder, a: Vector, b: Vector) -> Mask:
    return builder.fcmp_ordered("==", a, b)


@primitive
def beats(builder: ir.IRBuilder, a: Vector, b: Vector) -> Mask:
    """Whether `a` is greater than `b`. NaN beats everything, so that it propagates."""
    return builder.or_(builder.fcmp_ordered(">", a, b), builder.fcmp_unordered("uno", a, a))


@primitive
def where(builder: ir.IRBuilder, mask: Mask, a: Vector, b: Vector) -> Vector:
    return builder.select(mask, a, b)
