"""The arrays that last from step to step. Each role has one flat array, so an update is one pass over it."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.io import Record
from timlet.kernels.runtime.buffers import CACHE_LINE, blocks, buffer
from timlet.layers.base import Normal, Parameter, Uniform, axes_of
from timlet.network.graph import Node, own_arrays
from timlet.support import randomness

_VALUES_DRAWN_AT_ONCE = 1 << 15  # drawing takes several times their memory


class FlatArrays:
    """Zeros at first. `views` names each array as `<layer>/<slot>`; each starts on a cache line."""

    def __init__(self, declared: Mapping[str, Parameter]) -> None:
        self._declared = declared
        sizes = [prod(parameter.shape) for parameter in declared.values()]
        starts = np.cumsum([0, *(size + -size % (CACHE_LINE // 4) for size in sizes)]).tolist()
        self.flat: NDArray[np.float32] = buffer(starts[-1])
        self.runs = {name: slice(*ends) for name, ends in zip(declared, pairwise(starts), strict=True)}
        self.views: dict[str, NDArray[np.float32]] = {
            name: self.flat[run][:size].reshape(declared[name].shape)
            for (name, run), size in zip(self.runs.items(), sizes, strict=True)
        }

    def zeros_like(self) -> Self:
        return type(self)(self._declared)

    def record(self, name: str, level: int) -> Record:
        return _record(self.views[name], self._declared[name], level)

    def runs_where(self, is_wanted: Callable[[str], bool]) -> list[slice]:
        """The runs of `flat` that hold the arrays of the wanted layers, with neighbours joined."""
        found: list[slice] = []
        for name, run in self.runs.items():
            if is_wanted(name.rpartition("/")[0]):
                found.append(slice(found.pop().start, run.stop) if found and found[-1].stop == run.start else run)
        return found


class Storage:
    """All that a network's passes read besides the batch.

    `scaling` has, for each input, the mean and the std of a run of its pixels. `target_scaling` has those of each
    head's whole output.
    """

    def __init__(self, nodes: Sequence[Node], codec: Codec, seed: int) -> None:
        self.seed = seed
        trained = {f"{n.owner}/{slot}": p for n in nodes if own_arrays(n) for slot, p in n.spec.parameters.items()}
        self.declared = level2_of(nodes)
        floats = {name: p for name, p in self.declared.items() if np.dtype(p.dtype) == np.float32}
        self.parameters = FlatArrays(trained)
        self.statistics = FlatArrays({name: p for name, p in floats.items() if name not in trained})
        views = self.parameters.views | self.statistics.views
        self.records = {
            name: _record(views[name] if name in views else buffer(*p.shape, dtype=p.dtype), p, 2)
            for name, p in self.declared.items()
        }
        self.scaling = {name: _room_for_scaling(each.shape[-1]) for name, each in codec.inputs.items()}
        self.target_scaling = {name: np.empty((2, *h.target.shape), np.float32) for name, h in codec.heads.items()}
        self.adopt(codec)

    def adopt(self, codec: Codec) -> None:
        """Take on what a codec of the same inputs and heads has learned."""
        for name, each in codec.inputs.items():
            self.scaling[name][0], self.scaling[name][1] = each.applied_scaling.mean, each.applied_scaling.std
        for name, head in codec.scored.items():
            self.target_scaling[name][...] = head.target.scaling_arrays()
        self.codec = codec

    def initialise(self) -> None:
        """An array's start depends on the seed and its own name alone, not on the other layers."""
        for name, record in self.records.items():
            values, start = record.values, self.declared[name].init
            if isinstance(start, Uniform | Normal):
                for block in blocks(values.size, _VALUES_DRAWN_AT_ONCE):
                    values.reshape(-1)[block] = self._drawn(name, start, block)
            else:
                values[...] = start

    def _drawn(self, name: str, start: Uniform | Normal, block: slice) -> NDArray[np.float64]:
        count = block.stop - block.start
        if isinstance(start, Uniform):
            return randomness.uniform(count, self.seed, name, first=block.start) * start.limit
        return randomness.normal(count, self.seed, name, block.start) * start.std


def level2_of(nodes: Sequence[Node]) -> dict[str, Parameter]:
    """Layer after layer, its parameters and then its statistics."""
    return {f"{node.name}/{slot}": array for node in nodes for slot, array in own_arrays(node).items()}


def _room_for_scaling(channels: int) -> NDArray[np.float32]:
    pixels = 128 if channels < 16 else 16 if channels < 256 else 1  # enough for whole vectors
    return buffer(2, pixels, channels)


def _record(values: NDArray[Any], declared: Parameter, level: int) -> Record:
    return Record(values, level, declared.axes or axes_of(values.shape))
