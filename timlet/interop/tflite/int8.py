"""TFLite's int8 operators that compute, as affine layers."""

from functools import partial
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.tflite.call import Call, Converter
from timlet.interop.tflite.converters import (
    WEIGHTED,
    convolve_transposed,
    embed,
    multiply_matrices,
    only_limit,
    pool,
    reduce,
)
from timlet.interop.tflite.file import FileTensor
from timlet.layers.integer.affine import AFFINE
from timlet.layers.integer.affine.activations import AffineLookup, AffineSoftmax, Function
from timlet.layers.integer.affine.arithmetic import (
    AffineAdd,
    AffineAddConstant,
    AffineGlobalAvgPool,
    AffineLayerNorm,
    AffineMultiply,
    AffineMultiplyConstant,
)
from timlet.layers.integer.affine.base import RANGES, format_settings
from timlet.layers.integer.affine.ends import AffineDequantize, AffineQuantize
from timlet.layers.integer.affine.sequences import AffineMatrixProduct
from timlet.layers.integer.affine.weighted import AffineWeighted
from timlet.layers.integer.base import recast
from timlet.layers.integer.formats import Format

FUNCTIONS: dict[str, Function] = {
    "QUANTIZE": "requantize",
    "RELU": "relu",
    "RELU6": "relu6",
    "LEAKY_RELU": "leaky_relu",
    "ELU": "elu",
    "HARD_SWISH": "hard_swish",
    "LOGISTIC": "sigmoid",
    "TANH": "tanh",
}


def format_of(tensor: FileTensor) -> Format:
    """uint8 values are the same as int8 ones with a zero point that is 128 lower."""
    if tensor.dtype not in ("int8", "uint8") or len(tensor.scales) != 1:
        raise TimletError(f"{tensor.name} is {tensor.dtype} with {len(tensor.scales)} scales, not int8 with one")
    return Format(float(tensor.scales[0]), int(tensor.zero_points[0]) - 128 * (tensor.dtype == "uint8"))


def _formats(call: Call, *inputs: int) -> dict[str, Any]:
    return format_settings(format_of(call.output), [format_of(call.stored(index)) for index in inputs or [0]])


def _weighted(call: Call) -> Tensor:
    """The float layer's conversion lays the weights out. Its step then becomes the affine layer's."""
    weights, is_transposed = call.stored(1), call.operator.kind == "TRANSPOSE_CONV"
    filters_axis = 3 if call.operator.kind == "DEPTHWISE_CONV_2D" else 0
    x, bias_at = (2, 3) if is_transposed else (0, 2)
    is_by_filter = len(weights.scales) <= 1 or weights.axis == filters_axis
    if weights.dtype != "int8" or weights.zero_points.any() or not is_by_filter:
        raise TimletError("its weights are not symmetric int8, with a scale for each filter or one for all")
    filters = weights.shape[filters_axis]
    bias = np.zeros(filters, np.int32)
    if call.has(bias_at):
        bias = call.constant(bias_at).astype(np.int32, casting="safe")
    if is_transposed:
        y = convolve_transposed(call, call.tensor(x), call.constant(1), bias)
    else:
        y = WEIGHTED[call.operator.kind](call, call.constant(1), bias)
    assert y.step.layer
    layer = recast(y.step.layer, AFFINE[y.step.layer.type], activation=call.activation, **_formats(call, x))
    assert isinstance(layer, AffineWeighted)
    y.step.layer, y.step.notes = layer, []
    y.step.arrays["weight_scales"] = np.broadcast_to(weights.scales, filters)
    layer.rescaling(weights.scales)  # which checks them
    return y


