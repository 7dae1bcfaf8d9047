"""What the page on recordings tells people to run."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import timlet
from tests.support import ROOT, code_blocks

PAGE = "docs/recordings.md"


@pytest.fixture
def har(real_files):
    with tarfile.open(real_files / "recordings" / "har.tar.xz") as archive:
        archive.extractall(filter="data")
    shutil.copy("har/running/running_01_26Hz_4g_mg.csv", "today.csv")


def test_the_commands(command, har):
    shutil.copytree(ROOT / "examples", "examples")
    lines = code_blocks(PAGE, "sh")[0].splitlines()
    trained, scored, predicted = (command(line.removeprefix("timlet ").partition("#")[0]) for line in lines)
    assert "samples by recording" in trained.err
    assert float(scored.out.split()[1].rstrip(",")) >= 0.95
    assert [line.split()[1:4] for line in predicted.out.splitlines()] == [
        [f"{n / 2:.3f}", "s", "running"] for n in range(73)
    ]


def test_the_script(har, capsys):
    exec(code_blocks(PAGE, "python")[0], {})
    assert capsys.readouterr().out.endswith("[0.  0.5 1. ] running\n")


def test_the_forecast():
    hours, rng = np.arange(3024), np.random.default_rng(0)
    load = 500 + 100 * np.sin(2 * np.pi * hours / 60)
    time = pd.date_range("2024-01-01", periods=len(hours), freq="h")
    table = pd.DataFrame({"time": time, "load": load, "temperature": rng.normal(10, 3, len(hours))})
    table[:3000].to_csv("power.csv", index=False)
    Path("power.toml").write_text(code_blocks(PAGE, "toml")[0])
    timlet.train("power.toml", progress=False)
    (forecast,) = timlet.predict("runs/power", "power.csv")
    assert forecast.times[-1] == time[3000 - 96]
    assert np.abs(forecast.outputs[-24:, 0] - load[3000:]).max() < 25  # repeating the last value is off by up to 190
