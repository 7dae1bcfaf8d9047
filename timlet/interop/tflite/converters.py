"""TFLite's operators as operations on tensors, in a table by the operator's name.

Operators that only move values are converted once, to float layers; `reading` gives those their int8 form. The others
are here for float32, and in `int8.py` for int8.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
import tflite

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, sequences, windows
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.building.windows import Sliding
from timlet.interop.tflite.file import MAX_OPERANDS, FileTensor, Operator, names_of
from timlet.layers.integer.affine.base import RANGES
from timlet.layers.integer.affine.sequences import MatrixProduct

Value: TypeAlias = Tensor | Array
Converter: TypeAlias = Callable[["Call"], Value | list[Tensor]]

_ACTIVATIONS = names_of(tflite.ActivationFunctionType)


@dataclass(frozen=True)
class Call:
    """An operator with the values of its inputs: tensors, constants, or None for those that are left out."""

    operator: Operator
    values: Sequence[Value | None]

    def __getitem__(self, option: str) -> Any:
        return self.operator.options[option]

    @property
    def x(self) -> Tensor:
        return self.tensor(0)

    @property
    def output(self) -> FileTensor:
        return self.operator.outputs[0]

    @property
    def activation(self) -> Any:
        """A key of RANGES."""
        name = _ACTIVATIONS[self.operator.options.get("FusedActivationFunction", 0)].lower()
        if name not in RANGES:
            raise TimletError(f"its fused activation is {name}")
        return name

    def stored(self, index: int) -> FileTensor:
        found = self.operator.inputs[index]
        if found is None:
            raise TimletError(f"its input {index} is missing")
        return found

    def tensor(self, index: int) -> Tensor:
        if not isinstance(value := self.values[index], Tensor):
            raise TimletError(f"its input {index} is a constant")
        return value

    def constant(self, index: int) -> Array:
        if not isinstance(value := self.values[index], np.ndarray):
            raise TimletError(f"its input {index} is no constant")
        return value

    def integers(self, index: int) -> list[int]:
        if (values := self.constant(index)).size > MAX_OPERANDS or values.dtype.kind != "i":
            raise TimletError(f"its input {index} is no short list of integers")
        return values.ravel().tolist()

    def real(self, index: int) -> Array:
        """A constant's real values."""
        values, stored = self.constant(index), self.stored(index)
        if values.dtype.kind == "f" or not stored.scales.size:
            return values.astype(np.float32)
        shape = [-1 if axis == stored.axis else 1 for axis in range(values.ndim)]
        return ((values.astype(np.int64) - stored.zero_points.reshape(shape)) * stored.scales.reshape(shape)).astype(
            np.float32
        )

    @property
    def has_bias(self) -> bool:
        return len(self.values) > 2 and self.values[2] is not None

    def sliding(self, size: Sequence[int]) -> Sliding:
        own_pads = self.operator.options.get("Pads", [(0, 0), (0, 0)])
        pads: Any = "same" if self["Padding"] == tflite.Padding.SAME else own_pads
        dilation = [self.operator.options.get(f"Dilation{axis}Factor", 1) for axis in "HW"]
        return Sliding(size, (self["StrideH"], self["StrideW"]), pads, dilation)


def convolve(call: Call, weights: Array, bias: Array | None) -> Tensor:
    groups = call.x.shape[-1] // weights.shape[-1]
    return windows.convolve(call.x, np.moveaxis(weights, 0, -1), bias, call.sliding(weights.shape[1:3]), groups)


def convolve_depthwise(call: Call, weights: Array, bias: Array | None) -> Tensor:
    size = weights.shape[1:3]
    return windows.convolve_depthwise(call.x, weights.reshape(*size, call.x.shape[-1], -1), bias, call.sliding(size))


def connect_fully(call: Call, weights: Array, bias: Array | None) -> Tensor:
    if call.operator.options.get("WeightsFormat"):
        raise TimletError("its weights are shuffled")
    x = call.x if call.x.shape[-1] == weights.shape[1] else call.x.reshape((-1, weights.shape[1]))
    y = operations.dense(x, weights.T, bias)
    return y if call.operator.options.get("KeepNumDims") else y.reshape((-1, len(weights)))


def convolve_transposed(call: Call, x: Tensor, weights: Array, bias: Array | None) -> Tensor:
    size, stride, pads = weights.shape[1:3], (call["StrideH"], call["StrideW"]), []
    for extent, wanted, reach, step in zip(x.shape[1:3], call.output.shape[1:3], size, stride, strict=True):
        excess = (extent - 1) * step + reach - wanted
        before = max(excess, 0) // 2 if call["Padding"] == tflite.Padding.SAME else 0
        pads.append((before, excess - before))
    return windows.convolve_transposed(x, np.moveaxis(weights, 0, -1), bias, Sliding(size, stride, pads, (1, 1)))


