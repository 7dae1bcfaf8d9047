"""`compare` for TFLite's scheme: a file that it runs, and a device's tensors with zero points."""

import json
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.networks import float_network, in_int8, unsettle
from tests.deploy.test_compare import compared, dumped
from timlet import layers as L
from timlet.cli import main
from timlet.deploy.folding import fold, fold_input_scaling


@pytest.fixture(scope="module")
def resnet():
    network, x = float_network("resnet", samples=68)
    with pytest.MonkeyPatch.context() as patch:  # as TFLite's converter, which leaves the channels as they are
        patch.setattr("timlet.deploy.simulation.equalise_outputs", lambda folded, shares: (folded, {}))
        return network, in_int8(network, x[4:], scheme="tflite"), x[:4]


def exported(network, name="m.tflite"):
    return timlet.export(network, name, force=True).path


def verdicts(result):
    return {match.verdict for match in result.layers}


def changed(int8, layer, settings=(), **changes):
    """A copy with other settings for a layer, or with functions applied to its arrays."""
    snapshot = int8.snapshot()
    next(table for table in snapshot.manifest["layer"] if table["name"] == layer).update(settings)
    network = timlet.load(snapshot)
    for slot, change in changes.items():
        values = network.parameters[f"{layer}/{slot}"]
        values[...] = change(values.copy())
    return network


@pytest.mark.parametrize("name", ["lenet", "resnet", "ds_cnn", "gated"])
def test_our_own_files_are_healthy(name):
    network, x = float_network(name, samples=68)
    int8, dump = in_int8(network, x[4:], scheme="tflite"), dumped(network, x[:4])
    for source, file in ((dump, int8), (dump, network), (dumped(int8, x[:4], "dump8"), int8)):
        result = timlet.compare(source, exported(file))
        assert result.first_layer is None
        weighted = {node.name for node in network.nodes if "weights" in node.spec.parameters}
        assert weighted <= {match.layer for match in result.layers}


@pytest.mark.parametrize("layer", [L.LSTM(6), L.GRU(6)], ids=["lstm", "gru"])
def test_a_layer_that_became_many_operators_is_healthy(layer):
    random = np.random.default_rng(0)
    network = unsettle(timlet.Network([layer, L.Dense(3), L.SoftmaxCost()], (4, 3), scaling=None), random)
    x = random.normal(size=(68, 4, 3)).astype(np.float32)
    result = timlet.compare(dumped(network, x[:4]), exported(in_int8(network, x[4:], scheme="tflite")))
    assert (result.first_layer, result.layers[-2].layer) == (None, "dense1")


@pytest.mark.parametrize(
    ("model", "file", "blocks"),
    [
        ("pretrainedResnet", "pretrainedResnet_quant", 16),
        ("pretrainedResnet", "pretrainedResnet", 16),
        ("ad01", "ad01_int8", 11),
    ],
)
def test_the_converters_files_are_healthy(model, file, blocks, real_files):
    if model == "ad01":
        x = np.fromfile(real_files / "data" / "normal_id_01_00000000_hist_librosa.bin", "f4")[:2560].reshape(4, 640)
    else:
        x = np.loadtxt(real_files / "data" / "cifar10_test_100.csv", delimiter=",", max_rows=4)[:, 1:].reshape(
            4, 32, 32, 3
        )
    dump = dumped(timlet.import_model(real_files / "keras" / f"{model}.h5"), x)
    result = timlet.compare(dump, real_files / "tflite" / f"{file}.tflite")
    assert (result.first_layer, len(result.layers)) == (None, blocks)


@pytest.mark.parametrize("layer", ["conv1", "conv4"])
@pytest.mark.parametrize(
    ("cause", "changes"),
    [
        ("missing_bias", {"bias": np.zeros_like}),
        ("transposed_weights", {"weights": lambda weights: weights[::-1, ::-1]}),
        ("rgb_bgr", {"weights": lambda weights: weights[:, :, ::-1]}),
        ("wrong_scale", {"weight_scales": lambda scales: scales / 2}),
        ("unknown", {"weights": lambda weights: np.random.default_rng(0).permuted(weights)}),
    ],
)
def test_a_fault_in_a_file_is_named(resnet, layer, cause, changes):
    network, int8, x = resnet
    result = timlet.compare(dumped(network, x), exported(changed(int8, layer, **changes)))
    assert (result.first_layer, result.cause) == (layer, cause)


def test_a_fault_is_found_among_equalised_channels():
    network, x = float_network("resnet", samples=68)
    int8, dump = in_int8(network, x[4:], scheme="tflite"), dumped(network, x[:4])
    for layer in ("conv1", "conv2", "conv4"):
        flipped = timlet.compare(dump, changed(int8, layer, weights=lambda weights: weights[::-1, ::-1]))
        unbiased = timlet.compare(dump, changed(int8, layer, bias=np.zeros_like))
        assert (flipped.first_layer, unbiased.first_layer) == (layer, layer)
        assert (flipped.cause in ("transposed_weights", "unknown"), unbiased.cause) == (True, "missing_bias")


def test_other_padding_in_a_file_is_named(resnet):
    network, int8, x = resnet
    result = timlet.compare(dumped(network, x), exported(changed(int8, "conv4", {"padding": [1, 0, 1, 0]})))
    assert (result.first_layer, result.cause) == ("conv4", "spatial_shift")
    assert "fault" not in {match.verdict for match in result.layers if match.layer != "conv4"}


