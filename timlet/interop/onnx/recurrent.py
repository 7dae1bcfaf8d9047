"""Converters of ONNX's LSTM, GRU and RNN, and of a Gather that is an embedding."""

from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, sequences
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.batch_axis import BatchAxis
from timlet.interop.onnx.constants import PerBatch
from timlet.interop.onnx.converters import Call, Operator, stays
from timlet.interop.onnx.sequences import GATE_ORDERS, activations, in_gate_order

_ONLY: dict[str, list[Any]] = {
    "direction": ["forward", "reverse", "bidirectional"],
    "input_forget": [0],
    "layout": [0],
    "clip": [],
}
_KINDS = {"LSTM": L.LSTM, "GRU": L.GRU, "RNN": L.RNN}
_LENGTHS, _STATES, _PEEPHOLES = 4, slice(5, 7), 7  # among the inputs


def _recurrent(operator: str, c: Call) -> list[Tensor]:
    """Y, which is (length, directions, batch, units), and Y_h, which is (directions, batch, units)."""
    _check_inputs(c)
    order = np.argsort(GATE_ORDERS[operator])
    weights, recurrent = (in_gate_order(c.constant(place).swapaxes(1, 2), order) for place in (1, 2))
    (directions, units, _), biases = recurrent.shape, c.optional(3)
    keys: dict[str, Any] = {"reverse": c["direction"] == "reverse", "activation": _activation(operator, c, directions)}
    if operator == "GRU":
        keys["reset_after"] = bool(c.get("linear_before_reset"))
    if biases is not None:
        biases = in_gate_order(biases.reshape(directions, 2, -1), order)
    x, kind = c.x.transpose([1, 0, 2]), _KINDS[operator]
    y = sequences.recur(x, kind, weights, recurrent, biases, return_sequences=0 in c.used, **keys)
    if 0 not in c.used:
        return [y.reshape((directions, 1, units))] * 2
    ends = [0 if keys["reverse"] else x.shape[1] - 1, 0][:directions]
    steps = (operations.part(y, 1, range(end, end + 1)) for end in ends)
    lasts = [operations.part(step, 2, range(way * units, (way + 1) * units)) for way, step in enumerate(steps)]
    return [y.reshape((-1, directions, 1, units)), operations.concat(lasts, 2).reshape((directions, 1, units))]


def _check_inputs(c: Call) -> None:
    if c.x.rank != 3 or c.x.shape[1] != 1 or (max(c.batches) > 1 and c.batch.axis != 1):
        raise TimletError("the model's input has time for its first axis; export it with the batch first")
    if 2 in c.used:
        raise TimletError("its last cell state is used")
    if c.optional(_LENGTHS) is not None and (c.constant(_LENGTHS) != c.x.shape[0]).any():
        raise TimletError("it is given the lengths of the sequences")
    if (peepholes := c.optional(_PEEPHOLES)) is not None and peepholes.any():
        raise TimletError("it has peepholes")
    for state in c.inputs[_STATES]:
        if isinstance(state, Tensor) or any(map(np.any, state.values if isinstance(state, PerBatch) else [state])):
            raise TimletError("it starts from a state other than zeros")


def _activation(operator: str, c: Call, directions: int) -> str:
    given = [name.decode() for name in c.get("activations") or ()]
    for name in ("Tanh", "Relu"):
        wanted = activations(operator, name) * directions
        if given[: len(wanted)] in ([], wanted):
            return name.lower()
    raise TimletError(f"its activations are {', '.join(given)}")


def _embedding(c: Call) -> Tensor:
    if c["axis"] or not isinstance(ids := c.inputs[1], Tensor):
        raise TimletError("it looks up other than the rows of a table")
    return sequences.embed(ids, c.constant(0))


OPERATORS = {
    kind: Operator(
        partial(_recurrent, kind), _ONLY, batch_after=lambda c: [BatchAxis(2), BatchAxis(1)], has_several_outputs=True
    )
    for kind in _KINDS
}
_EMBEDDING = Operator(_embedding, takes=["integers", "ids"], gives="reals", batch_after=stays)
_TO_IDS = Operator(lambda c: c.x, takes=["integers", "reals", "ids"], gives="ids", batch_after=stays)


def operator_for_ids(node: NodeProto, inputs: list[Any]) -> Operator | None:
    """That of a Gather from a constant, or of a Cast to whole numbers, whose result only such a Gather may read."""
    if node.op_type == "Gather" and isinstance(inputs[0], np.ndarray):
        return _EMBEDDING
    kinds = [entry.i for entry in node.attribute if node.op_type == "Cast" and entry.name == "to"]
    return _TO_IDS if kinds in ([TensorProto.INT32], [TensorProto.INT64]) else None
