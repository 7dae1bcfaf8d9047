"""An `Augment` of images and their masks, as calls of compiled kernels."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.codec.encoding import Scaling
from timlet.codec.samples import Shape
from timlet.datasets.augment.settings import Augment
from timlet.datasets.augment.signals import shape_as_signal
from timlet.errors import TimletError
from timlet.kernels.passes import loading as kernels
from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.program import Task
from timlet.support.messages import shape_text
from timlet.support.randomness import Draws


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


def make_augmenters(augment: Augment, codec: Codec, draws: Draws) -> dict[str, Augmenter]:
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