WEIGHTED = {"CONV_2D": convolve, "DEPTHWISE_CONV_2D": convolve_depthwise, "FULLY_CONNECTED": connect_fully}


def multiply_matrices(layer: L.Layer, call: Call) -> Tensor:
    a, b = (call.tensor(i).move_axis(-1, -2) if call[f"Adj{side}"] else call.tensor(i) for i, side in enumerate("XY"))
    if a.shape[:-2] != b.shape[:-2]:
        raise TimletError("it repeats the matrices of one input")
    first, second = (x.stored((prod(x.shape[:-2]), *x.shape[-2:])) for x in (a, b))
    return Tensor.of(first.then(layer, second)).reshape(call.output.shape)


def embed(call: Call) -> Tensor:
    if call.operator.options.get("Axis") or call.operator.options.get("BatchDims") or call.stored(1).dtype != "int32":
        raise TimletError("it takes other than rows, by int32 ids")
    return sequences.embed(call.tensor(1), call.real(0))


def _activated(call: Call, y: Tensor) -> Tensor:
    return operations.clip(y, *RANGES[call.activation])


def _weighted(call: Call) -> Tensor:
    return _activated(call, WEIGHTED[call.operator.kind](call, call.real(1), call.real(2) if call.has_bias else None))


def _transposed(call: Call) -> Tensor:
    bias = call.real(3) if len(call.values) > 3 and call.values[3] is not None else None
    return _activated(call, convolve_transposed(call, call.tensor(2), call.real(1), bias))


def pool(kind: type[L.MaxPool | L.AvgPool], call: Call) -> Tensor:
    return windows.pool(call.x, kind, call.sliding((call["FilterHeight"], call["FilterWidth"])))


def reduce(layer: L.Layer, call: Call) -> Tensor:
    return operations.reduce(call.x, layer, call.integers(1), call.operator.options.get("KeepDims", False))


def _arithmetic(sign: str, call: Call) -> Tensor:
    if not any(isinstance(value, Tensor) for value in call.values):
        raise TimletError("its inputs are all constants")
    rank = len(call.output.shape)
    a, b = (
        value.reshape((1,) * (rank - value.rank) + value.shape) if isinstance(value, Tensor) else call.real(index)
        for index, value in enumerate(call.values)
    )
    return _activated(call, operations.arithmetic(sign, a, b))


def _limit(side: str, call: Call) -> Tensor:
    limits = np.unique(call.real(1))
    if len(limits) > 1:
        raise TimletError("its limit is not one number")
    return operations.clip(call.x, **{side: float(limits[0])})


def _softmax(call: Call) -> Tensor:
    return operations.across(operations.rescale(call.x, call["Beta"]), [-1], L.Softmax())


def _reshape(call: Call) -> Value:
    """The output's shape in the file says it all."""
    if (value := call.values[0]) is None:
        raise TimletError("its input is missing")
    return value.reshape(call.output.shape)


def _join(call: Call) -> Value:
    """PACK joins along a new axis."""
    axis, values = call["Axis"], call.values
    is_new = call.operator.kind == "PACK"
    if not any(isinstance(value, Tensor) for value in values):
        return (np.stack if is_new else np.concatenate)([call.constant(i) for i in range(len(values))], axis)
    if call.activation != "none":
        raise TimletError("it has a fused activation")
    parts, axis = [call.tensor(index) for index in range(len(values))], axis % len(call.output.shape)
    return operations.concat([x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) if is_new else x for x in parts], axis)


def _pad(call: Call) -> Tensor:
    amounts = call.integers(1)
    if min(amounts) < 0 or (call.operator.kind == "PADV2" and call.real(2).any()):
        raise TimletError("it pads with something other than zeros")
    return windows.pad(call.x, list(zip(amounts[::2], amounts[1::2], strict=True)))


def _cut(call: Call, cuts: Sequence[slice]) -> Value:
    if isinstance(values := call.values[0], np.ndarray):
        return values[tuple(cuts)].reshape(call.output.shape)
    x = call.x
    for axis, cut in enumerate(cuts):
        x = operations.part(x, axis, range(x.shape[axis])[cut])
    return x.reshape(call.output.shape)


def _slice(call: Call) -> Value:
    pairs = zip(call.integers(1), call.integers(2), strict=True)
    return _cut(call, [slice(start, None if size < 0 else start + size) for start, size in pairs])


