import numpy as np
import pytest

import timlet
from tests.deploy.networks import SHAPES, binary_network, float_network, in_int8
from tests.deploy.reference_device import device_maps
from tests.kernels.widths import OTHER_WIDTHS, WIDEST_OTHER
from tests.random_networks import random_network
from tests.support import python, x86_only
from timlet import deploy
from timlet import layers as L
from timlet.layers.integer.int8 import Dequantize, Int8Add, Int8Input, Int8Multiply, Int8Slice
from timlet.layers.integer.int8_weighted import Int8Conv2D, Int8Dense


def assert_as_the_reference(network, x):
    maps = network.feature_maps(x)
    for name, expected in device_maps(network, x).items():
        assert maps[name].dtype == np.int8
        np.testing.assert_array_equal(maps[name], expected, name)


def test_random_networks_give_the_reference_integers_and_so_do_their_simulations():
    types = set()
    for seed in range(45):
        network, x, _ = random_network(np.random.default_rng(seed))
        np.testing.assert_allclose(deploy.fold(network).predict(x), network.predict(x), rtol=1e-3, atol=1e-4)
        if any(node.layer.type in ("lrn", "layer_norm", "softmax", "log_softmax") for node in network.nodes):
            with pytest.raises(timlet.TimletError, match=r"the layer \w+ \(\w+\) has no int8 form"):
                deploy.simulate(network, x, scheme="nnom")
            continue
        simulated = deploy.simulate(network, x[:8], scheme="nnom", per_channel=seed % 2).network
        frozen = deploy.freeze(simulated)
        assert_as_the_reference(frozen, x[:9] * 1.5)
        np.testing.assert_array_equal(frozen.predict(x), simulated.predict(x))
        types |= {node.layer.type for node in frozen.nodes}
    assert len(types) >= 15


@pytest.mark.parametrize("weight", [-128, 127])
def test_sums_beyond_what_float32_or_int16_holds_are_exact(weight):
    formats = {"input_dec": 0, "weights_dec": 0, "bias_dec": 0, "dec": -20}
    network = timlet.Network([Int8Input(dec=0), Int8Dense(19, **formats), Dequantize(-20)], (5001,), scaling=None)
    network.parameters["int8_dense1/weights"][...] = weight
    x = np.repeat([[-128], [127]], 5001, 1)
    assert abs(network.feature_maps(x)["int8_dense1"]).min() > 70
    assert_as_the_reference(network, x)


def test_adding_several_inputs():
    paths = [L.Conv2D(3, 1), L.Conv2D(3, 1), []]
    network = timlet.Network([L.Branches(*paths, join=L.Add())], (4, 5, 3), scaling=None)
    x = np.random.default_rng(0).normal(size=(300, 4, 5, 3))
    assert_as_the_reference(in_int8(network, x), x * 2)


@pytest.mark.parametrize("shift", [-12, -8, -1, 0, 1, 7, 15, 16, 20])
def test_every_product_at_any_shift(shift):
    halves = [Int8Slice(0, 1, dec=0, name="x"), Int8Slice(1, dec=0, name="gate", inputs=["int8_input1"])]
    product = Int8Multiply(input_dec=0, gate_dec=0, dec=-shift, inputs=["x", "gate"])
    network = timlet.Network([Int8Input(dec=0), *halves, product, Dequantize(0)], (256, 2), scaling=None)
    assert_as_the_reference(network, np.stack(np.mgrid[-128:128, -128:128], -1))


@pytest.mark.parametrize("name", SHAPES)
def test_any_batch_size_and_thread_count_give_the_same_bytes(name, quantised):
    network, x = quantised(name)[0], float_network(name, samples=300)[1]
    whole = network.predict(x)
    timlet.set_threads(1)
    assert np.concatenate([network.predict(part) for part in np.split(x, [1, 4, 23])]).tobytes() == whole.tobytes()


@x86_only
def test_another_vector_width_gives_the_same_bytes(quantised):
    cases = {"int8": quantised("ds_cnn"), "packed": binary_network(np.random.default_rng(0))}
    cases["packed"] = deploy.pack(cases["packed"][0]), cases["packed"][1]
    for name, (network, x) in cases.items():
        network.save(name)
        np.save(name, x)
    script = (
        f"import timlet, numpy\nfor n in {list(cases)}: print(timlet.load(n).predict(numpy.load(n + '.npy')).tolist())"
    )
    printed = python("-c", script, **OTHER_WIDTHS[WIDEST_OTHER])[0]
    assert printed.splitlines() == [str(net.predict(x).tolist()) for net, x in cases.values()]


def test_a_checkpoint_holds_integers_and_their_formats(quantised):
    network, x = quantised("resnet")
    stored = timlet.io.read(network.save("int8"))
    assert {values.dtype for values in stored.arrays.values()} == {np.dtype(np.int8)}
    assert all("dec" in table for table in stored.manifest["layer"] if table["type"].startswith("int8_"))
    assert timlet.load("int8").predict(x).tobytes() == network.predict(x).tobytes()


def test_weights_that_kernels_have_copied_are_read_only(quantised):
    network, x = quantised("lenet")
    network.predict(x)
    with pytest.raises(ValueError, match="read-only"):
        network.parameters["conv1/weights"][...] = 0


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Int8Conv2D(2, 1, input_dec=0, weights_dec=0, bias_dec=0, dec=1), "weights_dec - dec must be from 0 to 23"),
        (Int8Conv2D(2, 1, input_dec=0, weights_dec=0, bias_dec=1, dec=0), "weights_dec - bias_dec must be from 0"),
        (Int8Conv2D(2, 1, input_dec=0, weights_dec=(0, 0, 0), bias_dec=0, dec=0), "3 values, but there are 2 filters"),
        (Int8Add(inputs=["q", "q"], input_dec=0, dec=1), "input_dec - dec must be from 0"),
        (L.ReLU(), "takes float32 values, but q gives int8"),
    ],
)
def test_formats_that_no_device_has_are_refused(layer, message):
    with pytest.raises(timlet.TimletError, match=message):
        timlet.Network([Int8Input(dec=0, name="q"), layer, Dequantize(0)], (2, 2, 1))
