import csv
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import timlet
from tests.random_networks import random_network
from tests.support import assert_same_end, files_of, small_network, small_trainer
from timlet import layers as L
from timlet.datasets import Split


def numpy_forward(table, inputs, arrays, training):
    """One layer in float64, from nothing but its table of level 1 and the dump's arrays."""
    x, own = inputs[0], {name.split("/")[1]: v for name, v in arrays.items() if name.startswith(f"{table['name']}/")}

    def windows(size):  # samples, rows, columns, channels, window rows, window columns
        top, bottom, left, right = table["padding"]
        padded = np.pad(x, [(0, 0), (top, bottom), (left, right), (0, 0)])
        return sliding_window_view(padded, size, (1, 2))[:, :: table["stride"][0], :: table["stride"][1]]

    match table["type"]:
        case "conv2d":
            return np.einsum("nijkrc,rckf->nijf", windows(table["kernel"]), own["weights"]) + own["bias"]
        case "batch_norm":
            mean, variance = (x.mean((0, 1, 2)), x.var((0, 1, 2))) if training else (own["mean"], own["variance"])
            return (x - mean) / np.sqrt(variance + table["epsilon"]) * own["gamma"] + own["beta"]
        case "relu":
            return np.maximum(x, 0)
        case "add":
            return sum(inputs)
        case "max_pool":
            return windows(table["size"]).max((4, 5))
        case "dense":
            return x.reshape(len(x), -1) @ own["weights"].reshape(-1, table["units"]) + own["bias"]
        case "softmax_cost":
            return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize("mode", ["inference", "training"])
def test_feature_maps_equal_numpys_from_the_dumps_own_weights_and_inputs(digits, command, mode):
    block = L.Residual([L.Conv2D(5, (3, 2), padding="same"), L.BatchNorm()])
    layers = [L.Conv2D(5, 3, padding="same"), L.BatchNorm(), L.ReLU(), block, L.ReLU(), L.MaxPool(2), L.Dense(10)]
    trainer = timlet.Trainer(timlet.Network([*layers, L.SoftmaxCost()], (8, 8, 1)), timlet.Adam(0.01), run_dir="run")
    trainer.fit(digits, epochs=1)
    command(f"dump run --data digits --out dump --pick 40,3-5 --mode {mode}")
    dump = timlet.io.read("dump")
    arrays, scaling = dump.arrays, dump.manifest["network"]["scaling"]
    assert arrays["input/raw"].tolist() == digits.test.x[[40, 3, 4, 5]].tolist()
    assert arrays["softmax_cost1/label"].tolist() == digits.test.y[[40, 3, 4, 5]].tolist()
    maps = {"input": (arrays["input/raw"].astype(np.float64) - scaling["mean"]) / scaling["std"]}
    for table in dump.manifest["layer"]:
        maps[table["name"]] = numpy_forward(table, [maps[name] for name in table["inputs"]], arrays, mode == "training")
    for name, expected in maps.items():
        np.testing.assert_allclose(arrays[f"{name}/feature_map"], expected, atol=2e-5, err_msg=name)
    is_what_predict_gives = (
        arrays["softmax_cost1/feature_map"].tobytes() == trainer.predict(arrays["input/raw"]).tobytes()
    )
    assert is_what_predict_gives == (mode == "inference")
    assert "Reproduced" in command("replay dump").out


def test_training_mode_gives_the_values_of_the_step_itself(digits):
    network = timlet.Network([L.Dense(20), L.BatchNorm(), L.Dropout(0.5), L.Dense(10), L.SoftmaxCost()], [64])
    trainer, batch = timlet.Trainer(network, timlet.Adam(), 8), Split(digits.train.x[:6], digits.train.y[:6])
    for _ in range(3):
        trainer.step(*batch)
    assert timlet.diff(timlet.dump(trainer.save("step"), batch, "dump", mode="training"), "step").arrays == []


