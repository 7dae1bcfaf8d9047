"""What the pages on data tell people to run."""

import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from tests.support import code_blocks
from timlet.datasets import Augment


@pytest.fixture
def penguins(real_files):
    shutil.copy(real_files / "data" / "penguins.csv", ".")
    pd.read_csv("penguins.csv").iloc[[0, -1], :0:-1].to_csv("new.csv", index=False)


def test_the_commands_for_tables(command, penguins):
    Path("penguins.toml").write_text(code_blocks("docs/tables.md", "toml")[0])
    for line in code_blocks("docs/tables.md", "sh")[0].splitlines():
        command(line.removeprefix("timlet ").partition("#")[0])
    assert pd.read_csv("answers.csv")["prediction"].tolist() == ["Adelie", "Chinstrap"]


def test_the_script_for_tables(penguins, capsys):
    exec(code_blocks("docs/tables.md", "python")[0], {})
    accuracy, classes = capsys.readouterr().out.splitlines()
    assert (float(accuracy) >= 0.95, classes) == (True, "['Adelie' 'Chinstrap']")


def test_the_source_of_ones_own(capsys):
    exec(code_blocks("docs/arrays.md", "python")[0], {})
    assert float(capsys.readouterr().out) > 0.95


def test_the_augmentation_in_a_recipe():
    table = tomllib.loads(code_blocks("docs/augmentation.md", "toml")[0])["training"]["augment"]
    assert Augment.from_table(table) == Augment(crop=4, flip=True, cutout=8)
