"""What the manual tells people to do with a table, on a real one."""

import tomllib

import pandas as pd

import timlet
from tests.support import ROOT, code_blocks
from timlet.datasets import Augment


def test_the_recipe_for_tables_learns_the_penguins(command, real_files):
    penguins = real_files / "data" / "penguins.csv"
    pd.read_csv(penguins).iloc[[0, -1], :0:-1].to_csv("new.csv", index=False)
    command(["train", ROOT / "examples" / "table.toml", "--data", penguins, "--label", "species"])
    command("predict runs/table new.csv --out answers.csv")
    assert pd.read_csv("answers.csv")["prediction"].tolist() == ["Adelie", "Chinstrap"]
    assert timlet.evaluate("runs/table", penguins)[1].accuracy >= 0.95


def test_the_augmentation_in_a_recipe():
    (block,) = (block for block in code_blocks("docs/reference/training.md", "toml") if "augment =" in block)
    assert Augment.from_table(tomllib.loads(block)["training"]["augment"]) == Augment(crop=4, flip=True, cutout=8)
