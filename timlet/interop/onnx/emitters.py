"""Layers as ONNX nodes: `EMITTERS` has a function for each layer type.

An emitter takes the graph, the layer and the layer's inputs.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from math import pi, prod, sqrt
from typing import Any

import numpy as np

from timlet.interop.building.steps import Array
from timlet.interop.onnx import sequences
from timlet.interop.onnx.features import emit_features
from timlet.interop.onnx.fusing import GELU_CUBE_FACTOR
from timlet.interop.onnx.new_graph import Graph, Value
from timlet.layers.base import CostLayer

# ONNX Runtime before 1.25 merges a Pad into the pool after it, whose own padding is not zeros. It only does so where
# every bit of the pad's value is 0.
_UNMERGED_ZERO = -0.0
_LARGEST = float(np.finfo(np.float32).max)


def _weights(graph: Graph, layer: Any) -> Array:
    weights = graph.parameter("weights")
    assert weights is not None
    return np.where(weights >= 0, 1.0, -1.0) if layer.binary else weights


def _convolution(graph: Graph, layer: Any, x: Value) -> Value:
    axes, weights, pads = len(x.shape) - 1, _weights(graph, layer), _pads(layer.padding, x)
    groups = x.shape[-1] if layer.type == "depthwise_conv2d" else 1
    weights = weights.reshape(*layer.kernel[:axes], x.shape[-1] // groups, -1)
    if layer.pad_value and any(pads):
        x, pads = _padded(graph, x, pads, float(layer.pad_value)), [0] * len(pads)
    window = {"kernel_shape": layer.kernel[:axes], "strides": layer.stride[:axes], "dilations": layer.dilation[:axes]}
    arrays = np.moveaxis(weights, (-1, -2), (0, 1)), graph.parameter("bias")
    y = graph.apply("Conv", graph.first(x), *arrays, pads=pads, group=groups, **window)
    if layer.binary:  # a runtime would fold the next scaling into the weights, and a sum of 0 would then miss 0
        y = graph.apply("Clip", y, -_LARGEST, _LARGEST)
    return y


def _pool(graph: Graph, layer: Any, x: Value) -> Value:
    """What ceil_mode adds is written as padding, because runtimes and opsets disagree about its last window."""
    axes, pads = len(x.shape) - 1, _pads(layer.padding, x)
    reached = [(graph.output_shape[a] - 1) * layer.stride[a] + layer.size[a] for a in range(axes)]
    overhang = [0] * axes + [max(reached[a] - pads[a] - x.shape[a] - pads[axes + a], 0) for a in range(axes)]
    window: dict[str, Any] = {"kernel_shape": layer.size[:axes], "strides": layer.stride[:axes]}
    if layer.type == "avg_pool" and layer.count_padding and any(pads):
        if any(overhang):  # which never counts
            x, pads = _padded(graph, x, pads, _UNMERGED_ZERO), [0] * len(pads)
        else:
            window["count_include_pad"] = 1
    operator = "MaxPool" if layer.type == "max_pool" else "AveragePool"
    return graph.apply(operator, graph.first(x), pads=np.add(pads, overhang).tolist(), **window)


def _pads(padding: tuple[int, ...], x: Value) -> list[int]:
    """ONNX lists all the starts, and then all the ends."""
    return [*padding[0 : 2 * len(x.shape) - 2 : 2], *padding[1 : 2 * len(x.shape) - 2 : 2]]


def _padded(graph: Graph, x: Value, pads: list[int], value: float | None) -> Value:
    half = len(pads) // 2
    return graph.apply("Pad", graph.first(x), [0, 0, *pads[:half], 0, 0, *pads[half:]], value)


def _zero_pad(graph: Graph, layer: Any, x: Value) -> Value:
    readers = {node.layer.type for node in graph.network.nodes if graph.node and graph.node.name in node.sources}
    may_merge = readers <= {"conv2d", "depthwise_conv2d"}
    return _padded(graph, x, _pads(layer.padding, x), None if may_merge else _UNMERGED_ZERO)


def _upsample(graph: Graph, layer: Any, x: Value) -> Value:
    scales = np.array([1, 1, *layer.size[: len(x.shape) - 1]], np.float32)
    rule = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return graph.apply("Resize", graph.first(x), Value("", ()), scales, **rule)


def _dense(graph: Graph, layer: Any, x: Value) -> Value:
    row = graph.last(graph.reshaped(x, (prod(x.shape),)))
    return graph.apply("Gemm", row, _weights(graph, layer).reshape(-1, layer.units), graph.parameter("bias"))


def _gamma_and_beta(graph: Graph, x: Value) -> list[Array]:
    given = (graph.parameter("gamma"), 1.0), (graph.parameter("beta"), 0.0)
    return [np.full(x.shape[-1], default) if values is None else values for values, default in given]


def _batch_norm(graph: Graph, layer: Any, x: Value) -> Value:
    arrays = [*_gamma_and_beta(graph, x), graph.parameter("mean"), graph.parameter("variance")]
    return graph.apply("BatchNormalization", graph.first(x), *arrays, epsilon=layer.epsilon, momentum=layer.momentum)


def _lrn(graph: Graph, layer: Any, x: Value) -> Value:
    """ONNX Runtime normalises only images."""
    image = graph.first(x if len(x.shape) == 3 else graph.reshaped(x, (prod(x.shape[:-1]), 1, x.shape[-1])))
    y = graph.apply("LRN", image, size=layer.size, alpha=layer.alpha, beta=layer.beta, bias=layer.k)
    return graph.reshaped(replace(y, shape=image.shape), x.shape)


def _rescale(graph: Graph, x: Value, scale: Any, offset: Any) -> Value:
    scaled = x if np.all(np.equal(scale, 1)) else graph.by_channel("Mul", x, scale)
    return graph.by_channel("Add", scaled, offset) if np.any(offset) else scaled


def _binarize(graph: Graph, layer: Any, x: Value) -> Value:
    sign = np.where(layer.mask, 1.0, -1.0)
    return graph.by_channel("Where", graph.by_channel("Greater", x, layer.threshold), sign, -sign)


def _attention(graph: Graph, layer: Any, x: Value) -> Value:
    (steps, channels), heads, size = x.shape, layer.heads, layer.head_size

    def project(x: Value, weights: Array, bias: Array | None, order: tuple[int, ...] | None = None) -> Value:
        y = graph.apply("MatMul", x, weights.reshape(-1, heads * size if order else channels))
        y = y if bias is None else graph.apply("Add", y, bias.ravel())
        return graph.apply("Transpose", graph.apply("Reshape", y, (0, steps, heads, size)), perm=order) if order else y

    weights, bias, output_weights = map(graph.parameter, ("weights", "bias", "output_weights"))
    assert weights is not None
    assert output_weights is not None
    queries, keys, values = (
        project(graph.last(x), weights[:, kind], None if bias is None else bias[kind], order)
        for kind, order in enumerate([(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)])
    )
    scores = graph.apply("Mul", graph.apply("MatMul", queries, keys), 1 / sqrt(size))
    if layer.causal:
        is_later = graph.apply("Less", graph.constant(np.arange(steps)[:, None]), np.arange(steps))
        scores = graph.apply("Where", is_later, -_LARGEST, scores)
    context = graph.apply("MatMul", sequences.softmax_over_real_keys(graph, scores, layer.causal), values)
    joined = graph.apply("Reshape", graph.apply("Transpose", context, perm=(0, 2, 1, 3)), (0, steps, heads * size))
    return project(joined, output_weights, graph.parameter("output_bias"))


def _group_norm(graph: Graph, layer: Any, x: Value) -> Value:
    """As an instance norm of the groups, since the operator came with opset 18."""
    x, (gamma, beta) = graph.first(x), _gamma_and_beta(graph, x)
    if layer.type == "instance_norm":
        return graph.apply("InstanceNormalization", x, gamma, beta, epsilon=layer.epsilon)
    groups, ones = graph.apply("Reshape", x, (0, layer.groups, -1)), np.ones(layer.groups)
    groups = graph.apply("InstanceNormalization", groups, ones, 0 * ones, epsilon=layer.epsilon)
    return _rescale(graph, graph.apply("Reshape", groups, (0, x.shape[-1], *x.shape[:-1])), gamma, beta)


def _resize(graph: Graph, layer: Any, x: Value) -> Value:
    """It takes sizes, as a scale may be rounded down to one position too few. Those need the batch's too."""
    x, unused = graph.first(x), Value("", ())
    sizes = graph.apply("Concat", graph.apply("Shape", x, end=2), layer.size[: len(x.shape) - 1], axis=0)
    mode = "align_corners" if layer.align_corners else "half_pixel"
    return graph.apply("Resize", x, unused, unused, sizes, mode="linear", coordinate_transformation_mode=mode)


