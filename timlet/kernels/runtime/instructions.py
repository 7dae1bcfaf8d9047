"""Small helpers for the primitives, which write LLVM instructions."""

import contextlib
from collections.abc import Iterator

from llvmlite import ir

from timlet.kernels.runtime.target import LANES

F32, I32, I64, VOID = ir.FloatType(), ir.IntType(32), ir.IntType(64), ir.VoidType()
VECTOR, INT_VECTOR = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Call one of LLVM's intrinsic functions."""
    function = builder.module.globals.get(name) or ir.Function(
        builder.module, ir.FunctionType(result, [argument.type for argument in arguments]), name
    )
    return builder.call(function, arguments)


def fused_multiply_add(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, c: ir.Value) -> ir.Value:
    return call(builder, f"llvm.fma.v{a.type.count}f32", a.type, a, b, c)


@contextlib.contextmanager
def repeat(builder: ir.IRBuilder, stop: ir.Value, step: int = 1) -> Iterator[ir.Value]:
    """for index in range(0, stop, step), where `stop` is at least 1."""
    counter = variable(builder, I64(0))
    body, done = builder.append_basic_block("repeat"), builder.append_basic_block("repeated")
    builder.branch(body)
    builder.position_at_end(body)
    index = builder.load(counter)
    yield index
    following = builder.add(index, I64(step))
    builder.store(following, counter)
    builder.cbranch(builder.icmp_signed("<", following, stop), body, done)
    builder.position_at_end(done)


def variable(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """A local variable. LLVM keeps it in a register only if it is declared in the entry block."""
    with builder.goto_entry_block():
        slot = builder.alloca(value.type)
    builder.store(value, slot)
    return slot


def broadcast(builder: ir.IRBuilder, value: ir.Value, lanes: int = LANES) -> ir.Value:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, lanes)(None))


def _as_vector(builder: ir.IRBuilder, array: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(array, [index]), VECTOR.as_pointer())


def load_vector(builder: ir.IRBuilder, array: ir.Value, index: ir.Value) -> ir.Value:
    return builder.load(_as_vector(builder, array, index), align=4)


def store_vector(builder: ir.IRBuilder, array: ir.Value, index: ir.Value, value: ir.Value) -> None:
    builder.store(value, _as_vector(builder, array, index), align=4)


def store_lanes(builder: ir.IRBuilder, array: ir.Value, index: ir.Value, value: ir.Value, count: ir.Value) -> None:
    """Store at most `count` lanes. Masked stores are slow without AVX-512, so whole vectors avoid them."""
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES))) as (whole, partial):
        with whole:
            store_vector(builder, array, index, value)
        with partial:
            limit = broadcast(builder, builder.trunc(count, I32))
            mask = builder.icmp_signed("<", INT_VECTOR(list(range(LANES))), limit)
            place = _as_vector(builder, array, index)
            call(builder, f"llvm.masked.store.v{LANES}f32.p0", VOID, value, place, I32(4), mask)
