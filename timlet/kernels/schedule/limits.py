"""The two limits on a pass's speed, measured on this machine: its multipliers, and its memory.

Each is the best of a few runs of a small kernel, on all the threads at once.
"""

from collections.abc import Callable
from functools import cache

from llvmlite import ir

from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.instructions import I64, fused_multiply_add, load_vector, repeat, store_vector, variable
from timlet.kernels.runtime.language import Call, Floats, kernel, primitive
from timlet.kernels.runtime.program import Program
from timlet.kernels.runtime.target import LANES, VECTOR_REGISTERS
from timlet.kernels.runtime.vectors import copy_values
from timlet.kernels.schedule.timing import Timer

_CHAINS = VECTOR_REGISTERS * 3 // 4  # enough to hide an FMA's latency
_TURNS = 1 << 15
_RUNS = 7
_LEAST_BYTES, _MOST_BYTES = 1 << 14, 1 << 27  # from within any L1 to beyond most L3s
_BYTES_IN_RUN = 1 << 22  # at least, so that reading the clock counts for nothing
_LABEL = "limit", "forward"


@primitive
def _run_chains(builder: ir.IRBuilder, values: Floats, turns: int) -> None:
    factor = load_vector(builder, values, I64(_CHAINS * LANES))
    sums = [variable(builder, load_vector(builder, values, I64(chain * LANES))) for chain in range(_CHAINS)]
    with repeat(builder, turns):
        for total in sums:
            builder.store(fused_multiply_add(builder, factor, factor, builder.load(total)), total)
    for chain, total in enumerate(sums):
        store_vector(builder, values, I64(chain * LANES), builder.load(total))


@kernel
def _multiply_in_registers(values: Floats, turns: int) -> None:
    _run_chains(values, turns)


@cache
def multiply_adds_per_second(threads: int) -> float:
    """Of float32, for all the threads together, with nothing to load or store."""
    seconds = _seconds_of(lambda values: [_multiply_in_registers(values, _TURNS)], (_CHAINS + 1) * LANES, threads)
    return threads * _TURNS * _CHAINS * LANES / seconds


def bytes_per_second(footprint: int, threads: int) -> float:
    """Read and written by all the threads together, in a copy within `footprint` bytes, which may fit a cache."""
    share = max(min(footprint, _MOST_BYTES) // threads, _LEAST_BYTES)
    return _copying_speed(1 << (share.bit_length() - 1), threads)


@cache
def _copying_speed(share: int, threads: int) -> float:
    half, repeats = share // 8, max(1, _BYTES_IN_RUN // share)

    def calls(values: Floats) -> list[Call]:
        return [copy_values(values[:half], values[half:])] * repeats

    return threads * repeats * share / _seconds_of(calls, 2 * half, threads)


def _seconds_of(calls: Callable[[Floats], list[Call]], size: int, threads: int) -> float:
    """One thread's time for these calls on `size` values of its own, while the others make them too."""
    timer, arrays = Timer(), [buffer(size) for _ in range(threads)]
    for values in arrays:
        values[:] = 1  # pages that were never written are all the same page
    program = Program([[timer.around(calls(values), _LABEL) for values in arrays]], [timer.private], threads)
    times = []
    for _ in range(_RUNS):
        program()
        times.append(timer.take_seconds()[_LABEL])
    return min(times) / threads
