"""Recurrent layers. Each reads (length, channels), and gives its state after the last step or after every one."""

import math
from dataclasses import field
from typing import Annotated, ClassVar, Literal

import numpy as np
from msgspec import Meta

from timlet.errors import TimletError
from timlet.kernels import operands
from timlet.kernels.operands import Recurrence, RecurrentWeights
from timlet.layers.base import Frame, Kept, Layer, Parameter, Shape, Spec, Uniform, recorded
from timlet.settings import Count
from timlet.support.messages import shape_text

_Flag = Annotated[bool, Meta(description="true or false")]
_BY_STEP = "length", "directions", "units"


class Recurrent(Layer):
    """A cell that takes one step after another, from a state of zeros. A padded step leaves the state as it is.

    A `bidirectional` layer has a second cell that starts from the end, and gives both states side by side. With
    `reverse` its only cell does so. At a padded step the output is zero, or else the state if it `holds_output`.
    """

    units: Count
    return_sequences: _Flag = False
    bidirectional: _Flag = False
    activation: Annotated[Literal["tanh", "relu"], Meta(description='"tanh" or "relu"')] = field(
        default="tanh", kw_only=True
    )
    bias: _Flag = field(default=True, kw_only=True)
    reverse: _Flag = field(default=False, kw_only=True)
    holds_output: _Flag = field(default=False, kw_only=True)

    gate_names: ClassVar[tuple[str, ...]]  # in the order of the weights' columns
    memory_slot: ClassVar[str] = ""  # what each step keeps besides its gates and its state
    on_padding = "masks"

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    def declare(self, x: Shape) -> Spec:
        if len(x) != 2:
            hint = "; the layer before it needs return_sequences, or the input a last axis" if len(x) == 1 else ""
            raise TimletError(f"needs an input of length x channels, but gets {shape_text(x)}{hint}")
        if self.reverse and self.bidirectional:
            raise TimletError("a bidirectional layer goes both ways, so it takes no reverse")
        if self.holds_output and (self.reverse or self.bidirectional):
            raise TimletError("holds_output is for a layer that only goes forward")
        (length, channels), gates = x, len(self.gate_names)
        by_step = length, self.directions, self.units
        kept = {slot: Kept(by_step, axes=_BY_STEP) for slot in ("state", self.memory_slot) if slot}
        if gates > 1:
            kept["gates"] = Kept((*by_step[:2], gates, self.units), axes=(*_BY_STEP[:2], "gates", "units"))
        output = (length, self.directions * self.units) if self.return_sequences else (self.directions * self.units,)
        multiply_adds = math.prod(by_step) * gates * (channels + self.units)
        return Spec(output, self._parameters(channels), kept=kept, multiply_adds=multiply_adds)

    def _parameters(self, channels: int) -> dict[str, Parameter]:
        """The input's weights start as Glorot's do, and the recurrent ones as PyTorch's."""
        width = len(self.gate_names) * self.units

        def matrix(axis: str, rows: int, limit: float) -> Parameter:
            return Parameter((self.directions, rows, width), Uniform(limit), ("directions", axis, "gate_units"))

        parameters = {
            "weights": matrix("channels", channels, math.sqrt(6 / (channels + width))),
            "recurrent_weights": matrix("units", self.units, math.sqrt(1 / self.units)),
        }
        if self.bias:
            start = np.repeat([name == "forget" for name in self.gate_names], self.units)
            parameters["bias"] = Parameter((self.directions, width), start, ("directions", "gate_units"))
        return parameters

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.recur(self._recurrence(f), f.x, f.y, f.optional("carried"))

    @recorded
    def backward(self, f: Frame) -> None:
        dweights = _weights(f, "d") if f.needs_dparameters else None
        f.ops.recur_backward(self._recurrence(f), f.x, f.dy, f.dx if f.needs_dx else None, dweights)

    @property
    def _cell(self) -> int:
        return operands.RNN

    def _recurrence(self, f: Frame) -> Recurrence:
        kept = (f.optional(slot) if f.needs_kept else None for slot in ("gates", self.memory_slot, "state"))
        settings = self._cell, self.activation == "relu", self.reverse, self.holds_output
        return Recurrence(*settings, _weights(f, ""), f.optional("real_steps"), *kept)


def _weights(f: Frame, prefix: str) -> RecurrentWeights:
    matrices = getattr(f, f"{prefix}weights"), getattr(f, f"{prefix}recurrent_weights")
    return RecurrentWeights(*matrices, f.optional(f"{prefix}bias"), f.optional(f"{prefix}candidate_bias"))


class RNN(Recurrent, type="rnn"):
    """The simple recurrent layer (Elman, 1990): h = tanh(x W + h R + b)."""

    gate_names = ("candidate",)


class LSTM(Recurrent, type="lstm"):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). The forget gate's bias starts at 1.

    Each gate is the sigmoid of its columns of x W + h R + b, and the candidate their tanh. Then
    cell = forget * cell + input * candidate, and h = output * tanh(cell).
    """

    gate_names = "input", "forget", "candidate", "output"
    memory_slot = "cell"

    @property
    def _cell(self) -> int:
        return operands.LSTM


class GRU(Recurrent, type="gru"):
    """The gated recurrent unit (Cho et al., 2014): h = update * h + (1 - update) * candidate.

    With `reset_after`, as in PyTorch and Keras, candidate = tanh(x W + b + reset * (h R + candidate_bias)).
    Without, as in the paper, it is tanh(x W + b + (reset * h) R). `recalled` keeps what stands in the inner brackets.
    """

    reset_after: _Flag = field(default=True, kw_only=True)

    gate_names = "update", "reset", "candidate"
    memory_slot = "recalled"

    @property
    def _cell(self) -> int:
        return operands.GRU_RESET_AFTER if self.reset_after else operands.GRU_RESET_BEFORE

    def _parameters(self, channels: int) -> dict[str, Parameter]:
        parameters = super()._parameters(channels)
        if self.bias and self.reset_after:
            parameters["candidate_bias"] = Parameter((self.directions, self.units), axes=("directions", "units"))
        return parameters
