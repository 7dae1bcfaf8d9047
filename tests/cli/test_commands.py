import importlib
import json
import shutil
from argparse import ArgumentParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import timlet
from tests.support import DIGITS_RECIPE, assert_same_end, files_of, flip_bit, newest, write_idx
from timlet import layers as L
from timlet.cli import AREAS


@pytest.fixture
def run(command):
    shutil.copy(DIGITS_RECIPE, "digits.toml")
    command("train digits.toml --epochs 2 --save-every 40")
    return Path("runs/digits")


def test_train_and_resume_extend_a_run_alike(command, run):
    command(f"resume {run}/step-00000040 --out branch --epochs 3")
    command(f"resume {shutil.copytree(run, 'copy')}/step-00000080 --epochs 3")
    printed = command("train digits.toml --epochs 3 --json")
    assert "Resuming from runs/digits/step-00000080" in printed.err
    assert [epoch["step"] for epoch in json.loads(printed.out)["history"]] == [40, 80, 120]
    assert_same_end(run, "branch")
    assert_same_end(run, "copy")


def test_a_recipes_data_path_starts_from_its_own_folder(command, digits):
    Path("project").mkdir()
    np.savez("project/mine.npz", x_train=digits.test.x, y_train=digits.test.y)
    Path("project/r.toml").write_text(DIGITS_RECIPE.read_text().replace('source = "digits"', 'source = "mine.npz"'))
    printed = command("train project/r.toml --epochs 1").out
    accuracy = timlet.evaluate("runs/r", "project/mine.npz")[1].accuracy
    assert printed == f"runs/r: 1 epoch and 10 steps, last validation accuracy {accuracy:.4f}\n"


def test_eval_and_predict_agree_with_the_network(command, run, digits):
    outputs = timlet.load(run).predict(digits.test.x)
    printed = command(f"eval {run} --data digits --json")
    scores = json.loads(printed.out)
    assert printed.err == "Using runs/digits/step-00000080\n"
    assert (scores["split"], scores["samples"], len(scores["classes"])) == ("test", 355, 10)
    assert scores["accuracy"] == np.mean(outputs.argmax(1) == digits.test.y)
    assert "on 181 samples of the validation split" in command(f"eval {run} --data digits --split validation").out

    np.save("one.npy", digits.test.x[1, :, :, 0])
    write_idx("two.gz", digits.test.x[2:4])
    lines = command(f"predict {run} one.npy two.gz").out.splitlines()
    places = ["one.npy[0]", "two.gz[0]", "two.gz[1]"]
    assert lines == [
        f"{place}  {row.argmax()}  {row.max():.4f}" for place, row in zip(places, outputs[1:4], strict=True)
    ]
    (prediction,) = json.loads(command(f"predict {run} digits --json").out)["predictions"]
    assert prediction["classes"] == [str(digit) for digit in outputs.argmax(1)]
    assert prediction["outputs"] == outputs.tolist()


def test_inspect(command, run):
    text = command(f"inspect {run}").out
    assert "5,450 parameters" in text
    assert "holds 32 real samples" in text
    assert json.loads(command(f"inspect {run} --json").out)["state"]["epoch"] == 2
    bias = json.loads(command(f"inspect {run} dense1/bias --json").out)
    assert bias["values"] == timlet.load(run).parameters["dense1/bias"].tolist()
    assert "axes: units" in command(f"inspect {run} dense1/bias").out


def test_a_difference_or_damage_gives_status_1(command, run):
    assert "Equal up to level 3" in command(f"diff {run} {newest(run)}").out
    assert "conv1/weights: " in command(f"diff {run} {run}/step-00000040", status=1).out
    assert json.loads(command(f"verify {run} --json").out)["sound"]
    flip_bit(newest(run) / "level2.bin")
    assert "DAMAGED  runs/digits/step-00000080/level2.bin" in command(f"verify {run}", status=1).out
    assert "fails its checksum" in command(f"eval {newest(run)} --data digits", status=1).err


