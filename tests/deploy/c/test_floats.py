"""Float and binary networks give timlet's bits at every layer, on the host and on a Cortex-M4."""

import numpy as np
import pytest

import timlet
from tests.deploy.c import firmware
from tests.deploy.c.firmware import M4, STRICT, assert_same_bytes, call, measure, predicted, run
from tests.deploy.c.float_networks import shaken, side_by_side
from tests.deploy.networks import in_int8
from tests.random_networks import NumpySine
from timlet import layers as L
from timlet.deploy.c.fitting import size
from timlet.deploy.c.table import EMITTERS
from timlet.deploy.packing import pack

MIXED = ["image"] * 4 + ["sequence"] * 4 + ["sound"] * 2 + ["binary"]


class Cubic(timlet.Cost, type="cubic_for_c"):
    pass


@pytest.mark.parametrize("seed", range(2))
def test_random_float_networks(seed, tmp_path):
    assert_same_bytes(*side_by_side(seed, MIXED), tmp_path)


def test_random_packed_networks(tmp_path):
    network, x = side_by_side(0, ["binary"] * 6)
    assert_same_bytes(pack(network), x, tmp_path)


def test_every_function_far_from_zero_and_among_the_denormals(tmp_path):
    functions = [L.ReLU(6), L.LeakyReLU(), L.Sigmoid(), L.Tanh(), L.HardSwish(), L.ELU(), L.Softplus(), L.Mish()]
    functions += [L.GELU(), L.GELU(True), L.Softmax(), L.LogSoftmax(), L.L2Norm(), L.LayerNorm(), L.LRN(), L.Binarize()]
    functions += [L.GroupNorm(4), L.InstanceNorm(), L.LSTM(20, True), L.GRU(20, True), L.RNN(20, True), L.Attention(2)]
    network = timlet.Network([L.Branches(*functions, join=L.Concat())], (10, 40), scaling="none")
    sizes = np.geomspace(1e-37, 1e12, 400)
    x = np.array([sizes, -sizes, np.linspace(-100, 100, 400), np.linspace(-14, -12, 400)], np.float32)
    assert_same_bytes(network, x.reshape(-1, 10, 40), tmp_path)


def test_long_sums_shared_weights_and_a_cost_of_ones_own(tmp_path):
    long = L.Dense(11), L.Dense(3, binary=True), L.GlobalAvgPool(), [L.AvgPool(30, 20, "same"), L.Flatten()]
    layers = [
        L.Branches(*long, join=L.Concat()),
        L.Dense(4),
        L.Dense(4, name="once"),
        L.Dense(4, weights_of="once"),
        Cubic(),
    ]
    random = np.random.default_rng(0)
    network = shaken(timlet.Network(layers, (40, 35, 3), target_scaling={"mean": 3, "std": 0.7}), random)
    assert_same_bytes(network, random.normal(size=(2, 40, 35, 3)), tmp_path)


def test_a_multiply_add_is_rounded_once_where_the_processor_has_none(tmp_path):
    """In double precision this sum lands just between two floats, and would go on to the wrong one."""
    odd = 1 + 2.0**-23
    network = timlet.Network([L.Rescale((1 - 2.0**-23) * 2.0**-24, odd)], (1,), scaling="none")
    timlet.export(network, tmp_path, to="c")
    assert run(tmp_path, np.array([[odd]]), "host").outputs == odd


def test_other_compiler_settings_give_the_same_bits_and_need_no_library(tmp_path, monkeypatch):
    network, x = side_by_side(2, ["image", "sequence", "sound", "binary"])
    timlet.export(network, tmp_path, to="c")
    call(["g++", "-x", "c++", *STRICT, "-fsyntax-only", "model.c"], tmp_path)
    without_unit = [M4[0], "-mcpu=cortex-m0", "-mthumb", "-Os"]
    for compiler in ([*M4, "-O0"], [*M4, "-O3", "-ffp-contract=fast"], without_unit):
        monkeypatch.setattr(firmware, "M4", compiler)
        np.testing.assert_array_equal(run(tmp_path, x, "m4", ()).outputs, predicted(network, x))
        call([*compiler, "-nostdlib", "-Wl,-e,model_predict", "model.o", "-lgcc"], tmp_path)


def test_the_self_test_finds_a_changed_weight(tmp_path):
    network = timlet.Network([L.Dense(3, name="first"), L.Tanh(), L.Dense(2)], (4,))
    network.parameters["first/weights"][0, 0] = 0.625
    timlet.export(network, tmp_path, to="c")
    (tmp_path / "model.c").write_text((tmp_path / "model.c").read_text().replace("6.25e-01f", "6.26e-01f"))
    assert run(tmp_path, np.zeros((1, 4)), "host").figures["self_test"] == 0


@pytest.mark.parametrize("kind", ["image", "sequence", "binary", "sound"])
def test_size_is_just_over_the_linked_firmwares(kind, tmp_path):
    network, x = side_by_side(0, [kind])
    network = (
        pack(network) if kind == "binary" else in_int8(network, x, scheme="tflite") if kind == "sound" else network
    )
    timlet.export(network, tmp_path, to="c")
    said, found = size(network), measure(tmp_path, x)
    assert found["ram"] <= said.ram <= 1.05 * found["ram"]
    assert found["flash"] <= said.flash <= 1.1 * found["flash"]


def test_a_float_recipe_counts_the_scaling_that_it_will_learn():
    layers, shape = [L.Conv1D(4, 3), L.GlobalAvgPool()], (200, 6)
    timlet.Network(layers, shape).save("untrained", level=1)
    trained = timlet.Network(layers, shape, scaling={"mean": [1, 2, 3, 4, 5, 6], "std": 2})
    said, found = size("untrained", quantized=False), size(trained)
    assert (said.ram, said.flash) == (found.ram, pytest.approx(found.flash + 8, abs=8))


def test_every_layer_of_timlets_own_has_c():
    kinds = [kind for kind in vars(L).values() if isinstance(kind, type) and getattr(kind, "type", "")]
    assert {kind.type for kind in kinds} - EMITTERS.keys() == {"conv1d", "flatten", "reshape", "unmask"}


def test_what_cant_be_written_is_named(tmp_path):
    with pytest.raises(timlet.TimletError, match=r"there is no C for wave \(numpy_sine\)"):
        timlet.export(timlet.Network([NumpySine(name="wave")], (3,)), tmp_path / "c", to="c")
    with pytest.raises(timlet.TimletError, match="softmax1: it has 9,000 channels"):
        timlet.export(timlet.Network([L.Softmax()], (9000,)), tmp_path / "c", to="c")
