"""Put a batch where the network reads it: gathered, made float32, checked and augmented, on all the cores."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from timlet.codec.codec import Batch, Codec
from timlet.codec.encoding import Scaling
from timlet.codec.samples import Shape
from timlet.datasets.augment import Augment
from timlet.datasets.signal_augment import SignalAugmenter, shape_as_signal
from timlet.errors import TimletError
from timlet.kernels.passes import loading as kernels
from timlet.kernels.passes.loading import TAKERS
from timlet.kernels.runtime.buffers import buffer, cut
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.program import Program, Task, as_function
from timlet.support.arrays import Samples, chunks
from timlet.support.messages import shape_text
from timlet.support.randomness import Draws

_VALUES_IN_TASK = 8192
_MOST_TASKS = 64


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

    def taking(self) -> Iterator[NDArray[Any]]:
        """Take the fingerprints, and give the very values that they are of, a few samples at a time."""
        for start, chunk in chunks(self.values):
            with np.errstate(over="ignore"):  # only a value that has changed can be too large
                copy = np.ascontiguousarray(np.require(chunk, requirements="O"), self.dtype)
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


class Augmenter:
    """An `Augment` of one input or one head's masks, as calls of compiled kernels.

    `image` is the input's shape; a signal of (length, channels) is an image of one column. `fill` is what a crop pads
    with, or empty for the edge. `scaling` is the input's, whose units the noise is in.
    """

    def __init__(self, augment: Augment, image: Shape, draws: Draws, fill: NDArray[Any], scaling: Scaling) -> None:
        self._augment, self._image, self._draws, self._fill = augment, image, draws, fill.view(np.float32)
        self.moves = bool(augment.crop or augment.flip or augment.shift)
        self._height, self._width = (*image[:-1], 1, 1)[:2]
        self._mean = np.full(image[-1], scaling.mean, np.float32)
        self._spread = np.full(image, scaling.std, np.float32) * np.float32(augment.noise)
        self.noise_key = draws.key
        self._check()

    def _check(self) -> None:
        augment, shape = self._augment, shape_text(self._image)
        if (self.moves or augment.cutout) and len(self._image) not in (2, 3):
            raise TimletError(f"augment: the input {shape} is neither an image nor a signal, so only noise suits it")
        if augment.flip and self._width == 1:
            raise TimletError(f"augment: the input {shape} has no left and right to flip")
        longest = max(self._height, self._width)
        if wide := [key for key in ("crop", "shift", "cutout") if getattr(augment, key) > longest]:
            raise TimletError(f"augment: {wide[0]} is a number of pixels, and is more than the input {shape} has")

    def calls(self, source: NDArray[Any], target: NDArray[Any], first: int) -> Task:
        """For the samples from number `first` of a batch. Unless it `moves` pixels, the two arrays must be one."""
        augment, when, task = self._augment, (self._draws.key, self._draws.clock, first), []
        if self.moves:
            channels = source[0].size // (self._height * self._width)
            line, amounts = buffer(self._width * channels, dtype=np.int32), (augment.crop, augment.flip, augment.shift)
            x, y = source.view(np.float32), target.view(np.float32)
            task.append(kernels.move(x, y, self._height, channels, line, *when, *amounts, self._fill))
        if augment.cutout:
            images = target.reshape(-1, self._height, self._width, self._image[-1])
            task.append(kernels.cut_out(images, *when, augment.cutout, self._mean))
        if augment.noise:
            task.append(kernels.add_noise(target, self.noise_key, *when[1:], self._spread))
        return task


def _augmenters(augment: Augment, codec: Codec, draws: Draws) -> dict[str, Augmenter]:
    """Every float input gets noise. Images and signals all move alike, and labels for each pixel move with them."""
    inputs = {name: each for name, each in codec.inputs.items() if each.dtype == "float32"}
    if not inputs:
        raise TimletError("augment: every input holds whole numbers, which it can't change")
    shapes = {name: shape_as_signal(codec, name) for name in inputs}
    images = [name for name in inputs if len(shapes[name]) in (2, 3)] or list(inputs)
    found = {}
    for number, (name, each) in enumerate(inputs.items()):
        own = augment if name in images else Augment(noise=augment.noise)
        found[name] = Augmenter(own, shapes[name], draws, np.zeros(1, np.float32), each.applied_scaling)
        if number:
            found[name].noise_key = replace(draws, name=f"augmentation/{name}").key
    image, moves = shapes[images[0]], replace(augment, cutout=0, noise=0)
    for name, head in codec.labelled.items():
        target = head.target
        if found[images[0]].moves and prod(target.shape[:-1]) > 1:
            if target.label_shape[: len(image) - 1] != image[:-1]:
                raise TimletError(
                    f"augment: labels of {shape_text(target.label_shape)} can't move with an input of "
                    f"{shape_text(image)}; use only cutout and noise"
                )
            fill = np.array([] if target.ignored is None else [target.ignored], np.int32)
            found[name] = Augmenter(moves, image, draws, fill, Scaling())
    return found


@dataclass(frozen=True)
class _Pass:
    """The loading of one size of batch. `staged` arrays take their samples first, as kernels can't read the source."""

    into: Mapping[str, NDArray[Any]]  # held, so that no other mapping gets its id
    rows: NDArray[np.int64]
    staged: list[tuple[NDArray[Any], Samples]]
    run: Program


