"""Stored data opens for ever. Never write format1/ again: version 0.1.0 made it.

`run` was stopped at step 200 of 316. `end` and `end-metrics.csv` are from the same training without a stop.
"""

import shutil
from pathlib import Path

import numpy as np

import timlet

STORED = Path(__file__).with_name("format1")


def test_a_run_of_format_1_opens_and_resumes():
    assert [verdict.sound for verdict in timlet.verify(STORED / "run")] == [True, True]
    result = timlet.resume(shutil.copytree(STORED / "run", "run"))
    assert result.step == 316
    # Close and not equal, since a later version may round differently.
    for name, values in timlet.load(STORED / "end").parameters.items():
        np.testing.assert_allclose(timlet.load("run").parameters[name], values, atol=1e-3)
    ours, theirs = (np.genfromtxt(f, delimiter=",")[1:] for f in ("run/metrics.csv", STORED / "end-metrics.csv"))
    np.testing.assert_allclose(ours[:, :6], theirs, atol=1e-3)
