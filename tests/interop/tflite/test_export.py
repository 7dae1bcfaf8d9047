"""Exported files against TFLite Micro, and imported again."""

from dataclasses import replace

import numpy as np
import pytest

import timlet
from tests.interop.tflite.support import Micro, assert_every_tensor_is_equal, in_int8
from tests.random_networks import _Maker
from timlet import layers as L


class Maker(_Maker):
    def same_shape(self, shape):
        choices = [L.ReLU(), L.ReLU(), L.ReLU(6), L.ReLU(1.5), L.LeakyReLU(0.1), L.LeakyReLU(-0.5), L.Sigmoid()]
        choices += [L.Tanh(), L.HardSwish(), L.Rescale(2, -1), L.ELU(), L.ELU(0.5), L.GELU(), L.GELU(True)]
        choices += [
            L.BatchNorm(),
            L.Dropout(0.25),
            *[L.LayerNorm(0.1, gamma=self.flag()), L.Softmax()] * (shape[-1] > 2),
        ]
        return self.pick(*choices)

    def block(self, shape):
        gate = [L.GlobalAvgPool(), L.Dense(shape[-1]), L.Sigmoid()]
        terms = [self.same_shape(shape), self.same_shape(shape), []]
        return self.pick(
            super().block(shape),
            super().block(shape),
            L.Branches([], self.pick(gate, self.same_shape(shape)), join=L.Multiply()),
            L.Branches(*terms, join=self.pick(L.Add(), L.Concat(axis=0))),
        )

    def pool(self, shape):
        layer = super().pool(shape)
        if isinstance(layer, L.AvgPool):  # each window's middle must lie in the image
            return replace(
                layer, padding=self.pick("valid", "same", tuple((np.repeat(layer.size, 2) - 1) // 2)), ceil_mode=False
            )
        return layer

    def rearrangement(self, shape):
        return self.pick(super().rearrangement(shape), L.Slice(shape[0] // 3, None, self.pick(1, 2), axis=0))


def random_network(seed):
    maker = Maker(random := np.random.default_rng(seed), dropout=True, batch_norm=True)
    shape = input_shape = (*random.integers(4, 10, maker.pick(1, 2, 2)).tolist(), maker.pick(1, 3, 5, 19))
    layers = []
    for _ in range(random.integers(2, 6)):
        layers.append([maker.layer(shape), maker.pick([], [], L.ReLU())])
        shape = timlet.Network(layers, input_shape).output_shape
    last = maker.pick(L.SoftmaxCost(), L.SoftmaxCost(), L.SigmoidCost(), L.MeanSquaredError(), L.Softmax(), [])
    mean, std = maker.pick((0, 1), (0, 1), (1, 2), (50, 2))
    network = timlet.Network([layers, maker.head(), last], input_shape, scaling=timlet.Scaling(mean, std), seed=seed)
    for name, values in network.parameters.items():
        values[...] = values * random.uniform(0.5, 3) + random.uniform(0, 0.2, values.shape) * ("weights" not in name)
    return network, (random.standard_normal((6, *input_shape)) * std + mean).astype(np.float32)


@pytest.mark.parametrize("seed", range(200))
def test_every_int8_tensor_is_tflite_micros(seed, tmp_path):
    network, x = random_network(seed)
    quantised = in_int8(network, x[:4])  # the other samples saturate
    assert_every_tensor_is_equal(quantised, x, tmp_path / "m.tflite")


@pytest.mark.parametrize("seed", range(200, 260))
def test_a_float_file_gives_what_predict_does(seed, tmp_path):
    network, x = random_network(seed)
    timlet.export(network, tmp_path / "m.tflite")
    micro = Micro(tmp_path / "m.tflite")
    np.testing.assert_allclose([micro.run(sample)[0] for sample in x], network.predict(x), rtol=1e-4, atol=1e-4)
