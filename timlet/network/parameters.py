"""The arrays that last from step to step. Each role has one flat array, so an update is one pass over it."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Self

import numpy as np
from numpy.typing import NDArray

from timlet import randomness
from timlet.io import Record
from timlet.kernels.buffers import CACHE_LINE, buffer
from timlet.layers.base import Parameter, Uniform, axes_of
from timlet.network.graph import Node


class FlatArrays:
    """Zeros at first. `views` names each array as `<layer>/<slot>`; each starts on a cache line."""

    def __init__(self, declared: Mapping[str, Parameter]) -> None:
        self._declared = declared
        sizes = [prod(parameter.shape) for parameter in declared.values()]
        starts = np.cumsum([0, *(size + -size % (CACHE_LINE // 4) for size in sizes)]).tolist()
        self.flat: NDArray[np.float32] = buffer(starts[-1])
        self.views: dict[str, NDArray[np.float32]] = {
            name: self.flat[start : start + size].reshape(parameter.shape)
            for (name, parameter), start, size in zip(declared.items(), starts, sizes, strict=False)
        }

    def zeros_like(self) -> Self:
        return type(self)(self._declared)

    def record(self, name: str, level: int) -> Record:
        return Record(self.views[name], level, self._declared[name].axes or axes_of(self.views[name].shape))

    def initialise(self, seed: int) -> None:
        """An array's start depends on the seed and its own name alone, not on the other layers."""
        for name, view in self.views.items():
            start = self._declared[name].init
            if isinstance(start, Uniform):
                start = (randomness.uniform(view.size, seed, name) * start.limit).reshape(view.shape)
            view[...] = start


class Storage:
    """All that a network's passes read besides the batch. `scaling` is the mean and the std, in the input's shape."""

    def __init__(self, nodes: Sequence[Node], input_shape: Sequence[int]) -> None:
        self.parameters = FlatArrays({f"{n.name}/{slot}": p for n in nodes for slot, p in n.spec.parameters.items()})
        self.statistics = FlatArrays({f"{n.name}/{slot}": p for n in nodes for slot, p in n.spec.statistics.items()})
        self.scaling: NDArray[np.float32] = np.empty((2, *input_shape), np.float32)
        self.records = {  # level 2, layer after layer
            f"{node.name}/{slot}": role.record(f"{node.name}/{slot}", 2)
            for node in nodes
            for role, slots in ((self.parameters, node.spec.parameters), (self.statistics, node.spec.statistics))
            for slot in slots
        }
