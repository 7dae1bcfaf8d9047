"""Every command, on networks with several inputs, several heads or shared weights."""

import csv
import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.support import ROOT, python
from timlet import layers as L
from timlet.tools import predicting

RECIPE = ROOT / "examples" / "walks.toml"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walks")
    python(ROOT / "examples" / "make_walks.py", folder / "walks.csv")
    timlet.train(RECIPE, folder / "walks.csv", folder / "run", progress=False)
    return folder


@pytest.fixture
def walks(trained):
    """The run, its table, and the table's first rows as new.csv, without their labels."""
    for name in ("run", "walks.csv"):
        Path(name).symlink_to(trained / name)
    table = pd.read_csv("walks.csv")
    table[:7].drop(columns=["activity", "speed"]).to_csv("new.csv", index=False)
    return table


def inputs_of(table):
    return {"accel": table.filter(like="accel").to_numpy(), "profile": table[["height", "age"]].to_numpy()}


def siamese():
    tower = L.Shared([L.Conv2D(4, 3), L.ReLU(), L.Dense(6)], inputs=["left", "right"], join=L.Concat())
    network = timlet.Network([tower, L.Dense(2), L.SoftmaxCost()], inputs={"left": (8, 8, 1), "right": (8, 8, 1)})
    random = np.random.default_rng(0)
    x = {name: random.normal(size=(24, 8, 8, 1)).astype(np.float32) for name in network.inputs}
    return network, x, np.arange(24) % 2


def test_the_example_learns_both_heads(walks, command):
    command(["train", RECIPE, "--data", "walks.csv", "--out", "again", "--epochs", 7, "--quiet"])
    command("resume again --epochs 20 --quiet")
    command("diff run again")
    found = json.loads(command("eval run --data walks.csv --json").out)
    activity, speed = found["heads"]["activity"], found["heads"]["speed"]
    assert activity["accuracy"] > 0.9
    assert speed["mean_squared_error"] < 0.2 * walks.speed.var()
    assert found["cost"] == pytest.approx(activity["cost"] + 0.5 * speed["cost"])
    text = command("eval run --data walks.csv").out
    assert f"activity: accuracy {activity['accuracy']:.4f}" in text
    assert f"speed: mean squared error {speed['mean_squared_error']:.4f}" in text
    assert re.search(r"predicted +run +stroll +walk", text)


def test_predict_gives_every_head_in_every_form(walks, command, monkeypatch):
    expected = timlet.load("run").predict(inputs_of(walks[:7]))
    classes = [("run", "stroll", "walk")[number] for number in expected["activity"].argmax(1)]
    for given in ("new.csv", walks[:7], inputs_of(walks[:7])):
        (found,) = timlet.predict("run", given)
        assert found.classes["activity"].tolist() == classes
        np.testing.assert_equal(found.outputs, expected)
    monkeypatch.setattr(predicting, "_OUTPUTS_IN_PIECE", 12)
    lines = command("predict run new.csv").out.splitlines()
    first = f"new.csv[0]  activity: {classes[0]}  {expected['activity'][0].max():.4f}  speed: "
    assert (len(lines), lines[0]) == (7, f"{first}{expected['speed'][0, 0]:.6g}")
    one, two = json.loads(command("predict run new.csv new.csv --json --out p.csv").out)["predictions"]
    assert one == two
    assert one["outputs"] == {head: values.tolist() for head, values in expected.items()}
    assert one["classes"] == {"activity": classes, "speed": None}
    header, *rows = csv.reader(Path("p.csv").read_text().splitlines())
    assert header == ["input", "sample", "activity", "activity/run", "activity/stroll", "activity/walk", "speed"]
    assert [row[2] for row in rows] == classes * 2
    np.testing.assert_equal(np.float32([row[3:] for row in rows[:7]]), np.hstack(list(expected.values())))


def test_inspect_shows_every_input_and_head(walks, command):
    text = command("inspect run").out
    for words in ("Input accel: 32", "Input profile: 2", "profile/feature_map", "cost at activity", "cost at speed"):
        assert words in text
    found, saved = timlet.inspect("run"), timlet.io.read("run")
    assert found.findings == []
    for head in ("activity", "speed"):
        worst = next(score for score in found.worst_samples if score.head == head)
        assert worst.cost == saved.arrays[f"{head}/cost"][: saved.traced_samples].max()
        assert (worst.label in ("run", "stroll", "walk")) == (head == "activity")
    assert "profile" in command(["inspect", RECIPE]).out


