"""What a network learns from a table, and how it applies that to other tables."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.datasets.support import dense_network, trained, write_recipe
from tests.support import assert_same_end, newest
from timlet import TimletError, datasets
from timlet import layers as L
from timlet.trainer.feed import Feed


@pytest.fixture
def frame():
    random = np.random.default_rng(0)
    size, colour = random.normal(5, 2, 200).round(2), random.choice(["red", "green", "blue"], 200)
    kind = np.where(colour == "red", "berry", np.where(size > 5, "melon", "lime"))
    table = pd.DataFrame({"id": np.arange(200) + 1, "size": size, "colour": colour, "kind": kind})
    table["price"] = 100 * size + 300 * (colour == "red")
    table.loc[[3, 9], "size"] = np.nan
    table.to_csv("fruit.csv", index=False)
    return table


@pytest.fixture
def network(frame):
    return trained(datasets.load("fruit.csv", label="kind", ignore="price"), 3, epochs=5)


def test_penguins_reach_95_percent_on_the_held_out_rows(command, real_files):
    write_recipe(3)
    shutil.copy(real_files / "data" / "penguins.csv", ".")
    assert "filled 19 missing cells" in command("train r.toml --data penguins.csv --label species").err
    scores = json.loads(command("eval runs/r --data penguins.csv --json").out)
    assert (scores["split"], scores["samples"]) == ("validation", 74)
    assert scores["accuracy"] >= 0.95


def test_fills_and_scaling_come_from_the_training_rows_alone(frame):
    data = datasets.load(frame, label="kind", ignore="price")
    network, held = trained(data, 3), Feed(data, dense_network(data.input_shape, 3)).sides.held
    alone = trained(datasets.load(frame[~held], label="kind", ignore="price", hold_out=0), 3)
    assert 20 < held.sum() <= 50
    assert (alone.scaling, alone.settings.encoding.columns) == (network.scaling, network.settings.encoding.columns)
    assert np.array_equal(alone.parameters["dense1/weights"], network.parameters["dense1/weights"])


def test_a_new_table_is_encoded_as_training_was(network, capsys):
    network.save("saved")
    fill = network.settings.encoding.columns[1].fill
    expected = network.predict([[7, 0, 1, 0], [fill, 0, 0, 1], [2, 0, 0, 0]])
    tables = [
        "note,COLOUR,Size,kind\nx,green,7,\ny,Red,NA,lime\nz,pink,2,\n",
        "1,7,green,0\n2,,red,0\n3,2,pink,0\n",
        "7;green\nNA;red\n2,0;pink\n",
    ]
    for text in tables:
        Path("new.csv").write_text(text)
        assert np.array_equal(timlet.predict("saved", "new.csv")[0].outputs, expected)
        assert np.array_equal(network.predict(datasets.load_samples("new.csv")), expected)
        assert "1 cell of the column colour counted as missing" in capsys.readouterr().err


def test_a_new_table_that_doesnt_fit_is_refused(network, frame):
    for text, message in [
        ("size,kind\n1,lime\n", "it lacks these columns, which the network was trained on: colour"),
        (
            "size,colour,kind\n1,red,lime\n\n2,red,kiwi\n",
            "line 4 has the label 'kiwi', but the classes are berry, lime",
        ),
        ("size,colour,kind\nbig,red,lime\n", "line 2, column size: 'big' is not a number"),
        ("size,colour\n1,red\n", "say which column holds the labels"),
    ]:
        Path("new.csv").write_text(text)
        with pytest.raises(TimletError, match=f"^new.csv: {message}"):
            timlet.evaluate(network, "new.csv")
    np.testing.assert_array_equal(network.predict(frame), timlet.predict(network, "fruit.csv")[0].outputs)
    with pytest.raises(TimletError, match="takes the column size as an input, so it can't be the label"):
        timlet.evaluate(network, "fruit.csv", label="size")


def test_eval_says_which_rows_it_scored(command, network, frame):
    network.save("saved")
    assert (
        "on 34 samples of the validation split, which training held out of the 200"
        in command("eval saved --data fruit.csv").out
    )
    assert "on 166 samples of the train split" in command("eval saved --data fruit.csv --split train").out
    frame.assign(size=frame["size"] + 0.01).to_csv("other.csv")
    assert "on 200 samples: all of " in command("eval saved --data other.csv").out
    assert timlet.evaluate(network, datasets.load(frame))[1].samples == 34


def test_what_is_left_out_is_said_aloud(frame, capsys):
    frame.loc[[4, 7], "kind"] = None
    frame.assign(name=[f"fruit {n}" for n in range(200)], blank=None).to_csv("t.csv", index=False)
    trained(datasets.load("t.csv", label="kind"), 3)
    assert capsys.readouterr().err.splitlines()[:6] == [
        "t.csv: left out 2 rows without a label, the first at line 6",
        "t.csv: left out the column id, which looks like a row id; keep= uses it",
        "t.csv: left out the column name, which looks like a row id; keep= uses it",
        "t.csv: left out the empty columns: blank",
        "t.csv: text columns, with an input for each category: colour (3)",
        "t.csv: filled 2 missing cells: 2 in size",
    ]
    assert datasets.load("t.csv", label="kind", keep="id").input_shape == (6,)


def test_only_what_counts_rows_or_is_named_so_is_an_id():
    rows = np.arange(50)
    table = pd.DataFrame(
        {"year": 1970 + rows // 7, "shop_id": rows % 5, "n": rows[::-1], "valid": rows**2, "label": rows % 2}
    )
    assert [c.name for c in datasets.load(table).train.x.survey.columns if c.role == "unused"] == ["n"]
    assert datasets.load(table[["n", "label"]]).input_shape == (1,)


def test_the_cost_layer_decides_what_the_label_is(command, frame):
    write_recipe(1, "mean_squared_error", '[data]\nsource = "fruit.csv"\nlabel = "price"\n')
    command("train r.toml")
    assert json.loads(command("eval runs/r --data fruit.csv --json").out)["mean_absolute_error"] < 30
    assert float(command("predict runs/r fruit.csv").out.split()[1]) == pytest.approx(frame["price"][0], abs=50)
    assert "the labels must be numbers, but they are text" in command("train r.toml --label kind --out a", 2).err
    write_recipe(3)
    assert "fruit.csv: line 2 has the label" in command("train r.toml --data fruit.csv --label price --out b", 2).err


def test_several_columns_of_labels_name_the_outputs(frame):
    data = datasets.load(frame.dropna(), label=["price", "size"])
    assert trained(data, 2, L.MeanSquaredError()).classes == ["price", "size"]


def test_a_lone_sigmoid_answers_with_the_two_classes(command, frame):
    frame.assign(kind=np.where(frame["colour"] == "red", "yes", "no")).to_csv("t.csv", index=False)
    trained(datasets.load("t.csv", label="kind"), 1, L.SigmoidCost(), epochs=5).save("saved")
    assert timlet.predict("saved", "t.csv")[0].classes.tolist() == pd.read_csv("t.csv")["kind"].tolist()
    assert "label \\ predicted  no  yes" in command("eval saved --data t.csv").out


def test_a_run_on_a_table_resumes_with_its_options(command, frame):
    write_recipe(3)
    frame[:30].to_csv("check.csv", index=False)
    options = "--data fruit.csv --label kind --ignore price --test check.csv --hold-out 0.1 --split-seed 4"
    command(f"train r.toml {options} --out whole --epochs 3")
    command(f"train r.toml {options} --out run --epochs 1")
    assert "test accuracy" in command("resume run --epochs 2").out
    Path("fruit.csv").rename("moved.csv")
    assert "no longer at" in command("resume run --epochs 3", 2).err
    command("resume run --epochs 3 --data moved.csv")
    assert_same_end("whole", "run")
    assert ".csv" not in (newest("run") / "level1.toml").read_text()


def test_a_folder_of_tables_has_splits_and_its_test_table_may_lack_labels(frame, capsys):
    Path("set").mkdir()
    frame[:150].to_csv("set/Train.csv", index=False)
    frame[150:].query("kind != 'berry'").to_csv("set/test.csv.gz", index=False)
    network = trained(datasets.load("set", label="kind"), 3, epochs=10)
    split, scores = timlet.evaluate(network, "set")
    assert (split, scores.classes[0].count) == ("test", 0)
    assert scores.accuracy > 0.85
    frame[150:].drop(columns="kind").to_csv("set/test.csv.gz", index=False)
    assert timlet.evaluate(trained(datasets.load("set", label="kind"), 3), "set")[0] == "validation"
    assert "the test split has no labels" in capsys.readouterr().err


def test_predictions_as_csv(command, frame):
    frame.assign(kind=frame["kind"].replace({"berry": "=1+1", "lime": "-1"})).to_csv("t.csv", index=False)
    trained(datasets.load("t.csv", label="kind"), 3).save("saved")
    for _ in range(2):
        assert command("predict saved t.csv --out p.csv").out == ""
    with Path("p.csv").open(newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["input", "sample", "prediction", "-1", "'=1+1", "melon"]
    outputs = timlet.predict("saved", "t.csv")[0].outputs
    assert np.array_equal(np.array([row[3:] for row in rows], np.float32), outputs)
    assert [row[:3] for row in rows] == [["t.csv", str(n), header[3 + c]] for n, c in enumerate(outputs.argmax(1))]
    assert "t.csv, which is being read" in command("predict saved t.csv --out t.csv", 2).err


def test_nothing_is_learned_for_a_network_that_was_not_trained_on_a_table():
    network = dense_network([2], 2)
    for text, message in [
        ("a,b\n1,x\n2,x\n", "records no categories"),
        ("a,b\n1,2\n3,\n", "line 3, column b: it is empty"),
    ]:
        Path("t.csv").write_text(text)
        with pytest.raises(TimletError, match=message):
            timlet.predict(network, "t.csv")


@pytest.mark.parametrize("cost", [L.MeanSquaredError(), L.SigmoidCost(), L.SoftmaxCost()])
@pytest.mark.parametrize("classes", [None, ["first", "second"]])
def test_each_output_keeps_its_label_column(cost, classes):
    a = np.linspace(-1, 1, 40)
    table = pd.DataFrame({"a": a, "u": (a > 0.5) * 1, "v": (a <= 0.5) * 1})
    table.to_csv("bare.csv", header=False, index=False)
    network = trained(datasets.load(table, label=["v", "u"], hold_out=0), 2, cost, epochs=5, classes=classes)
    network.save("net")
    right = network.evaluate(a[:, None], table[["v", "u"]].to_numpy()).cost
    for data in table, "bare.csv", datasets.load(table, label=["u", "v"]), datasets.load(table, label=["v", "u"]):
        assert timlet.evaluate("net", data)[1].cost == right
    assert timlet.evaluate("net", "bare.csv", label=[2, 1])[1].cost == right


def test_several_label_columns_may_hold_true_and_false():
    Path("flags.csv").write_text("a,u,v\n0.5,True,no\n1.5,FALSE,Yes\n2.5,True,Yes\n")
    assert datasets.load("flags.csv", label=["u", "v"]).train.y.tolist() == [[1, 0], [0, 1], [1, 1]]
    dummies = pd.get_dummies(pd.DataFrame({"a": [0.5, 1.5], "k": ["q", "p"]}))
    assert datasets.load(dummies, label=["k_p", "k_q"]).train.y.tolist() == [[0, 1], [1, 0]]


def test_an_input_that_is_called_like_a_label_is_still_an_input():
    table = pd.DataFrame({"class": [1, 2, 3, 1], "age": [20, 30, 40, 55], "survived": [0, 1, 1, 0]})
    network = trained(datasets.load(table, label="survived", hold_out=0), 2)
    new = table[["class", "age"]]
    assert np.array_equal(network.predict(datasets.load_samples(new)), network.predict(new.to_numpy()))


@pytest.mark.parametrize(
    ("change", "words"),
    [("ignore=b", "leave out the column b"), ("text=B", "take the column b as text"), ("keep=id", "use the column id")],
)
def test_a_run_refuses_other_columns_than_it_has_learned(command, change, words):
    pd.DataFrame({"id": range(20), "a": np.arange(20) / 3, "b": [1, 2] * 10, "label": [0, 1] * 10}).to_csv(
        "t.csv", index=False
    )
    write_recipe(2)
    command("train r.toml --data t.csv --epochs 1")
    assert f"can't {words}" in command(f"resume runs/r --epochs 2 --set data.{change}", 2).err


def test_outputs_that_are_named_after_label_columns_get_those():
    a = np.linspace(-1, 1, 40)
    table = pd.DataFrame({"a": a, "u": a + 100, "v": a - 5})
    network = trained(datasets.load(table, label=["u", "v"], hold_out=0), 2, L.MeanSquaredError(), classes=["v", "u"])
    assert network.settings.target_scaling.mean == pytest.approx((-5, 100))


@pytest.mark.parametrize(("label", "header"), [("y", True), (-1, True), (-1, False), (0, False)])
def test_a_test_table_may_lack_the_label_however_that_is_named(label, header):
    table = pd.DataFrame({"class": np.arange(20) % 3 + 0.5, "b": np.sqrt(np.arange(20)) / 7, "y": np.arange(20) % 2})
    table = table[["y", "class", "b"]] if label == 0 else table
    Path("set").mkdir()
    table.to_csv("set/train.csv", index=False, header=header)
    table.drop(columns="y").to_csv("set/test.csv", index=False, header=header)
    data = datasets.load("set", label=label)
    network = trained(data, 2)
    assert data.test.y is None
    assert np.array_equal(timlet.predict(network, "set")[0].outputs, network.predict(table[["class", "b"]].to_numpy()))


def test_a_labels_position_is_the_one_in_the_training_table():
    Path("train.csv").write_text("y,a\n0,2.5\n1,3.5\n")
    Path("other.csv").write_text("a,y\n4.5,1\n5.5,0\n")
    assert datasets.load("train.csv", label=0, validation="other.csv").validation.y.tolist() == [1, 0]


def test_a_narrower_validation_table_still_has_labels():
    Path("train.csv").write_text("7,2.5,0\n8,3.5,1\n")
    Path("other.csv").write_text("4.5,1\n5.5,0\n")
    assert datasets.load("train.csv", label=-1, ignore=0, validation="other.csv").validation.y.tolist() == [1, 0]


def test_a_frame_in_place_of_an_array_trains_as_the_array_and_then_matches_by_name():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"id": np.arange(40), "size": random.normal(size=40), "is red": random.random(40) < 0.5})
    y, array, shuffled = (frame["size"] > 0).astype(int), frame.to_numpy(np.float32), frame[["size", "is red", "id"]]

    def trained(x, validation):
        network = timlet.Network([L.Dense(2), L.SoftmaxCost()], [3])
        result = timlet.Trainer(network, timlet.Adam(0.1), 8).fit(x, y, epochs=3, validation=(validation, y))
        return network, result.history[-1].validation_cost

    (by_name, cost), (by_place, expected_cost) = trained(frame, shuffled), trained(array, array)
    assert cost == expected_cost
    for x in (frame, shuffled, array):
        np.testing.assert_array_equal(by_name.predict(x), by_place.predict(array))
    assert by_name.evaluate(shuffled, y).cost == cost
    with pytest.raises(timlet.TimletError, match="lacks these columns, which the network was trained on: size"):
        by_name.predict(frame.rename(columns={"size": "weight"}))


@pytest.mark.parametrize("taught_by", ["file", "frame", "inputs"])
@pytest.mark.parametrize("dtype", [bool, "boolean", "category", object])
def test_true_and_false_mean_the_same_in_a_frame_and_in_a_file(taught_by, dtype):
    inputs = pd.DataFrame({"a": np.arange(20) / 7, "flag": np.arange(20) % 3 == 0}).astype({"flag": dtype})
    if dtype is not bool:
        inputs.loc[4, "flag"] = None
    table = inputs.assign(label=np.arange(20) % 2)
    table.to_csv("flags.csv", index=False)
    sources = {"file": "flags.csv", "frame": table}
    data = datasets.load(sources[taught_by]) if taught_by in sources else datasets.Dataset((inputs, table.label))
    network = trained(data, 2)
    from_file = network.predict(datasets.load_samples("flags.csv"))
    assert np.array_equal(network.predict(inputs), from_file)
    assert np.array_equal(network.predict(inputs[:1]), from_file[:1])
    assert not np.array_equal(network.predict(inputs[:1].assign(flag=False)), from_file[:1])


@pytest.mark.parametrize("dtype", [object])
@pytest.mark.parametrize("decimal", [None, ","])
def test_a_frames_numbers_need_no_decimal_mark_whatever_their_dtype(dtype, decimal):
    table = pd.DataFrame({"a": pd.Series([5.251, 1.125, 2.375], dtype=dtype), "label": [0, 1, 0]})
    assert np.asarray(datasets.load(table, decimal=decimal).train.x).ravel() == pytest.approx([5.251, 1.125, 2.375])
