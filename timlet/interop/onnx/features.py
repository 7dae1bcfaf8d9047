"""The feature layers as ONNX nodes, of operators that every runtime has."""

from typing import TYPE_CHECKING

import numpy as np

from timlet.layers.features import EPSILON, FeatureLayer
from timlet.support.trigonometry import cosine_of_turns, sine_of_turns

if TYPE_CHECKING:
    from timlet.interop.onnx.emitters import Graph, Value


def emit_features(graph: "Graph", layer: FeatureLayer, x: "Value") -> "Value":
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
    return type(x)(y.name, (frames, bins, channels))
