"""Before ONNX had Gelu and LayerNormalization, exporters spelled them out. Find those formulas, and name them."""

from collections.abc import Iterator
from math import isclose, sqrt
from typing import Any, TypeAlias

import onnx
from onnx import helper, numpy_helper

FIRST_OPSETS = {"Gelu": 20, "LayerNormalization": 17}

# A formula is (operator, *inputs), a constant, or a label that stands for the same tensor wherever it is.
Formula: TypeAlias = tuple[Any, ...] | float | str
Found: TypeAlias = dict[Formula, str]  # the tensor that each part of a formula stands for

_GELUS = [
    ("Mul", ("Mul", a, b), c)
    for scaled in (("Div", "x", sqrt(2)), ("Mul", "x", sqrt(0.5)))
    for gate in [("Add", ("Erf", scaled), 1.0)]
    for a, b, c in (("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x"))
]
_MEAN = ("ReduceMean", "x")
_CENTRED = ("Sub", "x", _MEAN)
_VARIANCE = ("ReduceMean", ("Pow", _CENTRED, 2.0))
_LAYER_NORM = ("Add", ("Mul", ("Div", _CENTRED, ("Sqrt", ("Add", _VARIANCE, "epsilon"))), "gamma"), "beta")


def fuse(graph: onnx.GraphProto) -> None:
    """Each formula's last node becomes the operator. The others stay, in case something else reads them."""
    finder = _Finder(graph)
    for node in graph.node:
        if node.op_type in ("Mul", "Add") and (fused := finder.gelu(node.output[0]) or finder.norm(node.output[0])):
            fused.name = node.name
            node.CopyFrom(fused)


class _Finder:
    def __init__(self, graph: onnx.GraphProto) -> None:
        nodes = [node for node in graph.node if node.domain in ("", "ai.onnx") and node.output]
        self._makers = {node.output[0]: node for node in nodes}
        self._arrays = {tensor.name: tensor for tensor in graph.initializer}
        for node in nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._arrays[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self._arrays:
                self._arrays[node.output[0]] = self._arrays[node.input[0]]

    def gelu(self, y: str) -> onnx.NodeProto | None:
        found = next((found for formula in _GELUS for found in self._matches(formula, y, {})), None)
        return helper.make_node("Gelu", [found["x"]], [y]) if found else None

    def norm(self, y: str) -> onnx.NodeProto | None:
        for found in self._matches(_LAYER_NORM, y, {}):
            gamma, beta = (self._arrays.get(found[slot]) for slot in ("gamma", "beta"))
            epsilon = self._number(found["epsilon"])
            if gamma and beta and gamma.dims and gamma.dims == beta.dims and epsilon is not None:
                axes = list(range(-len(gamma.dims), 0))
                if self._kept_axes(found[_MEAN]) == self._kept_axes(found[_VARIANCE]) == axes:
                    inputs = [found[label] for label in ("x", "gamma", "beta")]
                    return helper.make_node("LayerNormalization", inputs, [y], axis=axes[0], epsilon=epsilon)
        return None

    def _matches(self, formula: Formula, tensor: str, found: Found) -> Iterator[Found]:
        if isinstance(formula, float):
            if isclose(self._number(tensor) or 0, formula, rel_tol=1e-7):
                yield found
        elif isinstance(formula, str):
            if found.get(formula, tensor) == tensor:
                yield found | {formula: tensor}
        elif (node := self._makers.get(tensor)) and (node.op_type, len(node.input)) == (formula[0], len(formula) - 1):
            if found.get(formula, tensor) != tensor:
                return
            for inputs in [node.input, node.input[::-1]] if node.op_type in ("Add", "Mul") else [node.input]:
                ways = [found | {formula: tensor}]
                for part, name in zip(formula[1:], inputs, strict=True):
                    ways = [further for way in ways for further in self._matches(part, name, way)]
                yield from ways

    def _number(self, tensor: str) -> float | None:
        array = self._arrays.get(tensor)
        if array is None or array.dims or array.data_location == onnx.TensorProto.EXTERNAL:
            return None
        return float(numpy_helper.to_array(array))

    def _kept_axes(self, tensor: str) -> list[int] | None:
        """Those that a mean is over, if it leaves them in place."""
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in self._makers[tensor].attribute}
        return attributes.get("axes") if attributes.get("keepdims", 1) else None
