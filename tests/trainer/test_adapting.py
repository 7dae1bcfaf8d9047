"""A checkpoint as its own recipe follows the classes and the size of the data that it is fine-tuned on."""

import numpy as np
import pytest
from PIL import Image

import timlet
from tests.support import assert_same_end
from timlet import layers as L
from timlet.cli import main
from timlet.datasets import Dataset

TRUNK = [L.Conv2D(8, 3, padding="same", name="conv"), L.ReLU(), L.AvgPool(8)]
ENDS = {
    "dense": [L.Flatten(), L.Dense(1000, name="last"), L.SoftmaxCost()],
    "convolution": [L.Conv2D(1000, 1, name="last"), L.Reshape((1000,)), L.SoftmaxCost()],
    "sigmoid": [L.Dense(1, name="last"), L.SigmoidCost()],
}


def base(path, end, **options):
    return timlet.Network([TRUNK, end], (8, 8, 3), seed=5, scaling=timlet.Scaling(128, 64), **options).save(path)


def colours(size):
    y = np.arange(60) % 3
    return (np.random.default_rng(0).integers(0, 80, (60, size, size, 3)) + 150 * np.eye(3)[y, None, None]).astype(
        "u1"
    ), y


@pytest.mark.parametrize("end", ENDS)
def test_other_classes_get_a_new_last_layer_and_the_command_resumes(tmp_path, monkeypatch, end):
    monkeypatch.chdir(tmp_path)
    base("net", ENDS[end])
    for number, (image, label) in enumerate(zip(*colours(20), strict=True)):
        (folder := tmp_path / "photos" / ["red", "green", "blue"][label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    for run, epochs in (("whole", 150), ("parts", 2), ("parts", 150)):
        words = f"train net --start-from net --data photos --input-size 12x16 --epochs {epochs} --out {run} --quiet"
        assert main(words.split()) == 0
    assert_same_end("whole", "parts")
    tuned = timlet.load("whole")
    assert (tuned.classes, tuned.input_shape) == (["blue", "green", "red"], (12, 16, 3))
    assert timlet.evaluate("whole", "photos")[1].accuracy > 0.9


def test_arrays_bring_their_own_size_and_the_other_layers_are_loaded(tmp_path):
    net = base(tmp_path / "net", ENDS["dense"])
    timlet.train(net, Dataset(colours(14)), tmp_path / "run", start_from=net, frozen=["conv"], epochs=1)
    tuned = timlet.load(tmp_path / "run")
    assert (tuned.input_shape, tuned.output_shape) == ((14, 14, 3), (3,))
    np.testing.assert_array_equal(tuned.parameters["conv/weights"], timlet.load(net).parameters["conv/weights"])


@pytest.mark.parametrize(("names", "is_kept"), [("cab", True), ("ba", True), ("xyz", False)])
def test_the_last_layer_stays_only_for_classes_that_it_knows(tmp_path, names, is_kept):
    net = base(tmp_path / "net", [L.Dense(3, name="last"), L.SoftmaxCost()], classes=list("abc"))
    network = timlet.load(net)
    network.parameters["last/bias"][...] = 7
    network.save(net)
    x, y = colours(8)
    timlet.train(net, Dataset((x, np.array(list(names))[y % len(names)])), tmp_path / "run", start_from=net, epochs=1)
    tuned = timlet.load(tmp_path / "run")
    assert tuned.classes == list("abc" if is_kept else names)
    assert (tuned.parameters["last/bias"] > 6).all() == is_kept
