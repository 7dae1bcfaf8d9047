"""Exported files against TFLite Micro, and imported again."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.test_graphs import outputs, samples_for, siamese, two_of_each
from tests.interop.tflite.support import Micro, assert_every_tensor_is_equal, in_int8
from tests.random_networks import _Maker
from tests.support import ROOT, small_network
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


@pytest.mark.parametrize(
    "layer",
    [L.Softplus(), L.Mish(), L.L2Norm(), L.GroupNorm(2), L.InstanceNorm(), L.Resize((7, 3)), L.Resize(9, True)],
    ids=lambda layer: layer.type,
)
def test_more_float_layers(layer):
    network, random = timlet.Network([layer], (4, 5, 6), scaling=None), np.random.default_rng(0)
    for values in network.parameters.values():
        values[...] = random.normal(size=values.shape)
    x = random.normal(0, 5, (1, 4, 5, 6)).astype(np.float32)
    timlet.export(network, "m.tflite")
    np.testing.assert_allclose(Micro("m.tflite").run(x[0]), network.predict(x), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("is_int8", [False, True])
@pytest.mark.parametrize("make", [two_of_each, siamese])
def test_several_inputs_and_heads_go_out_and_come_back_by_name(make, is_int8):
    network = make()
    x = samples_for(network)
    network = in_int8(network, x) if is_int8 else network
    details = timlet.export(network, "m.tflite").details
    back, expected, error = timlet.import_model("m.tflite"), outputs(network, x), 0 if is_int8 else 1e-5
    assert [end.name for end in details.inputs] == list(back.inputs) == list(network.inputs)
    assert list(outputs(back, x)) == list(expected)
    on_device = Micro("m.tflite").run(*(values[0] for values in x.values()))
    for (head, values), first in zip(expected.items(), on_device, strict=True):
        np.testing.assert_allclose(first, values[0], atol=error, rtol=error)
        np.testing.assert_allclose(outputs(back, x)[head], values, atol=error, rtol=error)


def test_every_layer_that_cant_be_written_is_named():
    network = timlet.Network([L.LRN(name="first"), L.Binarize(name="second"), L.LRN(name="third")], (3, 3, 4))
    with pytest.raises(timlet.TimletError, match=r"lrn \(at first, third\); .* binarize \(at second\)"):
        timlet.export(network, "m.tflite")
    assert not Path("m.tflite").exists()


def test_each_scheme_is_sent_to_the_other_with_the_step_to_take(command):
    small_network().save("net")
    command("quantize net --data digits --calibrate 8 --out default")
    assert "again with --scheme nnom" in said(command("export default --to nnom --out weights.h", status=2))
    stored = ROOT / "tests" / "deploy" / "recorded" / "lenet"
    assert "again with --scheme tflite" in said(command(f"export {stored} --out m.tflite", status=2))


def said(printed):
    return " ".join(printed.err.split())


def test_the_report_gives_a_chosen_threshold():
    network = timlet.Network([L.Dense(1), L.SigmoidCost(threshold="f1", name="alarm")], (2,))
    network.storage.threshold("alarm")[0] = 0.125
    report = timlet.export(in_int8(network, np.eye(2)), "m.tflite").details
    assert "alarm says yes above a probability of 0.125." in str(report)