def test_a_dump_of_a_run_resumes_as_the_run_does(digits, command):
    small_trainer("run").fit(digits, epochs=1)
    command("dump run --data digits --out dump")
    command("resume dump --out branch --epochs 2")
    command("resume run --epochs 2")
    assert_same_end("run", "branch")


def test_without_labels_there_are_no_costs_or_gradients(digits, command):
    small_network().save("net")
    np.save("x.npy", digits.test.x[:3])
    command("dump net --data x.npy --out dump")
    slots = {name.split("/")[1] for name in timlet.io.read("dump").arrays}
    assert slots == {"weights", "bias", "raw", "feature_map", "winner", "max", "sum"}
    for line in ("inspect dump", "replay dump", "report dump"):
        command(line)


def test_an_int8_dump_holds_the_integers(digits, command):
    small_trainer("run").fit(digits, epochs=1)
    command("quantize run --data digits --out int8")
    command("dump int8 --data digits --out dump --files raw --pick 0-2")
    expected = timlet.load("int8").feature_maps(digits.test.x[:3])["dense1"]
    assert (expected.dtype, Path("dump-layers/dense1.bin").read_bytes()) == (np.int8, expected.tobytes())
    digits.test.x[:3].astype(np.uint8).tofile("in.y")
    command("frames int8 --input in.y --reference dump-layers/int8_softmax.bin")
    assert "No findings" in command("inspect dump").out
    command("diff dump int8")


@pytest.mark.parametrize(
    ("options", "names", "read"),
    [
        ("npy", ["conv1.npy", "dense1.npy"], np.load),
        ("raw", ["conv1.bin", "dense1.bin"], lambda path: np.fromfile(path, "<f4")),
        ("raw-chw", ["conv1.bin", "dense1.bin"], lambda path: np.fromfile(path, "<f4")),
        ("tidl", ["trace_dump_1_4x6.bin", "trace_dump_2_2x1.bin"], lambda path: np.fromfile(path, "<f4")),
        ("text", ["conv1.txt", "dense1.txt"], lambda path: np.loadtxt(path, np.float32)),
    ],
)
def test_one_file_a_layer(command, options, names, read):
    network, x = timlet.Network([L.Conv2D(3, (3, 5)), L.Dense(2)], (8, 8, 1)), np.arange(128).reshape(2, 8, 8, 1)
    network.save("net")
    np.save("x.npy", x)
    command("dump net --data x.npy --out dump --files npy")
    assert json.loads(command(f"dump net --data x.npy --out dump --files {options} --json").out)["samples"] == 2
    assert len(files_of("dump-layers")) == 4  # with the input and the index, and none of the earlier dump's
    conv, dense = (network.feature_maps(x)[name] for name in ("conv1", "dense1"))
    conv = conv.transpose(0, 3, 1, 2) if options in ("raw-chw", "tidl") else conv
    assert [read(f"dump-layers/{name}").tobytes() for name in names] == [conv.tobytes(), dense.tobytes()]


@pytest.mark.parametrize(("form", "line"), [("%6.2f", "  0.13   0.00  30.00"), ("%a", "0.126 0.0 30.0")])
def test_text_takes_the_given_format(command, form, line):
    timlet.Network([L.ReLU()], [3]).save("net")
    np.save("x.npy", [[0.126, -1, 30]])
    command(f"dump net --data x.npy --out dump --files text --float-format {form}")
    assert Path("dump-layers/relu1.txt").read_text() == f"{line}\n"


