"""Each layer as operators that TFLite Micro has, by layer type. An affine layer shares its float layer's entry."""

from functools import partial
from math import prod
from typing import Any

import numpy as np
import tflite

from timlet.errors import TimletError
from timlet.interop.tflite.file import FileTensor
from timlet.interop.tflite.formulas import FORMULAS
from timlet.interop.tflite.graph import typed
from timlet.interop.tflite.int8 import FUNCTIONS
from timlet.interop.tflite.use import Emitter, Use
from timlet.kernels.operands import Window
from timlet.layers.base import Layer, Shape
from timlet.layers.integer.affine.base import AffineLayer
from timlet.layers.windows import image_shape, pair_for, window_over

_MOST_JOINED = 10  # by one of TFLite Micro's concatenations
_MAX_RANK = 5
_OPERATORS = {function: kind for kind, function in FUNCTIONS.items()}


def _padding(window: Window, x: Shape) -> int | None:
    """TFLite's name for the window's pads, if it has one."""
    if not any(window.pads):
        return tflite.Padding.VALID
    is_same = window.pads == window_over(image_shape(x), window.size, window.stride, "same", window.dilation).pads
    return tflite.Padding.SAME if is_same and not window.pad_value else None


def _sliding(use: Use, pad_value: float | None) -> tuple[FileTensor, Window, dict[str, Any]]:
    """The input, with any pads that the operator can't add; the window; and the operator's keywords."""
    window = use.layer.window(use.shapes[0])
    padding = _padding(window, use.shapes[0])
    x = use.graph.padded(use.image, window.pads, pad_value) if padding is None else use.image
    keywords = {"shape": (1, *image_shape(use.output)), "Padding": tflite.Padding.VALID if padding is None else padding}
    return x, window, keywords | {"StrideH": window.stride[0], "StrideW": window.stride[1]}


def _weights(use: Use, weights: Any, filters_axis: int) -> list[FileTensor]:
    graph, bias = use.graph, use.arrays["bias"]
    if not use.format:
        return [graph.constant(weights, slot="weights"), graph.constant(bias, slot="bias")]
    scales = use.arrays["weight_scales"]
    scales = scales[:1] if weights.ndim == 2 and (scales == scales[0]).all() else scales
    bias_scales = scales * np.float32(use.layer.input_formats[0].scale)
    return [graph.quantised(weights, "weights", scales, filters_axis), graph.quantised(bias, "bias", bias_scales)]


def _convolution(is_depthwise: bool, use: Use) -> FileTensor:
    x, window, keywords = _sliding(use, use.layer.pad_value or None)
    keywords |= {"DilationHFactor": window.dilation[0], "DilationWFactor": window.dilation[1], **use.ending}
    weights = use.arrays["weights"]
    if not is_depthwise:
        return use.graph.add("CONV_2D", x, *_weights(use, np.moveaxis(weights, -1, 0), 0), **keywords)
    arrays = _weights(use, weights.reshape(1, *window.size, -1), 3)
    return use.graph.add("DEPTHWISE_CONV_2D", x, *arrays, DepthMultiplier=use.layer.multiplier, **keywords)


def _dense(use: Use) -> FileTensor:
    x, arrays = use.input(0, (prod(use.shapes[0]),)), _weights(use, use.arrays["weights"].reshape(-1, *use.output).T, 0)
    return use.graph.add("FULLY_CONNECTED", x, *arrays, shape=(1, *use.output), **use.ending)


def _max_pool(use: Use) -> FileTensor:
    x, window, keywords = _sliding(use, -128 if use.format else float(np.finfo(np.float32).min))
    return use.graph.add("MAX_POOL_2D", x, FilterHeight=window.size[0], FilterWidth=window.size[1], **keywords)


def _avg_pool(use: Use) -> FileTensor:
    window, x = use.layer.window(use.shapes[0]), use.image
    size = {"FilterHeight": window.size[0], "FilterWidth": window.size[1]}
    if _padding(window, use.shapes[0]) is not None:
        return use.graph.add("AVERAGE_POOL_2D", x, **size, **_sliding(use, None)[2])
    # Pads of its own would count. So this takes the mean around every pixel, and keeps the windows that it needs.
    kept = {}
    for axis, count in enumerate(image_shape(use.output)[:2]):
        first = (window.size[axis] - 1) // 2 - window.pads[2 * axis]
        kept[axis + 1] = centres = range(first, first + count * window.stride[axis], window.stride[axis])
        if first < 0 or centres[-1] >= x.shape[axis + 1]:
            raise TimletError("the middle of a window lies in the padding")
    means = use.graph.add("AVERAGE_POOL_2D", x, Padding=tflite.Padding.SAME, StrideH=1, StrideW=1, **size)
    return use.graph.sliced(means, kept)


def _global_pool(kind: str, use: Use) -> FileTensor:
    return use.graph.add(kind, use.image, use.graph.integers([1, 2]), shape=(1, *use.output), to=use.format)


def _pairwise(kind: str, use: Use) -> FileTensor:
    rank, graph = len(use.output), use.graph
    if len(set(use.shapes)) == 1 and "constant" not in use.arrays and use.tensors[0].shape[0] == 1:
        operands = [graph.shaped(x, use.tensors[0].shape[1:]) for x in use.tensors]
    else:
        operands = [use.input(index, (1,) * (rank - len(shape)) + shape) for index, shape in enumerate(use.shapes)]
    if "constant" in use.arrays:
        operands.append(typed(graph.constant(use.arrays["constant"], "int8"), use.layer.input_formats[1]))
    if negated := getattr(use.layer, "negated", None):
        kind, operands = "SUB", operands[::-1] if negated == "first" else operands
    while len(operands) > 2:
        operands[:2] = [graph.add(kind, *operands[:2])]
    return graph.add(kind, *operands, shape=np.broadcast_shapes(*(x.shape for x in operands)), **use.ending)


