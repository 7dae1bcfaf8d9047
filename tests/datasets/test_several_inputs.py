"""Several inputs and heads from each kind of source. The oracle is the same network, fitted to plain dictionaries."""

import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import timlet
from tests.support import code_blocks
from timlet import TimletError, datasets
from timlet import layers as L

RANDOM = np.random.default_rng(0)
X = {"imu": RANDOM.normal(size=(60, 3)).round(2), "profile": RANDOM.normal(size=(60, 2)).round(2)}
Y = {"activity": np.where(X["imu"][:, 0] > 0, "walk", "run"), "speed": (10 + 3 * X["profile"][:, 0]).round(2)}
ARRAYS = X | Y
FRAME = pd.DataFrame(
    {"speed": Y["speed"], **{f"imu_{axis}": X["imu"][:, n] for n, axis in enumerate("xyz")}}
    | {"age": X["profile"][:, 0], "activity": Y["activity"], "height": X["profile"][:, 1]}
)


def two_by_two(inputs=None, heads=None):
    layers = [L.Concat(inputs=["imu", "profile"]), L.Dense(6), L.ReLU(name="trunk")]
    layers += [L.Dense(2), L.SoftmaxCost(name="activity")]
    layers += [L.Dense(1, inputs=["trunk"]), L.MeanSquaredError(name="speed")]
    return timlet.Network(layers, inputs=inputs or {"imu": (3,), "profile": (2,)}, heads=heads)


def fitted(*data, network=None):
    network = network or two_by_two()
    timlet.Trainer(network, timlet.Adam(0.05), 16).fit(*data, epochs=2, progress=False)
    return network


def assert_alike(network, *data):
    expected = fitted(*data or [datasets.load((X, Y))]).predict(X)
    np.testing.assert_equal(network.predict(X), expected)


def saved(arrays, form="npz"):
    if form == "npz":
        np.savez("data.npz", **arrays)
        return "data.npz"
    if form == "folder":
        Path("data").mkdir()
        for name, values in arrays.items():
            np.save(f"data/{name}.npy", values)
        return "data"
    with h5py.File("data.h5", "w") as file:
        for name, values in arrays.items():
            file[name] = values.astype("S") if values.dtype.kind == "U" else values
    return "data.h5"


def table(frame=FRAME, path="table.csv"):
    frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("form", ["npz", "folder", "hdf5"])
def test_arrays_that_are_named_after_the_inputs_and_heads(form):
    assert_alike(fitted(saved(ARRAYS, form)))


@pytest.mark.parametrize("spelling", ["{name}_{split}", "{split}/{name}", "{part}_{split}_{name}", "{split}{Name}"])
def test_the_splits_of_named_arrays(spelling):
    arrays = {
        spelling.format(name=name, Name=name.title(), split=split, part="x" if name in X else "y"): values[rows]
        for name, values in ARRAYS.items()
        for split, rows in (("train", slice(40)), ("test", slice(40, None)))
    }
    train, test = ([{k: v[rows] for k, v in part.items()} for part in (X, Y)] for rows in (slice(40), slice(40, None)))
    network = fitted(source := saved(arrays, "hdf5"))
    assert_alike(network, *train)
    assert timlet.evaluate(network, source) == ("test", network.evaluate(*test))


@pytest.mark.parametrize("names", [["imu", "profile", "activity", "speed"], ["a", "profile", "c", "d"]])
def test_listed_arrays_go_by_name_or_else_in_order(names):
    source = saved(dict(zip(names, ARRAYS.values(), strict=True)))
    assert_alike(fitted(datasets.load(source, samples=names[1::-1], label=names[2:])))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"profile": None}, "no samples for the input 'profile'"),
        ({"speed": None}, "no labels for the head 'speed'"),
        ({"speed": Y["speed"][:9]}, "60 samples but 9 labels for speed"),
        ({"imu_val": X["imu"]}, "has imu_val, but no profile for the validation split"),
        ({"imu_train": X["imu"]}, "both imu and imu_train"),
    ],
)
def test_arrays_that_dont_fit(change, message):
    with pytest.raises(TimletError, match=f"data.npz.*{message}"):
        fitted(saved({name: values for name, values in (ARRAYS | change).items() if values is not None}))


