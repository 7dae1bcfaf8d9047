"""Stored data opens for ever. Never write the folders beside this file again.

Version 0.1.0 made format1/. Its `run` was stopped at step 200 of 316. `end` and `end-metrics.csv` are from the same
training without a stop.

Version 0.2.0 made format1_table/: two epochs on a made-up table with held-out rows, what `eval` and `predict` then
gave, and the `end` of four epochs. format2/ is the like of it with two inputs and two heads. In their logs, the table's
folder was replaced by /data. format1_tuning/ has the run of its `quantize --epochs 1`,
and the int8 `end` of four epochs.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import timlet
from timlet import layers as L

STORED = Path(__file__).with_name("format1")
TABLE = Path(__file__).with_name("format1_table")
TUNING = Path(__file__).with_name("format1_tuning")
NAMED = Path(__file__).with_name("format2")


def copy_here(folder):
    """Gives the run's log, which then names the copy of the table."""
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    log = Path("run/log.jsonl")
    log.write_text(log.read_text().replace("/data/", f"{Path.cwd().as_posix()}/"))
    return log


def test_a_run_of_format_1_opens_and_resumes():
    assert [verdict.sound for verdict in timlet.verify(STORED / "run")] == [True, True]
    result = timlet.resume(shutil.copytree(STORED / "run", "run"))
    assert result.step == 316
    # Close and not equal, since a later version may round differently.
    for name, values in timlet.load(STORED / "end").parameters.items():
        np.testing.assert_allclose(timlet.load("run").parameters[name], values, atol=1e-3)
    # Its sums are so short that no numerics version has changed them.
    assert not timlet.diff("run", STORED / "end").arrays
    ours, theirs = (np.genfromtxt(f, delimiter=",")[1:] for f in ("run/metrics.csv", STORED / "end-metrics.csv"))
    np.testing.assert_allclose(ours[:, :6], theirs, atol=1e-3)


def test_its_script_resumes_it_too_and_prunes_nothing_of_it():
    layers = [L.Conv2D(4, 3, padding="same"), L.ReLU(), L.MaxPool(2), L.AvgPool(2), L.Flatten(), L.Reshape((4, 4))]
    network = timlet.Network([*layers, L.Dense(10), L.SoftmaxCost()], (8, 8, 1))
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 8, shutil.copytree(STORED / "run", "run"), keep_last=1)
    history = trainer.fit("digits", epochs=2).history
    assert history[0].learning_rate is None  # it comes from the stored run, which had no such column
    assert [Path(verdict.path).name[-3:] for verdict in timlet.verify("run")] == ["158", "200", "316"]


def test_a_run_on_a_table_scores_its_held_out_rows_and_predicts_as_it_did(command):
    copy_here(TABLE)
    assert [verdict.sound for verdict in timlet.verify("run")] == [True]
    ours, theirs = (
        json.loads(command("eval run --data trees.csv --json").out),
        json.loads(Path("eval.json").read_text()),
    )
    for key in ("split", "samples", "accuracy", "confusion"):
        assert ours[key] == theirs[key]
    assert ours["cost"] == pytest.approx(theirs["cost"], abs=1e-6)
    command("predict run trees.csv --out now.csv")
    ours, theirs = (np.loadtxt(file, str, delimiter=",") for file in ("now.csv", "predictions.csv"))
    assert ours[0].tolist() == theirs[0].tolist()
    assert ours[:, :3].tolist() == theirs[:, :3].tolist()
    np.testing.assert_allclose(ours[1:, 3:].astype(float), theirs[1:, 3:].astype(float), atol=1e-6)


@pytest.mark.parametrize("by_script", [False, True])
def test_a_run_on_a_table_resumes_to_the_weights_that_it_would_have_had(by_script):
    log = copy_here(TABLE)
    if by_script:
        network = timlet.Network([L.Dense(4), L.ReLU(), L.Dense(3), L.SoftmaxCost()], (4,))
        result = timlet.Trainer(network, timlet.Adam(0.05), 8, "run").fit("trees.csv", epochs=4)
    else:
        result = timlet.resume("run", epochs=4)
    assert result.step == 24
    assert '"event": "resume", "step": 12' in log.read_text()
    assert not timlet.diff("run", "end", atol=0).arrays


def named_trainer(weight=0.5):
    layers = [L.Dense(3, inputs=["imu"], name="motion"), L.Concat(inputs=["motion", "profile"]), L.ReLU(name="trunk")]
    layers += [L.Dense(2), L.SoftmaxCost(name="activity")]
    layers += [L.Dense(1, inputs=["trunk"]), L.MeanSquaredError(name="speed", weight=weight)]
    inputs = {"imu": timlet.Input((2,), columns=["ax", "ay"]), "profile": timlet.Input((1,), columns=["age"])}
    return timlet.Trainer(timlet.Network(layers, inputs=inputs), timlet.Adam(0.05), 8, "run")


@pytest.mark.parametrize("by_script", [False, True])
def test_a_run_of_format_2_opens_and_resumes(by_script):
    log = copy_here(NAMED)
    assert [verdict.sound for verdict in timlet.verify("run")] == [True]
    assert timlet.io.read("run").arrays["profile/raw"].shape == (8, 1)
    result = named_trainer().fit("moves.csv", epochs=4) if by_script else timlet.resume("run", epochs=4)
    assert result.step == 16
    assert '"event": "resume", "step": 8' in log.read_text()
    assert not timlet.diff("run", "end", atol=0).arrays


def test_a_run_of_format_2_refuses_another_weight_and_names_other_data_alone():
    copy_here(NAMED)
    with pytest.raises(timlet.TimletError, match=r"now \(layer speed.weight: 0.5 against 2.0\)"):
        named_trainer(2.0).fit("moves.csv", epochs=4)
    Path("fewer.csv").write_text("".join(Path("moves.csv").read_text().splitlines(keepends=True)[:31]))
    with pytest.raises(timlet.TimletError, match="training data is not the same") as refusal:
        named_trainer().fit("fewer.csv", epochs=4)
    assert "scaling" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "noted"),
    [
        ("speed.weight=2", "layer speed.weight: 0.5 becomes 2.0"),
        ("profile.scaling=none", "network.inputs.profile.scaling"),
        ("speed.target_scaling.mean=[7]", "network.heads.speed.target_scaling.mean"),
    ],
)
def test_a_run_of_format_2_takes_a_change_to_one_input_or_head(command, change, noted):
    copy_here(NAMED)
    command(f"resume run --epochs 4 --set {change}")
    (line,) = timlet.io.read("run").manifest["state"]["changes"]
    assert noted in line
    assert timlet.diff("run", "end").arrays


def test_a_change_to_a_key_that_named_inputs_replace_is_refused(command):
    copy_here(NAMED)
    refusal = command("resume run --epochs 4 --set network.scaling=none", status=2)
    assert "network.inputs.imu.scaling" in refusal.err


def test_fine_tuning_in_int8_goes_on_and_is_frozen(command):
    shutil.copytree(TUNING / "run", "run")
    command("quantize run --out start")
    command("resume run --epochs 4")
    command("quantize run --out end")
    assert timlet.diff("start", TUNING / "end").arrays
    assert not timlet.diff("end", TUNING / "end").arrays
    command("export end --to nnom --out weights.h")
