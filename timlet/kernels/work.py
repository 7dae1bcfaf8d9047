"""What a recording is made of."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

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
