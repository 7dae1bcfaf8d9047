"""Recurrent layers, embeddings and masks as ONNX nodes. `emitters.py` has their table.

A mask is a float tensor of (batch, length). ONNX's recurrent operators know only padding at the end, so the real steps
are gathered to the front for them, and their outputs are put back.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from timlet.interop.building.steps import Array
from timlet.interop.onnx.new_graph import Graph, Value
from timlet.network.masks import rule_for

GATE_ORDERS = {"LSTM": [0, 3, 1, 2], "GRU": [0, 1, 2], "RNN": [0]}  # for each of ONNX's gates, which of ours it is
_LOWEST = float(np.finfo(np.float32).min)


def activations(operator: str, activation: str) -> list[str]:
    """What ONNX lists for one direction."""
    return {"LSTM": ["Sigmoid", activation, activation], "GRU": ["Sigmoid", activation], "RNN": [activation]}[operator]


def in_gate_order(values: Array, order: Any) -> Array:
    """With the gates, which lie along the last axis, in another order."""
    return values.reshape(*values.shape[:-1], len(order), -1)[..., order, :].reshape(values.shape)


def real_steps(graph: Graph) -> "Value | None":
    """The mask of the layer that is being written."""
    return graph.masks.get(graph.node.mask or "") if graph.node else None


def as_it_reads(graph: Graph, x: Value) -> Value:
    """An input of the layer that is being written, with zeros for padding if that layer needs them."""
    if graph.node and (real := real_steps(graph)) and len(x.shape) == 2 and rule_for(graph.node.layer) == "zeros":
        return replace(_times(graph, x, real), shape=x.shape)
    return x


def _times(graph: Graph, x: Value, by_step: Value) -> Value:
    return graph.apply("Mul", x, graph.apply("Unsqueeze", by_step, [1 if x.channels_first else 2]))


def _differs(graph: Graph, x: Value, value: float) -> Value:
    return graph.apply("Cast", graph.apply("Not", graph.apply("Equal", x, value)), to=TensorProto.FLOAT)


def masking(graph: Graph, layer: Any, x: Value) -> Value:
    (source,) = layer.inputs
    unscaled = replace(x, name=source) if source in graph.network.inputs else graph.last(x)
    real = graph.apply("ReduceMax", _differs(graph, unscaled, float(layer.value)), axes=[2], keepdims=0)
    graph.masks[layer.name] = real
    return _times(graph, x, real)


def embedding(graph: Graph, layer: Any, x: Value) -> Value:
    if layer.mask_zero:
        graph.masks[layer.name] = _differs(graph, graph.apply("Cast", x, to=TensorProto.FLOAT), 0.0)
    y = graph.apply("Gather", x, graph.parameter("weights"))
    graph.nodes[-1].input.reverse()  # the table comes first
    return y


def global_pool(operator: str) -> Callable[..., Value]:
    def emit(graph: Graph, layer: Any, x: Value) -> Value:
        if not (real := real_steps(graph)):
            return graph.last(graph.apply("Flatten", graph.apply(operator, graph.first(x))))
        x, count = graph.last(x), graph.apply("ReduceSum", real, [1])
        if operator == "GlobalAveragePool":
            total = graph.apply("ReduceSum", _times(graph, x, real), [1], keepdims=0)
            return graph.apply("Div", total, graph.apply("Max", count, 1.0))
        is_real = graph.apply("Cast", graph.apply("Unsqueeze", real, [2]), to=TensorProto.BOOL)
        largest = graph.apply("ReduceMax", graph.apply("Where", is_real, x, _LOWEST), axes=[1], keepdims=0)
        return graph.last(graph.apply("Mul", largest, graph.apply("Min", count, 1.0)))

    return emit


def softmax_over_real_keys(graph: Graph, scores: Value, is_causal: bool) -> Value:
    """Attention's weights. A query that sees no real key gets zeros."""
    if not (real := real_steps(graph)):
        return graph.apply("Softmax", scores, axis=-1)
    is_real = graph.apply("Cast", graph.apply("Unsqueeze", real, [1, 2]), to=TensorProto.BOOL)
    weights = graph.apply("Softmax", graph.apply("Where", is_real, scores, _LOWEST), axis=-1)
    seen = graph.apply("CumSum", real, 1) if is_causal else graph.apply("ReduceSum", real, [1])
    return graph.apply("Mul", weights, graph.apply("Unsqueeze", graph.apply("Min", seen, 1.0), [1, 3]))


def recurrent(graph: Graph, layer: Any, x: Value) -> Value:
    x, real, lengths = graph.last(x), real_steps(graph), []
    if real:
        earlier_first = graph.apply("Mul", real, np.arange(x.shape[0], 0, -1.0))
        order = graph.apply("TopK", earlier_first, [x.shape[0]])
        graph.nodes[-1].output.insert(0, f"{order.name}.values")
        x = _steps_at(graph, x, order)
        lengths = [graph.apply("Cast", graph.apply("ReduceSum", real, [1], keepdims=0), to=TensorProto.INT32)]
    operator, by_time = layer.type.upper(), graph.apply("Transpose", x, perm=[1, 0, 2])
    y = graph.apply(operator, by_time, *_arrays(graph, layer), *lengths, **_attributes(layer))
    if not layer.return_sequences:
        graph.nodes[-1].output.insert(0, "")
    y = graph.apply("Transpose", y, perm=[2, 0, 1, 3] if layer.return_sequences else [1, 0, 2])
    y = graph.apply("Reshape", y, (0, *graph.output_shape))
    if not (real and layer.return_sequences):
        return y
    seen = graph.apply("CumSum", real, 1)
    places = graph.apply("Cast", graph.apply("Relu", graph.apply("Sub", seen, 1.0)), to=TensorProto.INT64)
    return _times(graph, _steps_at(graph, y, places), graph.apply("Min", seen, 1.0) if layer.holds_output else real)


def _steps_at(graph: Graph, x: Value, places: Value) -> Value:
    return graph.apply("GatherND", x, graph.apply("Unsqueeze", places, [2]), batch_dims=1)


def _arrays(graph: Graph, layer: Any) -> list[Any]:
    """W, R and B. ONNX has a bias for each of the two products."""
    order = GATE_ORDERS[layer.type.upper()]
    weights: list[Any] = [graph.parameter(slot) for slot in ("weights", "recurrent_weights")]
    biases = np.zeros((layer.directions, 2, len(order) * layer.units))
    if (bias := graph.parameter("bias")) is not None:
        biases[:, 0] = in_gate_order(bias, order)
    if (bias := graph.parameter("candidate_bias")) is not None:
        biases[:, 1, -layer.units :] = bias
    return [*(in_gate_order(values, order).swapaxes(1, 2) for values in weights), biases.reshape(len(biases), -1)]


def _attributes(layer: Any) -> dict[str, Any]:
    direction = "bidirectional" if layer.bidirectional else "reverse" if layer.reverse else "forward"
    attributes = {"hidden_size": layer.units, "direction": direction}
    if layer.activation != "tanh":
        attributes["activations"] = activations(layer.type.upper(), layer.activation.title()) * layer.directions
    if layer.type == "gru":
        attributes["linear_before_reset"] = int(layer.reset_after)
    return attributes
