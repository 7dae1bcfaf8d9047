"""Activations and norms as operators. Where TFLite Micro has none for a layer, its formula is written out."""

from collections.abc import Sequence
from functools import partial
from math import prod, sqrt

import numpy as np

from timlet.interop.tflite.file import FileTensor
from timlet.interop.tflite.graph import Graph
from timlet.interop.tflite.use import Emitter, Use

_ERFC = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)  # Abramowitz and Stegun, 7.1.26


def _each(kind: str, use: Use) -> FileTensor:
    return use.graph.add(kind, use.tensors[0], to=use.format)


def _relu(use: Use) -> FileTensor:
    y = _each("RELU6" if use.layer.ceiling == 6 else "RELU", use)
    return y if use.layer.ceiling in (None, 6) else use.graph.with_constant("MINIMUM", y, use.layer.ceiling)


def _elu(use: Use) -> FileTensor:
    graph, alpha, y = use.graph, use.layer.alpha, _each("ELU", use)
    if alpha == 1:
        return y
    below = graph.with_constant("MUL", graph.with_constant("MINIMUM", y, 0), alpha)
    return graph.add("ADD", below, _each("RELU", use))


def _gelu(use: Use) -> FileTensor:
    add, apply, x = use.graph.add, use.graph.with_constant, use.tensors[0]
    square = add("MUL", x, x)
    if use.layer.approximate:  # (1 + tanh u) / 2 is the sigmoid of 2u
        slope = apply("ADD", apply("MUL", square, 0.044715 * sqrt(8 / np.pi)), sqrt(8 / np.pi))
        return add("MUL", x, add("LOGISTIC", add("MUL", x, slope)))
    size = add("ABS", x)
    divisor = apply("ADD", apply("MUL", size, 0.3275911 / sqrt(2)), 1)
    tail = add("DIV", use.graph.constant(_ERFC[0] / 2), divisor, shape=x.shape)
    for coefficient in _ERFC[1:]:
        tail = add("DIV", apply("ADD", tail, coefficient / 2), divisor)
    tail = add("MUL", tail, add("EXP", apply("MUL", square, -0.5)))
    return add("SUB", add("RELU", x), add("MUL", size, tail))


def _softmax(use: Use) -> FileTensor:
    return use.graph.add("SOFTMAX", use.input(), to=use.format, Beta=getattr(use.layer, "beta", 1.0))


def _log_softmax(use: Use) -> FileTensor:
    """TFLite Micro takes it for a matrix of one row."""
    if prod(use.output[:-1]) == 1:
        return use.graph.add("LOG_SOFTMAX", use.input(0, use.output[-1:]))
    graph, x = use.graph, use.input()
    x = graph.add("SUB", x, _across(graph, "REDUCE_MAX", x))
    return graph.add("SUB", x, graph.add("LOG", _across(graph, "SUM", graph.add("EXP", x))))


def _softplus(use: Use) -> FileTensor:
    """max(x, 0) + ln(1 + e^-|x|), which never overflows."""
    add, apply, x = use.graph.add, use.graph.with_constant, use.tensors[0]
    return add("ADD", add("RELU", x), add("LOG", apply("ADD", add("EXP", add("NEG", add("ABS", x))), 1)))


def _rescale(use: Use) -> FileTensor:
    apply = use.graph.with_constant
    return apply("ADD", apply("MUL", use.input(), use.layer.scale), use.layer.offset)


def _across(graph: Graph, kind: str, x: FileTensor, axes: Sequence[int] = (-1,)) -> FileTensor:
    axes = [axis % len(x.shape) for axis in axes]
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    return graph.add(kind, x, graph.integers(axes), shape=shape, KeepDims=True)


def _normalised(use: Use, x: FileTensor, axes: Sequence[int]) -> FileTensor:
    """With mean 0 and variance 1 along these axes, and then with the layer's gamma and beta."""
    graph = use.graph
    x = graph.add("SUB", x, _across(graph, "MEAN", x, axes))
    variance = _across(graph, "MEAN", graph.add("MUL", x, x), axes)
    x = graph.add("MUL", x, graph.add("RSQRT", graph.with_constant("ADD", variance, use.layer.epsilon)))
    for kind, slot in (("MUL", "gamma"), ("ADD", "beta")):
        x = graph.with_constant(kind, x, use.arrays[slot].reshape(x.shape[2:])) if slot in use.arrays else x
    return x


def _layer_norm(use: Use) -> FileTensor:
    x = use.input(0, (prod(use.output[:-1]), use.output[-1]))
    if not use.format:
        return _normalised(use, x, [-1])
    return use.graph.add(
        "QUANTIZE", _normalised(use, use.graph.add("DEQUANTIZE", x, to="float32"), [-1]), to=use.format
    )


def _group_norm(use: Use) -> FileTensor:
    groups = use.layer.group_count(use.output)
    return _normalised(use, use.input(0, (prod(use.output[:-1]), groups, use.output[-1] // groups)), [1, 3])


def _l2_norm(use: Use) -> FileTensor:
    graph, x = use.graph, use.input(0, (prod(use.output[:-1]), use.output[-1]))
    length = graph.add("SQRT", _across(graph, "SUM", graph.add("MUL", x, x)))
    return graph.add("DIV", x, graph.with_constant("MAXIMUM", length, 1e-12))


FORMULAS: dict[str, Emitter] = {
    "relu": _relu,
    "leaky_relu": lambda use: use.graph.add("LEAKY_RELU", use.tensors[0], Alpha=use.layer.slope),
    "elu": _elu,
    "gelu": _gelu,
    "hard_swish": partial(_each, "HARD_SWISH"),
    **dict.fromkeys(["sigmoid", "sigmoid_cost"], partial(_each, "LOGISTIC")),
    "tanh": partial(_each, "TANH"),
    **dict.fromkeys(["softmax", "softmax_cost"], _softmax),
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    **dict.fromkeys(["group_norm", "instance_norm"], _group_norm),
    "l2_norm": _l2_norm,
    "softplus": _softplus,
    "mish": lambda use: use.graph.add("MUL", use.tensors[0], use.graph.add("TANH", _softplus(use))),
    "rescale": _rescale,
    "affine_quantize": partial(_each, "QUANTIZE"),
}