def _gelu(graph: Graph, layer: Any, x: Value) -> Value:
    """Spelled out, since the operator came with opset 20."""
    if layer.approximate:
        cube = graph.apply("Mul", x, graph.apply("Mul", x, x))
        inner = graph.apply("Add", x, graph.apply("Mul", cube, GELU_CUBE_FACTOR))
        curve = graph.apply("Tanh", graph.apply("Mul", inner, sqrt(2 / pi)))
    else:
        curve = graph.apply("Erf", graph.apply("Div", x, sqrt(2)))
    return graph.apply("Mul", graph.apply("Mul", x, graph.apply("Add", curve, 1.0)), 0.5)


def _multiply(graph: Graph, layer: Any, x: Value, gate: Value) -> Value:
    if gate.shape == x.shape:
        return graph.apply("Mul", x, graph.laid_out(gate, x.channels_first))
    ones = (1,) * (len(x.shape) - 1)
    shape = (0, *gate.shape, *ones) if x.channels_first else (0, *ones, *gate.shape)
    return graph.apply("Mul", x, graph.apply("Reshape", gate, shape))


def _add(graph: Graph, layer: Any, *inputs: Value) -> Value:
    return functools.reduce(lambda x, y: graph.apply("Add", x, graph.laid_out(y, x.channels_first)), inputs)


