"""Write recurrent layers and attention out in the plain layers that a device's runtime has. The function stays."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.layers.base import Shape
from timlet.layers.integer.affine.sequences import MatrixProduct
from timlet.layers.recurrent import Recurrent
from timlet.network import Network
from timlet.network.editor import Array, Draft, arrays_of
from timlet.network.graph import MAX_LAYERS, Node

_MOST_FOR_INT8 = MAX_LAYERS * 9 // 16  # calibration adds up to three layers that round for every four
_NEVER = -1e30  # a score that a softmax gives no share


def unroll(network: Network, *, for_int8: bool) -> Network:
    """The last of a layer's parts takes its name, and the others' names start with it."""
    if masked := next((node.mask for node in network.nodes if node.mask), None):
        raise TimletError(
            f"the layer {masked} marks padding, which TFLite Micro's operators can't skip; "
            "train on sequences of one length, or without the mask"
        )
    draft, shapes = Draft.after(network), network.map_shapes()
    for node in network.nodes:
        parts, arrays, x = _Parts(draft, node, for_int8), arrays_of(network, node), shapes[node.sources[0]]
        if isinstance(node.layer, Recurrent):
            draft.add(node.name, L.Reshape(node.spec.output), [_recur(parts, node.layer, arrays, x[0])])
        elif isinstance(node.layer, L.Attention):
            _attend(parts, node.layer, arrays, x)
        else:
            draft.add(node.name, node.layer, node.sources, arrays)
    return draft.network() if len(draft.layers) > len(network.nodes) else network


class _Parts:
    """Adds the layers that stand for one node."""

    def __init__(self, draft: Draft, node: Node, for_int8: bool) -> None:
        self.draft, self.node, self.for_int8 = draft, node, for_int8
        self.step = ""  # in the names of the parts

    def add(self, what: str, layer: L.Layer, *sources: str, **arrays: Array) -> str:
        if len(self.draft.layers) >= (_MOST_FOR_INT8 if self.for_int8 else MAX_LAYERS):
            raise TimletError(
                f"the layer {self.node.name} ({self.node.layer.type}) takes several layers for each step, and these "
                f"come to more than the limit of {MAX_LAYERS:,}; shorten the signal with a strided convolution"
            )
        return self.draft.add(self.draft.unused_name(f"{self.node.name}{self.step}_{what}"), layer, sources, arrays)

    def dense(self, what: str, x: str, weights: Array, bias: Array | None = None) -> str:
        """Those with equal arrays share them."""
        layer = L.Dense(weights.shape[1], weights_of=f"{self.node.owner[-150:]}_{what}")
        return self.add(what, layer, x, weights=weights, bias=np.zeros(weights.shape[1]) if bias is None else bias)

    def by_step(self, what: str, x: str, weights: Array, bias: Array) -> str:
        """A dense layer at each step of a signal."""
        layer = L.Conv2D(bias.size, 1, weights_of=f"{self.node.owner[-150:]}_{what}")
        return self.add(what, layer, x, weights=weights.reshape(1, 1, -1, bias.size), bias=bias.ravel())

    def cut(self, what: str, x: str, start: int, count: int, axis: int = 0) -> str:
        return self.add(what, L.Slice(start, start + count, axis=axis), x)

    def joined(self, what: str, xs: Sequence[str], axis: int = 0) -> str:
        return self.add(what, L.Concat(axis), *xs) if len(xs) > 1 else xs[0]


def _recur(parts: _Parts, layer: Recurrent, arrays: dict[str, Array], length: int) -> str:
    """The layer's output, flat."""
    by_direction = []
    for direction in range(layer.directions):
        cell = _CELLS[layer.type](parts, layer, {slot: values[direction] for slot, values in arrays.items()})
        states = {}
        for step in range(length)[:: -1 if layer.reverse or direction else 1]:
            parts.step = f"_{'back' * direction}{step}"
            states[step] = cell.advance(step)
        by_direction.append([states[step] for step in range(length)] if layer.return_sequences else [cell.state])
        parts.step = ""
    return parts.joined("states", [state for states in zip(*by_direction, strict=True) for state in states])


class _Cell:
    """One direction of a simple recurrent layer. The input's share of every step comes first, in one product."""

    def __init__(self, parts: _Parts, layer: Recurrent, arrays: dict[str, Array]) -> None:
        self.parts, self.layer, self.units, self.arrays = parts, layer, layer.units, arrays
        self.activation = L.ReLU() if layer.activation == "relu" else L.Tanh()
        self.recurrent_weights = self.columns(arrays["recurrent_weights"])
        weights = self.columns(arrays["weights"])
        self.width = weights.shape[1]
        bias = self.columns(arrays["bias"]) if layer.bias else np.zeros(self.width)
        inputs = parts.by_step("inputs", parts.node.sources[0], weights, bias)
        self.inputs = parts.add("flat_inputs", L.Flatten(), inputs)
        self.state = self.zeros()

    def columns(self, array: Array) -> Array:
        """The gates' columns as the steps take them, with the candidate's last."""
        return array

    def zeros(self) -> str:
        """No layer gives a constant, but a product with no weights does."""
        any_value = self.parts.cut("any_value", self.inputs, 0, 1)
        return self.parts.add("zeros", L.Dense(self.units), any_value, weights=np.zeros(1), bias=np.zeros(1))

    def sums(self, step: int, count: int) -> str:
        """x W + b + h R, for the first `count` gates."""
        parts, width = self.parts, count * self.units
        from_input = parts.cut("from_input", self.inputs, step * self.width, width)
        from_state = parts.dense("from_state", self.state, self.recurrent_weights[:, :width])
        return parts.add("sums", L.Add(), from_input, from_state)

    def gates(self, sums: str, *names: str) -> list[str]:
        gates = self.parts.add("gates", L.Sigmoid(), sums)
        return [self.parts.cut(name, gates, place * self.units, self.units) for place, name in enumerate(names)]

    def advance(self, step: int) -> str:
        self.state = self.parts.add("state", self.activation, self.sums(step, 1))
        return self.state


