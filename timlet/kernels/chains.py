"""Reduce a run of values in 16 interleaved chains, which are then joined in pairs, whatever the processor's width."""

from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from timlet.kernels import numerics
from timlet.kernels.runtime.instructions import F32, I32, broadcast, fused_multiply_add, repeat, variable
from timlet.kernels.runtime.language import Floats, inline, primitive, single

_CHAINS = numerics.CHAINS
_BLOCK = _CHAINS * numerics.SUM_BLOCK
_FLOATS, _INTS = ir.VectorType(F32, _CHAINS), ir.VectorType(I32, _CHAINS)


@inline
def dot(a: Floats, b: Floats, count: int) -> float:
    """The sum of a[i] * b[i] over `count` values. The totals of a long run's blocks are added in float64."""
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
    """A NaN counts only if it is the first value."""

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
