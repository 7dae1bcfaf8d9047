"""The recurrent networks that `benchmarks.sequences` times, each with its twins in PyTorch and JAX.

PyTorch has its own LSTM and GRU. JAX scans a cell whose input products are made beforehand; it is also tried unrolled
four times, and its better time counts.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

import timlet
from timlet import layers as L


@dataclass(frozen=True)
class RecurrentCase:
    """Stacked recurrent layers, and a dense one on their last state. It gives its network and its peers' models."""

    cell: str
    length: int
    channels: int
    units: int
    classes: int
    batch: int
    depth: int = 1
    bidirectional: bool = False

    def __str__(self):
        cells = f"{self.depth} x " * (self.depth > 1) + "Bi" * self.bidirectional + f"{self.cell} {self.units}"
        return f"{self.length} x {self.channels}, {cells}"

    def network(self):
        cells = [getattr(L, self.cell)(self.units, n < self.depth - 1, self.bidirectional) for n in range(self.depth)]
        layers = [*cells, L.Dense(self.classes), L.SoftmaxCost()]
        return timlet.Network(layers, (self.length, self.channels), scaling=None)

    def torch_model(self, network):
        """A module from samples to logits, with the network's weights."""
        import torch

        sizes = self.channels, self.units, self.depth
        cells = getattr(torch.nn, self.cell)(*sizes, batch_first=True, bidirectional=self.bidirectional)
        dense = torch.nn.Linear(self.units * (1 + self.bidirectional), self.classes)
        order, arrays = [0, 1, 2, 3] if self.cell == "LSTM" else [1, 0, 2], network.parameters
        slots = {"weight_ih": "weights", "weight_hh": "recurrent_weights", "bias_ih": "bias"}
        for name, parameter in cells.named_parameters():
            kind, _, place = name.partition("_l")
            parameter.data.zero_()
            if kind in slots:
                ours = arrays[f"{self.cell.lower()}{int(place[0]) + 1}/{slots[kind]}"][int("reverse" in place)]
                parameter.data[...] = torch.tensor(np.concatenate(np.take(np.split(ours.T, len(order)), order, 0)))
        dense.load_state_dict({"weight": torch.tensor(arrays["dense1/weights"].T), "bias": torch.zeros(self.classes)})

        def forward(model, x):
            state = model["cells"](x)[1]
            last = (state[0] if self.cell == "LSTM" else state)[-1 - self.bidirectional :]
            return model["dense"](last.transpose(0, 1).flatten(1))

        return type("Model", (torch.nn.ModuleDict,), {"forward": forward})({"cells": cells, "dense": dense})

    def jax_models(self):
        """Functions from the network's parameters and samples to logits."""
        return [partial(self._jax_logits, unroll) for unroll in (1, 4)]

    def _jax_logits(self, unroll, parameters, x):
        import jax.numpy as jnp

        x = x.swapaxes(0, 1)
        for number in range(1, self.depth + 1):
            prefix = f"{self.cell.lower()}{number}/"
            own = {name.removeprefix(prefix): a for name, a in parameters.items() if name.startswith(prefix)}
            ways = [self._jax_scan(own, way, x, unroll) for way in range(1 + self.bidirectional)]
            last, x = (jnp.concatenate(halves, -1) for halves in zip(*ways, strict=True))
        return last @ parameters["dense1/weights"] + parameters["dense1/bias"]

    def _jax_scan(self, arrays, direction, x, unroll):
        import jax
        import jax.numpy as jnp

        own = {slot: values[direction] for slot, values in arrays.items()}

        def lstm(state, sums):
            enter, forget, candidate, leave = jnp.split(sums + state[0] @ own["recurrent_weights"], 4, -1)
            cell = jax.nn.sigmoid(forget) * state[1] + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
            return (h := jax.nn.sigmoid(leave) * jnp.tanh(cell), cell), h

        def gru(state, sums):
            (z, r, n), (hz, hr, hn) = jnp.split(sums, 3, -1), jnp.split(state[0] @ own["recurrent_weights"], 3, -1)
            candidate = jnp.tanh(n + jax.nn.sigmoid(r + hr) * (hn + own["candidate_bias"]))
            return (h := candidate + jax.nn.sigmoid(z + hz) * (state[0] - candidate),), h

        cell, count = (lstm, 2) if self.cell == "LSTM" else (gru, 1)
        start, sums = (jnp.zeros((x.shape[1], self.units)),) * count, x @ own["weights"] + own["bias"]
        state, outputs = jax.lax.scan(cell, start, sums, reverse=bool(direction), unroll=unroll)
        return state[0], outputs
