"""Explicit vectors, for loops along channels, which are too short for the compiler to vectorise well.

An index counts values from the start of the array, whatever its shape. A load always reads a whole vector,
which `buffers.buffer` leaves room for; a store writes at most `count` lanes.
A reduction has 16 interleaved chains, which are then joined in pairs, whatever the processor's width.
"""

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from timlet.kernels import numerics
from timlet.kernels.runtime.instructions import (
    F32,
    I32,
    INT_VECTOR,
    VECTOR,
    broadcast,
    fused_multiply_add,
    load_vector,
    repeat,
    store_lanes,
    variable,
)
from timlet.kernels.runtime.language import Floats, Ints, Mask, Vector, WideVector, inline, kernel, primitive, single
from timlet.kernels.runtime.target import LANES

_CHAINS = numerics.CHAINS
_BLOCK = _CHAINS * numerics.SUM_BLOCK
_FLOATS, _INTS = ir.VectorType(F32, _CHAINS), ir.VectorType(I32, _CHAINS)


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
    """Add to a float64 total, as for the blocks of a long sum."""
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


@inline
def fill_slice(target: Floats, start: int, count: int, value: float) -> None:
    for i in range(0, count, LANES):
        store(target, start + i, splat(value), count - i)


@inline
def copy_slice(source: Floats, source_start: int, target: Floats, target_start: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, target_start + i, load(source, source_start + i), count - i)


@kernel
def clear(target: Floats) -> None:
    fill_slice(target, 0, len(target), 0)


@kernel
def copy_values(source: Floats, target: Floats) -> None:
    copy_slice(source, 0, target, 0, len(target))


@kernel
def copy_columns(source: Floats, source_stride: int, target: Floats, target_stride: int, rows: int, span: int) -> None:
    for row in range(rows):
        copy_slice(source, row * source_stride, target, row * target_stride, span)


@inline
def dot(a: Floats, b: Floats, count: int) -> float:
    """The sum of a[i] * b[i] over `count` values. The totals of a long slice's blocks are added in float64."""
    if count <= _BLOCK:
        return _dot_of_block(a, b, count)
    total = 0.0
    for start in range(0, count, _BLOCK):
        total += _dot_of_block(a[start:], b[start:], min(_BLOCK, count - start))
    return single(total)


@inline
def sum_of(values: Floats, count: int) -> float:
    total = 0.0
    for start in range(0, count, _BLOCK):
        total += _sum_of_block(values[start:], min(_BLOCK, count - start))
    return single(total)


@primitive
def _dot_of_block(builder: ir.IRBuilder, a: Floats, b: Floats, count: int) -> float:
    return _emit_chains(builder, [a, b], count, _FLOATS(None), partial(fused_multiply_add, builder), builder.fadd)


@primitive
def _sum_of_block(builder: ir.IRBuilder, values: Floats, count: int) -> float:
    return _emit_chains(builder, [values], count, _FLOATS(None), builder.fadd, builder.fadd)


@primitive
def largest_of(builder: ir.IRBuilder, values: Floats, count: int) -> float:
    """The maximum of `count` values. A NaN counts only if it is the first."""

    def larger(new: ir.Value, old: ir.Value) -> ir.Value:
        return builder.select(builder.fcmp_ordered(">", new, old), new, old)

    return _emit_chains(builder, [values], count, broadcast(builder, builder.load(values), _CHAINS), larger, larger)


def _emit_chains(
    builder: ir.IRBuilder,
    arrays: Sequence[ir.Value],
    count: ir.Value,
    start: ir.Value,
    extend: Callable[..., ir.Value],
    join: Callable[[ir.Value, ir.Value], ir.Value],
) -> ir.Value:
    """`extend` gets a vector from each array, and then the chains so far."""
    chains = variable(builder, start)
    with repeat(builder, count, _CHAINS) as i:
        loaded = (builder.load(builder.bitcast(builder.gep(x, [i]), _FLOATS.as_pointer()), align=4) for x in arrays)
        remaining = broadcast(builder, builder.trunc(builder.sub(count, i), I32), _CHAINS)
        inside, before = builder.icmp_signed("<", _INTS(list(range(_CHAINS))), remaining), builder.load(chains)
        builder.store(builder.select(inside, extend(*loaded, before), before), chains)
    joined = builder.load(chains)
    for distance in (1 << level for level in reversed(range(_CHAINS.bit_length() - 1))):
        partners = _INTS([lane ^ distance for lane in range(_CHAINS)])
        joined = join(joined, builder.shuffle_vector(joined, joined, partners))
    return builder.extract_element(joined, I32(0))
