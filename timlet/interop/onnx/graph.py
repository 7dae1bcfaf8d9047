"""Walk an ONNX graph from its inputs to its outputs."""

import enum
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import onnx

from timlet.errors import TimletError
from timlet.interop.building.steps import are_constant, next_number
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.attention import ON_SCORES, Scores
from timlet.interop.onnx.batch_axis import ACROSS_SAMPLES, FIRST, BatchAxis
from timlet.interop.onnx.constants import FOLDED, Constants, per_batch
from timlet.interop.onnx.converters import Call, Operator
from timlet.interop.onnx.features import FEATURES, convert_features
from timlet.interop.onnx.operators import NEWEST_OPSET, OPERATORS
from timlet.interop.onnx.recurrent import operator_for_ids
from timlet.interop.refusals import Refusals

_ON_CONSTANTS = FOLDED | {"Constant", "Shape"}
KNOWN = _ON_CONSTANTS.union(OPERATORS, ON_SCORES, [FEATURES])


def kind_of(node: onnx.NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


class _Lost(enum.Enum):
    """What stands for a value after a refusal, so that the walk can go on to find what else is unsupported."""

    TENSOR = enum.auto()
    CONSTANT = enum.auto()


@dataclass
class Conversion:
    """A walk through `nodes`, for samples in batches of each size in `batches`."""

    nodes: Sequence[onnx.NodeProto]
    inputs: Sequence[onnx.ValueInfoProto]
    outputs: Sequence[str]
    constants: Constants
    batches: Sequence[int]
    is_ours: bool

    def __post_init__(self) -> None:
        self._used = {*self.outputs, *(name for node in self.nodes for name in node.input if name)}
        self._folded: dict[str, Any] = {}  # the same in any layout, so kept from one run to the next
        self._originals: dict[str, str] = {}  # for each copy of a tensor, the tensor
        for node in self.nodes:
            if node.op_type in ("Identity", "Transpose", "Cast"):
                self._originals[node.output[0]] = self._originals.get(node.input[0], node.input[0])

    def run(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        self._refusals = Refusals()
        self._values: dict[str, Any] = {"": None, **self.constants.initializers, **inputs}
        self._holds: dict[str, str] = {}
        self._batch_axes: dict[str, BatchAxis] = {}
        self._integer_type = ""
        for value in self.inputs:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or onnx.TensorProto.STRING)
            if dtype.kind not in "biuf" and self.nodes:
                raise TimletError(f"can't import {self.nodes[0].op_type} where the model's input is of type {dtype}")
            self._holds[value.name] = "reals"
            if dtype not in (np.float16, np.float32, np.float64):
                self._holds[value.name], self._integer_type = "integers", str(dtype)
        for node in self.nodes:
            self._values.update(zip(node.output, self._outputs(node), strict=False))
            self._values[""] = None
        self._refusals.raise_any(self.outputs)
        return {name: self._end(name) for name in self.outputs}

    def _end(self, name: str) -> Tensor:
        output = "output" if len(self.outputs) == 1 else f"output {name!r}"
        if not isinstance(y := self._values[name], Tensor):
            raise TimletError(f"the model's {output} doesn't depend on its input")
        last = next((node.op_type for node in self.nodes if name in node.output), "the model")
        if isinstance(y, Scores):
            raise TimletError(f"can't import {last} where the {output} is attention's scores or weights")
        if self._batch_axes.get(name, FIRST) != FIRST:
            raise TimletError(f"can't import {last} where it moves the batch from the first axis of the {output}")
        if self._holds[name] != "reals":
            raise TimletError(f"can't import {last} where the {output} is not of type float")
        if max(self.batches) > 1 and y.shape[0] > 1:
            raise TimletError(f"can't import {last} where the {output} has {y.shape[0]} rows for each sample")
        return y

    def _outputs(self, node: onnx.NodeProto) -> list[Any]:
        kind, inputs = kind_of(node), [self._values[name] for name in node.input]
        is_lost = any(isinstance(value, _Lost) for value in inputs)
        is_constant = kind == "Shape" or not any(isinstance(v, Tensor) or v is _Lost.TENSOR for v in inputs)
        place = node.name or max(node.output, key=bool)
        with self._refusals.gathering(kind, place):
            if is_constant and kind in _ON_CONSTANTS:
                return [_Lost.CONSTANT] * len(node.output) if is_lost else self._constant(node, inputs)
            if kind == FEATURES and not is_lost:
                self._holds[node.output[0]] = "reals"
                return [convert_features(node, inputs)]
            on_scores = any(isinstance(value, Scores) for value in inputs)
            if on_scores and kind not in ON_SCORES:
                raise TimletError("it takes the product of two computed tensors, which only attention may")
            operator = (ON_SCORES if on_scores else OPERATORS).get(kind)
            if not (operator := operator and (operator_for_ids(node, inputs) or operator)):
                self._refusals.add(kind, place)
            elif self._allowed(node, operator, place) and not is_lost:
                return self._convert(node, operator, inputs)
        return [_Lost.TENSOR if node.input and not is_constant else _Lost.CONSTANT] * len(node.output)

    def _constant(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Any]:
        attributes = self.constants.attributes(node)
        if node.op_type == "Constant":
            ((key, value),) = attributes.items()
            if key == "sparse_value":
                raise TimletError("its value is sparse")
            return [np.asarray(value, np.float32 if key.startswith("value_float") else None)]
        if node.op_type == "Shape":
            shape, part = inputs[0].shape, slice(attributes.get("start"), attributes.get("end"))
            batches = self.batches if isinstance(inputs[0], Tensor) else [1]
            batch = self._batch_axes.get(node.input[0], FIRST)
            return [per_batch([np.array(batch.whole(shape, n), np.int64)[part] for n in batches])]
        if node.output[0] not in self._folded:
            self._folded[node.output[0]] = self.constants.fold(node, inputs, len(self.batches))
        return self._folded[node.output[0]]

    def _allowed(self, node: onnx.NodeProto, operator: Operator, place: str) -> bool:
        given, known = self.constants.attributes(node), self.constants.schema(node)
        only = {key: () for key in given if key not in known.attributes} | dict(operator.only)
        if known.since_version > NEWEST_OPSET:
            raise TimletError(f"it is of opset {known.since_version}, and the newest supported is {NEWEST_OPSET}")
        if not operator.has_several_outputs and self._used.intersection(node.output[1:]):
            raise TimletError("more than its first output is used")
        return self._refusals.allow(node.op_type, place, given, only)

    def _convert(self, node: onnx.NodeProto, operator: Operator, inputs: list[Any]) -> list[Tensor]:
        tensors = [name for name, value in zip(node.input, inputs, strict=True) if isinstance(value, Tensor)]
        held = [self._holds[name] for name in tensors]
        if not held:
            raise TimletError("all its inputs are constants")
        for kind in set(held).difference(operator.takes):
            found = {"integers": self._integer_type, "ids": "int", "flags": "bool", "reals": "float"}[kind]
            raise TimletError(f"its input is of type {found}")
        declared = self.constants.schema(node).attributes.values()
        defaults = onnx.NodeProto(attribute=[entry.default_value for entry in declared if entry.default_value.name])
        attributes = self.constants.attributes(defaults) | self.constants.attributes(node)
        batch, *others = {self._batch_axes.get(name, FIRST) for name in tensors}
        if others or (batch != FIRST and not operator.batch_after):
            raise TimletError(ACROSS_SAMPLES)
        used = [place for place, name in enumerate(node.output) if name in self._used]
        call = Call(inputs, attributes, self.constants.opset, self.batches, len(node.output), batch, used)
        since = next_number()
        outputs = y if isinstance(y := operator.convert(call), list) else [y]
        if operator.batch_after and max(self.batches) > 1:
            after = operator.batch_after(call)
            self._batch_axes |= zip(node.output, after if isinstance(after, list) else repeat(after), strict=False)
        self._holds |= dict.fromkeys(node.output, operator.gives or held[0])
        if name := self._name(node):
            outputs[0].step.name_since(since, name)
        outputs[0].step.trace_since(since, self._origin(node))
        return outputs

    def _origin(self, node: onnx.NodeProto) -> Hashable:
        """What identifies a node's weights. Exporters merge equal arrays, also those of unrelated, untrained layers."""
        names = [name for name in node.input if isinstance(self._values[name], np.ndarray)]
        if not self.is_ours and are_constant(self._values[name] for name in names):
            return None
        return tuple(self._originals.get(name, name) for name in names)

    def _name(self, node: onnx.NodeProto) -> str | None:
        """Exporters name nodes for themselves, but a weight keeps the name of the user's layer."""
        if self.is_ours:
            return node.doc_string
        found = (re.fullmatch(r"(.+)[._](weight|W|w)", name) for name in node.input[1:2])
        return next((match[1] for match in found if match), None)
