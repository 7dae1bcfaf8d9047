"""Write rows of a batch to a file from inside a pass, while they are still in a thread's cache."""

from typing import Annotated, Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from timlet.kernels.runtime.instructions import I32, I64
from timlet.kernels.runtime.language import ArrayType, Call, Words, kernel, primitive
from timlet.kernels.schedule.recorder import Group, Recorder
from timlet.support import system

_Bytes: TypeAlias = Annotated[NDArray[np.uint8], ArrayType(np.uint8, 1)]

DESCRIPTOR, FAILED = range(FILE_WORDS := 2)  # positions in the `file` array, which the caller shares with the pass


@primitive
def _pwrite(builder: ir.IRBuilder, function: int, descriptor: int, content: _Bytes, count: int, offset: int) -> int:
    pwrite = builder.inttoptr(function, ir.FunctionType(I64, [I32, I64, I64, I64]).as_pointer())
    return builder.call(pwrite, [builder.trunc(descriptor, I32), builder.ptrtoint(content, I64), count, offset])


@kernel
def _write(
    content: _Bytes, first_row: int, row_bytes: int, clock: Words, start: int, end: int, pwrite: int, file: Words
) -> None:
    offset = start + (clock[1] + first_row) * row_bytes
    done, count = 0, min(len(content), end - offset)
    while done < count:
        written = _pwrite(pwrite, file[DESCRIPTOR], content[done:], count - done, offset + done)
        if written <= 0:
            file[FAILED] = 1
            return
        done += written


def write_rows(ops: Recorder, batch: NDArray[Any], clock: Words, file: Words, place: slice) -> None:
    """Write as many of the batch's first rows as fit in the bytes `place` of the file.

    `clock[1]` is the row at which this pass's samples begin, where they are a shard of the batch.
    """
    row_bytes = batch[:1].nbytes

    def calls(g: Group) -> list[Call]:
        if place.start + g.samples.start * row_bytes >= place.stop:
            return []
        content = batch[g.samples].reshape(-1).view(np.uint8)
        return [_write(content, g.samples.start, row_bytes, clock, place.start, place.stop, system.PWRITE, file)]

    ops.for_each_group(calls)
