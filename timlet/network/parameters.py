"""All of a network's parameters in one flat array. Gradients and optimizer moments have the same layout."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from timlet import randomness
from timlet.kernels.buffers import CACHE_LINE, buffer
from timlet.layers.base import Parameter, Uniform, axes_of
from timlet.network.graph import Node


class FlatParameters:
    """Zeros at first. `views` names each parameter as `<layer>/<slot>`; each starts on a cache line."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.declared: dict[str, Parameter] = {
            f"{node.name}/{slot}": parameter for node in nodes for slot, parameter in node.spec.parameters.items()
        }
        sizes = [prod(parameter.shape) for parameter in self.declared.values()]
        starts = np.cumsum([0, *(size + -size % (CACHE_LINE // 4) for size in sizes)]).tolist()
        self.flat: NDArray[np.float32] = buffer(starts[-1])
        self.views: dict[str, NDArray[np.float32]] = {
            name: self.flat[start : start + size].reshape(parameter.shape)
            for (name, parameter), start, size in zip(self.declared.items(), starts, sizes, strict=False)
        }

    def axes(self, name: str) -> tuple[str, ...]:
        return self.declared[name].axes or axes_of(self.declared[name].shape)

    def initialise(self, seed: int) -> None:
        """A parameter's start depends on the seed and its own name alone, not on the other layers."""
        for name, view in self.views.items():
            start = self.declared[name].init
            if isinstance(start, Uniform):
                start = (randomness.uniform(view.size, seed, name) * start.limit).reshape(view.shape)
            view[...] = start
