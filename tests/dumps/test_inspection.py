import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import DIGITS_RECIPE, ROOT, flip_bit, small_network, small_trainer
from timlet import DamageError
from timlet.io import Record
from timlet.io.copies import export_hdf5


@pytest.fixture
def dump(digits):
    trainer = small_trainer()
    trainer.step(digits.train.x[:7], digits.train.y[:7])
    return trainer.save("dump")


def with_array(values, axes):
    snapshot = small_network().snapshot()
    snapshot.records["dense1/extra"] = Record(values, 2, axes)
    return snapshot


def test_inspect_summarises_the_real_samples_of_a_short_batch(dump, digits):
    found, x = timlet.inspect(dump), digits.train.x[:7]
    assert (found.level, found.state["step"], found.traced_samples, found.parameters) == (3, 1, 7, 60 + 970)
    (raw,) = (array for array in found.arrays if array.name == "input/raw")
    assert (raw.shape, raw.min, raw.max) == ((100, 8, 8, 1), 0, 16)
    assert (raw.mean, raw.std, raw.zeros) == pytest.approx((x.mean(), x.std(), np.mean(x == 0)))


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "uint32", "bool"])
def test_streamed_figures_are_numpys(dtype):
    values = np.random.default_rng(0).normal(100, 3, (3, 70001)).astype(dtype)
    values[1, ::7] = 0
    if values.dtype.kind == "f":
        values[2, [5, 70000]] = np.nan, -np.inf
    path = timlet.io.write(with_array(values, ("a", "b")), "net")
    summary, read = timlet.dumps.inspect_array(path, "dense1/extra")
    finite = values[np.isfinite(values)].astype(np.float64)
    assert read.tobytes() == values.tobytes()
    assert (summary.min, summary.max, summary.non_finite) == (finite.min(), finite.max(), values.size - finite.size)
    expected = finite.mean(), finite.std(), np.mean(finite == 0), np.sqrt((finite**2).sum())
    assert (summary.mean, summary.std, summary.zeros, summary.norm) == pytest.approx(expected, rel=1e-12)
    histogram = timlet.dumps.histogram_of(path, "dense1/extra")
    assert histogram.counts == np.histogram(finite, histogram.edges)[0].tolist()
    assert sum(histogram.counts) == finite.size


def test_a_large_array_outlives_its_file(monkeypatch):
    monkeypatch.setattr("timlet.io.snapshot._LARGEST_COPY", 100)
    values = np.arange(200_000, dtype=np.float32).reshape(4, -1)
    path = timlet.io.write(with_array(values, ("a", "b")), "net")
    read = timlet.dumps.inspect_array(path, "dense1/extra")[1]
    for file in path.glob("*.bin"):
        file.write_bytes(b"")
    assert np.array_equal(read, values)


@pytest.mark.parametrize("form", ["folder", "hdf5"])
def test_memory_does_not_grow_with_the_checkpoint(form):
    snapshot = with_array(np.ones((20, 1 << 20), np.float32), ("a", "b"))
    path = timlet.io.write(snapshot, "net") if form == "folder" else export_hdf5(snapshot, "net.h5")
    timlet.verify(path)  # for its imports
    tracemalloc.start()
    try:
        assert timlet.inspect(path).arrays[-1].mean == 1
        assert timlet.diff(path, path).equal
        assert timlet.verify(path)[0].sound
        assert timlet.dumps.inspect_array(path, "dense1/extra[3, -2:]")[1].tolist() == [1, 1]
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


def test_listing_reads_no_array(dump, command):
    flip_bit(dump / "level3.bin")
    assert "conv1/weights_moment2" in command("inspect dump --list").out
    with pytest.raises(DamageError, match=r"level3\.bin: the array 'input/raw' fails its checksum"):
        timlet.inspect(dump)


def test_each_layer_describes_itself(dump, command):
    arrays = timlet.io.read(dump).arrays
    found = json.loads(command("inspect dump --json").out)
    dense = found["layers"][4]
    assert (dense["inputs"], dense["weights"]) == (["flatten1"], ["dense1/weights", "dense1/bias"])
    assert (dense["type"], dense["units"], dense["parameters"]) == ("dense", 10, 970)
    assert dense["feature_map"]["max"] == arrays["dense1/feature_map"][:7].max()
    gradient = np.append(arrays["dense1/weights_gradient"], arrays["dense1/bias_gradient"])
    assert dense["gradient_norm"] == pytest.approx(np.linalg.norm(gradient))
    worst, costs = found["worst_samples"][0], arrays["softmax_cost1/cost"]
    assert (worst["sample"], worst["cost"]) == (costs.argmax(), costs.max())
    assert worst["label"] == str(arrays["softmax_cost1/label"][costs.argmax()])


