"""What a split goes by: each sample's content, class, group and time."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.support.arrays import count_each, distinct
from timlet.support.randomness import mixed

Hashes: TypeAlias = NDArray[np.uint64]
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Origins:
    """Whose each sample is, and when it was taken. A source that knows gives this from `Encodable.origins`.

    `groups` has a hash of each sample's group, as `hash_names` gives. `times` put the samples of a group in order, and
    a sample shares values with the next `overlap` ones. `noun` is what a note calls a group. The other fields say where
    all this was found, if that was in a table's columns or in the overlap of windows. `stretches` has a hash of the
    part of a recording that each window was cut from, which is the same at any hop.
    """

    groups: Hashes | None = None
    times: NDArray[Any] | None = None
    overlap: int = 0
    noun: str = "group"
    group_columns: tuple[str, ...] = ()
    clock_column: str = ""
    hop: int = 0
    stretches: Hashes | None = None
    has_time_last: bool = False


class Sides(NamedTuple):
    """Which samples are for training, and which are held out. Those in a gap are neither."""

    train: Mask
    held: Mask


@dataclass(frozen=True, eq=False)
class Pool:
    """The samples to be split. `content` has a hash of each one's values, and `classes` a number from 0.

    If they `are_combinations` of a few values, equal rows are no copies, and a network has to see every one.
    """

    content: Hashes
    classes: NDArray[np.intp]
    origins: Origins = field(default_factory=Origins)
    are_combinations: bool = False

    def __len__(self) -> int:
        return len(self.content)

    @cached_property
    def class_sizes(self) -> NDArray[np.intp]:
        return count_each(self.classes, int(self.classes.max(initial=-1)) + 1)

    def per_class(self, chosen: Mask) -> NDArray[np.intp]:
        if 2 * np.count_nonzero(chosen) > len(chosen):  # the smaller side is quicker to count
            return self.class_sizes - self.per_class(~chosen)
        return count_each(self.classes.compress(chosen), len(self.class_sizes))

    @cached_property
    def group_count(self) -> int:
        return 0 if self.origins.groups is None else len(distinct(self.origins.groups))

    @cached_property
    def rows(self) -> Hashes:
        """A hash that tells equal rows apart by counting them, so it too is the same in any order."""
        order = np.lexsort((self.classes, self.content))
        ordered = self.content[order]
        counts = np.empty(len(self), np.uint64)
        counts[order] = np.arange(len(self)) - np.searchsorted(ordered, ordered)
        return mixed(self.content + counts)

    @cached_property
    def identities(self) -> Hashes:
        """A hash of each sample's content, and of its group and its time where columns give those."""
        origins, hashes = self.origins, self.content
        if origins.group_columns and origins.groups is not None:
            hashes = mixed(hashes + origins.groups)
        if origins.clock_column and origins.times is not None:
            hashes = mixed(hashes + np.asarray(origins.times, np.float64).view(np.uint64))
        return hashes
