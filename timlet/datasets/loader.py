"""Put a batch where the network reads it: gathered, made float32, checked and augmented, on all the cores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from timlet.codec.codec import Batch, Codec
from timlet.datasets.augment import Augment
from timlet.datasets.augment.images import make_augmenters
from timlet.datasets.augment.signals import SignalAugmenter
from timlet.errors import TimletError
from timlet.kernels.passes import loading as kernels
from timlet.kernels.passes.loading import TAKERS
from timlet.kernels.runtime.buffers import buffer, cut
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.program import Program, Task, as_function
from timlet.support import system
from timlet.support.arrays import Samples, SelectedRows, chunks, is_in_file
from timlet.support.mapped_files import FileRows
from timlet.support.randomness import Draws

_VALUES_IN_TASK = 8192
_MOST_TASKS = 64
_LARGE_ROW = 2048  # bytes, which are worth a system call of their own
# From a source of one type, into an array of another.
_GATHERED: tuple[tuple[Any, Any], ...] = (np.uint8, np.float32), (np.float32, np.float32), (np.int32, np.int32)


class Seal:
    """A fingerprint of each sample, or of each label, as the 32-bit values that the network gets.

    `on_change` is given the number of one that no longer has its fingerprint.
    """

    def __init__(self, values: Samples, on_change: Callable[[int], None], dtype: DTypeLike) -> None:
        self.values, self._on_change = values, on_change
        self.dtype = dtype
        self._keys = np.random.default_rng(0).integers(1, 1 << 32, prod(values.shape[1:]), np.uint32)
        self._fingerprints = np.zeros(len(values), np.uint64)
        self._changed = np.full(1, -1, np.int64)
        self.changed = self._changed.data  # which is quicker to read at every step

    def taking(self) -> Iterator[NDArray[Any]]:
        """Take the fingerprints, and give the very values that they are of, a few samples at a time."""
        for start, chunk in chunks(self.values):
            with np.errstate(over="ignore"):  # only a value that has changed can be too large
                copy = np.ascontiguousarray(np.require(chunk, requirements="O"), self.dtype)
            call = kernels.take_fingerprints(copy.view(np.uint32), self._keys, self._fingerprints[start:][: len(copy)])
            as_function(call)()
            yield copy

    def comparison(self, batch: NDArray[Any], rows: NDArray[np.int64]) -> Call:
        """For a program that has put those rows into `batch`. It may leave one's number in `changed`."""
        return kernels.compare_fingerprints(batch.view(np.uint32), self._keys, rows, self._fingerprints, self._changed)

    def report(self) -> None:
        row, self.changed[0] = self.changed[0], -1
        if is_in_file(self.values):
            self.values[row]  # raises, with the cause, if a kernel could not read it
        self._on_change(row)


@dataclass(frozen=True)
class _Pass:
    """The loading of one size of batch. `staged` arrays take their samples first, as kernels can't read the source."""

    into: Mapping[str, NDArray[Any]]  # held, so that no other mapping gets its id
    rows: NDArray[np.int64]
    staged: list[tuple[NDArray[Any], Samples]]
    run: Program


class _Gathering:
    """Puts some `rows` of a source into `target`: by kernels where they can reach it, and else by way of `staged`."""

    def __init__(self, source: Samples, rows: NDArray[np.int64], target: NDArray[Any]) -> None:
        self.staged: list[tuple[NDArray[Any], Samples]] = []
        self._source, self._rows, self._target = source, rows, target
        if isinstance(source, SelectedRows) and _can_kernels_reach(source.samples, target):
            self._source, self._rows = source.samples, np.zeros_like(rows)
            self.staged.append((self._rows, source.positions))
        is_converted = target.dtype == np.float32 and source.dtype == np.uint8
        self._room = buffer(*target.shape, dtype=np.uint8) if is_converted else target
        self._order = np.arange(len(rows), dtype=np.int64)
        if not _can_kernels_reach(self._source, target):
            self.staged.append((self._room, source))
            self._source = None

    def calls(self, part: slice) -> list[Call]:
        source, rows, room, target = self._source, self._rows[part], self._room[part], self._target[part]
        if isinstance(source, np.ndarray):
            if source.dtype == np.int32:  # the kernel only moves the bits
                source, target = source.view(np.float32), target.view(np.float32)
            return [TAKERS[source.dtype](source, rows, target)]
        calls = []
        if isinstance(source, FileRows):
            calls.append(kernels.read_rows(system.READ_AT, source.descriptor, source.start, rows, room.view(np.uint8)))
        if room.dtype != target.dtype:
            calls.append(TAKERS[room.dtype](self._room, self._order[part], target))
        return calls


