"""Signals that arrive step by step, anomaly scores and thresholds."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile

import timlet
from tests.deploy.c.firmware import HERE, assert_same_bytes, build_and_run, call, measure
from tests.deploy.c.float_networks import shaken
from tests.deploy.networks import in_int8
from tests.support import ROOT, code_blocks
from timlet import layers as L

SCALING = {"mean": 0.25, "std": 1.7}


def built(layers, shape, seed=0):
    network = timlet.Network(layers, shape, scaling=None if isinstance(layers[0], L.Embedding) else SCALING)
    return shaken(network, np.random.default_rng(seed))


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def streamed(network, signal, hop, target, flags=()):
    """The number of steps, the score and the outputs of each result. A second start must give the same."""
    timlet.export(network, "c", to="c")
    signal.astype("<f4").tofile("c/signal.raw")
    size = int(build_and_run(Path("c"), target, HERE / "stream.c", [f"-DHOP={hop}", *flags]))
    header = Path("c/model.h").read_text()
    assert f" {size:,} bytes for each" in header
    first, second = np.fromfile("c/outputs.raw", "<f4").reshape(2, -1, 2 + int(macro("STREAM_OUTPUTS_SIZE")))
    np.testing.assert_array_equal(first, second)
    return first[:, 0].astype(int), first[:, 1], first[:, 2:]


def macro(name):
    return float(re.search(rf"#define MODEL_{name} ([-+.\de]+)", Path("c/model.h").read_text())[1])


def windows(signal, length, hop):
    return np.array([signal[start : start + length] for start in range(0, len(signal) - length + 1, hop)])


HEAD = L.Conv2D(4, 3), L.BatchNorm(), L.ReLU(), L.MaxPool(2), L.Dense(3), L.SoftmaxCost()
WINDOWED = {  # the layers, the input, the hop that is asked for, and the hop that comes of it
    "steps": ([L.Conv1D(3, 3), L.GRU(4, bidirectional=True), L.Dense(2)], (12, 3), 5, 5),
    "frames": ([L.MFCC(32, 20, 10, 6), L.SpecAugment(1), *HEAD], (132, 2), 50, 40),
    "gaps": ([L.Spectrum(16, 25), *HEAD], (141,), 200, 200),
}


@pytest.mark.parametrize(
    ("name", "is_int8", "target"),
    [("steps", False, "host"), ("frames", False, "m4"), ("frames", True, "host"), ("gaps", True, "m4")],
)
def test_a_stream_gives_predicts_outputs_for_each_window(name, is_int8, target):
    layers, shape, asked, hop = WINDOWED[name]
    network, signal = built(layers, shape), noise(shape[0] + 3 * hop, *shape[1:])
    x = windows(signal, shape[0], hop)
    network = in_int8(network, x, scheme="tflite") if is_int8 else network
    steps, _, outputs = streamed(network, signal, asked, target)
    np.testing.assert_array_equal(steps, shape[0] + hop * np.arange(4))
    np.testing.assert_array_equal(outputs, network.predict(x))


@pytest.mark.parametrize(
    ("layers", "shape", "hop", "target"),
    [
        ([L.Masking(), L.LSTM(5, True), L.Conv1D(4, 1), L.GRU(3, reset_after=False), L.Dense(2)], (6, 2), 7, "m4"),
        ([L.Embedding(9, 4, mask_zero=True), L.RNN(5, True), L.LayerNorm(), L.SoftmaxCost()], (6,), 7, "host"),
        ([L.LogMel(16, 8, 5), L.Reshape((-1, 5)), L.GRU(6, True), L.Conv1D(2, 1)], (40,), 24, "host"),
    ],
)
def test_a_recurrent_stream_keeps_its_state_past_the_length_that_it_was_trained_on(layers, shape, hop, target):
    network, signal = built(layers, shape), noise(3 * hop + 8 * (hop > 7), *shape[1:])
    signal = (4 * signal).astype(np.int32) % 9 if isinstance(layers[0], L.Embedding) else signal
    signal[2] = 0  # which is padding where there is a mask
    steps, _, outputs = streamed(network, signal, hop, target)
    assert len(steps) == 3
    for count, found in zip(steps, outputs, strict=True):
        longer = built(layers, (int(count), *shape[1:]))
        np.testing.assert_array_equal(found, longer.predict(signal[None, :count]).reshape(-1, len(found))[-1])


def detector(name):
    if name == "features":
        layers = [
            L.LogMel(32, 16, 6, name="mel"),
            L.Dense(5),
            L.Dense(4 * 6),
            L.Huber(0.5, target="mel", threshold=0.7),
        ]
        return built(layers, (80,))
    if name == "padded":
        return built([L.Masking(), L.GRU(3, True), L.MeanAbsoluteError("input", threshold=0.7)], (7, 3))
    return built([L.Conv1D(2, 1), L.Tanh(), L.Conv1D(3, 1), L.MeanSquaredError("input", threshold=0.7)], (2800, 3))


@pytest.mark.parametrize(
    ("name", "is_int8", "target"), [("features", True, "m4"), ("padded", False, "host"), ("long", False, "host")]
)
def test_an_anomalys_score_and_threshold(name, is_int8, target):
    network = detector(name)
    length, *channels = network.input_shape
    signal = noise(3 * length, *channels)
    signal[4:6] = 0
    x = windows(signal, length, length)
    network = in_int8(network, x, scheme="tflite") if is_int8 else network
    _, scores, _ = streamed(network, signal, length, target, ["-DSCORES"])
    np.testing.assert_array_equal(scores, network.anomaly_scores(x))
    assert macro("THRESHOLD") == pytest.approx(network.storage.target(*network.heads).threshold)


def test_a_threshold_that_validation_chose_is_in_the_header():
    network, x = timlet.Network([L.Dense(1), L.SigmoidCost(threshold="f1")], (3,)), noise(200, 3)
    timlet.Trainer(network, timlet.Adam(0.05)).fit(x, x[:, :1] > 1, epochs=3)
    timlet.export(network, "c", to="c")
    assert 0.5 != macro("THRESHOLD") == pytest.approx(network.storage.target(*network.heads).threshold)


def test_feature_layers_in_front_of_int8_give_their_bits(tmp_path):
    layers, shape, _, _ = WINDOWED["frames"]
    x = noise(8, *shape)
    assert_same_bytes(in_int8(built(layers, shape), x, scheme="tflite"), x[:2], tmp_path)


def word(number, random):
    """A second of a tone that rises or falls, at any loudness, as 16-bit samples."""
    time = np.arange(8000) / 8000
    pitch = 300 * 1.6 ** (number // 2) * random.uniform(0.97, 1.03) * (1 + (number % 2 - 0.5) * 0.6 * time)
    sound = np.sin(2 * np.pi * np.cumsum(pitch) / 8000) * np.hanning(8000) + random.normal(0, 0.03, 8000)
    return (sound * random.uniform(3000, 20000)).astype("<i2")


def test_four_commands_make_firmware_of_sound_files(command):
    random, clips = np.random.default_rng(0), {}
    for number in range(80):
        path = Path("sounds", f"word{number % 10}", f"{number}.wav")
        path.parent.mkdir(parents=True, exist_ok=True)
        clips[path] = word(number % 10, random)
        soundfile.write(path, clips[path], 8000)
    Path("examples").symlink_to(ROOT / "examples")
    (block,) = [block for block in code_blocks("docs/reference/c.md", "sh") if "examples/keywords.c" in block]
    *building, running = map(shlex.split, block.replace("\\\n", "").splitlines())
    assert len(building) == 4
    for words in building:
        command(words[1:]) if words[0] == "timlet" else call(words, ".")
    np.concatenate(list(clips.values())).tofile("sound.pcm")
    command(["predict", "keywords-int8", *clips, "--out", "predicted.csv"])
    heard = call(running, ".").split()
    assert heard == pd.read_csv("predicted.csv")["prediction"].tolist()
    assert np.mean([found == path.parent.name for found, path in zip(heard, clips, strict=True)]) > 0.8
    said, found = timlet.size("examples/keywords.toml"), measure(Path("firmware"), np.zeros((1, 8000)))
    assert found["ram"] <= said.ram <= 1.05 * found["ram"]
    assert found["flash"] <= said.flash <= 1.1 * found["flash"]
