"""An ONNX graph while it is being written, and the tensors in it."""

import hashlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from timlet.interop.building.steps import Array
from timlet.layers.base import Shape
from timlet.network import Network
from timlet.network.graph import Node


@dataclass(frozen=True)
class Value:
    """A tensor. `shape` is timlet's, even while its channels are first, which lasts until a layer minds."""

    name: str
    shape: Shape
    channels_first: bool = False

    def axis(self, axis: int) -> int:
        """The tensor's number for one of a sample's axes."""
        return (axis + self.channels_first) % len(self.shape) + 1


class Graph:
    """An ONNX graph while it is being written, one input's scaling or one layer after another."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.node: Node | None = None  # the layer that is being written
        self.output_shape: Shape = ()  # of that layer, or of the input that is being scaled
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: list[onnx.TensorProto] = []
        self.masks: dict[str, Value] = {}  # by the layer that starts each
        self._parameters = network.parameters
        self._transposed: dict[Value, Value] = {}
        self._shared = {node.layer.weights_of for node in network.nodes}
        self._stored: dict[Hashable, str] = {}  # the arrays of shared layers

    def parameter(self, slot: str) -> Array | None:
        return self._parameters.get(f"{self.node.owner}/{slot}") if self.node else None

    def apply(self, operator: str, x: Value, *inputs: Value | ArrayLike | None, **attributes: Any) -> Value:
        """One node, whose output has the layer's output shape and the layout of x."""
        name = f"{self.node.name if self.node else 'scaling'}/{operator}_{len(self.nodes)}"
        names = [x.name]
        for place, value in enumerate(inputs, start=1):
            if value is not None:
                names.append(value.name if isinstance(value, Value) else self._initializer(value, name, place))
        layer = self.node.name if self.node and operator != "Transpose" else None
        self.nodes.append(helper.make_node(operator, names, [name], name, doc_string=layer, **attributes))
        return Value(name, self.output_shape, x.channels_first)

    def constant(self, values: ArrayLike) -> Value:
        """A constant that is a node's first input."""
        return Value(self._initializer(values, f"constant_{len(self.nodes)}", 0), self.output_shape)

    def by_channel(self, operator: str, x: Value, *constants: ArrayLike) -> Value:
        """A node with constants that are one number, or one for each channel."""
        after = (1,) * (len(x.shape) - 1) if x.channels_first else ()
        arrays = [np.asarray(constant, np.float32) for constant in constants]
        return self.apply(operator, x, *(a.reshape((-1, *after) if a.size > 1 else ()) for a in arrays))

    def first(self, x: Value) -> Value:
        return self.laid_out(x, channels_first=True)

    def last(self, x: Value) -> Value:
        return self.laid_out(x, channels_first=False)

    def laid_out(self, x: Value, channels_first: bool) -> Value:
        if len(x.shape) == 1 or x.channels_first == channels_first:
            return replace(x, channels_first=channels_first)
        if x not in self._transposed:
            rank = len(x.shape)
            order = [0, rank, *range(1, rank)] if channels_first else [0, *range(2, rank + 1), 1]
            self._transposed[x] = Value(self.apply("Transpose", x, perm=order).name, x.shape, channels_first)
        return self._transposed[x]

    def reshaped(self, x: Value, shape: Shape) -> Value:
        if shape == x.shape:
            return x
        return replace(self.apply("Reshape", self.last(x), (0, *shape)), shape=shape)

    def end_at(self, outputs: Mapping[str, Value]) -> None:
        """Give the graph's outputs their names."""
        names: dict[str, str] = {}
        self.node = None
        for name, value in outputs.items():
            y = self.last(value)
            if y.name in self.network.inputs or y.name in names:  # an output needs a node of its own
                y = self.apply("Reshape", y, (0, *y.shape))
            names[y.name] = name
        for node in self.nodes:
            for tensors in (node.input, node.output):
                tensors[:] = [names.get(tensor, tensor) for tensor in tensors]

    def _initializer(self, values: ArrayLike, node: str, place: int) -> str:
        """Store a node's constant, and give its name. The uses of a shared layer get the same one."""
        array, name = np.asarray(values), f"{node}.{place}"
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
        if self.node and self.node.owner in self._shared:
            key = (self.node.owner, place, array.shape, hashlib.sha256(array.tobytes()).digest())
            if self._stored.setdefault(key, name) != name:
                return self._stored[key]
        self.arrays.append(numpy_helper.from_array(array, name))
        return name
