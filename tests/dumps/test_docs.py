"""The commands on the pages about dumps and about several heads."""

import shlex
from pathlib import Path

import pytest

from tests.support import ROOT, code_blocks, python


@pytest.fixture(autouse=True)
def _examples():
    Path("examples").symlink_to(ROOT / "examples")


def test_the_references_commands(command):
    for line in "".join(code_blocks("docs/reference/dumps.md", "sh")).splitlines():
        command(shlex.split(line)[1:])
    assert Path("four-layers/conv1.bin").stat().st_size == 4 * 32 * 8 * 8 * 4


def test_the_commands_for_several_heads(command):
    script, *lines = (
        shlex.split(line)[1:] for line in "".join(code_blocks("docs/reference/inputs_and_heads.md", "sh")).splitlines()
    )
    python(*script)
    for line in lines:
        command(line)
    assert "activity/run" in Path("predictions.csv").read_text()
