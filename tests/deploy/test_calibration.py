import numpy as np
import pandas as pd
import pytest

import timlet
from tests.deploy.networks import SHAPES, float_network, in_int8
from timlet import deploy
from timlet import layers as L
from timlet.cli import main
from timlet.codec.codec import Batch
from timlet.datasets import Dataset
from timlet.deploy.calibration import Calibration
from timlet.deploy.equalising import equalise_outputs
from timlet.deploy.sampling import calibration_samples
from timlet.deploy.schemes import scheme_named

SCHEMES = pytest.mark.parametrize("scheme", ["tflite", "nnom"])


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def trained(layers, data, epochs):
    network = timlet.Network([*layers, L.SoftmaxCost()], data.train.x.shape[1:])
    timlet.Trainer(network, timlet.Adam(0.01)).fit(data, epochs=epochs, progress=False)
    return network


@pytest.fixture(scope="module")
def rare():
    """Two classes in a thousand samples have far larger readings than the others."""
    random = np.random.default_rng(1)

    def samples(count):
        y = random.choice(4, count, p=[0.6, 0.396, 0.002, 0.002])
        spread, level = np.array([0.1, 0.1, 0.3, 0.3])[y, None], np.array([0.2, 0.6, 3, 8])[y, None]
        return (random.normal(0, 1, (count, 6)) * spread + level * [1, 1, 1, 0, 0, 0]).astype(np.float32), y

    data = Dataset(samples(20000), test=samples(20000))
    return trained([L.Dense(16), L.ReLU(), L.Dense(4)], data, 8), data


@SCHEMES
@pytest.mark.parametrize("has_labels", [True, False])
def test_a_rare_class_keeps_its_recall(rare, has_labels, scheme):
    network, data = rare
    result = timlet.quantize(network, data if has_labels else Dataset((data.train.x, None)), samples=64, scheme=scheme)
    assert result.wild_samples == 0
    assert (result.network.predict(data.test.x[data.test.y == 3]).argmax(1) == 3).mean() > 0.9


def test_every_class_has_its_share_of_the_samples(rare):
    network, data = rare
    x = calibration_samples(network, network.codec.batch(data.train.x, data.train.y), 80)["input"]
    assert len(np.unique(x, axis=0)) == 80
    assert (x[:, 0] > 6).sum() >= 10


def test_the_report_names_a_class_that_calibration_could_not_see(rare, capsys):
    network, data = rare
    usual = data.train.y < 2
    np.savez(
        "data.npz", x_train=data.train.x[usual], y_train=data.train.y[usual], x_test=data.test.x, y_test=data.test.y
    )
    assert main(["quantize", str(network.save("float")), "--data", "data.npz", "--out", "int8"]) == 0
    recall = (timlet.load("int8").predict(data.test.x[data.test.y == 3]).argmax(1) == 3).mean()
    line = next(line for line in capsys.readouterr().out.splitlines() if "the worst class" in line)
    assert recall < 0.5
    assert line.startswith(f"  the worst class is 3 ({(data.test.y == 3).sum()} samples)")
    assert line.endswith(f"{recall:.4f} after")


@SCHEMES
@pytest.mark.parametrize("code", [65535, -9999])
def test_a_sensors_error_codes_do_not_set_the_ranges(code, scheme):
    random, y = np.random.default_rng(0), np.arange(1500) % 3
    table = pd.DataFrame({"mm": random.normal(200 + 60 * y, 10).round(), "celsius": random.normal(21, 1, 1500)})
    table.loc[[100, 500, 900], "mm"] = code
    x = table.to_numpy(np.float32)
    network = timlet.Network(
        [L.Dense(3), L.SoftmaxCost()], (2,), scaling=timlet.Scaling(tuple(x.mean(0)), tuple(x.std(0)))
    )
    slopes = np.array([-1, 0, 1]) / 3
    network.parameters["dense1/weights"][...] = [slopes * x.std(0)[0], [0.1, 0, -0.1]]
    network.parameters["dense1/bias"][...] = slopes * (x.mean(0)[0] - 260) - [10, 0, 10]
    result = timlet.quantize(network, Dataset((x, y)), samples=1500, scheme=scheme)
    assert result.wild_samples == 3
    assert result.scores.accuracy_after > result.scores.accuracy_before - 0.01 > 0.98


def test_where_int8_loses_much_a_narrow_column_gets_a_scale_of_its_own():
    x = np.random.default_rng(0).normal(size=(600, 2)).astype(np.float32) * np.float32([1000, 1])
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], (2,), scaling=None)
    network.parameters["dense1/weights"][...] = [[0, 0], [-9, 9]]
    y = (x[:, 1] > 0).astype(int)
    assert deploy.freeze(deploy.simulate(network, x).network).evaluate(x, y).accuracy < 0.7
    assert timlet.quantize(network, Dataset((x, y))).scores.accuracy_after > 0.98