def _pairwise(call: Call) -> Tensor:
    kind = call.operator.kind
    order = (0, 1) if isinstance(call.values[0], Tensor) else (1, 0)
    settings = _formats(call, *order) | {"activation": call.activation}
    if kind == "SUB":
        settings["negated"] = "first" if order[0] else "second"
    a, b, shape = call.tensor(order[0]), call.values[order[1]], call.output.shape

    def for_a_sample(extents: tuple[int, ...]) -> tuple[int, ...]:
        whole = (1,) * (len(shape) - len(extents)) + extents
        return whole[1:] if shape[:1] == (1,) and len(shape) > 1 else whole or (1,)

    first = a.stored(for_a_sample(a.shape))
    if isinstance(b, Tensor):
        layer = (AffineMultiply if kind == "MUL" else AffineAdd)(**settings)
        return Tensor.of(first.then(layer, b.stored(for_a_sample(b.shape)))).reshape(shape)
    values = call.constant(order[1])
    values = values.reshape(for_a_sample(values.shape))
    with_constant = AffineMultiplyConstant if kind == "MUL" else AffineAddConstant
    step = first.then(with_constant(constant_shape=values.shape, **settings), arrays={"constant": values})
    return Tensor.of(step).reshape(shape)


def _look_up(call: Call) -> Tensor:
    slope = call["Alpha"] if call.operator.kind == "LEAKY_RELU" else None
    layer = AffineLookup(FUNCTIONS[call.operator.kind], slope, **_formats(call))
    return call.x.each(layer, {"table": layer.operator_table()})


def with_table(x: Tensor, table: Array, given: Format, output: Format) -> Tensor:
    return x.each(AffineLookup(**format_settings(output, [given])), {"table": table})


def _clamped(x: Tensor, format: Format, low: float, high: float) -> Tensor:
    return x if (low, high) == (-128, 127) else with_table(x, np.arange(-128, 128).clip(low, high), format, format)


def _pool(kind: type[L.MaxPool | L.AvgPool], call: Call) -> Tensor:
    format = format_of(call.output)
    return _clamped(pool(kind, call), format, *format.steps(np.array(RANGES[call.activation], np.float32)))


def _limit(call: Call) -> Tensor:
    """TFLite compares the integers as they are."""
    limit = int(only_limit(call.constant(1)))
    low, high = (limit, 127) if call.operator.kind == "MAXIMUM" else (-128, limit)
    return _clamped(call.x, format_of(call.output), low, high)


def _quantize(call: Call) -> Tensor:
    if call.stored(0).dtype == "float32":
        return call.x.each(AffineQuantize(**format_settings(format_of(call.output))))
    return call.x if format_of(call.stored(0)) == format_of(call.output) else _look_up(call)


def _layer_norm(call: Call) -> Tensor:
    layer = AffineLayerNorm(call["Epsilon"], **_formats(call))
    return call.x.along(-1, layer, {"gamma": call.constant(1), "beta": call.constant(2)})


def dequantized(x: Tensor, format: Format) -> Tensor:
    return x.each(AffineDequantize(**format_settings(format)))


INT8: dict[str, Converter] = {
    **dict.fromkeys([*WEIGHTED, "TRANSPOSE_CONV"], _weighted),
    **dict.fromkeys(["ADD", "SUB", "MUL"], _pairwise),
    **dict.fromkeys(["MAXIMUM", "MINIMUM"], _limit),
    **dict.fromkeys(FUNCTIONS, _look_up),
    "QUANTIZE": _quantize,
    "TABLE": lambda call: with_table(call.x, call.constant(1), format_of(call.stored(0)), format_of(call.output)),
    "LAYER_NORM": _layer_norm,
    "BATCH_MATMUL": lambda call: multiply_matrices(AffineMatrixProduct(**_formats(call, 0, 1)), call),
    "GATHER": lambda call: embed(call).each(AffineQuantize(**format_settings(format_of(call.output)))),
    "DEQUANTIZE": lambda call: dequantized(call.x, format_of(call.stored(0))),
    "MAX_POOL_2D": partial(_pool, L.MaxPool),
    "AVERAGE_POOL_2D": partial(_pool, L.AvgPool),
    "MEAN": lambda call: reduce(AffineGlobalAvgPool(**_formats(call)), call),
    "SOFTMAX": lambda call: operations.across(call.x, [-1], AffineSoftmax(call["Beta"], **_formats(call))),
}
