"""Stored data opens for ever. Never write format1/ again: version 0.1.0 made it.

`run` was stopped at step 200 of 316. `end` and `end-metrics.csv` are from the same training without a stop.
"""

import shutil
from pathlib import Path

import numpy as np

import timlet
from timlet import layers as L
from timlet.arrays import digest_of
from timlet.version import NUMERICS

STORED = Path(__file__).with_name("format1")


def test_a_run_of_format_1_opens_and_resumes():
    assert [verdict.sound for verdict in timlet.verify(STORED / "run")] == [True, True]
    result = timlet.resume(shutil.copytree(STORED / "run", "run"))
    assert result.step == 316
    # Close and not equal, since a later version may round differently.
    for name, values in timlet.load(STORED / "end").parameters.items():
        np.testing.assert_allclose(timlet.load("run").parameters[name], values, atol=1e-3)
    if NUMERICS <= 2:  # its convolution is too small for the tiles that version 2 brought
        assert not timlet.diff("run", STORED / "end").arrays, "the bits of a run have changed, so raise NUMERICS"
    ours, theirs = (np.genfromtxt(f, delimiter=",")[1:] for f in ("run/metrics.csv", STORED / "end-metrics.csv"))
    np.testing.assert_allclose(ours[:, :6], theirs, atol=1e-3)


def test_its_script_resumes_it_too_and_prunes_nothing_of_it():
    layers = [L.Conv2D(4, 3, padding="same"), L.ReLU(), L.MaxPool(2), L.AvgPool(2), L.Flatten(), L.Reshape((4, 4))]
    network = timlet.Network([*layers, L.Dense(10), L.SoftmaxCost()], (8, 8, 1))
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 8, shutil.copytree(STORED / "run", "run"), keep_last=1)
    history = trainer.fit("digits", epochs=2).history
    assert history[0].learning_rate is None  # it comes from the stored run, which had no such column
    assert [Path(verdict.path).name[-3:] for verdict in timlet.verify("run")] == ["158", "200", "316"]


def test_each_numerics_version_has_its_own_bits(digits):
    """If this fails, raise NUMERICS and add its digest. Never change the digest of a version that is released."""
    layers = [L.Conv2D(32, 3, padding="same"), L.ReLU(), L.Conv2D(32, 3, padding="same", name="tiled"), L.BatchNorm()]
    network = timlet.Network([*layers, L.Dropout(0.1), L.Dense(10), L.SoftmaxCost()], (8, 8, 1))
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 32)
    x, y = digits.train.x[:32], digits.train.y[:32]
    for _ in range(3):
        trainer.step(x, y)
    traced, plain = trainer.snapshot().arrays["tiled/feature_map"], network.feature_maps(x)["tiled"]
    assert 0 < np.abs(traced - plain).max() < 1e-4 * np.abs(plain).max()
    assert digest_of([values.ravel() for values in network.parameters.values()]) == {2: "d4df52a982a4f619"}[NUMERICS]