def _can_kernels_reach(x: Samples, target: NDArray[Any]) -> bool:
    if (x.dtype, target.dtype) not in _GATHERED or prod(x.shape[1:]) != target[0].size:
        return False
    if isinstance(x, FileRows):
        return bool(system.READ_AT) and prod(x.shape[1:]) * x.dtype.itemsize >= _LARGE_ROW
    return isinstance(x, np.ndarray) and x.flags.c_contiguous and x.flags.aligned


class Loader:
    """Loads batches of a split, whose inputs and labels must still be as their `seals` found them."""

    def __init__(
        self, seals: Mapping[str, Seal], codec: Codec, augment: Augment | None, seed: int, background: str | None = None
    ) -> None:
        self._seals, self._inputs = seals, codec.inputs
        self._draws = Draws(seed, "augmentation", np.zeros(2, np.int64))
        if background or augment not in (None, Augment()):
            _check_nothing_is_padded(codec)
        augment = replace(augment or Augment(), mixup=None)  # which is for a loader around this one
        self._augmenters = make_augmenters(augment, codec, self._draws) if augment != Augment() else {}
        self._signals = SignalAugmenter(augment, codec, self._draws, background)
        self.noises = self._signals.noises
        self._passes: dict[tuple[int, int], _Pass] = {}

    def __call__(self, rows: NDArray[np.intp], into: Mapping[str, NDArray[Any]], epoch: int, position: int) -> None:
        """Fill the start of each array with these samples. `position` is the first one's in the epoch."""
        if (step := self._passes.get(key := (id(into), len(rows)))) is None:
            step = self._passes[key] = self._record(into, len(rows))
        step.rows[:] = rows
        for room, source in step.staged:
            room[...] = source[rows]
        self._draws.clock[:] = epoch, position
        step.run()
        for seal in self._seals.values():
            if seal.changed[0] >= 0:
                seal.report()

    def _record(self, into: Mapping[str, NDArray[Any]], samples: int) -> _Pass:
        rows, staged = np.zeros(samples, np.int64), []
        values = sum(into[name][:samples].size for name in self._inputs)
        parts = cut(samples, max(1, min(values // _VALUES_IN_TASK, samples, _MOST_TASKS)))
        tasks: list[Task] = [[] for _ in parts]
        for name, seal in self._seals.items():
            target, augmenter = into[name][:samples], self._augmenters.get(name)
            taken = buffer(*target.shape, dtype=target.dtype) if augmenter and augmenter.moves else target
            gathering = _Gathering(seal.values, rows, taken)
            staged += gathering.staged
            for task, part in zip(tasks, parts, strict=True):
                task += gathering.calls(part)
                task.append(seal.comparison(taken[part], rows[part]))
                task += augmenter.calls(taken[part], target[part], part.start) if augmenter else ()
                task += self._signals.calls(name, target[part], part.start)
        return _Pass(into, rows, staged, Program([tasks], private=[], max_threads=len(tasks)))


def _check_nothing_is_padded(codec: Codec) -> None:
    for name, each in codec.inputs.items():
        if each.padding is not None:
            raise TimletError(
                f"augment: it would change the padding of {name}, which would then count as real steps; "
                "augment the sequences before you pad them"
            )


class SealedBatch(Batch):
    """A split that is scored in order. Its samples are checked against their `seals` as they are loaded."""

    def __init__(self, seals: Mapping[str, Seal], codec: Codec) -> None:
        super().__init__({name: seal.values for name, seal in seals.items()})
        self._load = Loader(seals, codec, None, 0)

    def copy_into(self, arrays: Mapping[str, NDArray[Any]], chunk: slice) -> None:
        self._load(np.arange(chunk.start, chunk.stop), arrays, 0, 0)