def test_a_lone_input_and_head_find_their_arrays_too():
    def network():
        return timlet.Network([L.Dense(1), L.MeanSquaredError(name="speed")], inputs={"profile": (2,)})

    expected = fitted(datasets.load((X["profile"], Y["speed"])), network=network()).predict(X["profile"])
    np.testing.assert_equal(fitted(saved(ARRAYS), network=network()).predict(X["profile"]), expected)


class Source:
    def __init__(self, item):
        self.item, self.reads = item, 0

    def __len__(self):
        return 60

    def __getitem__(self, n):
        self.reads += 1
        return self.item({name: x[n] for name, x in X.items()}, {name: y[n] for name, y in Y.items()})


@pytest.mark.parametrize("item", [lambda x, y: y | x, lambda x, y: (x, y), lambda x, y: {"inputs": x, "labels": y}])
def test_items_that_are_dictionaries(item):
    assert_alike(fitted(Source(item)), X, Y)
    assert_alike(fitted(datasets.load(Source(lambda x, y: x | y), samples=list(X), label=list(Y))))


def test_a_batch_reads_each_item_once_for_all_its_inputs():
    x = datasets.load(source := Source(lambda x, y: (x, y))).train.x
    source.reads, rows = 0, np.array([5, 2, 9])
    for name, values in X.items():
        np.testing.assert_equal(x[name][rows], values[rows].astype(np.float32))
    assert source.reads == 3


def test_an_item_keeps_every_digit_of_an_id_and_must_have_every_key():
    assert datasets.load([({"ids": [2**24 + 1]}, 0)] * 2).train.x["ids"][1].tolist() == [2**24 + 1]
    with pytest.raises(TimletError, match="item 1 has no b"):
        datasets.load([({"a": [1], "b": [2]}, 0), ({"a": [1]}, 1)])


@pytest.mark.parametrize(
    "source",
    [
        table,
        lambda: datasets.load(table(), label=["speed", "activity"]),
        lambda: datasets.load(FRAME),
        lambda: datasets.load(table(FRAME.rename(columns={"speed": "v", "activity": "kind"})), label=["kind", "v"]),
        lambda: datasets.load(table(FRAME.rename(columns={"speed": "v"})), label="v"),
        lambda: table(FRAME.rename(columns={"speed": "Label", "age": "age of driver"})),
    ],
)
def test_a_tables_columns_go_to_inputs_and_heads(source):
    assert_alike(fitted(source()))


def test_columns_that_the_network_names(capsys):
    inputs = {"imu": timlet.Input((3,), columns=("imu_?",)), "profile": timlet.Input((2,), columns=("Age", "h*"))}
    network = two_by_two(inputs, {"speed": {"columns": ["v"]}})
    assert_alike(fitted(table(FRAME.rename(columns={"speed": "v"}).assign(note=1.5)), network=network))
    said = "imu takes imu_x, imu_y, imu_z; profile takes age, height; activity takes activity; speed takes v"
    assert f"{said}; not used: note" in capsys.readouterr().err


def test_a_later_table_matches_by_name_and_keeps_its_unlabelled_rows():
    network = fitted(table())
    gaps = FRAME.iloc[:, ::-1].assign(extra="x", speed=[np.nan, *Y["speed"][1:]])
    for later in gaps, datasets.load_samples(table(gaps)), datasets.load_samples(table(gaps.drop(columns=list(Y)))):
        np.testing.assert_equal(network.predict(later), network.predict(X))


@pytest.mark.parametrize("label", [None, ["activity", "speed"]])
def test_a_row_that_lacks_any_label_is_left_out(label, capsys):
    frame = FRAME.copy()
    frame.loc[3, "speed"] = frame.loc[7, "activity"] = np.nan
    network = fitted(datasets.DataSettings(table(frame), label=label))
    assert re.findall("left out.*", capsys.readouterr().err) == ["left out 2 rows without a label, the first at line 5"]
    x, y = ({name: np.delete(values, [3, 7], 0) for name, values in part.items()} for part in (X, Y))
    assert_alike(network, datasets.load((x, y)))


