"""Write a `Model` as a flatbuffer."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
import tflite

from timlet.interop.tflite.file import IDENTIFIER, FileTensor, Model, Operator

_ALIGNMENT = 16  # of each array, as the schema asks

# The first version of each operator that takes int8. A runtime refuses a version that is newer than it knows.
_INT8_VERSIONS = {
    **dict.fromkeys(["ADD", "MUL", "MEAN", "REDUCE_MAX", "AVERAGE_POOL_2D", "MAX_POOL_2D", "SOFTMAX", "GATHER"], 2),
    **dict.fromkeys(["CONCATENATION", "PAD", "PADV2", "STRIDED_SLICE", "TRANSPOSE", "RESIZE_NEAREST_NEIGHBOR"], 2),
    **dict.fromkeys(["LOGISTIC", "TANH", "RELU", "RELU6", "SUB", "DEQUANTIZE", "BATCH_MATMUL"], 2),
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 4,
}
_DENSE_WITH_A_SCALE_FOR_EACH_UNIT = 12


def serialised(model: Model) -> bytes:
    return _Writer(model).content()


def _version(operator: Operator) -> int:
    tensors = [tensor for tensor in operator.inputs if tensor]
    if operator.kind == "FULLY_CONNECTED" and len(tensors[1].scales) > 1:
        return _DENSE_WITH_A_SCALE_FOR_EACH_UNIT
    if tensors[0].dtype == "int8":
        return _INT8_VERSIONS.get(operator.kind, 1)
    if operator.options.get("HalfPixelCenters"):
        return 3
    return 2 if operator.kind == "DEPTHWISE_CONV_2D" else 1  # which added dilation


class _Writer:
    def __init__(self, model: Model) -> None:
        self._model, self._builder = model, flatbuffers.Builder(1 << 16)
        used = [tensor for operator in model.operators for tensor in (*operator.inputs, *operator.outputs) if tensor]
        self._tensors = {tensor: index for index, tensor in enumerate(dict.fromkeys([*model.inputs.values(), *used]))}
        self._buffers = {b"": 0}  # equal arrays are stored once
        self._codes: dict[tuple[str, int], int] = {}

    def content(self) -> bytes:
        model = self._model
        graph = self._table(
            "SubGraph",
            Tensors=self._tables([self._tensor(tensor) for tensor in self._tensors]),
            Inputs=self._indices(list(model.inputs.values())),
            Outputs=self._indices(list(model.outputs.values())),
            Operators=self._tables([self._operator(operator) for operator in model.operators]),
            Name="main",
        )
        metadata = [self._table("Metadata", Name=name, Buffer=self._buffer(b)) for name, b in model.metadata.items()]
        ends = {"Inputs": self._names(model.inputs), "Outputs": self._names(model.outputs)}
        root = self._table(
            "Model",
            Version=3,
            OperatorCodes=self._tables([self._code(*key) for key in self._codes]),
            Subgraphs=self._tables([graph]),
            Description=model.description,
            Buffers=self._tables([self._stored(content) for content in self._buffers]),
            Metadata=self._tables(metadata),
            SignatureDefs=self._tables([self._table("SignatureDef", SignatureKey="serving_default", **ends)]),
        )
        self._builder.Finish(root, IDENTIFIER)
        return bytes(self._builder.Output())

    def _tensor(self, tensor: FileTensor) -> int:
        fields: dict[str, Any] = {"Name": tensor.name, "Shape": np.array(tensor.shape, np.int32)}
        if tensor.values is not None:
            fields["Buffer"] = self._buffer(tensor.values.tobytes())
        if len(tensor.scales):
            numbers = {"Scale": tensor.scales.astype(np.float32), "ZeroPoint": tensor.zero_points.astype(np.int64)}
            fields["Quantization"] = self._table("QuantizationParameters", QuantizedDimension=tensor.axis, **numbers)
        return self._table("Tensor", Type=getattr(tflite.TensorType, tensor.dtype.upper()), **fields)

    def _operator(self, operator: Operator) -> int:
        fields = {"Inputs": self._indices(operator.inputs), "Outputs": self._indices(operator.outputs)}
        code = self._codes.setdefault((operator.kind, _version(operator)), len(self._codes))
        if kind := operator.options_type:
            fields["BuiltinOptionsType"] = getattr(tflite.BuiltinOptions, kind)
            fields["BuiltinOptions"] = self._table(kind, **operator.options)
        return self._table("Operator", OpcodeIndex=code, **fields)

    def _code(self, kind: str, version: int) -> int:
        code = getattr(tflite.BuiltinOperator, kind)
        return self._table("OperatorCode", DeprecatedBuiltinCode=min(code, 127), BuiltinCode=code, Version=version)

    def _buffer(self, content: bytes) -> int:
        return self._buffers.setdefault(content, len(self._buffers))

    def _stored(self, content: bytes) -> int:
        if not content:
            return self._table("Buffer")
        self._builder.Prep(_ALIGNMENT, len(content))
        return self._table("Buffer", Data=self._builder.CreateByteVector(content))

    def _names(self, ends: dict[str, FileTensor]) -> int:
        return self._tables([self._table("TensorMap", Name=n, TensorIndex=self._tensors[t]) for n, t in ends.items()])

    def _indices(self, tensors: Sequence[FileTensor | None]) -> Any:
        return np.array([self._tensors[tensor] if tensor else -1 for tensor in tensors], np.int32)

    def _tables(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return self._builder.EndVector()

    def _table(self, kind: str, **fields: Any) -> int:
        """Texts and vectors must be written before the table that points at them starts."""
        builder = self._builder
        for key, value in fields.items():
            if isinstance(value, str):
                fields[key] = builder.CreateString(value)
            elif isinstance(value, np.ndarray):
                fields[key] = builder.CreateNumpyVector(value)
        getattr(tflite, f"{kind}Start")(builder)
        for key, value in fields.items():
            getattr(tflite, f"{kind}Add{key}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)
