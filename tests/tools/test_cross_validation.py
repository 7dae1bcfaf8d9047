"""Cross-validation of a recipe."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import timlet

RECIPE = """
[network]
{network}
[training]
epochs = 40
optimizer = {{ type = "adam", learning_rate = 0.03 }}
{training}
[[layer]]
type = "dense"
units = 32
[[layer]]
type = "relu"
[[layer]]
type = "dense"
units = 2
[[layer]]
type = "softmax_cost"
"""


@pytest.fixture
def visits(command):
    """A person's rows are alike, and the label is the person's, so only a leak can score well."""
    random, person = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    frame = pd.DataFrame(random.normal(size=(60, 12))[person] + random.normal(0, 0.05, (300, 12))).add_prefix("x")
    frame.assign(who=[f"p{n}" for n in person], label=np.array(["ill", "well"])[person % 2]).to_csv(
        "t.csv", index=False
    )
    Path("r.toml").write_text(RECIPE.format(network="", training=""))


@pytest.mark.usefixtures("visits")
def test_folds_obey_groups_and_score_each_sample_once(command):
    words = "train r.toml --data t.csv --label label --folds 3 --quiet"
    found = json.loads(command(f"{words} --group who --json").out)
    accuracies = [fold["accuracy"] for fold in found["folds"]]
    assert (found["by"], [fold["samples"] for fold in found["folds"]]) == ("who", [100] * 3)
    assert found["mean"]["accuracy"] == pytest.approx(np.mean(accuracies))
    assert found["std"]["accuracy"] == pytest.approx(np.std(accuracies, ddof=1))
    assert found["mean"]["accuracy"] < 0.7
    assert timlet.io.read("runs/r-folds/fold-1").manifest["state"]["epoch_samples"] == 200
    again = command(f"{words} --group who")
    assert again.err.count("Nothing is left to train") == 3
    assert f"{np.mean(accuracies):.4f}" in again.out
    leaky = json.loads(command(f"{words} --ignore who --split-by sample --out leaky --json").out)
    assert leaky["mean"]["accuracy"] > 0.95
    assert "only 60 groups" in command(f"{words} --group who --folds 61", 2).err


@pytest.mark.usefixtures("visits")
def test_early_stopping_never_sees_the_fold():
    Path("r.toml").write_text(RECIPE.format(network="", training='early_stopping = true\nmetrics = ["auc"]'))
    data = timlet.datasets.load("t.csv", label="label", group="who")
    found = timlet.cross_validate("r.toml", data, folds=2, progress=False)
    assert "auc" in found.mean
    held = timlet.load(found.runs[0]).codec.held_out
    assert (held.by, held.samples) == ("group", 150)


@pytest.mark.usefixtures("command")
def test_a_folder_of_images():
    Path("r.toml").write_text(RECIPE.format(network="input_shape = [4, 4, 1]", training=""))
    for number in range(20):
        (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), 200 * (number % 2) + number).save(folder / f"{number}.png")
    assert timlet.cross_validate("r.toml", "photos", folds=2, progress=False).mean["accuracy"] == 1


@pytest.mark.usefixtures("visits")
def test_weights_that_have_seen_the_data_are_refused(command):
    command("train r.toml --data t.csv --group who --epochs 1")
    words = "train r.toml --group who --epochs 1 --start-from runs/r --folds 2"
    assert "were trained on this data" in command(f"{words} --data t.csv", 2).err
    pd.read_csv("t.csv").eval("x0 = x0 + 1").to_csv("other.csv", index=False)
    command(f"{words} --data other.csv")


@pytest.mark.usefixtures("visits")
def test_a_counter_is_no_input_of_a_fold():
    pd.read_csv("t.csv").sort_values("label").assign(n=range(1000, 1300)).to_csv("t.csv", index=False)
    found = timlet.cross_validate("r.toml", timlet.datasets.load("t.csv", group="who"), folds=2, epochs=1)
    assert timlet.load(found.runs[0]).input_shape == (12,)