class _LSTMCell(_Cell):
    memory = ""

    def columns(self, array: Array) -> Array:
        input, forget, candidate, output = np.split(array, 4, -1)
        return np.concatenate([input, forget, output, candidate], -1)

    def advance(self, step: int) -> str:
        parts, units, sums = self.parts, self.units, self.sums(step, 4)
        input, forget, output = self.gates(parts.cut("gate_sums", sums, 0, 3 * units), "input", "forget", "output")
        candidate = parts.add("candidate", self.activation, parts.cut("candidate_sums", sums, 3 * units, units))
        kept = parts.add("kept", L.Multiply(), forget, self.memory or self.state)  # both start as zeros
        self.memory = parts.add("cell", L.Add(), kept, parts.add("new", L.Multiply(), input, candidate))
        self.state = parts.add("state", L.Multiply(), output, parts.add("shown", self.activation, self.memory))
        return self.state


class _GRUCell(_Cell):
    def columns(self, array: Array) -> Array:
        """One more gate gives 1 - update, which is the sigmoid of the negated sum."""
        update, reset, candidate = np.split(array, 3, -1)
        return np.concatenate([update, -update, reset, candidate], -1)

    def advance(self, step: int) -> str:
        assert isinstance(self.layer, L.GRU)
        parts, units, weights = self.parts, self.units, self.recurrent_weights[:, 3 * self.units :]
        update, admit, reset = self.gates(self.sums(step, 3), "update", "admit", "reset")
        if self.layer.reset_after:
            recalled = parts.dense("recalled", self.state, weights, self.arrays.get("candidate_bias"))
            recalled = parts.add("passed", L.Multiply(), reset, recalled)
        else:
            recalled = parts.dense("recalled", parts.add("passed", L.Multiply(), reset, self.state), weights)
        from_input = parts.cut("candidate_input", self.inputs, step * self.width + 3 * units, units)
        candidate = parts.add("candidate", self.activation, parts.add("candidate_sums", L.Add(), from_input, recalled))
        kept = parts.add("kept", L.Multiply(), update, self.state)
        self.state = parts.add("state", L.Add(), kept, parts.add("new", L.Multiply(), admit, candidate))
        return self.state


_CELLS = {"rnn": _Cell, "lstm": _LSTMCell, "gru": _GRUCell}


def _attend(parts: _Parts, layer: L.Attention, arrays: dict[str, Array], x: Shape) -> None:
    (steps, channels), (heads, size) = x, arrays["weights"].shape[2:]
    weights, bias = arrays["weights"], arrays.get("bias", np.zeros((3, heads, size)))

    def projected(what: str, weights: Array, bias: Array, axes: tuple[int, ...]) -> str:
        values = parts.by_step(what, parts.node.sources[0], weights, bias)
        by_head = parts.add(f"{what}_split", L.Reshape((steps, heads, size)), values)
        return parts.add(f"{what}_by_head", L.Permute(axes), by_head)

    queries = projected("queries", weights[:, 0] / sqrt(size), bias[0] / sqrt(size), (1, 0, 2))
    keys = projected("keys", weights[:, 1], 0 * bias[1], (1, 2, 0))  # their bias moves all of a query's scores alike
    values = projected("values", weights[:, 2], bias[2], (1, 0, 2))
    scores = parts.add("scores", MatrixProduct(), queries, keys)
    shares = _causal_shares(parts, scores, heads, steps) if layer.causal else parts.add("shares", L.Softmax(), scores)
    context = parts.add("context_by_step", L.Permute((1, 0, 2)), parts.add("context", MatrixProduct(), shares, values))
    context = parts.add("context_joined", L.Reshape((steps, heads * size)), context)
    output_weights = arrays["output_weights"].reshape(1, 1, -1, channels)
    output = {"weights": output_weights, "bias": arrays.get("output_bias", np.zeros(channels))}
    parts.draft.add(parts.node.name, L.Conv2D(channels, 1, weights_of=parts.node.owner), [context], output)


def _causal_shares(parts: _Parts, scores: str, heads: int, steps: int) -> str:
    """int8 has no score low enough to shut a step out, so there each query has a softmax of its own."""
    if not parts.for_int8:
        mask = np.triu(np.full((steps, steps), _NEVER, np.float32), 1)
        return parts.add("shares", L.Softmax(), parts.add("masked", L.PositionEmbedding(), scores, weights=mask))
    rows = []
    for step in range(steps):
        parts.step = f"_{step}"
        earlier = parts.cut("earlier", parts.cut("query", scores, step, 1, axis=1), 0, step + 1, axis=2)
        column = parts.add("column", L.Reshape((heads, step + 1, 1)), parts.add("shares", L.Softmax(), earlier))
        rows.append(parts.add("row", L.ZeroPad((0, 0, 0, steps - step - 1)), column))
    parts.step = ""
    return parts.add("shares", L.Reshape((heads, steps, steps)), parts.joined("rows", rows, axis=1))
