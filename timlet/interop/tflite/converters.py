"""TFLite's float32 operators that compute, as operations on tensors. `int8.py` shares what lays their weights out."""

from functools import partial
from math import prod

import numpy as np
import tflite

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, sequences, windows
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.building.windows import Sliding
from timlet.interop.tflite.call import Call, Converter
from timlet.layers.integer.affine.base import RANGES
from timlet.layers.integer.affine.sequences import MatrixProduct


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
    return _activated(call, WEIGHTED[call.operator.kind](call, call.real(1), call.real(2) if call.has(2) else None))


def _transposed(call: Call) -> Tensor:
    bias = call.real(3) if call.has(3) else None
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


def only_limit(values: Array) -> float:
    """What a MAXIMUM or a MINIMUM compares with."""
    if len(limits := np.unique(values)) > 1:
        raise TimletError("its limit is not one number")
    return float(limits[0])


def _limit(side: str, call: Call) -> Tensor:
    return operations.clip(call.x, **{side: only_limit(call.real(1))})


def _softmax(call: Call) -> Tensor:
    return operations.across(operations.rescale(call.x, call["Beta"]), [-1], L.Softmax())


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
