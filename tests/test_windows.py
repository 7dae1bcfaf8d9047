"""timlet's wheel in a real Windows Python, under Wine. `.ci/run` sets that Python up."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import DIGITS_RECIPE, ROOT, assert_same_end, python, start_python, wait_for_checkpoints

WINDOWS_PYTHON = ROOT.parent / "shared" / "windows-python"
TRAIN = "-m", "timlet", "train", os.fspath(DIGITS_RECIPE), "--epochs", "12", "--save-every", "25", "--quiet", "--out"


@pytest.fixture
def start_on_windows(tmp_path):
    if not (WINDOWS_PYTHON.exists() and shutil.which("wine")):
        pytest.skip("needs Wine, and ../shared/windows-python beside the checkout")
    site = tmp_path / "site"
    offline = "--quiet", "--no-deps", "--no-index", "--no-build-isolation"
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", site, ROOT], check=True)

    # Beside the wheel's files, the tests and their child processes can find no other timlet.
    for name in ("tests", "examples"):
        shutil.copytree(ROOT / name, site / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", site)
    environment = os.environ | {"PYTHONPATH": f"Z:{site}"}

    def start(*arguments):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([WINDOWS_PYTHON, *arguments], env=environment, **pipes)

    return start


def finish(process):
    printed = process.communicate(timeout=600)[0].decode(errors="replace")
    assert process.returncode == 0, printed
    return printed


def kill_part_way(process, run):
    wait_for_checkpoints(process, run, 3)
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert Path(run, "metrics.csv").read_text().count("\n") < Path("whole/metrics.csv").read_text().count("\n")


def test_a_killed_run_moves_between_linux_and_windows_and_the_systems_own_ways_work(start_on_windows):
    """One test, so that one process compiles the kernels for Windows."""
    python(*TRAIN, "whole")

    kill_part_way(start_python(*TRAIN, "from_linux"), "from_linux")
    finish(start_on_windows(*TRAIN, "from_linux"))
    assert_same_end("whole", "from_linux")

    kill_part_way(start_on_windows(*TRAIN, "from_windows"), "from_windows")
    python(*TRAIN, "from_windows")
    assert_same_end("whole", "from_windows")

    assert " passed" in finish(start_on_windows("-m", "pytest", "-q", "site/tests/test_systems.py"))
