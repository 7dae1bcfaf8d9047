"""Windows of a signal. Only their starts are kept, and their values are cut out a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import xxhash
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from timlet.codec.encoding import Encodable, Encoding
from timlet.codec.splits.hashing import hash_names
from timlet.codec.splits.pool import Hashes, Mask, Origins
from timlet.errors import TimletError
from timlet.support.arrays import Positions, Rows, Samples
from timlet.support.messages import counted, shape_text
from timlet.support.names import fold_name

_STEPS_IN_HASH = 1 << 16


class Stretch(NamedTuple):
    """Steps of one `recording` that have no gap and no change of label. A `whole` one is padded if it is too short.

    It is known by its `opening`, if it has one, and else by the values that it starts with.
    """

    recording: int
    start: int
    stop: int
    group: str | None = None
    is_whole: bool = True
    opening: NDArray[np.float32] | None = None


@dataclass(frozen=True, eq=False)
class Signal:
    """Recordings end to end, at one rate. `read` gives their values as (steps, channels), perhaps still in a file.

    `edges` has each recording's first step, and then the end. `times` says when each step was, in `time_unit`, and
    `targets` has each step's label. `encoding` is what a network must record to read others in the same way.
    """

    paths: Sequence[str]
    edges: NDArray[np.int64]
    stretches: Sequence[Stretch]
    read: Callable[[], Samples]
    encoding: Encoding
    sample_rate: float | None
    times: NDArray[Any] | None = None
    time_unit: str = ""
    targets: NDArray[Any] | None = None

    @cached_property
    def values(self) -> Samples:
        return self.read()

    @cached_property
    def bounds(self) -> NDArray[np.int64]:
        """Each stretch's recording, start and stop."""
        return np.array([each[:3] for each in self.stretches], np.int64).reshape(-1, 3)

    @cached_property
    def groups(self) -> tuple[Hashes, str]:
        """Each stretch's group, and the word for one. Recordings go by their content, so a copy stays with its twin."""
        names = [fold_name(each.group or "") for each in self.stretches]
        if all(names):
            return hash_names(names), "group"
        numbers, firsts = np.unique(self.bounds[:, 0], return_index=True)
        own = self.hashes[firsts][np.searchsorted(numbers, self.bounds[:, 0])]
        return np.where(np.array(names) == "", own, hash_names(names)), "group" if any(names) else "recording"

    @cached_property
    def hashes(self) -> Hashes:
        """A hash for each stretch, by which a split finds it again."""
        return np.array([self._hash_of(each) for each in self.stretches], np.uint64)

    def _hash_of(self, stretch: Stretch) -> int:
        values = stretch.opening
        if values is None:
            values = self.values[stretch.start : min(stretch.stop, stretch.start + _STEPS_IN_HASH)]
        return xxhash.xxh3_64_intdigest(np.ascontiguousarray(values[:_STEPS_IN_HASH], "<f4").data)


@dataclass(frozen=True, repr=False, eq=False)
class Windows(Encodable):
    """Windows of `length` steps. Each lies in one of the signal's `stretches`, or is all of a shorter one."""

    origin: str
    signal: Signal
    length: int
    stretches: NDArray[np.intp]
    starts: NDArray[np.int64]
    hop: int
    ahead: int

    @classmethod
    def of(cls, origin: str, signal: Signal, length: int, hop: int, ahead: int = 0) -> Self:
        """Windows that are `hop` steps apart, and that leave so many steps `ahead` of them in their stretch."""
        _, starts, stops = signal.bounds.T
        counts = np.maximum((stops - starts - length - ahead) // hop + 1, 0)
        if not ahead:
            counts = np.maximum(counts, [each.is_whole for each in signal.stretches])
        stretches = np.repeat(np.arange(len(counts)), counts)
        places = np.arange(len(stretches)) - (np.cumsum(counts) - counts)[stretches]
        return cls(origin, signal, length, stretches, starts[stretches] + hop * places, hop, ahead)

    def at_hop(self, hop: int) -> Self:
        """All the windows of the same signal that are so far apart."""
        return self.of(self.origin, self.signal, self.length, hop, self.ahead)

    def between(self, others: Self, chosen: Mask) -> Mask:
        """Which of these have only `chosen` ones for neighbours among the `others`, which are of the same signal."""
        before = np.searchsorted(others.starts, self.starts, "right") - 1
        after = np.searchsorted(others.starts, self.starts).clip(max=len(others) - 1)
        return chosen[before] & (chosen[after] | (others.stretches[after] != self.stretches))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: Any) -> Self:
        return replace(self, stretches=np.atleast_1d(self.stretches[chosen]), starts=np.atleast_1d(self.starts[chosen]))

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'window')} of {self.origin}>"

    @cached_property
    def recordings(self) -> NDArray[np.int64]:
        """Each window's position among the recordings."""
        return self.signal.bounds[self.stretches, 0]

    @cached_property
    def stops(self) -> NDArray[np.int64]:
        return np.minimum(self.starts + self.length, self.signal.bounds[self.stretches, 2])

    @property
    def paths(self) -> list[str]:
        return [self.signal.paths[number] for number in self.recordings.tolist()]

    @property
    def times(self) -> NDArray[Any]:
        """When each window starts: by its log's clock, or else from the start of its recording."""
        if self.signal.times is not None:
            return self.signal.times[self.starts]
        steps = self.starts - self.signal.edges[self.recordings]
        return steps / self.signal.sample_rate if self.signal.sample_rate else steps

    def place(self, row: int) -> str:
        one = self[row]
        return f"{one.paths[0]} at {time_text(one.times[0], self.signal.time_unit)}"

    def origins(self) -> Origins:
        groups, noun = self.signal.groups
        overlap = (self.length + self.ahead - 1) // self.hop
        return Origins(groups[self.stretches], self.starts, overlap, noun, stretches=self.signal.hashes[self.stretches])

    def input_shape(self) -> tuple[int, ...]:
        return self.length, self.signal.values.shape[1]

    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        own = self.signal.encoding
        return replace(known, columns=own.columns, recording=own.recording, missing=own.missing, reading=own.reading)

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        if np.prod(input_shape) != np.prod(own := self.input_shape()):
            raise TimletError(f"its windows are {shape_text(own)}, but the input_shape is {shape_text(input_shape)}")
        return Rows(len(self), lambda chosen: self._cut_out(chosen).reshape(-1, *input_shape))

    def _cut_out(self, chosen: Positions) -> NDArray[np.float32]:
        values, starts, stops = self.signal.values, self.starts[chosen], self.stops[chosen]
        channels = values.shape[1]
        if isinstance(values, np.ndarray) and len(starts) and (stops - starts == self.length).all():
            return sliding_window_view(values.reshape(-1), self.length * channels)[starts * channels]
        windows = np.zeros((len(starts), self.length, channels), np.float32)
        is_log = bool(self.signal.encoding.columns)  # a sensor at rest doesn't read 0, as silence does
        for window, start, stop in zip(windows, starts.tolist(), stops.tolist(), strict=True):
            first = (self.length - (stop - start)) // 2
            end = first + stop - start
            window[first:end] = values[start:stop]
            if is_log:
                window[:first], window[end:] = window[first], window[end - 1]
        return windows


def time_text(time: Any, unit: str) -> str:
    """A window's time, for a line of text."""
    if unit == "s":
        return f"{time:.3f} s"
    return f"step {time}" if unit == "step" else str(time) if isinstance(time, np.datetime64) else f"{time:.15g}"
