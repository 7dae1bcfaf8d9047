"""The transformers that `benchmarks.sequences` times, each with its twins in PyTorch and JAX.

PyTorch has its own encoder layer, with its fused attention. JAX is tried with `dot_product_attention` and with plain
products, and its better time counts.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

import timlet
from timlet import layers as L


@dataclass(frozen=True)
class TransformerCase:
    """A projection of each step, pre-norm encoders with GELU, the mean over the steps, and a dense layer."""

    length: int
    channels: int
    width: int
    heads: int
    hidden: int
    depth: int
    classes: int
    batch: int
    causal: bool = False

    def __str__(self):
        encoders = f"{self.depth} x " + "causal " * self.causal + f"encoder {self.width}"
        return f"{self.length} x {self.channels}, {encoders}, {self.heads} heads, {self.hidden} hidden"

    def network(self):
        encoders = [L.TransformerEncoder(self.width, self.heads, self.hidden, causal=self.causal)] * self.depth
        layers = [L.Conv1D(self.width, 1), encoders, L.GlobalAvgPool(), L.Dense(self.classes), L.SoftmaxCost()]
        return timlet.Network(layers, (self.length, self.channels), scaling=None)

    def torch_model(self, network):
        """A module from samples to logits, with the network's weights. Its biases start at zero."""
        import torch
        from torch import nn

        settings = {"dropout": 0, "activation": "gelu", "batch_first": True, "norm_first": True}
        encoders = [
            nn.TransformerEncoderLayer(self.width, self.heads, self.hidden, **settings) for _ in range(self.depth)
        ]
        mask = nn.Transformer.generate_square_subsequent_mask(self.length) if self.causal else None

        def forward(model, x):
            x = model[0](x)
            for encoder in encoders:
                x = encoder(x, mask, is_causal=self.causal)
            return model[-1](x.mean(1))

        modules = [nn.Linear(self.channels, self.width), *encoders, nn.Linear(self.width, self.classes)]
        model = type("Model", (nn.ModuleList,), {"forward": forward})(modules)
        ours = (values for name, values in network.parameters.items() if name.endswith("weights"))
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2:
                parameter.data[...] = torch.tensor(next(ours).reshape(parameter.shape[::-1]).T)
            elif name.endswith("bias"):
                parameter.data.zero_()
        return model

    def jax_models(self):
        """Functions from the network's parameters and samples to logits."""
        import jax

        fused = partial(jax.nn.dot_product_attention, is_causal=self.causal)
        return [partial(self._jax_logits, attend) for attend in (fused, self._jax_attention)]

    def _jax_attention(self, *projections):
        import jax
        import jax.numpy as jnp

        queries, keys, values = (each.swapaxes(1, 2) for each in projections)
        scores = queries @ keys.swapaxes(2, 3) / np.sqrt(queries.shape[-1])
        scores = jnp.where(np.tri(self.length, dtype=bool), scores, -jnp.inf) if self.causal else scores
        return (jax.nn.softmax(scores) @ values).swapaxes(1, 2)

    def _jax_logits(self, attend, parameters, x):
        import jax

        def dense(prefix, x):
            return x @ parameters[f"{prefix}weights"].reshape(x.shape[-1], -1) + parameters[f"{prefix}bias"].ravel()

        def norm(number, x):
            unit = jax.nn.standardize(x, epsilon=1e-5)
            return unit * parameters[f"layer_norm{number}/gamma"] + parameters[f"layer_norm{number}/beta"]

        x = dense("conv1/", x)
        for n in range(1, self.depth + 1):
            projections = dense(f"attention{n}/", norm(2 * n - 1, x)).reshape(*x.shape[:2], 3, self.heads, -1)
            x = x + dense(f"attention{n}/output_", attend(*jax.numpy.unstack(projections, axis=2)).reshape(x.shape))
            hidden = jax.nn.gelu(dense(f"conv{2 * n}/", norm(2 * n, x)), approximate=False)
            x = x + dense(f"conv{2 * n + 1}/", hidden)
        return dense("dense1/", x.mean(1))