@pytest.mark.parametrize("label", [None, ["activity", "speed"]])
def test_a_test_table_with_or_without_labels(label, capsys):
    network = fitted(datasets.DataSettings(table(), label=label, test=table(FRAME[list(FRAME)[::-1]][:9], "test.csv")))
    assert_alike(network, X, Y)
    assert timlet.evaluate(network, "test.csv")[1].samples == 9
    fitted(datasets.DataSettings(table(), label=label, test=table(FRAME.drop(columns="speed"), "test.csv")))
    assert "the test split has no labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME.drop(columns="speed"), {}, "speed: say which column holds the labels"),
        (FRAME.assign(speed=np.nan), {}, "the label column speed is empty"),
        (FRAME.assign(speed=np.nan), {"label": ["activity", "speed"]}, "the label column speed is empty"),
        (FRAME.assign(speed=["fast", *Y["speed"][1:]]), {}, "line 2, column speed: 'fast' is not a number"),
        (FRAME, {"label": ["activity", "speed", "age"]}, "which head takes the label age"),
        (FRAME.rename(columns=lambda name: name.replace("imu", "g")), {}, "no column is for the input imu"),
        (FRAME, {"header": False}, "needs a header"),
    ],
)
def test_a_table_that_doesnt_fit(frame, options, message):
    with pytest.raises(TimletError, match=f"^table.csv: (?!table).*{message}"):
        fitted(datasets.DataSettings(table(frame), **options))


def test_a_trained_network_keeps_its_columns():
    network = fitted(table())
    with pytest.raises(TimletError, match=r"lacks these columns.*: age"):
        timlet.evaluate(network, table(FRAME.drop(columns="age")))
    with pytest.raises(TimletError, match="takes the column age as an input"):
        timlet.evaluate(network, table(FRAME.drop(columns="speed")), label="age")


def test_names_among_the_labels_of_one_head_are_refused():
    network = timlet.Network([L.Dense(2), L.MeanSquaredError()], (5,))
    with pytest.raises(TimletError, match=r"line 2, column activity: '\w+' is not a number"):
        fitted(datasets.load(table(), label=["speed", "activity"]), network=network)


def test_a_column_of_image_paths_is_an_input():
    pixels = RANDOM.integers(0, 256, (60, 1, 3), np.uint8)
    Path("set").mkdir()
    for n, image in enumerate(pixels):
        Image.fromarray(image).save(f"set/{n}.png")
    frame = FRAME.drop(columns=["imu_x", "imu_y", "imu_z"])
    frame.insert(0, "imu", [f"{n}.png" for n in range(60)])

    def network():
        layers = [L.Flatten(inputs=["imu"], name="flat"), L.Concat(inputs=["flat", "profile"]), L.Dense(2)]
        return timlet.Network([*layers, L.SoftmaxCost()], inputs={"imu": (1, 3, 1), "profile": (2,)})

    x = {"imu": pixels, "profile": X["profile"]}
    found = fitted(datasets.load(table(frame, "set/list.csv"), label="activity", ignore="speed"), network=network())
    expected = fitted(datasets.load((x, Y["activity"])), network=network()).predict(x)
    np.testing.assert_equal(found.predict(x), expected)
    np.testing.assert_equal(found.predict(datasets.load_samples("set/list.csv")), expected)


@pytest.mark.parametrize("source", [table, lambda: saved(ARRAYS)])
def test_the_documented_recipe_takes_its_shapes_from_the_data(command, source):
    Path("moves.toml").write_text(code_blocks("docs/reference/inputs_and_heads.md", "toml")[0])
    command(f"train moves.toml --data {source()} --epochs 1")
    command("resume runs/moves --epochs 2")
    network = timlet.load("runs/moves")
    assert {name: each.shape for name, each in network.codec.inputs.items()} == {"imu": (3,), "profile": (2,)}
    split, scores = timlet.evaluate(network, source())
    assert (split, scores.samples, list(scores.heads)) == ("validation", 12, ["activity", "speed"])


def test_a_recipe_with_one_input_leaves_the_columns_of_its_heads_out_of_it(command):
    recipe = code_blocks("docs/reference/inputs_and_heads.md", "toml")[0]
    recipe = re.sub(r'\[network.*?\n\n|\[\[layer]]\ntype = "concat".*?\n\n', "", recipe, flags=re.DOTALL)
    Path("moves.toml").write_text(recipe)
    command(f"train moves.toml --data {table()} --epochs 1")
    assert timlet.load("runs/moves").input_shape == (5,)
