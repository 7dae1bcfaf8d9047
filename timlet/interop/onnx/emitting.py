"""An ONNX graph while it is being written."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from timlet.interop.building.steps import Array
from timlet.layers.base import Shape
from timlet.network import Network
from timlet.network.graph import INPUT, Node


@dataclass(frozen=True)
class Value:
    """`shape` is timlet's, even where the tensor has its channels first. They stay there until a layer minds."""

    name: str
    shape: Shape
    channels_first: bool = False

    def axis(self, axis: int) -> int:
        """The tensor's number for one of a sample's axes."""
        return (axis + self.channels_first) % len(self.shape) + 1


class Graph:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.node: Node | None = None  # the layer that is being written
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: list[onnx.TensorProto] = []
        self._parameters = network.parameters
        self._transposed: dict[Value, Value] = {}

    @property
    def output_shape(self) -> Shape:
        return self.node.spec.output if self.node else self.network.input_shape

    def parameter(self, slot: str) -> Array | None:
        return self._parameters.get(f"{self._layer_name}/{slot}")

    def apply(self, operator: str, x: Value, *inputs: Value | ArrayLike | None, **attributes: Any) -> Value:
        """One node, whose output has the layer's output shape and the layout of x."""
        name = f"{self._layer_name}/{operator}_{len(self.nodes)}"
        names = [x.name]
        for place, value in enumerate(inputs, start=1):
            if isinstance(value, Value):
                names.append(value.name)
            elif value is not None:
                names.append(f"{name}.{place}")
                array = np.asarray(value)
                array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32)
                self.arrays.append(numpy_helper.from_array(array, names[-1]))
        layer = self.node.name if self.node and operator != "Transpose" else None
        self.nodes.append(helper.make_node(operator, names, [name], name, doc_string=layer, **attributes))
        return Value(name, self.output_shape, x.channels_first)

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

    def end_at(self, y: Value, name: str) -> None:
        """Give the graph's output its name."""
        y = self.last(y)
        if y.name == INPUT:  # no layer does anything, but an output needs a node
            y = self.apply("Reshape", y, (0, *y.shape))
        for node in self.nodes:
            for tensors in (node.input, node.output):
                tensors[:] = [name if tensor == y.name else tensor for tensor in tensors]

    @property
    def _layer_name(self) -> str:
        return self.node.name if self.node else "scaling"
