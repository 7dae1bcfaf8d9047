"""Seeded float and binary networks. Each is several graphs side by side, so that one build tests many layers."""

import numpy as np

import timlet
from tests.random_networks import _Maker
from timlet import layers as L


class Maker(_Maker):
    def __init__(self, seed):
        super().__init__(np.random.default_rng(seed), dropout=True, batch_norm=True)

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def activation(self):
        plain = L.ReLU(), L.ReLU(1.5), L.LeakyReLU(0.1), L.Sigmoid(), L.Tanh(), L.HardSwish(), L.ELU(0.7), L.Softplus()
        return self.pick(*plain, L.Mish(), L.GELU(), L.GELU(approximate=True), L.Binarize(0.1, self.flag()))

    def same_shape(self, shape):
        norms = [L.L2Norm(), L.LogSoftmax(), L.InstanceNorm(), L.GroupNorm(1, beta=False), L.PositionEmbedding()]
        return self.pick(super().same_shape(shape), self.activation(), self.pick(*norms))

    def rearrangement(self, shape):
        size = tuple(self.number(2, 9) for _ in shape[1:])
        resize = L.Resize(size if len(size) == 2 else size[0], self.flag())
        gate = L.Branches([], [L.GlobalAvgPool(), L.Sigmoid()], join=L.Multiply())
        three = L.Branches([], self.activation(), self.activation(), join=L.Add())
        return self.pick(super().rearrangement(shape), resize, L.Slice(0, None, 2, axis=0), gate, three)

    def recurrent(self, sequences, streams=False):
        kind, ways = self.pick(L.RNN, L.LSTM, L.GRU, L.GRU), [{}, {"holds_output": True}]
        ways += [{"bidirectional": True}, {"reverse": True}] * (not streams)
        options = self.pick(*ways) | ({"reset_after": self.flag()} if kind is L.GRU else {})
        activation = self.pick("tanh", "tanh", "relu")
        return kind(self.number(1, 19), sequences, bias=self.flag(), activation=activation, **options)

    def features(self):
        framing = self.pick(4, 16, 25, 64, 100), self.number(3, 70)
        return self.pick(L.Spectrum(*framing, self.flag()), L.LogMel(*framing, 9), L.MFCC(*framing, 12, 5, low=90))

    def image(self):
        shape = input_shape = (*self.random.integers(5, 12, self.pick(1, 2, 2)).tolist(), self.pick(1, 3, 5, 16))
        layers = []
        while len(layers) < 5:
            try:
                shape = timlet.Network([*layers, layer := self.layer(shape)], input_shape).output_shape
            except timlet.TimletError:  # such as a norm of a single value
                continue
            layers.append(layer)
        return [layers, self.head()], input_shape

    def sequence(self):
        """Its samples are padded with zeros."""
        length = self.number(3, 40)
        ids = L.Embedding(11, self.number(2, 9), mask_zero=self.flag()), (length,)
        start, shape = self.pick(ids, (L.Masking(), (length, 3)), (L.Conv1D(4, 1), (length, 2)))
        attention = L.Attention(self.number(1, 3), self.flag(), self.number(1, 9), self.flag())
        body = [attention, self.recurrent(True), L.Conv1D(6, 3, padding="same"), L.PositionEmbedding(), L.LayerNorm()]
        body = [body[index] for index in self.random.permutation(4)[:3]]
        end = self.pick(self.recurrent(False), L.GlobalAvgPool(), L.GlobalMaxPool(), [L.Flatten(), L.Dense(3)])
        return [start, body, end, L.Dense(self.pick(3, 40))], shape

    def sound(self):
        body = L.Conv2D(5, 3, padding="same"), L.BatchNorm(), L.ReLU(), L.GlobalMaxPool(), L.Dense(4)
        return [self.features(), *body], self.pick((300,), (300, 1), (250, 2))

    def binary(self):
        def signs():
            return [L.BatchNorm(gamma=self.flag()), L.Binarize()]

        options = {"binary": True, "bias": self.flag()}
        first = L.Conv2D(self.pick(3, 8, 21), 3, **options)
        second = L.Conv2D(self.pick(5, 16, 40), 3, self.pick(1, 2), "same", pad_value=self.pick(0, 1, -1), **options)
        middle = self.pick([], L.MaxPool(2), L.DepthwiseConv2D(2, **options))
        dense = [self.pick([], L.Flatten()), L.Dense(13, **options), signs(), L.Dense(4, **options)]
        return [first, signs(), second, middle, signs(), dense], (self.number(7, 11), 8, self.pick(1, 3))


def shaken(network, random):
    """With arrays that all matter."""
    for name, record in network.storage.records.items():
        if record.values.dtype == np.float32 and not name.endswith("weights"):
            record.values[...] += random.uniform(-0.3, 0.3, record.values.shape)
    return network


def samples_for(network, random, count=3):
    """Sequences get shorter and shorter, and the last is nothing but padding."""
    found = {}
    for name, each in network.inputs.items():
        is_ids = each.dtype == "int32"
        x = random.integers(11, size=(count, *each.shape)) if is_ids else random.normal(size=(count, *each.shape))
        for number in range(count if len(each.shape) < 3 else 0):
            x[number, each.shape[0] * (count - 1 - number) // max(count - 1, 1) if number else len(x[0]) :] = 0
        found[name] = x.astype(each.dtype)
    return found


def side_by_side(seed, kinds):
    """A network with an input and a head for each of the kinds of graph, and samples for it."""
    maker, layers, inputs = Maker(seed), [], {}
    for number, kind in enumerate(kinds):
        body, shape = getattr(maker, kind)()
        first = timlet.Network(body, shape).nodes[0].layer
        is_ids, name = isinstance(first, L.Embedding), f"x{number}"
        scaling = "none" if is_ids else maker.pick("none", {"mean": 0.25, "std": 1.7})
        inputs[name] = {"shape": shape, "scaling": scaling}
        start = type(first)(**{**vars(first), "name": None, "inputs": [name]}) if is_ids or kind != "image" else None
        cost = maker.pick(L.SoftmaxCost, L.SigmoidCost, L.MeanSquaredError)(name=f"y{number}")
        layers += [start, body[1:], cost] if start else [L.Dropout(inputs=[name]), body, cost]
    network = shaken(timlet.Network(layers, inputs=inputs, seed=seed), maker.random)
    return network, samples_for(network, maker.random)