@pytest.mark.parametrize("name", [*SHAPES, "capped"])
def test_equalising_outputs_keeps_the_function(name):
    if name == "capped":
        shared = L.Branches(L.ReLU(6), [], join=L.Add())
        layers = [L.Conv2D(8, 1), L.ReLU(6), L.DepthwiseConv2D(3), shared, L.Conv2D(5, 1), L.ReLU(6), L.Dense(3)]
        network, x = (
            timlet.Network(layers, (5, 5, 2), scaling=None),
            np.random.default_rng(0).normal(0, 4, (40, 5, 5, 2)),
        )
    else:
        network, x = float_network(name)
    folded = deploy.fold(network)
    calibration = Calibration(folded, Batch(input=x.astype(np.float32)), scheme_named("tflite"), len(x))
    even, factors = equalise_outputs(folded, calibration.channel_shares())
    np.testing.assert_allclose(even.predict(x), network.predict(x), atol=1e-4)
    assert name in ("signal", "gated", "capped") or max(each.max() for each in factors.values()) > 1.1


def test_narrow_channels_survive_a_relu6_and_a_depthwise_layer():
    layers = [L.Conv2D(8, 1, bias=False), L.ReLU(6), L.DepthwiseConv2D(3), L.ReLU(6), L.Conv2D(4, 1)]
    network, sizes = timlet.Network(layers, (8, 8, 3), scaling=None), np.logspace(-2.5, 0, 8)
    network.parameters["conv1/weights"][...] *= sizes
    network.parameters["depthwise1/weights"][...] /= sizes[:, None]
    x, other = np.random.default_rng(0).normal(size=(2, 64, 8, 8, 3))
    assert relative_error(in_int8(network, x, scheme="tflite").predict(other), network.predict(other)) < 0.04


@pytest.mark.parametrize("layer", [L.Dense(8), L.Conv2D(8, 3, 2, "same", dilation=1), L.DepthwiseConv2D(5, dilation=2)])
def test_fitted_weights_err_less_than_the_nearest_ones(layer):
    random = np.random.default_rng(0)
    x, other = random.normal(size=(2, 256, 1, 1, 3)) + random.normal(0, 0.05, (2, 256, 9, 9, 3))  # smooth images
    network = timlet.Network([layer], (9, 9, 3), scaling=None)
    name, exact = network.nodes[0].name, network.predict(other)
    weights, int8 = network.parameters[f"{name}/weights"], in_int8(network, x, scheme="tflite").parameters
    scales, errors = int8[f"{name}/weight_scales"], []
    for steps in (np.rint(weights.reshape(-1, len(scales)) / scales), int8[f"{name}/weights"]):
        weights[...] = (steps.reshape(-1, len(scales)) * scales).reshape(weights.shape)
        errors.append(relative_error(network.predict(other), exact))
    assert errors[1] < 0.6 * errors[0]


def test_logits_far_below_the_best_take_up_no_range():
    network = timlet.Network([L.Dense(12), L.SoftmaxCost()], (12,), scaling=None)
    network.parameters["dense1/weights"][...] = np.diag([2] * 10 + [0, 0])
    network.parameters["dense1/bias"][-2:] = -60
    x = np.random.default_rng(0).normal(size=(200, 12))
    assert relative_error(in_int8(network, x, scheme="tflite").predict(x), network.predict(x)) < 0.04


def test_fine_tuning_that_does_harm_is_not_kept(digits, caplog):
    network = trained([L.Dense(16), L.ReLU(), L.Dense(10)], digits, 3)
    plain, tuned = timlet.quantize(network, digits), timlet.quantize(network, digits, epochs=1, learning_rate=1.0)
    assert (tuned.fine_tuned, tuned.scores) == (False, plain.scores)
    np.testing.assert_array_equal(tuned.network.predict(digits.test.x), plain.network.predict(digits.test.x))
    assert "kept as it was calibrated" in caplog.text


def test_an_untrained_network_whose_values_dwindle_loses_no_more_than_another():
    layers = [[L.DepthwiseConv2D(3, padding="same"), L.ReLU(6), L.Conv2D(32, 1), L.ReLU(6)] for _ in range(26)]
    network = timlet.Network([L.Conv2D(32, 1), *layers, L.GlobalAvgPool()], (6, 6, 3), scaling=None)
    x = np.random.default_rng(0).normal(size=(32, 6, 6, 3))
    assert 0 < np.abs(network.predict(x)).max() < 1e-8
    assert relative_error(in_int8(network, x, scheme="tflite").predict(x), network.predict(x)) < 0.1
