"""One log as arrays with an entry for each step, and where those steps break off."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.recordings import clocks

_BY_STEP = "values", "times", "groups", "targets", "is_blank", "rows"


@dataclass(frozen=True, eq=False)
class Log:
    """One log's steps, in order. `groups` has the name of each one's group. No window takes a step that `is_blank`.

    `rows` says which step of the log as it was read each one stands for, once the log is filled or resampled.
    """

    path: str
    values: NDArray[np.float32]
    times: NDArray[np.float64] | None
    groups: NDArray[Any]
    targets: NDArray[Any] | None
    is_blank: NDArray[np.bool_]
    rows: NDArray[np.intp]
    has_dates: bool
    known_breaks: NDArray[np.bool_] | None = None  # once it is filled or resampled, its clock may not show them

    def take(self, steps: NDArray[np.intp]) -> Self:
        arrays = {key: getattr(self, key) for key in _BY_STEP}
        return replace(self, **{key: values[steps] for key, values in arrays.items() if values is not None})

    @property
    def changes(self) -> NDArray[np.bool_]:
        """For each step but the last, whether the next is of another group, or begins or ends a blank."""
        return np.asarray((self.groups[1:] != self.groups[:-1]) | (self.is_blank[1:] != self.is_blank[:-1]))

    @cached_property
    def breaks(self) -> NDArray[np.bool_]:
        """For each step but the last, whether the next doesn't go on from it."""
        if self.known_breaks is not None:
            return self.known_breaks
        return self.changes if self.times is None else self.changes | clocks.find_gaps(self.times)

    @cached_property
    def parts(self) -> list[Self]:
        """The log, cut where its rate changes."""
        if self.times is None or not (changes := clocks.find_changes_of_rate(self.times, self.breaks)):
            return [self]
        return [
            replace(self.take(np.arange(start, stop)), known_breaks=self.breaks[start : stop - 1])
            for start, stop in pairwise([0, *changes, len(self.values)])
        ]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The parts as one log, with a break between each two."""
        if len(parts) == 1:
            return parts[0]
        keys = [key for key in _BY_STEP if getattr(parts[0], key) is not None]
        arrays: dict[str, Any] = {key: np.concatenate([getattr(part, key) for part in parts]) for key in keys}
        breaks = np.concatenate([np.append(part.breaks, True) for part in parts])[:-1]
        return replace(parts[0], **arrays, known_breaks=breaks)

    @cached_property
    def interval(self) -> float | None:
        """What its clock adds at each step."""
        return None if self.times is None else clocks.interval_of(self.times, self.breaks)