@pytest.mark.parametrize(
    ("cause", "calibrated_on"),
    [("saturation", lambda x: x / 8), ("zero_point", lambda x: x + 3), ("wrong_scale", lambda x: x * 200)],
)
def test_a_file_that_was_calibrated_on_other_data_is_named(cause, calibrated_on):
    network = timlet.Network([L.Conv2D(4, 3), L.ReLU(), L.Dense(3)], (6, 6, 1), scaling=None)
    x = np.random.default_rng(0).uniform(-3, 3, (64, 6, 6, 1)).astype(np.float32)
    result = timlet.compare(dumped(network, x[:4]), exported(in_int8(network, calibrated_on(x), scheme="tflite")))
    assert (result.first_layer, result.cause) == ("input", cause)


def test_the_command_takes_a_file_and_refuses_one_of_another_network(resnet, capsys):
    network, int8, x = resnet
    dumped(network, x)
    assert main(["compare", "dump", str(exported(int8))]) == 0
    assert "The model agrees but for rounding noise" in capsys.readouterr().out
    assert main(["compare", "dump", str(exported(changed(int8, "conv3", bias=np.zeros_like))), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["cause"] == "missing_bias"
    Path("cut.tflite").write_bytes(Path("m.tflite").read_bytes()[:900])
    for file, message in [
        (exported(float_network("lenet")[0], "lenet.tflite"), "but the dump's samples have 10"),
        (exported(timlet.Network([L.Dense(5)], x.shape[1:]), "dense.tflite"), "is it a conversion of this network?"),
        ("cut.tflite", "damaged"),
    ]:
        assert main(["compare", "dump", str(file)]) == 2
        assert message in capsys.readouterr().err


def dense_on_a_device(layer, arrays, x, mistake):
    """FULLY_CONNECTED in float64, which rounds once."""
    (scale, zero), output = layer.input_formats[0], layer.format
    given = x.astype(int) - (0 if mistake == "input" else zero)
    steps = (given @ arrays["weights"] + arrays["bias"]) * (
        scale * arrays["weight_scales"].astype(float) / output.scale
    )
    steps = np.rint(steps) + (0 if mistake == "output" else output.zero_point)
    return steps.clip(0 if mistake == "clamp" else layer.limits[0], 127).astype(np.int8)


@pytest.mark.parametrize(
    ("mistake", "cause"), [("input", "zero_point"), ("output", "zero_point"), ("clamp", "saturation"), ("", "rounding")]
)
def test_a_devices_mistakes_with_zero_points_are_named(mistake, cause):
    network = timlet.Network([L.Dense(4000), L.ReLU()], (3,), scaling=None)
    x = np.random.default_rng(0).uniform(-1, 3, (8, 3)).astype(np.float32)
    int8 = in_int8(network, x, scheme="tflite")
    maps, node = int8.feature_maps(x), next(node for node in int8.nodes if node.name == "dense1")
    arrays = {slot: int8.parameters[f"dense1/{slot}"] for slot in ("weights", "bias", "weight_scales")}
    dump, files = dumped(int8, x), {name: maps[name] for name in ("int8_input", "dense1")}
    assert verdicts(compared(dump, files)) == {"same"}
    result = compared(dump, files | {"dense1": dense_on_a_device(node.layer, arrays, maps["int8_input"], mistake)})
    assert (result.first_layer, result.cause) == ("dense1", cause)


def test_integers_with_zero_points_are_noise_to_a_float_dump():
    network, x = float_network("lenet", samples=4)
    files = {}
    for name, values in network.feature_maps(x, ["conv1", "max_pool1", "conv2", "relu1"]).items():
        files[name] = (np.rint((values - values.min()) / np.ptp(values) * 255) - 128).astype(np.int8)
    assert verdicts(compared(dumped(network, x), files)) == {"noise"}


def test_two_causes_that_fit_as_well_are_not_chosen_between():
    network = timlet.Network([L.Dense(40)], (2,), scaling=None)
    network.parameters["dense1/weights"][...] = [[1], [0]]
    bias = network.parameters["dense1/bias"][...] = np.random.default_rng(0).normal(1, 0.1, 40)
    x = np.float32([[1, 0]])
    between = (1 + (1 + bias) / 2) / 2  # of leaving the bias out, and halving the output
    result = compared(dumped(network, x), {"dense1": np.float32([between])}, ".npy")
    assert (result.first_layer, result.cause) == ("dense1", "unknown")


@pytest.mark.parametrize("is_scaled_alike", [True, False])
def test_a_file_that_scales_its_input_is_given_the_raw_samples(is_scaled_alike):
    """As that of a table does, where `quantize` may also give each column another scale."""
    random, mean, std = np.random.default_rng(0), (101_325, 20, 0.5), (30, 5, 0.01)
    layers = [L.Dense(8), L.ReLU(), L.Dense(2)]
    network = unsettle(timlet.Network(layers, (3,), scaling=timlet.Scaling(mean, std)), random)
    x = (mean + random.normal(size=(208, 3)) * std * (1, 1, 0.3)).astype(np.float32)
    other = fold_input_scaling(fold(network), "input", timlet.Scaling(mean, (30, 5, 0.003)))
    start = network if is_scaled_alike else other
    int8, dump = in_int8(start, x, scheme="tflite"), dumped(network, x[:8])
    assert (int8.scaling == network.scaling) == is_scaled_alike
    healthy = timlet.compare(dump, exported(int8))
    assert healthy.first_layer is None
    assert max(match.error for match in healthy.layers) < 0.05
    faulty = timlet.compare(dump, exported(changed(int8, "dense1", weights=np.negative)))
    assert faulty.first_layer == "dense1"
