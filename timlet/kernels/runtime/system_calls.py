"""The calls that kernels make into the operating system: to read its clock, and to read and write files.

Each takes the address of its C function, which `support.system` has, since compiled code outlives the process.
"""

import sys
import time

from llvmlite import ir

from timlet.kernels.runtime.instructions import I32, I64, variable
from timlet.kernels.runtime.language import Bytes, primitive

_MOST_BYTES_IN_WRITE = 1 << 30  # Windows counts them in 32 bits


def _call(builder: ir.IRBuilder, address: ir.Value, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, signature.as_pointer()), arguments)


@primitive
def read_clock(builder: ir.IRBuilder, function: int) -> int:
    """The time, of which `system.CLOCK_TICKS` make a second."""
    if sys.platform == "win32":
        _call(builder, function, I32, ticks := variable(builder, I64(0)))
        return builder.load(ticks)
    timespec = variable(builder, ir.ArrayType(I64, 2)(None))
    _call(builder, function, I32, I32(time.CLOCK_MONOTONIC), timespec)
    seconds, nanoseconds = (builder.extract_value(builder.load(timespec), index) for index in (0, 1))
    return builder.add(builder.mul(seconds, I64(1_000_000_000)), nanoseconds)


@primitive
def read_at(builder: ir.IRBuilder, function: int, file: int, room: Bytes, count: int, offset: int) -> int:
    """POSIX's `pread`. Gives how many bytes came: under 1 on a failure, or at the end of the file."""
    return _call(builder, function, I64, builder.trunc(file, I32), room, count, offset)


@primitive
def write_at(builder: ir.IRBuilder, function: int, file: int, content: Bytes, count: int, offset: int) -> int:
    """Write at an offset in a file that `system.handle_of` gave. Gives how many bytes went: under 1 on a failure."""
    most = I64(_MOST_BYTES_IN_WRITE)
    count = builder.select(builder.icmp_signed("<", count, most), count, most)
    if sys.platform == "win32":
        overlapped = variable(builder, builder.insert_value(ir.ArrayType(I64, 4)(None), offset, 2))
        written = variable(builder, I32(0))
        _call(builder, function, I32, file, content, builder.trunc(count, I32), written, overlapped)
        return builder.zext(builder.load(written), I64)
    return _call(builder, function, I64, builder.trunc(file, I32), content, count, offset)
