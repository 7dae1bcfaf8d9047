"""Stored data opens for ever. Never write format1/ again: version 0.1.0 made it.

`run` was stopped at step 200 of 316. `end` and `end-metrics.csv` are from the same training without a stop.
"""

import shutil
from pathlib import Path

import numpy as np

import timlet
from timlet import layers as L

STORED = Path(__file__).with_name("format1")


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
