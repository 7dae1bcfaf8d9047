"""Load batches whose samples have weights, or are mixed in pairs."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.codec.targets.weights import MIXED_LABEL, MIXED_WEIGHT, SAMPLE_WEIGHT
from timlet.errors import TimletError
from timlet.kernels.passes import weighting as kernels
from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.runtime.program import Program
from timlet.support import randomness

Arrays: TypeAlias = Mapping[str, NDArray[Any]]
Load: TypeAlias = Callable[[NDArray[np.intp], Arrays, int, int], None]  # as a `Loader` is called


class WeighingLoader:
    """Adds each sample's weight to what `load` gives."""

    def __init__(self, load: Load, codec: Codec, weights: NDArray[np.float32]) -> None:
        self._load, self._weights, self._key = load, weights, codec.batch_key(SAMPLE_WEIGHT)

    def __call__(self, rows: NDArray[np.intp], into: Arrays, epoch: int, position: int) -> None:
        self._load(rows, into, epoch, position)
        into[self._key][: len(rows)] = self._weights[rows]


class MixingLoader:
    """Mixup. Each sample's partner comes from a second order of the epoch, so that no shard needs another's samples."""

    def __init__(self, load: Load, codec: Codec, weights: NDArray[np.float32], alpha: float, seed: int) -> None:
        if whole := [name for name, each in codec.inputs.items() if each.dtype != "float32"]:
            raise TimletError(f"augment: mixup can't blend the whole numbers of the input {whole[0]}")
        self._load, self._codec, self._weights, self._alpha = load, codec, weights, alpha
        self._draws = randomness.Draws(seed, "mixup", np.full(2, -1, np.int64))
        self._order = np.empty(0, np.intp)
        self._passes: dict[tuple[int, int], tuple[Arrays, NDArray[np.int64], Program]] = {}

    def __call__(self, rows: NDArray[np.intp], into: Arrays, epoch: int, position: int) -> None:
        draws, samples = self._draws, len(self._weights)
        if epoch != draws.clock[0]:
            self._order = randomness.permutation(samples, draws.seed, "mixup order", epoch)
        draws.clock[:] = epoch, position
        if (key := (id(into), len(rows))) not in self._passes:
            self._passes[key] = self._record(into, len(rows))
        partners, pairs, mix = self._passes[key]
        pairs[0], pairs[1] = rows, self._order[position : position + len(rows)]
        self._load(rows, into, epoch, position)
        self._load(pairs[1], partners, epoch, samples + position)  # so that it is augmented in its own way
        mix()

    def _record(self, into: Arrays, samples: int) -> tuple[Arrays, NDArray[np.int64], Program]:
        codec, shares, pairs = self._codec, buffer(samples), np.zeros((2, samples), np.int64)
        partners = {name: buffer(samples, *each.shape) for name, each in codec.inputs.items()}
        weights = (into[codec.batch_key(slot)] for slot in (SAMPLE_WEIGHT, MIXED_WEIGHT))
        calls = [
            kernels.draw_shares(self._draws.key, self._draws.clock, self._alpha, shares),
            kernels.share_weights(shares, pairs[0], pairs[1], self._weights, *weights),
        ]
        for name, values in partners.items():
            calls.append(kernels.blend(into[name][:samples].reshape(samples, -1), values.reshape(samples, -1), shares))
        partners |= {name: into[f"{name}/{MIXED_LABEL}"] for name in codec.labelled}
        return partners, pairs, Program([[calls]], private=[], max_threads=1)