@pytest.mark.parametrize(
    ("text", "index", "axes"),
    [
        ("[0, :, 0, 1:4]", np.s_[0, :, 0, 1:4], ("columns", "filters")),
        ("[..., -1]", np.s_[..., -1], ("rows", "columns", "channels")),
        (" [::2]", np.s_[::2], ("rows", "columns", "channels", "filters")),
        ("[1,1,0,2]", np.s_[1, 1, 0, 2], ()),
        ("[5:]", np.s_[5:], ("rows", "columns", "channels", "filters")),
    ],
)
def test_a_slice_is_shown_or_saved(dump, command, text, index, axes):
    expected = timlet.load(dump).parameters["conv1/weights"][index]
    assert timlet.dumps.inspect_array(dump, f"conv1/weights{text}")[0].axes == axes
    assert ("#" in command(["inspect", dump, f"conv1/weights{text}"]).out) == bool(expected.size)
    command(["inspect", dump, f"conv1/weights{text}", "--out", "part.npy"])
    np.testing.assert_array_equal(np.load("part.npy"), expected, strict=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("conv1/bias[6]", "index 6 is out of bounds"),
        ("conv1/bias[0,0]", "too many indices"),
        ("conv1/bias[open()]", "write it as in NumPy"),
        ("conv1/bias[::0]", "write it as in NumPy"),
        ("conv1", "that layer has conv1/weights, conv1/bias"),
        ("conv1/bias --out dump/level2.bin", "end the name in .npy"),
        ("--out x.npy", "so name it"),
    ],
)
def test_bad_requests_are_explained(dump, command, words, message):
    assert message in command(f"inspect dump {words}", status=2).err


def test_the_text_fits_80_columns(dump, command):
    timlet.load(ROOT / "examples" / "resnet8.toml").save("resnet")
    broken = timlet.Trainer.load(dump)
    broken.network.parameters["conv1/bias"][:2] = -1e30, 1e30
    broken.network.parameters["dense1/weights"][...] = -1e30
    broken.save("broken")
    for words in ("dump", "broken", "dump --list", "dump conv1/weights", "resnet", DIGITS_RECIPE):
        lines = command(["inspect", *(words.split() if isinstance(words, str) else [words])]).out.splitlines()
        assert max(map(len, lines)) <= 80, words


def test_a_recipe_shows_its_sizes(command):
    assert "5,130" in command(["inspect", DIGITS_RECIPE]).out
    assert "5130" in command(["inspect", DIGITS_RECIPE, "--json"]).out


def test_verify_checks_every_checkpoint_of_a_run(digits):
    small_trainer("run").fit(digits, epochs=3, save_every=13, keep_last="all")
    flip_bit("run/step-00000013/level3.bin", 0)
    verdicts = timlet.verify("run")
    assert [verdict.sound for verdict in verdicts] == [False, True, True]
    assert "level3.bin: the array 'input/raw'" in verdicts[0].damage
    flip_bit("run/step-00000039/level3.bin", -1)
    assert Path(timlet.inspect("run").path).name == "step-00000026"


def test_best_and_last_mean_what_they_do_for_loading(digits, command):
    trainer = timlet.Trainer(small_network(), timlet.Adam(0.3), 100, "run", early_stopping=timlet.EarlyStopping(1))
    result = trainer.fit(digits, epochs=50)
    assert timlet.inspect("run").level == 2
    assert timlet.diff("run", timlet.load("run").snapshot()).equal
    assert f"best weights, from step {result.best.step}" in command("inspect run").err
    assert f"At step {result.step}" in command("inspect run --last").out


def test_a_histogram_of_integers_counts_both_ends_of_each_bin(digits, command):
    trainer = small_trainer(batch_size=3)
    trainer.step(digits.train.x[:3], [0, 1, 1])
    trainer.save("dump")
    lines = command("inspect dump softmax_cost1/label").out.splitlines()
    assert [line.split()[:4] for line in lines if "#" in line] == [["0", "to", "0", "1"], ["1", "to", "1", "2"]]
    assert "name no array" in command("inspect dump conv1/bias --list", status=2).err
