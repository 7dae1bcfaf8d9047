"""Recordings as samples. They are cut into windows once it is known which network they are for."""

from abc import abstractmethod
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encodable, Encoding, RecordingForm
from timlet.codec.recordings.windows import Signal, Windows, time_text
from timlet.codec.tables.cells import Cells
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.messages import counted, option, say
from timlet.support.names import NamePositions, number_labels

LabelKind: TypeAlias = Literal["classes", "numbers"]


class Wanted(NamedTuple):
    """What a network takes: its input's `shape`, `encoding` and `sample_rate`, and its kind of `labels`, if any."""

    shape: tuple[int, ...]
    encoding: Encoding
    sample_rate: float | None = None
    labels: LabelKind | None = None

    @property
    def window(self) -> tuple[int, int] | None:
        """Its steps and its channels. A flat input doesn't say."""
        shape = self.shape[1:] if len(self.shape) > 2 and self.shape[0] == 1 else self.shape
        return (shape[0], prod(shape[1:])) if len(shape) > 1 else None


class Cut(NamedTuple):
    """Windows, and their labels if the recordings hold such themselves."""

    windows: Windows
    labels: NDArray[Any] | None


@dataclass(frozen=True, repr=False, eq=False)
class Recordings(Encodable):
    """The logs or the sound `files` of a source, with the `groups` that their names give. Its length counts them.

    `form` has what the user's options say about windows.
    """

    origin: str
    files: tuple[Any, ...]
    groups: tuple[str | None, ...]
    form: RecordingForm
    _cuts: dict[Wanted, Cut] = field(default_factory=dict, init=False)

    noun: ClassVar[str]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, chosen: Any) -> Self:
        numbers = np.atleast_1d(np.arange(len(self))[chosen]).tolist()
        files, groups = (tuple(each[number] for number in numbers) for each in (self.files, self.groups))
        return replace(self, origin=f"part of {self.origin}", files=files, groups=groups)

    def __repr__(self) -> str:
        return f"<{counted(len(self), self.noun)} in {self.origin}>"

    def input_shape(self) -> tuple[int, ...]:
        raise TimletError(
            f"{self.origin}: recordings are cut into windows of the input's length, so give the network an "
            "input_shape of [steps, channels], such as [128, 3]"
        )

    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        return self.cut(Wanted(input_shape, known)).windows.learn(known, input_shape)

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        return self.cut(Wanted(input_shape, encoding)).windows.encoded(encoding, input_shape)

    @abstractmethod
    def _signal(self, wanted: Wanted, form: RecordingForm) -> tuple[Signal, int]:
        """The recordings at the network's rate, and the steps in a window."""

    def cut(self, wanted: Wanted) -> Cut:
        if wanted not in self._cuts:  # it takes time, and prints notes
            self._cuts[wanted] = self._cut(wanted)
        return self._cuts[wanted]

    def _cut(self, wanted: Wanted) -> Cut:
        known = wanted.encoding.recording or RecordingForm()
        form = RecordingForm.from_table(known.table() | self.form.table())
        signal, length = self._signal(wanted, form)
        ahead = (form.ahead or 0) if signal.targets is not None else 0
        windows = Windows.of(self.origin, signal, length, form.hop or (1 if form.ahead else length), ahead)
        if not windows:
            longest = int(np.max(signal.bounds[:, 2] - signal.bounds[:, 1], initial=0))
            hint = f"; for labels that change at every step, give {option('ahead', 0)}" if longest < 5 else ""
            raise TimletError(
                f"{self.origin}: a window needs {length + ahead:,} steps, but the longest stretch with no gap in the "
                f"clock and no change of label has {longest:,}{hint}"
            )
        self._say_what_is_short(windows, length + ahead)
        return Cut(windows, None) if signal.targets is None else self._labelled(windows, signal.targets, ahead)

    def _say_what_is_short(self, windows: Windows, needed: int) -> None:
        signal = windows.signal
        if (padded := np.flatnonzero(windows.stops - windows.starts < windows.length)).size:
            shortest = windows[padded[(windows.stops - windows.starts)[padded].argmin()]]
            say(
                f"{self.origin}: padded {counted(len(padded), 'recording')} to a window of {windows.length:,} steps; "
                f"the shortest, {shortest.paths[0]}, has {int(shortest.stops[0] - shortest.starts[0]):,}"
            )
        if (unused := np.setdiff1d(np.arange(len(signal.stretches)), windows.stretches)).size:
            first = replace(windows, stretches=unused[:1], starts=signal.bounds[unused[:1], 1])
            steps = int((signal.bounds[unused, 2] - signal.bounds[unused, 1]).sum())
            say(
                f"{self.origin}: left out {counted(steps, 'step')} in stretches that are shorter than a window of "
                f"{needed:,}, the first in {first.paths[0]} at {time_text(first.times[0], signal.time_unit)}"
            )

    def _labelled(self, windows: Windows, targets: NDArray[Any], ahead: int) -> Cut:
        """A window's label is that of its last step, or of one further ahead."""
        labels = targets[windows.stops - 1 + ahead]
        are_words = labels.dtype == object
        is_missing = labels == "" if are_words else np.isnan(labels).reshape(len(labels), -1).any(axis=1)
        if is_missing.all():
            return Cut(windows, None)
        if is_missing.any():
            first = windows.place(int(is_missing.argmax()))
            say(f"{self.origin}: left out {counted(int(is_missing.sum()), 'window')} without a label, first {first}")
            windows, labels = windows[~is_missing], labels[~is_missing]
        return Cut(windows, as_classes(labels) if are_words else labels)


def as_classes(labels: Any) -> NamePositions:
    """Words as positions among their classes. Recordings may spell one class in several ways."""
    words, positions = np.unique(np.array(labels, str), return_inverse=True)
    numbers, names = Cells(positions, words.tolist()).as_labels().categories()
    if (numbers < 0).any():  # a folder may be called "none" or "null", which in a table means no value
        return NamePositions.of(*number_labels(words[positions]))
    return NamePositions.of(numbers, names)