@pytest.mark.parametrize(
    ("line", "edit", "message"),
    [
        (
            "train r.toml",
            ("kernel", "kernal"),
            "r.toml: layer 1 (conv2d): unknown key 'kernal'; did you mean 'kernel'?",
        ),
        ("train r.toml", ("batch_size", "batchsise"), "r.toml: [training]: unknown key 'batchsise'; did you mean"),
        (
            "train r.toml",
            ("learning_rate", "lr"),
            "[training]: optimizer: unknown key 'lr'; timlet calls it 'learning_rate'",
        ),
        ("train r.toml", ("source", "sorce"), "r.toml: [data]: unknown key 'sorce'"),
        (
            "train r.toml",
            ("size = 2", "size = 9"),
            "layer 3 (max_pool1): its 9x9 window doesn't fit in its 8x8x32 input",
        ),
        (
            "train r.toml",
            ("8, 8, 1", "9, 9, 1"),
            "digits, train split: each sample has the shape 8x8x1, but the network's input_shape",
        ),
        (
            "train r.toml",
            ("units = 10", "units = 9"),
            "digits, train split: sample 9 has the label 9, but the network has 9",
        ),
        (
            "train r.toml",
            ("filters = 32", "filters = 31"),
            "differs from what is asked now (layer conv1.filters: 32 against 31",
        ),
        ("train r.toml", ("epochs = 20", ""), "r.toml: say how many epochs"),
        ("train r.toml", ('source = "digits"', ""), "r.toml: say what to train on"),
        ("train runs/digits", None, "this is a run, not a recipe"),
        ("train runs/digits/step-00000040", None, "To train them further, add --start-from"),
        ("train digits.toml --best", None, "--best chooses among the weights of --start-from"),
        ("train digits.toml --keep-last 0", None, 'keep_last must be a whole number from 1, or "all"'),
        ("train missing.toml", None, "missing.toml: No such file"),
        ("train digits.toml --data missing.npz", None, "missing.npz: no such file"),
        ("train digits.toml --epochs 0", None, "epochs must be a whole number from 1"),
        ("train digits.toml --save-every -1", None, "save_every must be a whole number from 1"),
        ("train digits.toml --threads 0", None, "threads must be from 1"),
        ("train digits.toml --epoch 3", None, "unrecognized arguments: --epoch 3"),
        ("resume missing", None, "missing: no such checkpoint or run"),
        ("resume one", None, "this is level 1"),
        ("eval one --data digits", None, "one: evaluating needs a level-2 checkpoint"),
        ("predict digits.toml digits", None, "digits.toml: this is a recipe"),
        ("predict runs/digits missing.npy", None, "missing.npy: no such file"),
        ("inspect runs/digits conv1/weigths", None, "did you mean 'conv1/weights'?"),
        ("verify runs", None, "runs: no checkpoint here"),
    ],
)
def test_bad_input_gives_one_message_and_leaves_the_run_alone(command, run, line, edit, message):
    timlet.load(run).save("one", level=1)
    if edit:
        Path("r.toml").write_text(DIGITS_RECIPE.read_text().replace(*edit))
    before = files_of(".")
    printed = command(f"{line} --out {run}" if line.startswith("train") else line, status=2)
    (complaint,) = (text for text in printed.err.splitlines() if not text.startswith("Using"))
    assert message in complaint
    assert (printed.out, files_of(".")) == ("", before)


def test_names_cant_drive_the_terminal(command):
    name = "\x1b[2J\x9b\n"
    timlet.Network([L.Dense(2, name=name), L.SoftmaxCost()], [1], name=name, classes=[name, name + "b"]).save("a")
    timlet.Network([L.Dense(2), L.SoftmaxCost()], [1]).save("b")
    np.savez("d.npz", x_test=[[1]], y_test=[0])
    for line, status in [("inspect a", 0), ("inspect a x", 2), ("diff a b", 1), ("eval a --data d.npz", 0),
                         ("predict a d.npz", 0), ("inspect a --json", 0)]:  # fmt: skip
        text = "".join(command(line, status))
        assert "[2J" in text
        assert text.replace("\n", "").isprintable()


def test_each_command_is_listed_under_the_module_that_adds_it():
    for area, names in AREAS.items():
        added = []
        commands = SimpleNamespace(add=lambda name, *_, added=added, **__: added.append(name) or ArgumentParser())
        importlib.import_module(f"timlet.cli.{area}").add_commands(commands)
        assert added == list(names)
