"""Notice samples that change after their digest was taken, before anything is learned from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.augment import Augment
from timlet.errors import TimletError
from timlet.kernels.passes import loading as kernels
from timlet.kernels.passes.loading import TAKERS
from timlet.kernels.runtime.buffers import buffer, cut
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.program import Program, Task, as_function
from timlet.support.arrays import Positions, Rows, Samples, chunks
from timlet.support.messages import shape_text
from timlet.support.randomness import Draws


class Seal:
    """A fingerprint of each sample, or of each label, as the 32-bit values that the network gets.

    `on_change` is given the number of one that no longer has its fingerprint.
    """

    def __init__(self, values: Samples, on_change: Callable[[int], None], are_classes: bool = False) -> None:
        self.values, self._on_change = values, on_change
        self.dtype = np.int32 if are_classes else np.float32
        self._keys = np.random.default_rng(0).integers(1, 1 << 32, prod(values.shape[1:]), np.uint32)
        self._fingerprints = np.zeros(len(values), np.uint64)
        self._changed = np.full(1, -1, np.int64)

    def taking(self) -> Iterator[NDArray[Any]]:
        """Take the fingerprints, and give the very values that they are of, a few samples at a time."""
        for start, chunk in chunks(self.values):
            copy = self._converted(np.require(chunk, requirements="O"))
            call = kernels.take_fingerprints(copy.view(np.uint32), self._keys, self._fingerprints[start:][: len(copy)])
            as_function(call)()
            yield copy

    def comparison(self, batch: NDArray[Any], rows: NDArray[np.int64]) -> Call:
        """For a program that has put those rows into `batch`. Call `check` after it has run."""
        return kernels.compare_fingerprints(batch.view(np.uint32), self._keys, rows, self._fingerprints, self._changed)

    def check(self) -> None:
        if (row := self._changed.item()) >= 0:
            self._changed[0] = -1
            self._on_change(row)

    def checked(self) -> Rows:
        """Copies of the values, checked whenever they are read."""
        return Rows(len(self.values), self._read)

    def _read(self, chosen: Positions) -> NDArray[Any]:
        batch, count = np.require(self.values[chosen], requirements="O"), len(self.values)
        rows = np.arange(*chosen.indices(count)) if isinstance(chosen, slice) else chosen.astype(np.int64) % count
        for start, chunk in chunks(batch):
            call = self.comparison(self._converted(chunk), rows[start : start + len(chunk)])
            as_function(call)()
        self.check()
        return batch

    def _converted(self, values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):  # only a value that has changed can be too large
            return np.ascontiguousarray(values, self.dtype)


# JOINED An `Augment` as calls of compiled kernels.


@dataclass(frozen=True)
class Masks:
    """Labels for each pixel, which must move with their image. `ignored` is the label of what `crop` pads with."""

    shape: tuple[int, ...]
    dtype: type[np.generic]
    ignored: int | None


class Augmenter:
    """`mean` and `std` are the input's scaling. A signal of (length, channels) is an image of one column."""

    def __init__(
        self, augment: Augment, shape: tuple[int, ...], seed: int, mean: Any, std: Any, masks: Masks | None
    ) -> None:
        self._augment, self._shape = augment, shape
        self.moves = bool(augment.crop or augment.flip or augment.shift)
        self._masks = masks if self.moves else None
        self._height, self._width = (*shape[:-1], 1, 1)[:2]
        self._check()
        self._draws = Draws(seed, "augmentation", np.zeros(2, np.int64))
        self._mean = np.full(shape[-1], mean, np.float32)
        self._spread = np.full(shape, std, np.float32) * np.float32(augment.noise)
        self.clock = self._draws.clock  # the epoch, and the position in it of the batch's first sample

    def _check(self) -> None:
        augment, shape = self._augment, shape_text(self._shape)
        if (self.moves or augment.cutout) and len(self._shape) not in (2, 3):
            raise TimletError(f"augment: the input {shape} is neither an image nor a signal, so only noise suits it")
        if augment.flip and self._width == 1:
            raise TimletError(f"augment: the input {shape} has no left and right to flip")
        longest = max(self._height, self._width)
        if wide := [key for key in ("crop", "shift", "cutout") if getattr(augment, key) > longest]:
            raise TimletError(f"augment: {wide[0]} is a number of pixels, and is more than the input {shape} has")
        if self._masks and self._masks.shape[: len(self._shape) - 1] != self._shape[:-1]:
            raise TimletError(
                f"augment: labels of {shape_text(self._masks.shape)} can't move with an input of {shape}; "
                "use only cutout and noise"
            )

    def room_for_masks(self, samples: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
        if self._masks is None:
            return None
        first, second = (buffer(samples, *self._masks.shape, dtype=self._masks.dtype) for _ in range(2))
        return first, second

    def calls(self, x: tuple[Any, Any], masks: tuple[Any, Any] | None, part: slice) -> Task:
        """From the first of each pair to the second. Unless it `moves` pixels, the two of `x` must be one array."""
        augment, when = self._augment, (self._draws.key, self._draws.clock, part.start)

        def move(pair: tuple[Any, Any], fill: NDArray[Any]) -> Task:
            source, target = (array[part].view(np.float32) for array in pair)
            channels = source[0].size // (self._height * self._width)
            line, amounts = buffer(self._width * channels, dtype=np.int32), (augment.crop, augment.flip, augment.shift)
            return [kernels.move(source, target, self._height, channels, line, *when, *amounts, fill.view(np.float32))]

        task = move(x, np.zeros(1, np.float32)) if self.moves else []
        if masks and self._masks:
            task += move(masks, np.array([] if self._masks.ignored is None else [self._masks.ignored], np.int32))
        if augment.cutout:
            images = x[1][part].reshape(-1, self._height, self._width, self._shape[-1])
            task.append(kernels.cut_out(images, *when, augment.cutout, self._mean))
        if augment.noise:
            task.append(kernels.add_noise(x[1][part], *when, self._spread))
        return task


# JOINED Put a batch where the network reads it: gathered, made float32, checked and augmented, on all the cores.


_VALUES_IN_TASK = 8192
_MOST_TASKS = 64


@dataclass(frozen=True)
class _Pass:
    """For one size of batch. `staged` takes the samples first, unless the kernels can read them where they are."""

    rows: NDArray[np.int64]
    staged: NDArray[Any] | None
    labels: tuple[NDArray[Any], NDArray[Any]] | None  # as they are taken, and after any moves
    run: Program


class Loader:
    """`x` and `y` must still be as their seals found them. An auto-encoder has no `y`."""

    def __init__(self, x: Seal, y: Seal | None, augmenter: Augmenter | None) -> None:
        self._x, self._y, self._augmenter = x, y, augmenter
        self._passes: dict[tuple[int, int], _Pass] = {}

    def __call__(self, rows: NDArray[np.intp], into: NDArray[np.float32], epoch: int, position: int) -> Any:
        """Fill the start of `into` with these samples. Gives their labels, which are valid until the next call."""
        if (step := self._passes.get(key := (id(into), len(rows)))) is None:
            step = self._passes[key] = self._record(into, len(rows))
        step.rows[:] = rows
        if step.staged is not None:
            step.staged[...] = self._x.values[rows]
        if self._y and step.labels:
            step.labels[0][...] = self._y.values[rows]
        if self._augmenter:
            self._augmenter.clock[:] = epoch, position
        step.run()
        self._x.check()
        if self._y:
            self._y.check()
        return step.labels and step.labels[1]

    def _record(self, into: NDArray[np.float32], samples: int) -> _Pass:
        x, augmenter, target, staged = self._x.values, self._augmenter, into[:samples], None
        rows = sources = np.zeros(samples, np.int64)
        if not (isinstance(x, np.ndarray) and x.dtype in TAKERS and x.flags.c_contiguous and x.flags.aligned):
            x = staged = buffer(*target.shape, dtype=x.dtype if x.dtype in TAKERS else np.float32)
            sources = np.arange(samples, dtype=np.int64)
        taken = buffer(*target.shape) if augmenter and augmenter.moves else target
        labels = masks = augmenter.room_for_masks(samples) if augmenter else None
        if self._y and not masks:
            unmoved = buffer(samples, *self._y.values.shape[1:], dtype=self._y.dtype)
            labels = unmoved, unmoved
        tasks = [
            [
                TAKERS[x.dtype](x, sources[part], taken[part]),
                self._x.comparison(taken[part], rows[part]),
                *([self._y.comparison(labels[0][part], rows[part])] if self._y and labels else ()),
                *(augmenter.calls((taken, target), masks, part) if augmenter else ()),
            ]
            for part in cut(samples, max(1, min(prod(target.shape) // _VALUES_IN_TASK, samples, _MOST_TASKS)))
        ]
        return _Pass(rows, staged, labels, Program([tasks], private=[], max_threads=len(tasks)))