def test_names_stay_text_in_file_names_the_terminal_and_csv(command):
    names = ["../../up", "/top", "=1+1", "<b>\x1b[2J\n", "a\\b", "-rf", "..", "Twin", "twin", "x" * 200, "index"]
    network = timlet.Network([*(L.Dense(2, name=name) for name in names), L.SoftmaxCost()], [2], classes=names[2:4])
    network.parameters[f"{names[3]}/bias"][0] = np.nan
    network.save("net")
    np.savez("d.npz", x_test=[[1, 2], [3, 4]], y_test=[0, 1])
    dump = "deep/down/\x1b[2J"
    for words in (["dump", "net", "--data", "d.npz", "--files", "raw", "--out"], ["inspect"], ["replay"], ["report"]):
        text = "".join(command([*words, dump]))
        assert "[2J" in text
        assert text.replace("\n", "").isprintable()
    with Path(f"{dump}-layers/index.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert sorted(map(str, Path().rglob("*.bin"))) == sorted(
        ["net/level2.bin", f"{dump}/level2.bin", f"{dump}/level3.bin", *(f"{dump}-layers/{r['file']}" for r in rows)]
    )
    assert len({row["file"].lower() for row in rows}) == len(names) + 2
    assert all(cell.isprintable() and cell[0] not in "=+-@" for row in rows for cell in row.values())
    assert "<b>\\x1b" not in Path(f"{dump}-report.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--out dump --pick 355", "there is no sample 355: the test split has 355 samples"),
        ("--out dump --pick 0-99999999999", "there is no sample 355"),
        ("--out dump --pick 5-2", "'5-2' is not a sample's number"),
        ("--out net", "net, which is being read"),
        ("--out dump --files raw --files-out device", "to replace it and delete conv1.bin"),
        ("--out dump --files-out dump/layers", "each need a folder of their own"),
        ("--out dump --files text --float-format x", "float_format must format one number"),
    ],
)
def test_bad_requests_change_nothing(command, words, message):
    small_network().save("net")
    Path("device").mkdir()
    Path("device/conv1.bin").write_bytes(b"from the device")
    before = files_of(".")
    assert message in command(f"dump net --data digits {words}", status=2).err
    assert files_of(".") == before


def test_every_command_takes_random_networks(command):
    random = np.random.default_rng(6)
    for _ in range(12):
        network, x, y = random_network(random, dropout=True)
        trainer = timlet.Trainer(network, timlet.Adam(), shards=int(random.integers(1, 4)))
        trainer.step(x, y)
        trainer.save("step")
        dump = timlet.io.read(timlet.dump(network, Split(x, x if y is None else y), "dump", pick=range(len(x))))
        for name, values in network.feature_maps(x).items():
            assert dump.arrays[f"{name}/feature_map"].tobytes() == values.tobytes(), name
        timlet.dumps.write_layer_files("dump", "layers", "tidl")
        for line in ("inspect step", "inspect dump --all", "replay step", "replay dump"):
            command(line)


def test_a_dump_replaces_only_a_dump(digits, command):
    small_trainer("run").fit(digits, epochs=1)
    timlet.load("run").save("net")
    before = files_of(".")
    assert "not a checkpoint that `dump` wrote" in command("dump run --data digits --out net", status=2).err
    assert "keeps step-00000099 for itself" in command("dump net --data digits --out run/step-00000099", status=2).err
    assert files_of(".") == before


def test_tidl_files_of_integers_say_what_they_stand_for(digits, command):
    layers = [L.Conv2D(3, 3), L.Flatten()]  # a later layer would let quantising rescale these channels
    network = timlet.Network(layers, (8, 8, 1), scaling=timlet.Scaling(5, 6))
    network.save("net")
    command("quantize net --data digits --scheme nnom --out int8")
    for _ in range(2):  # the second time, they are replaced
        command("dump int8 --data digits --out dump --files tidl")
    (path,) = Path("dump-layers").glob("*_108x1.info")
    info = dict(line.split(": ") for line in path.read_text().splitlines())
    integers = np.fromfile(path.with_suffix(".bin"), np.int8)
    assert (int(info["minValue"]), int(info["maxValue"])) == (integers.min(), integers.max())
    expected = network.feature_maps(digits.test.x[:16])["flatten1"].ravel()
    assert np.abs(integers * (256 / int(info["dataQ"])) - expected).mean() < 0.05 * np.abs(expected).mean()
