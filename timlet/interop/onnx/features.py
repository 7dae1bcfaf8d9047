"""The feature layers as ONNX nodes, of operators that every runtime has, and those nodes as layers again."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper

from timlet.errors import TimletError
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.new_graph import Graph, Value
from timlet.layers.base import Layer
from timlet.layers.features import EPSILON, FeatureLayer
from timlet.network import Network
from timlet.support.trigonometry import cosine_of_turns, sine_of_turns

FEATURES = "timlet.Features"  # the node that stands for all of a layer's, in an import


def emit_features(graph: Graph, layer: FeatureLayer, x: Value) -> Value:
    """The window and the Fourier transform are a strided convolution, since many runtimes lack the STFT operator."""
    bank, (frames, bins, channels) = graph.network.storage.filterbanks[str(layer.name)], graph.output_shape
    steps = np.outer(np.arange(len(bank.cos)), np.arange(layer.frame))
    signals = graph.apply("Reshape", graph.first(x), (0, 1, channels, x.shape[0]))
    squares = []
    for wave in (cosine_of_turns, sine_of_turns):
        weights = (wave(steps, layer.points) * bank.window)[:, None, None]
        part = graph.apply("Conv", signals, weights, kernel_shape=(1, layer.frame), strides=(1, bank.hop))
        squares.append(graph.apply("Mul", part, part))
    y = graph.apply("Transpose", graph.apply("Add", *squares), perm=(0, 3, 2, 1))  # frames, channels, bins
    if bank.mel:
        y = graph.apply("MatMul", y, bank.mel.weights.T)
    y = graph.apply("Log", graph.apply("Add", y, bank.floor)) if bank.floor else graph.apply("Sqrt", y)
    if bank.dct:
        y = graph.apply("MatMul", y, bank.dct.weights.T)
    y = graph.apply("Sub", graph.apply("Transpose", y, perm=(0, 1, 3, 2)), graph.parameter("mean"))
    y = graph.apply("Mul", y, 1 / np.sqrt(np.add(graph.parameter("variance"), EPSILON)))  # type: ignore[arg-type]
    return Value(y.name, (frames, bins, channels))


def describe_features(network: Network) -> dict[str, Any]:
    """For the metadata: what each feature layer's nodes don't show."""
    return {
        node.name: {
            "layer": replace(node.layer, name=None, inputs=None, weights_of=None).table(),
            "batches": network.parameters[f"{node.owner}/batches"].item(),
        }
        for node in network.nodes
        if isinstance(node.layer, FeatureLayer)
    }


def fuse_features(graph: onnx.GraphProto, described: Mapping[str, Any]) -> None:
    """The last node of each layer that is `described` becomes one that takes the signal, the mean and the scale."""
    for name, description in described.items():
        nodes = [node for node in graph.node if node.doc_string == name]
        if [node.op_type for node in nodes[:2] + nodes[-2:]] == ["Reshape", "Conv", "Sub", "Mul"]:
            inputs, last = [nodes[0].input[0], nodes[-2].input[1], nodes[-1].input[1]], nodes[-1]
            domain, operator = FEATURES.split(".")
            last.CopyFrom(
                helper.make_node(operator, inputs, last.output, last.name, name, domain, layer=json.dumps(description))
            )


def convert_features(node: onnx.NodeProto, inputs: Sequence[Any]) -> Tensor:
    (x, mean, scale), description = inputs, json.loads(node.attribute[0].s)
    if not isinstance(layer := Layer.from_table(description["layer"]), FeatureLayer):
        raise TimletError(f"{layer.type} is no feature layer")
    variance = (np.float64(scale) ** -2 - EPSILON).clip(0).astype(np.float32)
    arrays = {"mean": mean, "variance": variance, "batches": np.array([description["batches"]], np.float32)}
    step = x.move_axis(1, -1).stored().then(layer, arrays=arrays)
    step.name = node.doc_string
    return Tensor.of(step)
