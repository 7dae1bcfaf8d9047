"""`size` beside the linked firmware, and the plan of the arena."""

import json
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.deploy.c.firmware import assert_same_bytes, kernel_sizes, measure
from tests.deploy.c.random_networks import random_network
from tests.support import ROOT
from timlet import layers as L
from timlet.deploy.c import library


def assert_just_over(said, found):
    assert found["ram"] <= said["ram"] <= 1.05 * found["ram"]
    assert found["flash"] <= said["flash"] <= 1.1 * found["flash"]
    assert said["instructions"] == pytest.approx(found["predict"], rel=0.25)


def test_the_kernels_headings_have_their_sizes(tmp_path):
    """If not, run `python -m benchmarks.c_export --kernels`."""
    assert {name: (piece.flash, piece.stack) for name, piece in library.all_pieces().items()} == kernel_sizes(tmp_path)


def test_size_tells_the_firmwares_size_before_training(command, digits, tmp_path):
    Path("examples").symlink_to(ROOT / "examples")
    command("train examples/digits.toml --out runs/digits")
    command("quantize runs/digits --data digits --out int8")
    command("export int8 --to c --out firmware")
    x = digits.test.x[:2]
    assert_same_bytes(timlet.load("int8"), x, tmp_path / "firmware", ["m4"])
    found = measure(tmp_path / "firmware", x)
    for source in ("examples/digits.toml", "int8", "runs/digits --quantized"):
        assert_just_over(json.loads(command(f"size {source} --json").out), found)


@pytest.mark.parametrize("seed", [1, 2, 7])
def test_random_networks(seed, tmp_path):
    _, network, x = random_network(seed)
    timlet.export(network, tmp_path, to="c")
    assert_just_over(vars(timlet.size(network)), measure(tmp_path, x))


def test_limits_decide_the_status(command):
    timlet.Network([L.Dense(40), L.Dense(30)], (25,)).save("net", level=1)
    found = json.loads(command("size net --json").out)
    assert (found["kind"], found["multiply_adds"], found["fits"]) == ("int8", 2200, None)
    command(["size", "net", "--ram", found["ram"], "--flash", f"{found['flash']:,}"])
    assert "doesn't fit, by 1 byte" in command(["size", "net", "--ram", found["ram"] - 1], status=1).out
    assert "In 2,048 bytes of flash it doesn't" in command("size net --ram 1M --flash 2KiB", status=1).out
    assert "such as 20000" in command("size net --ram 1.5", status=2).err


def test_a_pooled_or_added_map_is_never_whole():
    def found(*layers):
        return timlet.size(timlet.Network([*layers, L.GlobalAvgPool()], (32, 32, 1), scaling="none"), quantized=True)

    whole, wide = 32 * 32 * 16, L.Conv2D(16, 3, padding="same", name="wide")
    assert found(wide, L.ReLU(), L.MaxPool(2)).arena < 0.4 * whole
    assert found(L.Conv2D(16, 1), L.Residual(wide)).arena < 1.2 * whole
    assert found(L.Conv2D(16, 1), wide, L.MaxPool(2), L.Conv2D(8, 1)).peak == "wide"


@pytest.mark.parametrize("target", [None, "input"])
def test_a_recipe_counts_the_scaling_that_its_targets_will_have(target):
    cost = L.MeanSquaredError(target=target) if target else L.MeanSquaredError()
    network = timlet.Network([L.Dense(8), L.ReLU(), L.Dense(6), cost], (6,))
    said = timlet.size(network.save("recipe", level=1))
    x = np.random.default_rng(0).normal(100, range(1, 7), (64, 6))
    timlet.Trainer(network, timlet.Adam()).fit(x, None if target else x, epochs=1, progress=False)
    found = timlet.size(timlet.quantize(network, timlet.datasets.Dataset((x, None))).network)
    assert said.ram >= found.ram
    assert said.flash >= found.flash


def test_arrays_that_firmware_cannot_do_without_must_fit_too(command):
    layers = [L.LogMel(frame=64, hop=32, bands=8), L.Dense(3)]
    timlet.Network(layers, (1024,), sample_rate=8000).save("sound", level=1)
    timlet.Network([L.Dense(3)], (50,)).save("row", level=1)
    sound, row = timlet.size("sound"), timlet.size("row", quantized=False)
    for source, needed in (("sound", sound.ram + sound.stream_bytes + 4 * 3), ("row --float", row.ram + 4 * 53)):
        command(f"size {source} --ram {needed}")
        assert "doesn't fit, by 1 byte" in command(f"size {source} --ram {needed - 1}", status=1).out
