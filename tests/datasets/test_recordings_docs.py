"""What the guide to sensor logs tells people to do, on real logs, and on a cycle that is no day's."""

import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest

from tests.support import ROOT, code_blocks


@pytest.fixture
def har(real_files):
    with tarfile.open(real_files / "recordings" / "har.tar.xz") as archive:
        archive.extractall(filter="data")
    shutil.copy("har/running/running_01_26Hz_4g_mg.csv", "today.csv")


def test_the_commands(command, har):
    shutil.copytree(ROOT / "examples", "examples")
    trained = command("train examples/activity.toml --data har --hop 13")
    scored, predicted = command("eval runs/activity --data har"), command("predict runs/activity today.csv")
    assert "samples by recording" in trained.err
    assert float(scored.out.split()[1].rstrip(",")) >= 0.95
    assert [line.split()[1:4] for line in predicted.out.splitlines()] == [
        [f"{n / 2:.3f}", "s", "running"] for n in range(73)
    ]


def test_the_forecast():
    hours, rng = np.arange(3024), np.random.default_rng(0)
    load = 500 + 100 * np.sin(2 * np.pi * hours / 60)
    time = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    table = pd.DataFrame({"time": time, "load": load, "temperature": rng.normal(10, 3, len(hours))})
    table[:3000].to_csv("power.csv", index=False)
    exec(code_blocks("docs/guides/sensor_logs.md", "python")[0], names := {})
    forecast = names["forecast"]
    assert forecast.times[-1] == time[3000 - 96]
    assert np.abs(forecast.outputs[-24:, 0] - load[3000:]).max() < 25  # repeating the last value is off by up to 190
