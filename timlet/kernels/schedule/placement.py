"""Where recorded work goes: its calls into tasks, and its short-lived arrays into memory that is still in the cache.

Arrays move by rewriting the addresses in recorded calls. One that lives within one chain becomes a piece of each
thread's own arena, with room for one group or one part. Any other takes the place of an equally large array
that is no longer needed. No value changes, and memory that is left unused is never touched.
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
class Group:
    """Samples that one thread takes through a chain of operations: a whole part of the batch, or a piece of one."""

    samples: slice
    part: int
    opens_part: bool = True
    closes_part: bool = True

    @property
    def size(self) -> int:
        return self.samples.stop - self.samples.start


@dataclass(frozen=True, slots=True)
class Work:
    """One operation's calls: a list for each group, for each part, or for each task that can run by itself."""

    by: Literal["group", "part", "task"]
    calls: list[list[Call]]
    label: tuple[str, str]  # the layer and the pass


def segments(stage: Sequence[Work]) -> Iterator[list[Work]]:
    """A stage's runs of operations that go the same way. One group finishes a whole run before the next starts it."""
    return (list(run) for _, run in groupby(stage, lambda work: work.by))


def tasks_of(stage: Sequence[Work], groups: Sequence[Group]) -> list[list[Call]]:
    if stage[0].by == "task":
        return [task for work in stage for task in work.calls]
    tasks: list[list[Call]] = [[] for _ in range(groups[-1].part + 1)]
    for segment in segments(stage):
        owners = [group.part for group in groups] if segment[0].by == "group" else range(len(tasks))
        for index, part in enumerate(owners):
            tasks[part] += (call for work in segment for call in work.calls[index])
    return tasks


class _Use(NamedTuple):
    words: list[int]
    position: int
    offset: int  # from the start of the array
    group: Group | None  # None in a task that is not bound to samples


class _Moment(NamedTuple):
    """An operation's place in the recording. `segment` is the range of operations that its groups go through in one."""

    number: int
    segment: tuple[int, int]
    stage: int


@dataclass
class Temporary:
    """An array whose values nobody needs before the pass first writes them, or after it last reads them.

    One that is not `by_sample` is scratch: each group or part uses all of it.
    """

    array: NDArray[Any]
    by_sample: bool
    uses: list[_Use] = field(default_factory=list)
    moments: list[_Moment] = field(default_factory=list)

    def move(self, address: int, first_sample: Sequence[int] | None = None) -> None:
        """Point every use at `address`. `first_sample` maps a group's first sample to the one that lies there."""
        for words, position, offset, group in self.uses:
            before = first_sample[group.samples.start] * self.array[0].nbytes if first_sample and group else 0
            words[position] = address + offset - before


def place(
    temporaries: Iterable[Temporary], stages: Sequence[Sequence[Work]], groups: Sequence[Group], parts: Sequence[Group]
) -> NDArray[np.uint8]:
    """Relocate the temporaries, and give the arena, of which each thread needs a copy."""
    used = _find_uses(temporaries, stages, groups, parts)
    own_start = {group.samples.start: group.samples.start for group in groups}
    part_start = {group.samples.start: parts[group.part].samples.start for group in groups}
    local: list[tuple[Temporary, Any]] = []
    spans: list[tuple[int, int, int]] = []
    shared = []
    for temporary in used:
        first, last, sample_bytes = temporary.moments[0], temporary.moments[-1], temporary.array[0].nbytes
        if not temporary.by_sample:
            local.append((temporary, None))
            spans.append((first.number, last.number, temporary.array.nbytes))
        elif first.stage != last.stage or temporary.uses[0].group is None:
            shared.append(temporary)
        elif (
            first.segment == last.segment
            and max(use.group.size for use in temporary.uses if use.group) <= groups[0].size
        ):
            local.append((temporary, own_start))
            spans.append((first.number, last.number, sample_bytes * groups[0].size))
        else:
            local.append((temporary, part_start))
            spans.append((first.segment[0], last.segment[1], sample_bytes * parts[0].size))
    _share(shared)
    starts, size = _pack(spans)
    arena = buffer(size, dtype=np.uint8)
    for (temporary, first_sample), start in zip(local, starts, strict=True):
        temporary.move(arena.ctypes.data + start, first_sample)
    return arena


def _find_uses(
    temporaries: Iterable[Temporary], stages: Sequence[Sequence[Work]], groups: Sequence[Group], parts: Sequence[Group]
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
                owners = {"group": groups, "part": parts, "task": [None] * len(work.calls)}[work.by]
                # The tasks of a stage run in any order, so all its operations count as one.
                moment, index = _Moment(span[0] if work.by == "task" else index, span, number), index + 1
                for group, calls in zip(owners, work.calls, strict=True):
                    for words, position in ((call.words, position) for call in calls for position in call.addresses):
                        found = bisect(starts, words[position]) - 1
                        if words[position] < ends[found]:
                            temporary = by_address[starts[found]]
                            temporary.uses.append(_Use(words, position, words[position] - starts[found], group))
                            temporary.moments.append(moment)
    return sorted((t for t in by_address.values() if t.uses), key=lambda temporary: temporary.moments[0].number)


def _share(temporaries: Sequence[Temporary]) -> None:
    """Let arrays of one size take turns. Each sample keeps its place, so groups that run ahead do no harm."""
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
