import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.networks import SHAPES, float_network, in_int8
from tests.support import ROOT, assert_same_end, assert_same_files, small_network
from timlet import deploy
from timlet import layers as L
from timlet.cli import main
from timlet.deploy.equalising import equalise_weights
from timlet.deploy.folding import fold_input_scaling, without_input_scaling
from timlet.deploy.quantizing import quantize
from timlet.deploy.schemes.nnom import least_error_decs


@pytest.fixture(scope="module")
def trained(tmp_path_factory, digits):
    network = small_network()
    timlet.Trainer(network, timlet.Adam(0.01)).fit(digits, epochs=4, progress=False)
    return network.save(tmp_path_factory.mktemp("trained") / "float")


def run(capsys, *arguments):
    assert main([*map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("scheme", ["tflite", "nnom"])
@pytest.mark.parametrize("name", SHAPES)
def test_rewriting_keeps_the_function_and_int8_comes_close(name, scheme):
    network, x = float_network(name)
    folded, expected = deploy.fold(network), network.predict(x)
    assert not {"batch_norm", "dropout"} & {node.layer.type for node in folded.nodes}
    as_bytes = fold_input_scaling(folded, "input", timlet.Scaling(128, 128))
    for rewritten in (folded, equalise_weights(folded), as_bytes, without_input_scaling(folded, "input")):
        np.testing.assert_allclose(rewritten.predict(x), expected, atol=1e-4)
    assert abs(in_int8(network, x, scheme=scheme).predict(x) - expected).mean() < 0.03 * abs(expected).mean()


@pytest.mark.parametrize("name", ["resnet", "gated"])
def test_the_size_of_a_batch_changes_no_result(name, monkeypatch):
    network, x = float_network(name)
    whole = deploy.simulate(network, x)
    monkeypatch.setattr("timlet.deploy.calibration.batches", lambda samples, _: [slice(0, 19), slice(19, samples)])
    pieces = deploy.simulate(network, x)
    assert_same_files(whole.network.save("whole"), pieces.network.save("pieces"))
    assert [loss.error for loss in pieces.losses] == pytest.approx([loss.error for loss in whole.losses])


def test_calibrating_holds_no_float_feature_map_of_all_the_samples(monkeypatch):
    monkeypatch.setattr("timlet.deploy.values._VALUES_AT_ONCE", 1 << 20)
    network, peaks = timlet.Network([L.Conv2D(16, 1), L.GlobalAvgPool()], (16, 16, 1)), []
    x = np.random.default_rng(0).random((1500, 16, 16, 1), np.float32)
    deploy.simulate(network, x[:2])
    for samples in (500, 1500):
        tracemalloc.start()
        deploy.simulate(network, x[:samples])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 2 * 1000 * 16**3


def test_a_batch_norm_is_not_folded_into_a_layer_that_another_reads():
    layers = [L.Dense(4), L.Dropout(), L.Residual(L.BatchNorm())]
    network, x = timlet.Network(layers, (3,)), np.eye(3)
    network.parameters["batch_norm1/gamma"][...] = -3
    np.testing.assert_allclose(deploy.fold(network).predict(x), network.predict(x), atol=1e-5)


@pytest.mark.parametrize("padding", ["valid", "same"])
def test_the_scaling_of_bytes_is_folded_only_where_that_is_exact(padding):
    scaling = timlet.Scaling((100, 120, 90), (50, 60, 70))
    network = timlet.Network([L.Conv2D(4, 3, padding=padding)], (6, 6, 3), scaling=scaling)
    x = np.random.default_rng(0).integers(256, size=(50, 6, 6, 3), dtype=np.uint8)
    result = in_int8(network, x)
    if padding == "valid":
        np.testing.assert_array_equal(result.feature_maps(x)["int8_input"], x.astype(int) - 128)
    else:
        assert result.scaling == scaling
    assert abs(result.predict(x) - network.predict(x)).mean() < 0.02


def test_an_outlier_is_saturated_where_that_gives_less_error():
    values = np.r_[np.random.default_rng(0).uniform(-0.9, 0.9, 100_000), 1.1]
    assert least_error_decs(np.c_[values, values * 0.8, np.r_[values[100:], [60] * 100]]).tolist() == [7, 7, 1]


def test_equalising_rescues_channels_of_very_different_size():
    network = timlet.Network([L.Dense(8, bias=False), L.ReLU(), L.Dense(4)], (6,))
    sizes = np.logspace(0, 2.5, 8)
    network.parameters["dense1/weights"][...] *= sizes
    network.parameters["dense2/weights"][...] /= sizes[:, None]
    x = np.random.default_rng(0).normal(size=(200, 6))
    simulation = deploy.simulate(network, x)
    assert simulation.equalised
    assert abs(simulation.network.predict(x) - network.predict(x)).mean() < 0.02


def test_correcting_biases_takes_out_the_error_of_a_truncating_average():
    network = timlet.Network([L.AvgPool(2), L.Dense(1)], (8, 8, 1))
    network.parameters["dense1/weights"][...] = 1 / 4
    network.parameters["dense1/bias"][...] = -2
    x = np.random.default_rng(0).random((500, 8, 8, 1))
    simulation = deploy.simulate(network, x, scheme="nnom")
    assert simulation.corrected_biases
    assert abs((simulation.network.predict(x) - network.predict(x)).mean()) < 16 / 4 * 3 / 8 * 2.0**-7


def test_the_commands_take_an_int8_checkpoint(trained, digits, capsys):
    quantizing = "quantize", trained, "--data", "digits", "--scheme", "nnom"
    report = run(capsys, *quantizing, "--out", "int8")
    assert report["accuracy_before"] == timlet.evaluate(trained, digits)[1].accuracy
    assert report["accuracy_after"] == run(capsys, "eval", "int8", "--data", "digits")["accuracy"]
    assert report["accuracy_after"] >= report["accuracy_before"] - 0.01
    assert report["bytes_before"] == 4 * report["bytes_after"]
    assert {loss["layer"] for loss in report["losses"]} == {"int8_input", "conv1", "dense1"}

    run(capsys, "dump", "int8", "--data", "digits", "--out", "dump")
    dump = timlet.io.read("dump")
    logits = dump.arrays["dense1/feature_map"]
    assert logits.dtype == np.int8
    exponentials = np.exp(logits * 2.0 ** -dump.manifest["layer"][-2]["input_dec"])
    probabilities = timlet.load("int8").predict(digits.test.x[: len(logits)])
    np.testing.assert_allclose(probabilities, exponentials / exponentials.sum(1, keepdims=True), atol=1e-6)

    digits.test.x[:3].astype(np.uint8).tofile("frames.y")
    run(capsys, "frames", "int8", "--input", "frames.y", "--output", "out.bin")
    assert Path("out.bin").read_bytes() == logits[:3].tobytes()

    run(capsys, *quantizing, "--out", "again", "--threads", 1)
    assert_same_files("int8", "again")
    run(capsys, *quantizing, "--out", "finer", "--per-channel")
    assert main(["diff", "int8", "finer"]) == 1


def test_labels_are_optional(trained, digits, capsys):
    np.save("samples.npy", digits.train.x[:50])
    report = run(capsys, "quantize", trained, "--data", "samples.npy", "--out", "int8")
    assert (report["accuracy_after"], report["calibration_samples"]) == (None, 50)
    assert report["agreement"] > 0.95


def test_labels_of_another_task_are_left_aside(trained, digits, capsys):
    np.savez("other.npz", x=digits.train.x[:50], y=np.arange(50))
    report = run(capsys, "quantize", trained, "--data", "other.npz", "--out", "int8")
    assert (report["accuracy_after"], report["agreement"] > 0.95) == (None, True)


@pytest.mark.parametrize("scheme", ["tflite", "nnom"])
def test_black_and_white_inputs_are_not_saturated_but_brighter_ones_are(capsys, scheme):
    x = (np.random.default_rng(0).random((64, 6, 6, 1)) < 0.4).astype(np.float32) * 255
    network = timlet.Network([L.Conv2D(4, 3), L.Dense(3)], (6, 6, 1), scaling=timlet.Scaling(0, 255))
    in_int8(network, x, scheme=scheme).save("int8")
    for name, samples, expected in (("usual", x, False), ("bright", x * 3, True)):
        np.save(f"{name}.npy", samples)
        assert main(["dump", "int8", "--data", f"{name}.npy", "--out", name]) == 0
        capsys.readouterr()
        found = {(finding["kind"], finding["layer"]) for finding in run(capsys, "inspect", name)["findings"]}
        assert (("saturated", "int8_input") in found) == expected


def test_a_network_that_ends_in_logits_is_scored_too(trained, digits):
    logits = timlet.with_head(timlet.load(trained), [], after="dense1")
    scores = quantize(logits, digits).scores
    assert scores.accuracy_before == timlet.evaluate(trained, digits)[1].accuracy
    assert 0 < scores.output_error < 0.03
    with pytest.raises(timlet.TimletError, match="needs a cost layer"):
        quantize(logits, digits, epochs=1)


def test_fine_tuning_learns_in_int8_and_resumes_exactly(trained, digits):
    tuning = {"scheme": "nnom", "learning_rate": 0.003, "progress": False}
    plain, tuned = quantize(trained, "digits", scheme="nnom"), quantize(trained, "digits", "whole", epochs=3, **tuning)
    costs = [result.network.evaluate(digits.train.x, digits.train.y).cost for result in (plain, tuned)]
    assert costs[1] < 0.8 * costs[0]
    np.testing.assert_array_equal(timlet.load("whole-run").predict(digits.test.x), tuned.network.predict(digits.test.x))

    quantize(trained, "digits", "pieces", epochs=1, **tuning)
    quantize(trained, "digits", "pieces", epochs=2, **tuning)
    timlet.resume("pieces-run", epochs=3, progress=False)
    assert_same_end("whole-run", "pieces-run")
    quantize("pieces-run", out="pieces")
    assert_same_files("whole", "pieces")


def test_the_gradient_is_that_of_the_rounded_network_and_stops_at_saturation():
    network = timlet.Network([L.Dense(1), L.MeanSquaredError()], (2,), scaling=None, target_scaling="none")
    network.parameters["dense1/weights"][...] = [[0.7], [0.7]]
    network.parameters["dense1/bias"][...] = 0.1
    simulated = deploy.simulate(network, [[0.9, -0.9], [-0.9, 0.9], [0.3, 0.3]], scheme="nnom").network
    before, x = simulated.parameters["dense1/weights"].copy(), np.array([[0.3, -0.2], [0.9, 0.9]])
    error, rounded_x = simulated.predict(x)[0] - 0.5, np.rint(x[0] * 128) / 128
    timlet.Trainer(simulated, timlet.SGD(0.1), 2).step(x, [[0.5], [0.5]])
    np.testing.assert_allclose((before - simulated.parameters["dense1/weights"]).ravel(), 0.1 * error * rounded_x, 1e-4)


def test_bad_requests_get_one_message(trained, capsys):
    quantize(trained, "digits", "int8")
    for arguments, message in [
        ([trained, "--out", "x"], "say what to calibrate on"),
        ([trained, "--out", trained, "--data", "digits"], "won't write over"),
        ([trained, "--out", "x", "--data", "digits", "--calibrate", 0], "must be a whole number from 1"),
        ([trained, "--out", "x", "--data", "digits", "--run", "r"], "say for how many epochs"),
        (["int8", "--out", "x", "--data", "digits"], "quantised already"),
    ]:
        assert main(["quantize", *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err
    assert not Path("x").exists()


def test_lenet_loses_at_most_a_point(fashion_mnist):
    network, data = timlet.load(ROOT / "examples" / "lenet.toml"), timlet.datasets.load(fashion_mnist)
    timlet.Trainer(network, timlet.Adam()).fit(data.train.x[:20000], data.train.y[:20000], epochs=1, progress=False)
    scores = quantize(network, data).scores
    assert scores.samples == 10000
    assert scores.accuracy_after >= scores.accuracy_before - 0.01 > 0.75


@pytest.mark.parametrize(
    ("model", "scale", "data", "samples"),
    [("pretrainedResnet", 1, "cifar10_test_100.csv", 100), ("mnist_dw", 1 / 255, "t10k-images-idx3-ubyte.gz", 10000)],
)
def test_real_models_lose_at_most_two_points(model, scale, data, samples, real_files):
    network = timlet.import_model(real_files / "keras" / f"{model}.h5", scale=scale)
    source = timlet.datasets.DataSettings(str(real_files / "data" / data), **({"label": 0} if samples == 100 else {}))
    scores = quantize(network, source, samples=300).scores
    assert scores.samples == samples
    assert round(scores.accuracy_before - scores.accuracy_after, 6) <= 0.02 < scores.accuracy_before - 0.85


def test_an_offset_of_the_targets_hides_no_error():
    x = np.random.default_rng(0).normal(size=(64, 4)).astype(np.float32)

    def error(offset):
        network = timlet.Network([L.Dense(2), L.MeanSquaredError()], (4,), target_scaling=timlet.Scaling(offset, 100))
        return quantize(network, timlet.datasets.Dataset((x, None))).scores.output_error

    assert error(50_000) == pytest.approx(error(0), rel=0.01)
