"""Where recorded work goes: its calls into tasks, and its short-lived arrays into memory that is still in the cache.

Arrays move by rewriting the addresses in recorded calls. One that lives within one chain becomes a piece of each
thread's own arena, with room for one cache block or one micro-batch. Any other takes the place of an equally large
array that is no longer needed. No value changes, and memory that is left unused is never touched.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.runtime.buffers import CACHE_LINE, buffer, ceil_div
from timlet.kernels.runtime.language import Call


@dataclass(frozen=True, slots=True)
class Block:
    """Samples that one thread takes through a chain of operations: a cache block, or a whole micro-batch."""

    samples: slice
    micro_batch: int
    is_first: bool = True  # in its micro-batch
    is_last: bool = True

    @property
    def size(self) -> int:
        return self.samples.stop - self.samples.start


@dataclass(frozen=True, slots=True)
class Work:
    """One operation's calls: a list for each cache block, each micro-batch, or each task that can run by itself."""

    by: Literal["block", "micro_batch", "task"]
    calls: list[list[Call]]
    label: tuple[str, str]  # the layer and the pass


def segments(stage: Sequence[Work]) -> Iterator[list[Work]]:
    """A stage's neighbouring operations that go the same way. One block finishes them all before the next starts."""
    return (list(segment) for _, segment in groupby(stage, lambda work: work.by))


def tasks_of(stage: Sequence[Work], blocks: Sequence[Block]) -> list[list[Call]]:
    if stage[0].by == "task":
        return [task for work in stage for task in work.calls]
    tasks: list[list[Call]] = [[] for _ in range(blocks[-1].micro_batch + 1)]
    for segment in segments(stage):
        owners = [block.micro_batch for block in blocks] if segment[0].by == "block" else range(len(tasks))
        for index, micro_batch in enumerate(owners):
            tasks[micro_batch] += (call for work in segment for call in work.calls[index])
    return tasks


class _Use(NamedTuple):
    words: list[int]
    position: int
    offset: int  # from the start of the array
    block: Block | None  # None in a task that is not bound to samples


class _Moment(NamedTuple):
    """An operation's place in the recording. `segment` is the range of operations that a block goes through in one."""

    number: int
    segment: tuple[int, int]
    stage: int


@dataclass
class Temporary:
    """An array whose values nobody needs before the pass first writes them, or after it last reads them.

    One that is not `by_sample` is scratch: each cache block or micro-batch uses all of it.
    """

    array: NDArray[Any]
    by_sample: bool
    uses: list[_Use] = field(default_factory=list)
    moments: list[_Moment] = field(default_factory=list)

    def move(self, address: int, first_sample: Sequence[int] | None = None) -> None:
        """Point every use at `address`. `first_sample` maps a cache block's first sample to the one that lies there."""
        for words, position, offset, block in self.uses:
            before = first_sample[block.samples.start] * self.array[0].nbytes if first_sample and block else 0
            words[position] = address + offset - before


def place(
    temporaries: Iterable[Temporary],
    stages: Sequence[Sequence[Work]],
    blocks: Sequence[Block],
    micro_batches: Sequence[Block],
) -> NDArray[np.uint8]:
    """Relocate the temporaries, and give the arena, of which each thread needs a copy."""
    used = _find_uses(temporaries, stages, blocks, micro_batches)
    own_start = {block.samples.start: block.samples.start for block in blocks}
    micro_batch_start = {block.samples.start: micro_batches[block.micro_batch].samples.start for block in blocks}
    local: list[tuple[Temporary, Any]] = []
    spans: list[tuple[int, int, int]] = []
    shared = []
    for temporary in used:
        first, last, sample_bytes = temporary.moments[0], temporary.moments[-1], temporary.array[0].nbytes
        if not temporary.by_sample:
            local.append((temporary, None))
            spans.append((first.number, last.number, temporary.array.nbytes))
        elif first.stage != last.stage or temporary.uses[0].block is None:
            shared.append(temporary)
        elif (
            first.segment == last.segment
            and max(use.block.size for use in temporary.uses if use.block) <= blocks[0].size
        ):
            local.append((temporary, own_start))
            spans.append((first.number, last.number, sample_bytes * blocks[0].size))
        else:
            local.append((temporary, micro_batch_start))
            spans.append((first.segment[0], last.segment[1], sample_bytes * micro_batches[0].size))
    _share(shared)
    starts, size = _pack(spans)
    arena = buffer(size, dtype=np.uint8)
    for (temporary, first_sample), start in zip(local, starts, strict=True):
        temporary.move(arena.ctypes.data + start, first_sample)
    return arena


def _find_uses(
    temporaries: Iterable[Temporary],
    stages: Sequence[Sequence[Work]],
    blocks: Sequence[Block],
    micro_batches: Sequence[Block],
) -> list[Temporary]:
    """Note where each temporary is used. Gives those that are, in the order of their first use."""
    by_address = {temporary.array.ctypes.data: temporary for temporary in temporaries}
    starts = [0, *sorted(by_address)]
    ends = [0, *(start + by_address[start].array.nbytes for start in starts[1:])]
    index = 0
    for number, stage in enumerate(stages):
        for segment in segments(stage):
            span = index, index + len(segment) - 1
            for work in segment:
                owners = {"block": blocks, "micro_batch": micro_batches, "task": [None] * len(work.calls)}[work.by]
                # The tasks of a stage run in any order, so all its operations count as one.
                moment, index = _Moment(span[0] if work.by == "task" else index, span, number), index + 1
                for block, calls in zip(owners, work.calls, strict=True):
                    for words, position in ((call.words, position) for call in calls for position in call.addresses):
                        found = bisect(starts, words[position]) - 1
                        if words[position] < ends[found]:
                            temporary = by_address[starts[found]]
                            temporary.uses.append(_Use(words, position, words[position] - starts[found], block))
                            temporary.moments.append(moment)
    return sorted((t for t in by_address.values() if t.uses), key=lambda temporary: temporary.moments[0].number)


def _share(temporaries: Sequence[Temporary]) -> None:
    """Let arrays of one size take turns. Each sample keeps its place, so cache blocks that run ahead do no harm."""
    homes: dict[int, dict[int, int]] = defaultdict(dict)  # size: address: when it was last used
    for temporary in temporaries:
        candidates = homes[temporary.array.nbytes]
        free = [address for address, last in candidates.items() if last < temporary.moments[0].number]
        address = max(free, key=candidates.__getitem__, default=temporary.array.ctypes.data)
        candidates[address] = temporary.moments[-1].number
        temporary.move(address)


def _pack(spans: Sequence[tuple[int, int, int]]) -> tuple[list[int], int]:
    """For each (first, last, bytes), the lowest offset that is free all that time. Also the bytes needed in all."""
    starts = [0] * len(spans)
    live: list[tuple[int, int, int]] = []  # start, end, last
    size = 0
    for index in sorted(range(len(spans)), key=lambda index: spans[index][0]):
        first, last, wanted = spans[index]
        wanted = (ceil_div(wanted, CACHE_LINE) | 1) * CACHE_LINE  # odd, so that neighbours don't share cache sets
        live = sorted(block for block in live if block[2] >= first)
        for start, end, _ in live:
            if starts[index] + wanted <= start:
                break
            starts[index] = end
        live.append((starts[index], starts[index] + wanted, last))
        size = max(size, starts[index] + wanted)
    return starts, size
