import numpy as np
import pytest

import timlet
from tests.deploy.networks import binary_network
from tests.support import ROOT
from timlet import deploy
from timlet import layers as L
from timlet.deploy.quantizing import quantize


@pytest.mark.parametrize("pad_value", [1.0, 0.0, -1.0])
@pytest.mark.parametrize("channels", [(5, 40), (32, 64), (33, 7), (72, 97)])
def test_every_bit_and_sum_is_the_float_networks_with_ties_and_any_gamma(channels, pad_value):
    network, x = binary_network(np.random.default_rng(channels), channels, pad_value)
    packed = timlet.load(deploy.pack(network).save("packed"))
    floats, maps = network.feature_maps(x), packed.feature_maps(x)
    assert (floats["batch_norm2"] == 0).any()
    assert [node.layer.type for node in packed.nodes].count("pack_bits") == 3
    for name in ("binarize1", "binarize2", "binarize3"):
        np.testing.assert_array_equal(maps[name], np.packbits(floats[name] > 0, -1, "little"))
    for name in ("conv1", "conv2", "dense1", "dense2", "softmax_cost1"):
        np.testing.assert_array_equal(maps[name], floats[name])


@pytest.mark.parametrize("between", [L.MaxPool(2, 1), L.DepthwiseConv2D(2, binary=True)])
def test_signs_that_other_layers_read_stay_floats(between):
    network, x = binary_network(np.random.default_rng(1), between=[between])
    packed = deploy.pack(network)
    assert packed.feature_maps(x)["binarize1"].dtype == np.float32
    np.testing.assert_array_equal(packed.predict(x), network.predict(x))


def test_the_threshold_and_the_mask_are_mkl_dnns():
    layers = [L.BatchNorm(epsilon=1), L.Binarize(name="sign"), L.Dense(2, binary=True)]
    network = timlet.Network(layers, (2,), scaling=None)
    for slot, values in {"mean": 3, "variance": 3, "gamma": [2, -2], "beta": 1}.items():
        network.parameters[f"batch_norm1/{slot}"][...] = values
    packed = deploy.pack(network)
    np.testing.assert_allclose(packed.parameters["sign/threshold"], [2, 4], rtol=1e-6)
    assert packed.parameters["sign/mask"].tolist() == [0xFFFFFFFF, 0]
    assert packed.feature_maps([[2, 4], [2.1, 3.9], [np.nan, np.nan]])["sign"].ravel().tolist() == [0b00, 0b11, 0b10]


def test_larqs_network_keeps_every_class_at_a_32nd_of_the_size(fashion_mnist):
    network, data = timlet.load(ROOT / "examples" / "binary.toml"), timlet.datasets.load(fashion_mnist)
    timlet.Trainer(network, timlet.Adam(0.01)).fit(data.train.x[:3200], data.train.y[:3200], epochs=1, progress=False)
    result = quantize(network, data, "packed")
    assert (result.kind, result.scores.samples, result.scores.agreement) == ("packed", 10000, 1)
    assert result.scores.accuracy_after > 0.5
    for name, values in timlet.io.read("packed").arrays.items():
        assert not name.endswith("/weights") or 32 * values.nbytes == network.parameters[name].nbytes
