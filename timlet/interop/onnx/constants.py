"""A graph's arrays, and the arithmetic on them and on shapes that can be done before any sample arrives."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper, numpy_helper

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.containers import Allowance
from timlet.interop.onnx.fusing import FIRST_OPSETS

_FOLDED = """
    Abs Add And Cast CastLike Ceil Clip Concat ConstantOfShape DequantizeLinear Div Equal Exp Expand Flatten Floor
    Gather Greater GreaterOrEqual Identity Less LessOrEqual Log Max Min Mod Mul Neg Not Or Pow QuantizeLinear Range
    Reciprocal ReduceL2 ReduceProd ReduceSum Reshape Round Sign Size Slice Split Sqrt Squeeze Sub Tile Transpose Trilu
    Unsqueeze Where
"""
FOLDED = frozenset(_FOLDED.split())
_SMALL = 1024  # shape inference needs the values of arguments, but not of weights


@dataclass(frozen=True)
class PerBatch:
    """A constant that depends on the batch size: its value for each size that is tried."""

    values: Sequence[Array]


Constant: TypeAlias = Array | PerBatch


def per_batch(values: Sequence[Array]) -> Constant:
    return values[0] if all(np.array_equal(values[0], other) for other in values[1:]) else PerBatch(values)


class Constants:
    def __init__(self, graph: onnx.GraphProto, opset: int, allowance: Allowance) -> None:
        self.opset, self._allowance = opset, allowance
        self.initializers = {tensor.name: _array(tensor) for tensor in graph.initializer}

    def attributes(self, node: onnx.NodeProto) -> dict[str, Any]:
        values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        for key, value in values.items():
            if isinstance(value, bytes):
                values[key] = value.decode()
            elif isinstance(value, onnx.TensorProto):
                values[key] = _array(value)
        return values

    def schema(self, node: onnx.NodeProto) -> onnx.defs.OpSchema:
        try:
            return onnx.defs.get_schema(node.op_type, max(self.opset, FIRST_OPSETS.get(node.op_type, 1)))
        except onnx.defs.SchemaError as error:
            raise TimletError(f"the file's opset, {self.opset}, has no such operator") from error

    def fold(self, node: onnx.NodeProto, inputs: Sequence[Constant | None], batches: int) -> list[Constant]:
        trials = batches if any(isinstance(value, PerBatch) for value in inputs) else 1
        results = [
            self._evaluate(node, [value.values[trial] if isinstance(value, PerBatch) else value for value in inputs])
            for trial in range(trials)
        ]
        return [per_batch(values) for values in zip(*results, strict=True)]

    def _evaluate(self, node: onnx.NodeProto, inputs: Sequence[Array | None]) -> list[Array]:
        from onnx.reference import ReferenceEvaluator  # slow to import, and most graphs fold nothing

        given = {name: values for name, values in zip(node.input, inputs, strict=True) if values is not None}
        ends = ([helper.make_empty_tensor_value_info(name) for name in names] for names in (given, node.output))
        graph = helper.make_graph([node], "constants", next(ends), next(ends))  # a bare node would get the newest opset
        try:
            self._allowance.spend(4 * self._output_size(node, given))
            with warnings.catch_warnings(action="ignore"):
                results = ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, given)
        except (
            AssertionError,
            RuntimeError,
            onnx.shape_inference.InferenceError,
            onnx.checker.ValidationError,
        ) as error:
            raise TimletError(f"its constants don't work out ({str(error)[:200]})") from error
        return [np.asarray(values) for values in results]

    def _output_size(self, node: onnx.NodeProto, given: dict[str, Array]) -> int:
        """Known beforehand, since a few bytes can ask for any amount of memory."""
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(values.dtype), values.shape)
            for name, values in given.items()
        }
        data = {name: numpy_helper.from_array(values) for name, values in given.items() if values.size <= _SMALL}
        found = onnx.shape_inference.infer_node_outputs(self.schema(node), node, types, data)
        return sum(prod(max(dim.dim_value, 1) for dim in kind.tensor_type.shape.dim) for kind in found.values())


def _array(tensor: onnx.TensorProto) -> Array:
    try:
        return numpy_helper.to_array(tensor)
    except onnx.checker.ValidationError as error:
        raise TimletError(f"the array {tensor.name!r} can't be read: {error}") from error
