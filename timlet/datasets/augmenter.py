"""An `Augment` as calls of compiled kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.augment import Augment
from timlet.errors import TimletError
from timlet.kernels import augmentation as kernels
from timlet.kernels.buffers import buffer
from timlet.kernels.runtime.program import Task
from timlet.messages import shape_text
from timlet.randomness import Draws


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
