"""The gradients at a plan's feature maps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.buffers import buffer
from timlet.kernels.ops import Ops
from timlet.network.graph import INPUT, Node


class MapGradients:
    """Each reader of a feature map writes a gradient of its own. Where there are several, the map's is their sum."""

    def __init__(self, nodes: Sequence[Node], maps: Mapping[str, NDArray[Any]]) -> None:
        self.at_output: dict[str, NDArray[np.float32]] = {}
        self.at_inputs: dict[str, list[NDArray[np.float32]]] = {}
        self._shares: dict[str, list[NDArray[np.float32]]] = defaultdict(list)
        for node in reversed(nodes):
            dy = self._settle(node.name, maps[node.name].shape)
            is_passed_on = node.spec.view or node.spec.shares_gradient
            shapes = [maps[source].shape for source in node.sources]
            self.at_inputs[node.name] = [dy.reshape(shape) if is_passed_on else buffer(*shape) for shape in shapes]
            for source, dx in zip(node.sources, self.at_inputs[node.name], strict=True):
                self._shares[source].append(dx)
        self._settle(INPUT, maps[INPUT].shape)

    def arrays(self) -> list[NDArray[np.float32]]:
        return [*self.at_output.values(), *(dx for dxs in self.at_inputs.values() for dx in dxs)]

    def gather(self, ops: Ops, name: str) -> NDArray[np.float32]:
        """The gradient at a layer's output, once all its readers have run backward."""
        total = self.at_output[name][: ops.samples]
        if len(self._shares[name]) > 1:
            ops.add([share[: ops.samples] for share in self._shares[name]], total)
        return total

    def _settle(self, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        shares = self._shares[name]
        self.at_output[name] = shares[0] if len(shares) == 1 else buffer(*shape)
        return self.at_output[name]