def _strided_slice(call: Call) -> Value:
    if call["EllipsisMask"] or call["NewAxisMask"] or call["Offset"]:
        raise TimletError("it has an ellipsis, a new axis or an offset")
    cuts = []
    for axis, (start, stop, step) in enumerate(zip(*map(call.integers, (1, 2, 3)), strict=True)):
        no_start, no_stop, is_one = (call[f"{mask}Mask"] >> axis & 1 for mask in ("Begin", "End", "ShrinkAxis"))
        if is_one:
            start = 0 if no_start else start
            cuts.append(slice(start, start + 1 or None))
        else:
            cuts.append(slice(None if no_start else start, None if no_stop else stop, step))
    return _cut(call, cuts)


def _split(call: Call) -> list[Tensor]:
    kind = call.operator.kind
    x = call.tensor(1 if kind == "SPLIT" else 0)
    axis = x.axis(call["Axis"] if kind == "UNPACK" else call.integers(0 if kind == "SPLIT" else 2)[0])
    parts, start = [], 0
    for output in call.operator.outputs:
        stop = start + (1 if kind == "UNPACK" else output.shape[axis])
        parts.append(operations.part(x, axis, range(x.shape[axis])[start:stop]).reshape(output.shape))
        start = stop
    return parts


def _resize(call: Call) -> Tensor:
    factors, rests = np.divmod(call.integers(1), call.x.shape[1:3])
    if rests.any() or factors.min() < 1 or call.operator.options.get("AlignCorners"):
        raise TimletError("it doesn't repeat each pixel a whole number of times")
    return windows.upsample(call.x, factors.tolist())


def _swap_depth_and_space(call: Call) -> Tensor:
    (one, height, width, _), size = call.x.shape, call["BlockSize"]
    is_to_space = call.operator.kind == "DEPTH_TO_SPACE"
    blocks = (height, width, size, size) if is_to_space else (height // size, size, width // size, size)
    return call.x.reshape((one, *blocks, -1)).transpose([0, 1, 3, 2, 4, 5]).reshape(call.output.shape)


MOVES: dict[str, Converter] = {
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], _reshape),
    **dict.fromkeys(["CONCATENATION", "PACK"], _join),
    **dict.fromkeys(["PAD", "PADV2"], _pad),
    **dict.fromkeys(["SPLIT", "SPLIT_V", "UNPACK"], _split),
    **dict.fromkeys(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"], _swap_depth_and_space),
    "SHAPE": lambda call: np.array(call.stored(0).shape, np.int32),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": lambda call: call.x.transpose([call.x.axis(axis) for axis in call.integers(1)]),
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "REDUCE_MAX": partial(reduce, L.GlobalMaxPool()),
}

FLOAT: dict[str, Converter] = {
    **dict.fromkeys(WEIGHTED, _weighted),
    "TRANSPOSE_CONV": _transposed,
    "MAX_POOL_2D": lambda call: _activated(call, pool(L.MaxPool, call)),
    "AVERAGE_POOL_2D": lambda call: _activated(call, pool(L.AvgPool, call)),
    "MEAN": partial(reduce, L.GlobalAvgPool()),
    "ADD": partial(_arithmetic, "+"),
    "SUB": partial(_arithmetic, "-"),
    "MUL": partial(_arithmetic, "*"),
    "DIV": partial(_arithmetic, "/"),
    "MAXIMUM": partial(_limit, "low"),
    "MINIMUM": partial(_limit, "high"),
    "NEG": lambda call: operations.rescale(call.x, -1.0),
    "RELU": lambda call: operations.clip(call.x, 0),
    "RELU6": lambda call: operations.clip(call.x, 0, 6),
    "RELU_N1_TO_1": lambda call: operations.clip(call.x, -1, 1),
    "RELU_0_TO_1": lambda call: operations.clip(call.x, 0, 1),
    "LEAKY_RELU": lambda call: operations.leaky_relu(call.x, call["Alpha"]),
    "PRELU": lambda call: operations.learned_relu(call.x, call.real(1)),
    "ELU": lambda call: call.x.each(L.ELU()),
    "GELU": lambda call: call.x.each(L.GELU(bool(call.operator.options.get("Approximate")))),
    "HARD_SWISH": lambda call: call.x.each(L.HardSwish()),
    "LOGISTIC": lambda call: call.x.each(L.Sigmoid()),
    "TANH": lambda call: call.x.each(L.Tanh()),
    "SOFTMAX": _softmax,
    "BATCH_MATMUL": partial(multiply_matrices, MatrixProduct()),
    "GATHER": embed,
    "LAYER_NORM": lambda call: call.x.along(-1, L.LayerNorm(call["Epsilon"], gamma=False, beta=False)),
    "LOG_SOFTMAX": lambda call: operations.across(call.x, [-1], L.LogSoftmax()),
}
