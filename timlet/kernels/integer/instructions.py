"""The integer array types, and loads and stores of integer vectors of any width."""

from typing import Annotated, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.runtime.instructions import I32, I64, VOID, broadcast, call
from timlet.kernels.runtime.language import ArrayType

Int8s: TypeAlias = Annotated[NDArray[np.int8], ArrayType(np.int8, 1)]

I8, I16 = ir.IntType(8), ir.IntType(16)


def load(builder: ir.IRBuilder, array: ir.Value, index: ir.Value, kind: ir.Type) -> ir.Value:
    return builder.load(builder.bitcast(builder.gep(array, [index]), kind.as_pointer()), align=1)


def store(builder: ir.IRBuilder, array: ir.Value, index: ir.Value, value: ir.Value) -> None:
    builder.store(value, builder.bitcast(builder.gep(array, [index]), value.type.as_pointer()), align=1)


def store_before(builder: ir.IRBuilder, array: ir.Value, index: ir.Value, value: ir.Value, end: ir.Value) -> None:
    """Store the lanes that fall before array[end].

    Masked stores of bytes are slow, so spare lanes spill into what comes next, which the caller must write later.
    """
    lanes, room = value.type.count, builder.sub(end, index)
    with builder.if_else(builder.icmp_signed(">=", room, I64(lanes)), likely=True) as (whole, partial):
        with whole:
            store(builder, array, index, value)
        with partial:
            positions = ir.VectorType(I8, lanes)(list(range(lanes)))
            mask = builder.icmp_signed("<", positions, broadcast(builder, builder.trunc(room, I8), lanes))
            place = builder.bitcast(builder.gep(array, [index]), value.type.as_pointer())
            call(builder, f"llvm.masked.store.v{lanes}{value.type.element}.p0", VOID, value, place, I32(1), mask)


def larger(builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


def saturated(builder: ir.IRBuilder, values: ir.Value) -> ir.Value:
    """The nearest int8 to a value, or in each lane."""
    values, top = larger(builder, values, values.type(-128)), values.type(127)
    values = builder.select(builder.icmp_signed("<", values, top), values, top)
    return builder.trunc(values, ir.VectorType(I8, len(values.type)) if isinstance(values.type, ir.VectorType) else I8)
