"""Sample weights that a table's column gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.support import assert_same_end
from timlet import layers as L

RECIPE = """
[training]
batch_size = 200
optimizer = { type = "sgd", learning_rate = 1 }
[[layer]]
type = "dense"
units = 1
[[layer]]
type = "sigmoid_cost"
"""


@pytest.fixture
def frame():
    """The input says nothing, and a yes counts nine times, so the best answer is 0.9."""
    labels = np.arange(200) % 2
    noise = np.random.default_rng(0).normal(size=200)
    frame = pd.DataFrame({"noise": noise, "worth": 1.0 + 8 * labels, "label": labels})
    frame.to_csv("t.csv", index=False)
    Path("r.toml").write_text(RECIPE)
    return frame


def test_a_column_weighs_the_rows_and_is_no_input(command, frame):
    frame.drop(columns="worth").to_csv("v.csv", index=False)
    line = "train r.toml --data t.csv --validation v.csv --sample-weight Worth --quiet"
    command(f"{line} --epochs 60 --out whole")
    network = timlet.load("whole", which="last")
    assert network.input_shape == (1,)
    assert network.predict(frame[["noise"]]).mean() == pytest.approx(0.9, abs=0.02)
    command("eval whole --data v.csv")
    command(f"{line} --epochs 30 --out run")
    command("resume run --epochs 60 --quiet")
    assert_same_end("whole", "run")


def test_weights_follow_their_rows_where_a_head_lacks_a_label(frame):
    frame["size"] = np.where(frame.index % 7 == 0, np.nan, frame.noise * 2)
    heads = [L.Dense(1), L.SigmoidCost(name="label"), L.Dense(1, inputs="input"), L.MeanSquaredError(name="size")]
    networks = [timlet.Network(heads, (1,)) for _ in range(2)]
    frame.to_csv("t.csv", index=False)
    by_column, by_array = (timlet.Trainer(network, timlet.SGD(0.1)) for network in networks)
    by_column.fit(timlet.datasets.DataSettings("t.csv", sample_weight="worth"), epochs=2, progress=False)
    weights = frame.dropna().worth
    by_array.fit(timlet.datasets.DataSettings("t.csv", ignore="worth"), sample_weight=weights, epochs=2, progress=False)
    assert by_column.history == by_array.history


def test_fine_tuning_takes_a_column_that_the_network_never_saw(command, frame):
    frame.drop(columns="worth").to_csv("first.csv", index=False)
    command("train r.toml --data first.csv --epochs 1 --hold-out 0 --out first")
    command("train r.toml --data t.csv --start-from first --sample-weight worth --epochs 60 --hold-out 0 --out tuned")
    assert timlet.load("tuned").predict(frame).mean() == pytest.approx(0.9, abs=0.02)


def test_a_trained_network_takes_such_columns_too(frame):
    network = timlet.Network([L.Dense(1), L.SigmoidCost()], (1,))
    first = timlet.datasets.load(frame.drop(columns="worth"), hold_out=0)
    timlet.Trainer(network, timlet.SGD(1), 200).fit(first, epochs=1, progress=False)
    frame.assign(noise=-frame.noise, shop=frame.index // 10).to_csv("later.csv", index=False)
    later = timlet.datasets.DataSettings("later.csv", sample_weight="worth", group="shop")
    result = timlet.Trainer(network, timlet.SGD(1), 200).fit(later, epochs=60, progress=False)
    assert network.predict(frame[["noise"]]).mean() == pytest.approx(0.9, abs=0.02)
    assert set(np.bincount(result.held_out // 10)) == {0, 10}


@pytest.mark.parametrize(("cell", "shown"), [("-1", "-1.0"), ("", "nan")])
def test_a_bad_weight_is_named_by_its_line(command, frame, cell, shown):
    frame["worth"] = frame.worth.astype(str).mask(frame.index == 4, cell)
    frame.to_csv("t.csv", index=False)
    said = command("train r.toml --data t.csv --sample-weight worth --epochs 1", status=2).err
    assert f"t.csv: line 6, column worth has the weight {shown}," in said


def test_data_without_columns_is_refused(command, frame):
    np.savez("d.npz", x=frame[["noise"]], y=frame.label)
    said = command("train r.toml --data d.npz --sample-weight worth --epochs 1", status=2).err
    assert "each sample must be one row of a table" in said