class Loader:
    """Loads batches of a split, whose inputs and labels must still be as their `seals` found them."""

    def __init__(
        self, seals: Mapping[str, Seal], codec: Codec, augment: Augment | None, seed: int, background: str | None = None
    ) -> None:
        self._seals, self._inputs = seals, codec.inputs
        self._draws = Draws(seed, "augmentation", np.zeros(2, np.int64))
        augment = replace(augment or Augment(), mixup=None)  # which is for a loader around this one
        self._augmenters = _augmenters(augment, codec, self._draws) if augment != Augment() else {}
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
            seal.check()

    def _record(self, into: Mapping[str, NDArray[Any]], samples: int) -> _Pass:
        rows, staged = np.zeros(samples, np.int64), []
        values = sum(into[name][:samples].size for name in self._inputs)
        parts = cut(samples, max(1, min(values // _VALUES_IN_TASK, samples, _MOST_TASKS)))
        tasks: list[Task] = [[] for _ in parts]
        for name, seal in self._seals.items():
            source, positions, target, augmenter = seal.values, rows, into[name][:samples], self._augmenters.get(name)
            taken = buffer(*target.shape, dtype=target.dtype) if augmenter and augmenter.moves else target
            is_converted = name in self._inputs and target.dtype == np.float32
            if source.dtype == np.float32 and not _is_readable_by_kernels(source):
                is_converted = False  # it can be staged in its place, which saves a copy
            if not is_converted:
                staged.append((taken, source))
            elif not _is_readable_by_kernels(source):
                source = buffer(*target.shape, dtype=source.dtype if source.dtype in TAKERS else np.float32)
                positions = np.arange(samples, dtype=np.int64)
                staged.append((source, seal.values))
            for task, part in zip(tasks, parts, strict=True):
                if is_converted:
                    task.append(TAKERS[source.dtype](source, positions[part], taken[part]))
                task.append(seal.comparison(taken[part], rows[part]))
                task += augmenter.calls(taken[part], target[part], part.start) if augmenter else ()
                task += self._signals.calls(name, target[part], part.start)
        return _Pass(into, rows, staged, Program([tasks], private=[], max_threads=len(tasks)))


class SealedBatch(Batch):
    """A split that is scored in order. Its samples are checked against their `seals` as they are loaded."""

    def __init__(self, seals: Mapping[str, Seal], codec: Codec) -> None:
        super().__init__({name: seal.values for name, seal in seals.items()})
        self._load = Loader(seals, codec, None, 0)

    def copy_into(self, arrays: Mapping[str, NDArray[Any]], chunk: slice) -> None:
        self._load(np.arange(chunk.start, chunk.stop), arrays, 0, 0)


def _is_readable_by_kernels(x: Samples) -> bool:
    return isinstance(x, np.ndarray) and x.dtype in TAKERS and x.flags.c_contiguous and x.flags.aligned
