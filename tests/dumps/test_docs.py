"""The manual's commands are run, and must print what it shows."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT, code_blocks, python
from timlet.cli import main


@pytest.fixture(autouse=True)
def _examples():
    Path("examples").symlink_to(ROOT / "examples")


def words(text):
    """Figures may change with the kernels' rounding, and the spacing with them."""
    return re.sub(r"[\s-]+", " ", re.sub(r"(?<![a-z])\d[\d.,]*(e[+-]?\d+)?", "#", text)).strip()


def test_the_three_cases(capsys):
    steps = re.split(r"^\$ ", "".join(code_blocks("docs/debugging.md", "console")), flags=re.MULTILINE)[1:]
    assert len(steps) > 10
    for line, _, shown in (step.partition("\n") for step in steps):
        if line.startswith("sed"):
            subprocess.run(line, shell=True, check=True)
        else:
            main(shlex.split(line)[1:])
            printed = capsys.readouterr()
            assert words(shown.removeprefix("...\n")) in words(printed.err + printed.out), line


def test_the_references_commands(command):
    for line in "".join(code_blocks("docs/dumps.md", "sh")).splitlines():
        command(shlex.split(line)[1:])
    assert Path("four-layers/conv1.bin").stat().st_size == 4 * 32 * 8 * 8 * 4


def test_the_commands_for_several_heads(command):
    script, *lines = (shlex.split(line)[1:] for line in "".join(code_blocks("docs/commands.md", "sh")).splitlines())
    python(*script)
    for line in lines:
        command(line)
    assert "activity/run" in Path("predictions.csv").read_text()


def test_the_example_of_a_finding(capsys):
    exec(*code_blocks("docs/findings.md", "python"), {})
    assert "Finding: the learning rate of 1e-06 is too low" in capsys.readouterr().err
