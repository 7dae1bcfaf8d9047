"""The steps of recurrent layers and of attention."""

from math import sqrt

import numpy as np

from timlet.deploy.c.floats.masks import real_steps
from timlet.deploy.c.floats.weighted import matrix, multiplying
from timlet.deploy.c.steps import WORD, Step, Use
from timlet.layers.recurrent import LSTM, Recurrent

_NO_MATRIX = 0, 0, 0, 0, 0


def state_size(layer: Recurrent) -> int:
    """The floats that go from one step to the next."""
    return layer.units * (2 if isinstance(layer, LSTM) else 1)


def recurrent(use: Use) -> Step:
    """In a stream, the state is the caller's. Otherwise it starts from zeros, in the scratch."""
    layer, (steps, channels) = use.layer, use.shapes[0]
    width = len(layer.gate_names) * layer.units
    cell = f"{layer.type}_cell" if getattr(layer, "reset_after", True) else "gru_reset_first_cell"
    state_bytes = 0 if use.streams else WORD * state_size(layer)
    state, room = (f"stream->{use.prefix}", "$scratch") if use.streams else ("$scratch", f"$scratch + {state_bytes}")
    lines = []
    for direction in range(layer.directions):
        fields, y = _recurrence(use, direction), f"$y + {layer.units}" if direction else "$y"
        lines += [f"fill($scratch, 0, {state_bytes});"] * bool(state_bytes)
        lines += [f"recur({fields}, {cell}, {real_steps(use)}, $x0, {y}, {steps}, {state}, {room});"]
    per_step = multiplying(channels, width) + multiplying(layer.units, width) + 70 * width + 60
    instructions = layer.directions * steps * per_step
    return Step("\n".join(lines), ["recur", cell, "fill"], instructions, state_bytes + 2 * WORD * width)


def attention(use: Use) -> Step:
    layer, arrays, (steps, channels) = use.layer, use.arrays, use.shapes[0]
    inner = layer.heads * layer.head_size
    weights, bias = arrays["weights"].reshape(channels, -1), arrays["bias"].ravel() if layer.bias else None
    matrices = [
        matrix(use, slot, weights[:, columns], None if bias is None else bias[columns])
        for slot, columns in (("query_", slice(inner)), ("key_and_value_", slice(inner, None)))
    ]
    matrices.append(matrix(use, "output_", arrays["output_weights"].reshape(inner, -1), arrays.get("output_bias")))
    fields = use.struct("Attention", *matrices, steps, layer.head_size, layer.causal, 1 / sqrt(layer.head_size))
    seen = (steps + 1) / 2 if layer.causal else steps
    per_step = 3 * multiplying(channels, inner) + multiplying(inner, channels)
    per_step += layer.heads * (200 + seen * (90 + 11 * layer.head_size))
    code = f"attend({fields}, {real_steps(use)}, $x0, $y, $scratch);"
    return Step(code, ["attend"], steps * per_step, WORD * ((2 * steps + 1) * inner + steps), in_place=True)


def _recurrence(use: Use, direction: int) -> str:
    layer, arrays = use.layer, {slot: values[direction] for slot, values in use.arrays.items()}
    way, weights, gates = ("forward", "backward")[direction], arrays["recurrent_weights"], 2 * layer.units
    entering = matrix(use, f"{way}_input_", arrays["weights"], arrays.get("bias"))
    if getattr(layer, "reset_after", True):
        bias = np.pad(arrays["candidate_bias"], (gates, 0)) if "candidate_bias" in arrays else None
        recalling = matrix(use, f"{way}_state_", weights, bias), _NO_MATRIX
    else:
        recalling = (
            matrix(use, f"{way}_gate_", weights[:, :gates], None),
            matrix(use, f"{way}_candidate_", weights[:, gates:], None),
        )
    flags = layer.activation == "relu", layer.reverse or direction, layer.holds_output
    stride = use.output[-1] if layer.return_sequences else 0
    return use.struct("Recurrence", entering, *recalling, layer.units, *flags, stride, slot=way)
