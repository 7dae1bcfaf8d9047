"""Stored data opens for ever. Never write the folders beside this file again.

Version 0.1.0 made format1/. Its `run` was stopped at step 200 of 316. `end` and `end-metrics.csv` are from the same
training without a stop.

Version 0.2.0 made format1_table/: two epochs on a made-up table with held-out rows, what `eval` and `predict` then
gave, and the `end` of four epochs. In the log, the table's folder was replaced by /data.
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
    shutil.copytree(TABLE, ".", dirs_exist_ok=True)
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
    shutil.copytree(TABLE, ".", dirs_exist_ok=True)
    log = Path("run/log.jsonl")
    log.write_text(log.read_text().replace("/data/", f"{Path.cwd()}/"))
    if by_script:
        network = timlet.Network([L.Dense(4), L.ReLU(), L.Dense(3), L.SoftmaxCost()], (4,))
        result = timlet.Trainer(network, timlet.Adam(0.05), 8, "run").fit("trees.csv", epochs=4)
    else:
        result = timlet.resume("run", epochs=4)
    assert result.step == 24
    assert '"event": "resume", "step": 12' in log.read_text()
    assert not timlet.diff("run", "end", atol=0).arrays
