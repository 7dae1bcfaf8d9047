"""Before ONNX had Gelu, Mish and some norms, exporters spelled them out. Find those formulas, and name them."""

from collections.abc import Iterator
from math import isclose, pi, sqrt
from typing import Any, TypeAlias

import onnx
from onnx import helper, numpy_helper

from timlet.interop.building.steps import Array

REALS = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
FIRST_OPSETS = {"Gelu": 20, "LayerNormalization": 17, "Mish": 18}

# A formula is (operator, *inputs), a constant, or a label that stands for the same tensor wherever it is.
Formula: TypeAlias = tuple[Any, ...] | float | str
Found: TypeAlias = dict[Formula, str]  # the tensor that each part of a formula stands for

GELU_CUBE_FACTOR = 0.044715

_CUBES = [("Mul", "x", ("Mul", "x", "x")), ("Pow", "x", 3.0)]
_GELU_CURVES: dict[str, list[Formula]] = {
    "none": [("Erf", ("Div", "x", sqrt(2))), ("Erf", ("Mul", "x", sqrt(0.5)))],
    "tanh": [("Tanh", ("Mul", ("Add", "x", ("Mul", cube, GELU_CUBE_FACTOR)), sqrt(2 / pi))) for cube in _CUBES],
}
_GELUS: list[tuple[str, Formula]] = [
    (approximate, ("Mul", ("Mul", a, b), c))
    for approximate, curves in _GELU_CURVES.items()
    for gate in [("Add", curve, 1.0) for curve in curves]
    for a, b, c in (("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x"))
]
_MEAN = ("ReduceMean", "x")
_CENTRED = ("Sub", "x", _MEAN)
_VARIANCE = ("ReduceMean", ("Pow", _CENTRED, 2.0))
_LAYER_NORM = ("Add", ("Mul", ("Div", _CENTRED, ("Sqrt", ("Add", _VARIANCE, "epsilon"))), "gamma"), "beta")
_ACTIVATIONS: list[tuple[str, Formula]] = [
    ("Mish", ("Mul", "x", ("Tanh", ("Softplus", "x")))),
    ("Softplus", ("Where", ("Greater", "x", 20.0), "x", ("Softplus", "x"))),  # float32 can't tell the two apart there
]
_LENGTHS = [("ReduceL2", "x"), ("ReduceL2", "x", "axes")]
_L2_NORMS = [
    (length, ("Div", "x", divisor))
    for length in _LENGTHS
    for clipped in (length, ("Clip", length, 1e-12), ("Clip", length, 1e-12, "top"))
    for divisor in (clipped, ("Expand", clipped, "shape"))
]


def fuse(graph: onnx.GraphProto) -> None:
    """Each formula's last node becomes the operator. The others stay, in case something else reads them."""
    finder = Finder(graph)
    for node in graph.node:
        if node.op_type not in ("Mul", "Add", "Div", "Where"):
            continue
        y = node.output[0]
        if fused := finder.activation(y) or finder.norm(y) or finder.l2_norm(y):
            fused.name, fused.doc_string = node.name, node.doc_string
            node.CopyFrom(fused)


class Finder:
    """Matches formulas against the nodes that make a tensor."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        nodes = [node for node in graph.node if node.domain in ("", "ai.onnx") and node.output]
        self._makers = {node.output[0]: node for node in nodes}
        self._arrays = {tensor.name: tensor for tensor in graph.initializer}
        for node in nodes:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._arrays[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self._arrays:
                self._arrays[node.output[0]] = self._arrays[node.input[0]]

    def match(self, formula: Formula, tensor: str) -> Found | None:
        return next(self._matches(formula, tensor, {}), None)

    def array(self, tensor: str) -> Array | None:
        return numpy_helper.to_array(self._arrays[tensor]) if tensor in self._arrays else None

    def activation(self, y: str) -> onnx.NodeProto | None:
        for approximate, formula in _GELUS:
            if found := self.match(formula, y):
                return helper.make_node("Gelu", [found["x"]], [y], approximate=approximate)
        for operator, formula in _ACTIVATIONS:
            if found := self.match(formula, y):
                return helper.make_node(operator, [found["x"]], [y])
        return None

    def l2_norm(self, y: str) -> onnx.NodeProto | None:
        for length, formula in _L2_NORMS:
            found = self.match(formula, y)
            if found and not found.get("top") and len(axes := self._kept_axes(found[length]) or []) == 1:
                return helper.make_node("LpNormalization", [found["x"]], [y], axis=axes[0])
        return None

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
            is_half = tensor in self._arrays and self._arrays[tensor].data_type == onnx.TensorProto.FLOAT16
            if isclose(self._number(tensor) or 0, formula, rel_tol=1e-3 if is_half else 1e-7):
                yield found
        elif isinstance(formula, str):
            if found.get(formula, tensor) == tensor:
                yield found | {formula: tensor}
        elif (node := self._maker(tensor)) and (node.op_type, len(node.input)) == (formula[0], len(formula) - 1):
            tensor = node.output[0]
            if found.get(formula, tensor) != tensor:
                return
            for inputs in [node.input, node.input[::-1]] if node.op_type in ("Add", "Mul") else [node.input]:
                ways = [found | {formula: tensor}]
                for part, name in zip(formula[1:], inputs, strict=True):
                    ways = [further for way in ways for further in self._matches(part, name, way)]
                yield from ways

    def _maker(self, tensor: str) -> onnx.NodeProto | None:
        """Past a cast to another float, since a model in float16 widens its sensitive steps."""
        node = self._makers.get(tensor)
        if node and node.op_type == "Cast" and any(entry.name == "to" and entry.i in REALS for entry in node.attribute):
            return self._makers.get(node.input[0])
        return node

    def _number(self, tensor: str) -> float | None:
        array = self._arrays.get(tensor)
        if array is None or array.dims:
            return None
        return float(numpy_helper.to_array(array))

    def _kept_axes(self, tensor: str) -> list[int] | None:
        """Those that a reduction is over, if it leaves them in place."""
        node = self._makers[tensor]
        attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        if len(node.input) > 1 and (axes := self.array(node.input[1])) is not None:
            attributes["axes"] = axes.ravel().tolist()
        return attributes.get("axes") if attributes.get("keepdims", 1) else None