def _permute(graph: Graph, layer: Any, x: Value) -> Value:
    if list(layer.axes) == sorted(layer.axes):  # older ONNX Runtimes take any Transpose before a Gemm for a real one
        return x
    return graph.apply("Transpose", graph.last(x), perm=[0, *(axis + 1 for axis in layer.axes)])


def _slice(graph: Graph, layer: Any, x: Value) -> Value:
    return graph.apply("Slice", x, [layer.start], [layer.stop], [x.axis(layer.axis)], [layer.step])


def _concat(graph: Graph, layer: Any, x: Value, *others: Value) -> Value:
    return graph.apply("Concat", x, *(graph.laid_out(y, x.channels_first) for y in others), axis=x.axis(layer.axis))


def _mean_squared_error(graph: Graph, layer: Any, x: Value) -> Value:
    mean, std = graph.network.storage.target_scaling[layer.name].reshape(2, -1, x.shape[-1])
    if (mean == mean[0]).all() and (std == std[0]).all():
        return _rescale(graph, x, std[0], mean[0])
    scaled = graph.apply("Mul", graph.last(x), std.reshape(x.shape))  # the target's channels are not the output's
    return graph.apply("Add", scaled, mean.reshape(x.shape))


def _each(operator: str) -> Callable[..., Value]:
    return lambda graph, layer, x: graph.apply(operator, x)


def _over_channels(operator: str) -> Callable[..., Value]:
    return lambda graph, layer, x: graph.apply(operator, graph.last(x), axis=-1)


