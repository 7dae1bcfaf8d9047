"""The keys of an `Augment` that are for signals: which inputs each one suits, and its kernel's calls."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.codec.samples import Shape
from timlet.datasets.augment.background import read_background
from timlet.datasets.augment.settings import Augment
from timlet.errors import TimletError
from timlet.kernels.passes import signal_changes as kernels
from timlet.kernels.runtime.program import Task
from timlet.support.messages import option, shape_text
from timlet.support.names import some_of
from timlet.support.randomness import Draws
from timlet.support.trigonometry import cosine

_DEFAULT_SNR = 5.0, 30.0
_MOST_CHANNELS_OF_SOUND = 2  # where other inputs have a sample rate too


def shape_as_signal(codec: Codec, name: str) -> Shape:
    """An input's shape. A flat one that is a signal has one channel, unless each position has its own scaling."""
    given = codec.inputs[name]
    is_scaled_alike = np.size(given.applied_scaling.mean) == np.size(given.applied_scaling.std) == 1
    return (*given.shape, 1) if codec.is_flat_signal(name) and is_scaled_alike else given.shape


class SignalAugmenter:
    """Rotates, amplifies and adds noise to the inputs that those suit. `noises` has each sound input's background."""

    def __init__(self, augment: Augment, codec: Codec, draws: Draws, background: str | None) -> None:
        self._augment, self._draws, inputs = augment, draws, codec.inputs
        floats = {name: each for name, each in inputs.items() if each.dtype == "float32"}
        shapes = {name: shape_as_signal(codec, name) for name in floats}
        signals = {name: shape for name, shape in shapes.items() if len(shape) == 2}
        found = some_of(f"{name} is {shape_text(each.shape)}" for name, each in inputs.items())
        self._rotated = [name for name, shape in signals.items() if augment.rotation and shape[1] % 3 == 0]
        if augment.rotation and not self._rotated:
            raise TimletError(f"augment: rotation is for signals whose channels are x, y and z in turn, but {found}")
        self._means = {
            name: np.full(shapes[name], floats[name].applied_scaling.mean, np.float32)
            for name in (signals or shapes if augment.gain else ())
        }
        if augment.snr and not background:
            raise TimletError(
                f"augment: snr is the level of background noise; say where that is: {option('background')}"
            )
        sounds = [name for name in signals if floats[name].sample_rate] if background else []
        if background and not sounds:
            raise TimletError(
                f"{background}: background noise is for a signal with a sample rate, but {found}; "
                "if that is sound, give the network its sample_rate"
            )
        self.noises = {
            name: read_background(str(background), floats[name].sample_rate or 0, *signals[name])
            for name in [name for name in sounds if signals[name][1] <= _MOST_CHANNELS_OF_SOUND] or sounds
        }

    def calls(self, name: str, batch: NDArray[Any], first: int) -> Task:
        """For an input's samples from number `first` of a batch."""
        augment, task = self._augment, []
        samples = batch.reshape(len(batch), -1), self._draws.key, self._draws.clock, first
        if name in self._rotated:
            task.append(kernels.rotate(*samples, cosine(math.radians(180 - (augment.rotation or 0)) / 2)))
        if name in self._means:
            task.append(kernels.amplify(*samples, augment.gain or 0, self._means[name]))
        if (noise := self.noises.get(name)) is not None:
            task.append(kernels.add_background(*samples, noise, noise.shape[1], *(augment.snr or _DEFAULT_SNR)))
        return task