def _around(shape: Shape, axis: int) -> tuple[Shape, int]:
    """A shape of few enough axes with the same layout around this axis, and that axis in a batch of it."""
    axis %= len(shape)
    return (shape, axis + 1) if len(shape) <= 3 else ((prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])), 2)


def _concat(use: Use) -> FileTensor:
    parts = [use.input(index, _around(shape, use.layer.axis)[0]) for index, shape in enumerate(use.shapes)]
    _, axis = _around(use.output, use.layer.axis)
    while len(parts) > 1:
        group, parts = parts[:_MOST_JOINED], parts[_MOST_JOINED:]
        shape = [*group[0].shape[:axis], sum(x.shape[axis] for x in group), *group[0].shape[axis + 1 :]]
        joined = use.graph.add("CONCATENATION", *group, shape=tuple(shape), Axis=axis)
        parts.insert(0, joined)
    return parts[0]


def _slice(use: Use) -> FileTensor:
    layer, (shape, axis) = use.layer, _around(use.shapes[0], use.layer.axis)
    return use.graph.sliced(use.input(0, shape), {axis: range(layer.start, layer.stop, layer.step)})


def _permute(use: Use) -> FileTensor:
    if len(use.output) >= _MAX_RANK:
        raise TimletError(f"a sample has more than {_MAX_RANK - 1} axes")
    order = use.graph.integers([0, *(axis + 1 for axis in use.layer.axes)])
    return use.graph.add("TRANSPOSE", use.input(), order, shape=(1, *use.output))


def _upsample(use: Use) -> FileTensor:
    shape = image_shape(use.output)
    for extent, factor in zip(shape, pair_for(use.shapes[0], use.layer.size), strict=False):
        places = np.arange(extent)
        if (np.floor(places.astype(np.float32) * np.float32(1 / factor)) != places // factor).any():
            raise TimletError(f"TFLite's float32 would round {factor} times a pixel's place to another pixel")
    return use.graph.add("RESIZE_NEAREST_NEIGHBOR", use.image, use.graph.integers(shape[:2]), shape=(1, *shape))


def _resize(use: Use) -> FileTensor:
    graph, shape, aligns = use.graph, image_shape(use.output), use.layer.align_corners
    options = {"AlignCorners": aligns, "HalfPixelCenters": not aligns}
    return graph.add("RESIZE_BILINEAR", use.image, graph.integers(shape[:2]), shape=(1, *shape), **options)


def _embedding(use: Use) -> FileTensor:
    table = use.graph.constant(use.arrays["weights"], "int8" if use.format else "float32", "weights")
    return use.graph.add("GATHER", typed(table, use.format or "float32"), use.input(), shape=(1, *use.output))


def _matrix_product(use: Use) -> FileTensor:
    return use.graph.add("BATCH_MATMUL", use.input(0), use.input(1), shape=(1, *use.output), to=use.format)


def _look_up(use: Use) -> FileTensor:
    graph, layer, table = use.graph, use.layer, use.arrays["table"]
    if layer.function and np.array_equal(table, layer.operator_table()):
        slope: dict[str, Any] = {"Alpha": layer.slope or 0.0} if layer.function == "leaky_relu" else {}
        return graph.add(_OPERATORS[layer.function], use.tensors[0], to=layer.format, **slope)
    places = graph.add("ADD", graph.add("CAST", use.tensors[0], to="int32"), graph.integers(128))
    return graph.add("GATHER", typed(graph.constant(table, "int8", "table"), layer.format), places, shape=places.shape)


_EMITTERS: dict[str, Emitter] = {
    "conv2d": partial(_convolution, False),
    "depthwise_conv2d": partial(_convolution, True),
    "dense": _dense,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "global_max_pool": partial(_global_pool, "REDUCE_MAX"),
    "global_avg_pool": partial(_global_pool, "MEAN"),
    **dict.fromkeys(["add", "affine_add_constant"], partial(_pairwise, "ADD")),
    **dict.fromkeys(["multiply", "affine_multiply_constant"], partial(_pairwise, "MUL")),
    "concat": _concat,
    "slice": _slice,
    "permute": _permute,
    "upsample": _upsample,
    "zero_pad": lambda use: use.graph.padded(use.image, use.layer.window(use.shapes[0]).pads),
    **dict.fromkeys(["flatten", "reshape", "unmask", "mean_squared_error"], lambda use: use.tensors[0]),
    **dict.fromkeys(["affine_softmax_cost", "affine_sigmoid_cost"], lambda use: use.tensors[1]),
    **dict.fromkeys(["embedding", "affine_embedding"], _embedding),
    "position_embedding": lambda use: use.graph.with_constant("ADD", use.input(), use.arrays["weights"]),
    "matrix_product": _matrix_product,
    "resize": _resize,
    **FORMULAS,
    "affine_lookup": _look_up,
    "affine_dequantize": lambda use: use.graph.add("DEQUANTIZE", use.tensors[0], to="float32"),
}


def emitter_of(layer: Layer) -> Emitter | None:
    is_twin = isinstance(layer, AffineLayer) and hasattr(layer, "stands_for")
    return _EMITTERS.get(type(layer).stands_for.type if is_twin else layer.type)  # type: ignore[attr-defined]
