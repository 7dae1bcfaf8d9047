"""The files as docs/reference/format.md describes them, read with no help from timlet."""

import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import xxhash

import timlet
from tests.support import files_of, small_trainer
from timlet import layers as L


def level1(folder):
    return tomllib.loads(Path(folder, "level1.toml").read_text("utf-8"))


@pytest.fixture
def trainer(digits):
    trainer = small_trainer()
    trainer.fit(digits, epochs=1)
    return trainer


@pytest.mark.parametrize("pixels", [(), (2, 3)])
def test_the_softmax_cost_record_is_timls(pixels):
    batch, samples, classes = 8, 5, 4
    random = np.random.default_rng(0)
    x, labels = random.normal(0, 3, (samples, *pixels, classes)), random.integers(classes, size=(samples, *pixels))
    trainer = timlet.Trainer(timlet.Network([L.SoftmaxCost(name="top")], (*pixels, classes)), timlet.SGD(), batch)
    trainer.step(random.random((batch, *pixels, classes)), np.ones((batch, *pixels)))  # must leave nothing behind
    trainer.step(x, labels)
    trainer.save("dump")

    (offset,) = (entry["offset"] for entry in level1("dump")["arrays"]["level3"] if entry["name"] == "top/feature_map")
    layout = [
        ("feature_map", "<f4", (batch, *pixels, classes)),
        ("max", "<f4", (batch, *pixels)),
        ("sum", "<f4", (batch, *pixels)),
        ("cost", "<f4", (batch,)),
        ("label", "<i4", (batch, *pixels)),
    ]
    (record,) = np.fromfile("dump/level3.bin", np.dtype(layout), count=1, offset=offset)

    exps = np.exp(x - x.max(-1, keepdims=True))
    probabilities = exps / exps.sum(-1, keepdims=True)
    cost = -np.log(np.take_along_axis(probabilities, labels[..., None], -1)).reshape(samples, -1).mean(1)
    for (name, *_), expected in zip(layout, (probabilities, x.max(-1), exps.sum(-1), cost, labels), strict=True):
        np.testing.assert_allclose(record[name][:samples], expected, rtol=1e-5, atol=1e-6, err_msg=name)
        assert not record[name][samples:].any()
    assert level1("dump")["trace"]["samples"] == samples
    assert Path("dump/level2.bin").stat().st_size == 0


def test_the_index_alone_reads_both_binary_files(trainer):
    trainer.save("dump")
    arrays = timlet.io.read("dump").arrays
    for level, index in level1("dump")["arrays"].items():
        with Path(f"dump/{level}.bin").open("rb") as file:
            for entry in index:
                assert file.tell() == entry["offset"]
                values = np.fromfile(file, np.dtype(entry["dtype"]).newbyteorder("<"), np.prod(entry["shape"]))
                assert xxhash.xxh3_64_hexdigest(values.tobytes()) == entry["checksum"]
                assert np.array_equal(values.reshape(entry["shape"]), arrays.pop(entry["name"]))
                assert len(entry["axes"]) == len(entry["shape"])
            assert file.read() == b""
    assert not arrays
    assert Path("dump/level2.bin").read_bytes() == b"".join(p.tobytes() for p in trainer.network.parameters.values())


def test_the_digest_is_as_documented(trainer):
    tables = level1(trainer.save("dump"))
    digest = tables["checkpoint"].pop("digest")
    assert xxhash.xxh3_64_hexdigest(json.dumps(tables, sort_keys=True, separators=(",", ":")).encode()) == digest


def test_levels_are_cumulative(trainer):
    one, two, three = (files_of(trainer.save(f"level{level}", level)) for level in (1, 2, 3))
    assert [sorted(files) for files in (one, two)] == [["level1.toml"], ["level1.toml", "level2.bin"]]
    assert two["level2.bin"] == three["level2.bin"]
    assert level1("level1")["layer"] == level1("level3")["layer"]
    assert "state" not in level1("level2")


def test_level_1_writes_out_every_default(trainer):
    tables = level1(trainer.save("dump", 1))
    assert tables["layer"][0] == {
        "name": "conv1",
        "type": "conv2d",
        "filters": 6,
        "kernel": [3, 3],
        "stride": [1, 1],
        "padding": [1, 1, 1, 1],
        "dilation": [1, 1],
        "bias": True,
        "binary": False,
        "pad_value": 0.0,
        "init": "glorot_uniform",
        "inputs": ["input"],
        "output_shape": [8, 8, 6],
    }
    assert tables["layer"][2]["stride"] == [2, 2]
    adam = {"type": "adam", "learning_rate": 0.01, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "weight_decay": 0}
    defaults = {"shards": 1, "frozen": [], "monitor": "validation_cost", "callbacks": []}
    assert tables["training"] == {"batch_size": 100, "epochs": 1, "optimizer": adam} | defaults
    assert tables["network"]["classes"] == list("0123456789")


def test_number_formats_are_used_where_they_lose_nothing(trainer):
    text = (trainer.save("dump", float_format="%.4f", int_format="%5d") / "level1.toml").read_text()
    assert "learning_rate = 0.0100, beta1 = 0.9000, beta2 = 0.9990, epsilon = 1e-08" in text
    assert "batch_size =   100" in text


@pytest.mark.parametrize("float_format", ["%.0f", "%g", "%12.6f", "%+.2e", "%d", "%f # x", "%f\nseed = 1"])
@pytest.mark.parametrize("int_format", ["%03d", "%x", "0x%x", "%.1f", "%c"])
def test_no_number_format_costs_a_value(trainer, float_format, int_format):
    formatted = trainer.save("formatted", float_format=float_format, int_format=int_format)
    assert repr(level1(formatted)) == repr(level1(trainer.save("plain")))


@pytest.mark.parametrize("form", ["{:.3f}", "%f %f", "%q", 3])
def test_a_bad_number_format_is_refused(trainer, form):
    with pytest.raises(timlet.TimletError, match="float_format must format one number"):
        trainer.save("dump", float_format=form)
    assert not list(Path().iterdir())


def test_any_text_survives_as_a_name():
    name = 'a/b "c" \\ \n\x1b[2J\x7f é 漢 😀'
    timlet.Network([L.Dense(2, name=name)], [3], name=name, classes=[name, ""]).save("net")
    loaded = timlet.load("net")
    assert (loaded.settings.name, loaded.classes) == (name, [name, ""])
    assert list(loaded.parameters) == [f"{name}/weights", f"{name}/bias"]
