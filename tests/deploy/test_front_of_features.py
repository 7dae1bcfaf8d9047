from pathlib import Path

import numpy as np
import pytest

import timlet
from timlet import layers as L
from timlet.datasets import Dataset

Y = np.arange(64) % 2
X = (np.sin(np.outer(1 + Y, np.arange(300))) + np.random.default_rng(0).normal(size=(64, 300))).astype(np.float32)


@pytest.fixture(scope="module", params=[[], [L.BatchNorm()]], ids=["plain", "normalised"])
def trained(request):
    front = [L.MFCC(32, 16, 8, 5), L.SpecAugment(2, 1), request.param]
    body = [L.Conv2D(4, 3, padding="same"), L.ReLU(), L.GlobalAvgPool(), L.Dense(2), L.SoftmaxCost()]
    network = timlet.Network([front, body], (300, 1), sample_rate=2000, classes=["low", "high"])
    timlet.Trainer(network, timlet.Adam(0.03), 16).fit(X, Y, epochs=8, progress=False)
    return network


def features_of(network):
    return network.feature_maps(X, "mfcc1")["mfcc1"]


@pytest.mark.parametrize("scheme", ["tflite", "nnom"])
def test_the_features_stay_in_float_in_front_of_int8(trained, scheme):
    timlet.quantize(trained, Dataset((X, Y)), "int8", scheme=scheme)
    int8 = timlet.load("int8")
    assert (int8.nodes[0].layer, int8.classes) == (trained.nodes[0].layer, ["low", "high"])
    assert (features_of(int8) == features_of(trained)).all()
    assert int8.feature_maps(X, "conv1")["conv1"].dtype == np.int8
    assert np.abs(int8.predict(X) - trained.predict(X)).max() < 0.1


def test_fine_tuning_goes_through_the_features(trained):
    result = timlet.quantize(trained, Dataset((X, Y)), epochs=1, progress=False)
    assert result.scores.agreement > 0.95


@pytest.mark.parametrize("is_int8", [False, True])
def test_a_tflite_file_takes_the_features(trained, is_int8, caplog):
    network = timlet.quantize(trained, Dataset((X, Y))).network if is_int8 else trained
    timlet.export(network, "model.tflite")
    assert "takes the 17x5x1 of mfcc1" in caplog.text
    imported = timlet.import_model("model.tflite")
    np.testing.assert_allclose(imported.predict(features_of(network)), network.predict(X), atol=1e-5)


def test_a_header_for_nnom_takes_the_features(trained):
    timlet.export(timlet.quantize(trained, Dataset((X, Y)), scheme="nnom").network, "weights.h")
    assert "#define TIMLET_INPUT_SIZE 85\n" in Path("weights.h").read_text()


def test_compare_runs_the_features_again_at_the_networks_sample_rate(trained):
    np.savez("clips.npz", x=X, y=Y)
    timlet.dump(trained, "clips.npz", "dump")
    raw = timlet.io.read("dump").arrays["input/raw"] * np.float32(1.5)
    Path("device").mkdir()
    for name, values in trained.feature_maps(raw, ["input", "mfcc1"]).items():
        np.save(f"device/{name}.npy", values)
    assert [match.verdict for match in timlet.compare("dump", "device").layers] == ["fault", "inherited"]
