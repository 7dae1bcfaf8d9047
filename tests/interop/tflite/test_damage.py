"""Damaged and hostile .tflite files get one message, and never a crash."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.interop.tflite.support import in_int8
from timlet import layers as L
from timlet.interop.tflite.file import FileTensor, Model, Operator
from timlet.interop.tflite.reading import load
from timlet.interop.tflite.serialising import serialised


@pytest.fixture(scope="module", params=["float", "int8"])
def healthy(request, tmp_path_factory):
    gate = L.Branches([], [L.GlobalAvgPool(), L.Dense(2), L.Sigmoid()], join=L.Multiply())
    layers = [L.Conv2D(2, 2, padding=1), L.ReLU(), L.Residual(L.DepthwiseConv2D(3, padding="same")), gate, L.Upsample()]
    layers += [L.Branches(L.MaxPool(2), L.AvgPool(2), join=L.Concat()), L.Slice(1), L.Permute((1, 0, 2)), L.Dense(2)]
    network = timlet.Network([layers, L.SoftmaxCost()], (3, 3, 1), classes=["no", "yes"])
    if request.param == "int8":
        network = in_int8(network, np.random.default_rng(0).normal(size=(8, 3, 3, 1)))
    return timlet.export(network, tmp_path_factory.mktemp("healthy") / "m.tflite").path


def imported(content):
    Path("m.tflite").write_bytes(content)
    return timlet.import_model("m.tflite")


def damaged(content, random):
    """With a few words replaced by numbers that break lengths, offsets, indices and scales."""
    words = np.frombuffer(content, np.int32).copy()
    for place in random.integers(2, len(words), random.integers(1, 4)):
        near = int(words[place]) ^ (1 << int(random.integers(31)))
        words[place] = random.choice([0, -1, 1, 2, 7, 1 << 16, 1 << 24, 2**31 - 1, -(2**31), 0x7FC00000, near, near])
    return words.tobytes()


def test_a_file_that_is_cut_short_is_refused(healthy):
    content = healthy.read_bytes()
    for length in range(8, len(content) - 16, 97):
        with pytest.raises(timlet.TimletError, match=r"m\.tflite: .*(cut short|damaged)"):
            imported(content[:length])


def test_a_damaged_file_is_refused_or_else_runs(healthy):
    random, refusals = np.random.default_rng(0), 0
    for _ in range(100):
        try:
            network = imported(damaged(healthy.read_bytes(), random))
        except timlet.TimletError:
            refusals += 1
        else:
            network.predict(np.zeros((1, *network.input_shape)))
    assert 20 < refusals < 100


@pytest.mark.parametrize("notes", [b"[1]", b"\xff", b'{"classes": {"output": 5}}', b"[" * 100_000], ids=range(4))
def test_damaged_metadata_is_refused(healthy, notes):
    with pytest.raises(timlet.TimletError, match=r"m\.tflite"):
        imported(serialised(replace(load(healthy), metadata={"timlet": notes})))


def test_weights_that_many_operators_point_at_count_each_time():
    weights = FileTensor("weights", (1024, 1024), "float32", np.ones((1024, 1024), np.float32))
    maps = [FileTensor(f"x{number}", (1, 1024), "float32") for number in range(1001)]
    operators = [Operator("FULLY_CONNECTED", [x, weights], [y]) for x, y in pairwise(maps)]
    with pytest.raises(timlet.TimletError, match="more than the limit for its size"):
        imported(serialised(Model({"x": maps[0]}, {"y": maps[-1]}, operators)))


@pytest.mark.parametrize("kind", ["TRANSPOSE", "RELU"])
def test_a_huge_shape_is_refused(kind):
    x, y = (FileTensor(name, (1, 50_000, 50_000, 3), "float32") for name in "xy")
    order = FileTensor("order", (4,), "int32", np.array([0, 2, 1, 3], np.int32))
    with pytest.raises(timlet.TimletError, match="is not 1 to 134,217,728 values"):
        imported(serialised(Model({"x": x}, {"y": y}, [Operator(kind, [x, order], [y])])))