@pytest.mark.parametrize(("data", "is_labelled"), [("walks.csv --split train", True), ("new.csv", False)])
def test_a_dump_has_every_input_and_replays(walks, command, data, is_labelled):
    command(f"dump run --data {data} --pick 1,2 --out dump --files npy")
    np.testing.assert_equal(np.load("dump-layers/speed.npy"), timlet.io.read("dump").arrays["speed/feature_map"])
    raw = {name: timlet.io.read("dump").arrays[f"{name}/raw"] for name in ("accel", "profile")}
    for name, values in timlet.load("run").feature_maps(raw).items():
        np.testing.assert_equal(np.load(f"dump-layers/{name}.npy"), values)
    result, arrays = timlet.replay("dump"), timlet.io.read("dump").arrays
    assert result.reproduced
    assert ("speed/cost" in arrays, "activity/cost" in arrays) == (is_labelled, is_labelled)
    if is_labelled:
        assert result.cost == pytest.approx(arrays["activity/cost"].mean() + 0.5 * arrays["speed/cost"].mean())


def test_a_failed_step_is_blamed_on_a_sample_of_the_second_input(walks, command):
    trainer, x = timlet.Trainer(timlet.load("run"), timlet.Adam(), 8), inputs_of(walks[:8])
    x["profile"] = x["profile"].copy()
    x["profile"][5, 0] = 3e38
    with pytest.raises(timlet.DivergedError, match="sample 5 of the batch"):
        trainer.step(x, {"activity": walks.activity[:8], "speed": walks.speed[:8]})
    result = timlet.replay(trainer.save("failed"))
    assert (result.reproduced, result.finite, result.fault.samples) == (True, False, [5])
    assert timlet.replay("run").reproduced


def test_diff_names_the_input_that_differs_before_any_layer(walks):
    x = inputs_of(walks[:4])
    timlet.dump("run", timlet.datasets.Split(x), "a")
    timlet.dump("run", timlet.datasets.Split(x | {"profile": x["profile"] + 1}), "b")
    assert [array.name for array in timlet.diff("a", "b").arrays[:2]] == ["profile/raw", "profile/feature_map"]


def test_findings_name_the_head_that_learns_nothing():
    random = np.random.default_rng(0)
    x = {"signal": random.normal(size=(256, 4)), "blank": np.ones((256, 3))}
    easy = [L.Dense(2, inputs=["signal"]), L.SoftmaxCost(name="easy")]
    hopeless = [L.Dense(8, inputs=["blank"]), L.Dense(2), L.SoftmaxCost(name="no hope")]
    trainer = timlet.Trainer(
        timlet.Network([easy, hopeless], inputs={"signal": (4,), "blank": (3,)}), timlet.Adam(0.05)
    )
    trainer.fit(x, {"easy": (x["signal"][:, 0] > 0) * 1, "no hope": np.arange(256) % 2}, epochs=8, progress=False)
    found = timlet.inspect(trainer.save("dump")).findings
    assert [(finding.kind, finding.layer) for finding in found] == [("not_learning", "no hope")]


@pytest.mark.parametrize("inference", [False, True])
def test_profile_has_a_row_for_each_input(inference):
    found = timlet.profile(RECIPE, inference=inference, seconds=0.001)
    assert [row.name for row in found.layers[:3]] == ["accel", "profile", "dense1"]
    assert (found.update_ms is None) == inference


def test_the_report_has_each_heads_curves_confusion_and_samples(walks, command):
    pytest.importorskip("matplotlib", reason="the extra `report` is not installed")
    command("report run --out page.html")
    page = html.unescape(Path("page.html").read_text())
    sections = re.findall(r'<section id="([\w-]+)"', page)
    classifier = ["cost-1", "accuracy-1", "confusion-1", "worst-1", "roc-curve-1", "precision-curve-1"]
    assert sections[:9] == ["cost", *classifier, "cost-2", "worst-2"]
    assert "Of the validation split" in page
    scores = timlet.evaluate("run", "walks.csv")[1].heads
    assert all(f"validation cost</dt><dd>{head.cost:#.4g}<" in page for head in scores.values())


def test_shared_weights_count_once_and_replay(command):
    network, x, y = siamese()
    timlet.Trainer(network, timlet.Adam(), 8, "run").fit(x, y, epochs=1, progress=False)
    assert timlet.inspect("run").parameters == (9 + 1) * 4 + (6 * 6 * 4 + 1) * 6 + (12 + 1) * 2
    assert "weights_of conv1" in command("inspect run").out
    timlet.dump("run", timlet.datasets.Split(x, y), "dump", mode="training")
    for line in ("replay run", "replay dump", "profile run --seconds 0.001"):
        command(line)
    np.savez("pairs.npz", **x, y=y)
    assert f"accuracy {network.evaluate(x, y).accuracy:.4f}" in command("eval run --data pairs.npz").out
    assert len(command("predict run pairs.npz").out.splitlines()) == 24