EMITTERS: dict[str, Callable[..., Value]] = {
    "conv2d": _convolution,
    "depthwise_conv2d": _convolution,
    "dense": _dense,
    "max_pool": _pool,
    "avg_pool": _pool,
    "global_avg_pool": sequences.global_pool("GlobalAveragePool"),
    "global_max_pool": sequences.global_pool("GlobalMaxPool"),
    "zero_pad": _zero_pad,
    "upsample": _upsample,
    "resize": _resize,
    "batch_norm": _batch_norm,
    "layer_norm": lambda graph, layer, x: graph.apply(
        "LayerNormalization", graph.last(x), *_gamma_and_beta(graph, x), axis=-1, epsilon=layer.epsilon
    ),
    "group_norm": _group_norm,
    "instance_norm": _group_norm,
    "l2_norm": _over_channels("LpNormalization"),
    "lrn": _lrn,
    **dict.fromkeys(("rnn", "lstm", "gru"), sequences.recurrent),
    "embedding": sequences.embedding,
    "masking": sequences.masking,
    "unmask": lambda graph, layer, x: x,
    "attention": _attention,
    "position_embedding": lambda graph, layer, x: graph.apply("Add", graph.last(x), graph.parameter("weights")),
    "spectrum": emit_features,
    "log_mel": emit_features,
    "mfcc": emit_features,
    "spec_augment": lambda graph, layer, x: x,
    "dropout": lambda graph, layer, x: x,
    "relu": lambda graph, layer, x: (
        graph.apply("Relu", x) if layer.ceiling is None else graph.apply("Clip", x, 0.0, layer.ceiling)
    ),
    "leaky_relu": lambda graph, layer, x: graph.apply("LeakyRelu", x, alpha=layer.slope),
    "elu": lambda graph, layer, x: graph.apply("Elu", x, alpha=layer.alpha),
    "gelu": _gelu,
    "softplus": _each("Softplus"),
    "mish": lambda graph, layer, x: graph.apply("Mul", x, graph.apply("Tanh", graph.apply("Softplus", x))),
    "sigmoid": _each("Sigmoid"),
    "tanh": _each("Tanh"),
    "hard_swish": _each("HardSwish"),
    "softmax": _over_channels("Softmax"),
    "log_softmax": _over_channels("LogSoftmax"),
    "rescale": lambda graph, layer, x: _rescale(graph, x, layer.scale, layer.offset),
    "binarize": _binarize,
    "flatten": lambda graph, layer, x: graph.reshaped(x, graph.output_shape),
    "reshape": lambda graph, layer, x: graph.reshaped(x, graph.output_shape),
    "permute": _permute,
    "slice": _slice,
    "add": _add,
    "multiply": _multiply,
    "concat": _concat,
    "softmax_cost": _over_channels("Softmax"),
    "sigmoid_cost": _each("Sigmoid"),
    "mean_squared_error": _mean_squared_error,
    "mean_absolute_error": _mean_squared_error,
    "huber": _mean_squared_error,
}


def emitter_of(layer: Any) -> Callable[..., Value] | None:
    """What writes a layer, with zeros at its inputs' padded steps if it needs them."""
    if not (emit := _own_emitter(layer)):
        return None
    return lambda graph, layer, *inputs: emit(graph, layer, *(sequences.as_it_reads(graph, x) for x in inputs))


def _own_emitter(layer: Any) -> Callable[..., Value] | None:
    """A built-in layer's entry in the table, or the `to_onnx` method of a user's."""
    if hasattr(layer, "to_onnx"):
        return lambda graph, layer, *inputs: layer.to_onnx(graph, *inputs)
    if isinstance(layer, CostLayer):  # only its output is exported, which a subclass with the same `forward` shares
        bases = (base for base in type(layer).__mro__ if issubclass(base, CostLayer))
        kinds = [base.type for base in bases if base.forward is type(layer).forward]
        return next((EMITTERS[kind] for kind in kinds if kind in EMITTERS), None)
    return EMITTERS.get(layer.type)
