"""What a resume says of itself, and deliberate changes."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, files_of, flip_bit, newest, small_trainer
from timlet import TimletError
from timlet import layers as L
from timlet.io import sources
from timlet.trainer import CosineSchedule, StepSchedule
from timlet.trainer import resuming as verdict


@pytest.fixture
def resume(command):
    return lambda words="", status=0: command(f"resume run --quiet {words}", status).err


def stopped_run(digits, **keys):
    """At step 20 of 39."""
    network = timlet.Network([L.Dropout(0.1, name="a.b"), L.Dense(10), L.SoftmaxCost()], [64])
    timlet.Trainer(network, timlet.Adam(0.01), 100, "whole", **keys).fit(digits, epochs=3, save_every=20)
    shutil.copytree("whole/step-00000020", "run/step-00000020")


def logged(event):
    entries = map(json.loads, Path("run/log.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["event"] == event]


def test_a_change_takes_effect_and_is_recorded(digits, resume):
    stopped_run(digits)
    change = "training.optimizer.learning_rate: 0.01 becomes 0.0"
    said = resume("--set learning_rate=0 --set dense1.units=10")
    assert said.endswith(f"From here on it differs from an unbroken run:\n  {change}\n")
    assert "exact" not in said
    before, after = timlet.io.read("whole/step-00000020"), timlet.io.read("run")
    assert np.array_equal(before.arrays["dense1/weights"], after.arrays["dense1/weights"])
    assert after.manifest["state"]["changes"] == [f"step 20: {change}"]
    assert [(entry["step"], entry["changes"]) for entry in logged("change")] == [(20, [change])]

    shutil.rmtree(newest("run"))  # as if it had been killed: the change outlasts that, and can be asked for again
    assert "step 21, in epoch 2 of 3. The resume is exact" in resume("--set learning_rate=0")
    assert timlet.diff("run", after).equal


@pytest.mark.parametrize(
    ("words", "place", "value"),
    [
        ("training.optimizer.beta1=0.5", ("training", "optimizer", "beta1"), 0.5),
        ("Batch-Size=37", ("training", "batch_size"), 37),
        ("optimizer.type=sgd --set optimizer.momentum=0.9", ("training", "optimizer", "learning_rate"), 0.01),
        ("optimizer=rmsprop", ("training", "optimizer", "type"), "rmsprop"),
        ("schedule={type='step',at=[2]}", ("training", "schedule", "at"), [2]),
        ("schedule.type=cosine", ("training", "schedule", "type"), "cosine"),
        ("early_stopping.patience=7", ("training", "early_stopping", "patience"), 7),
        ("monitor=validation_accuracy", ("training", "monitor"), "validation_accuracy"),
        ("a.b.rate=0.5", ("layer", 0, "rate"), 0.5),
        ("rate=0.25", ("layer", 0, "rate"), 0.25),
        ("seed=4", ("network", "seed"), 4),
        ("epochs=4", ("state", "epoch"), 4),
    ],
)
def test_keys_are_found_by_their_ends(digits, resume, words, place, value):
    stopped_run(digits)
    resume(f"--set {words}")
    found = timlet.io.read("run").manifest
    for part in place:
        found = found[part]
    assert found == value


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("learning_rate", "--set takes KEY=VALUE"),
        ("lerning_rate=1", "did you mean 'learning_rate'"),
        ("learning_rate=fast", "learning_rate must be a number from 0 to 1e30"),
        ("optimizer.momentum=0.9", "unknown key 'momentum'"),
        ("batch_size.a=1", "batch_size is not a table"),
        ("type=sgd", "that could be training.optimizer.type or layer.a.b.type"),
        ("dense1.units=11", "would add, drop or reshape the array dense1/weights"),
        ("data.sorce=x", "unknown key 'sorce'"),
    ],
)
def test_a_bad_change_leaves_the_run_alone(digits, resume, words, message):
    stopped_run(digits)
    before = files_of("run")
    (line,) = resume(f"--set {words}", status=2).splitlines()
    assert any(part in line for part in message.split("|"))
    assert files_of("run") == before


def test_other_data_takes_a_deliberate_change_and_leaves_no_path(digits, resume):
    stopped_run(digits)
    np.savez("secret.npz", x_train=digits.test.x, y_train=digits.test.y)
    assert "1,261 samples against 355" in resume("--data secret.npz", status=2)
    assert "differs from an unbroken run:\n  the training data is not the same" in resume(
        "--set data.source=secret.npz"
    )
    assert b"secret" not in files_of(newest("run"))["level1.toml"]
    assert "The resume is exact" in resume("--epochs 4")


def test_a_checkpoint_is_not_believed_about_a_path(digits):
    stopped_run(digits)
    np.savez("elsewhere.npz", x_train=digits.train.x, y_train=digits.train.y)
    saved = timlet.io.read("run")
    timlet.io.write(replace(saved, manifest=saved.manifest | {"data": {"source": "elsewhere.npz"}}), "forged")
    with pytest.raises(TimletError, match="say what to train on"):
        timlet.resume("forged", "new")


def test_other_rounding_goes_on_and_says_so(digits, resume, monkeypatch):
    stopped_run(digits)
    monkeypatch.setattr(verdict, "NUMERICS", 99)
    said = resume()
    assert "rounds differently, with numerics version 99" in said
    assert "exact" not in said
    assert timlet.io.read("run").manifest["state"]["numerics"] == 99
    assert len(logged("change")) == 1
    assert "The resume is exact" in resume("--epochs 4")


def test_more_epochs_stretch_a_cosine(digits, resume):
    stopped_run(digits, schedule=CosineSchedule())
    assert "The resume is exact" in resume()
    assert_same_end("whole", "run")
    said = resume("--epochs 6")
    assert "the cosine schedule now ends at epoch 6, not 3\nSo the learning rate goes from 0 to 0.005." in said
    assert "exact" not in said


@pytest.mark.parametrize(("schedule", "rate"), [(StepSchedule(1), "0.001."), (CosineSchedule(1), "0. Nothing is")])
def test_more_epochs_leave_other_schedules_on_course(digits, resume, schedule, rate):
    stopped_run(digits, schedule=schedule)
    said = resume("--epochs 4")
    assert f"is exact.\nThe {schedule.type} schedule keeps its course, and the learning rate is now {rate}" in said


def test_resume_opens_each_checkpoint_once(digits, resume, monkeypatch):
    small_trainer("run").fit(digits, epochs=2, save_every=13)
    flip_bit(newest("run") / "level2.bin")
    real, read = sources.open_one, []
    monkeypatch.setattr(sources, "open_one", lambda *a: read.append(a[0].name) or real(*a))
    assert resume().count("Skipped a damaged checkpoint") == 1
    assert read == ["step-00000026", "step-00000013"]


def test_a_loaded_trainer_notices_that_its_run_went_on(digits):
    stopped_run(digits)
    stale = timlet.Trainer.load("run")
    timlet.resume("run")
    assert stale.fit().step == 39
    assert not list(Path("run").glob("*.damaged"))


def test_a_run_that_lost_every_checkpoint_says_that_it_starts_anew(digits, capsys):
    small_trainer("run").fit(digits, epochs=1)
    shutil.rmtree(newest("run"))
    with pytest.raises(TimletError, match="this run has no checkpoint yet"):
        timlet.resume("run")
    small_trainer("run").fit(digits, epochs=1, progress=False)
    assert "run had reached step 13, but has no checkpoint. It starts anew." in capsys.readouterr().err


def run_with_a_test_split(digits, **options):
    np.savez(
        "data.npz",
        x_train=digits.train.x[:100],
        y_train=digits.train.y[:100],
        x_test=digits.test.x,
        y_test=digits.test.y,
    )
    network = timlet.Network([L.Dense(10), L.SoftmaxCost()], (8, 8, 1))
    timlet.Trainer(network, timlet.SGD(), 20, "run", **options).fit("data.npz", epochs=1)


def test_held_out_samples_stay_so_without_the_rule_that_needed_them(digits):
    run_with_a_test_split(digits, early_stopping=timlet.EarlyStopping())
    timlet.resume("run", changes={"early_stopping": None}, epochs=2)
    result = timlet.resume("run", epochs=3)
    assert (result.step, timlet.load("run").codec.held_out.count) == (3 * 5, 19)
    assert timlet.evaluate("run", "data.npz", "validation")[1].cost == result.history[-1].validation_cost


def test_a_rule_that_is_added_says_how_to_get_validation_samples(digits, command):
    run_with_a_test_split(digits)
    line = "resume run --epochs 2 --set early_stopping=true"
    assert "none is left to validate on. Give other samples with --validation" in command(line, 2).err
    assert "none is left to validate on" in command(f"{line} --set data.hold_out=0.2", 2).err
    np.savez("more.npz", x=digits.validation.x, y=digits.validation.y)
    assert "2 epochs and 10 steps" in command(f"{line} --validation more.npz").out


@pytest.fixture
def files_run():
    x = np.arange(40.0).reshape(20, 2)
    for name in "train", "val", "test":
        np.savez(f"{name}.npz", x=x, y=np.arange(20) % 2)
    network = timlet.Network([L.Dense(2), L.SoftmaxCost()], [2])
    return timlet.Trainer(network, timlet.SGD(), 4, "run")


def test_none_takes_a_key_of_the_data_away(files_run, command):
    files_run.fit(timlet.datasets.load("train.npz", validation="val.npz", test="test.npz"), epochs=1)
    Path("test.npz").unlink()
    assert "is exact" in command("resume run --epochs 2 --set data.test=none").err
    assert "validation data is missing" in command("resume run --epochs 3 --set data.Validation=none").err
    command("resume run --epochs 4 --set data.split_seed=4")
    command("resume run --epochs 5 --set data.split-seed=none")
    result = timlet.resume("run", epochs=6)
    assert [epoch.step for epoch in result.history] == [5, 10, 15, 20, 25, 30]
    assert (result.test, result.history[2].validation_cost) == (None, None)
    assert "unknown key" in command("resume run --set data.tset=none", 2).err


def test_other_samples_dont_get_the_old_file_of_labels(files_run, command):
    for name in "old", "new":
        np.save(f"{name}.npy", np.random.default_rng(len(name)).normal(size=(20, 2)))
    np.save("answers.npy", np.arange(20) % 2)
    files_run.fit(timlet.datasets.load("old.npy", label="answers.npy"), epochs=1)
    assert "have no labels" in command("resume run --epochs 2 --set data.source=new.npy", 2).err
    command("resume run --epochs 2 --set data.source=new.npy --label answers.npy")


@pytest.mark.parametrize("rule", [None, timlet.EarlyStopping()])
def test_a_copy_of_a_checkpoint_asks_for_its_validation_data(files_run, command, rule):
    trainer = timlet.Trainer(files_run.network, timlet.SGD(), 4, early_stopping=rule)
    trainer.fit("train.npz", validation="val.npz", epochs=1)
    trainer.save("copy")
    line = "resume copy --out again --data train.npz --epochs 2"
    assert " with --validation" in command(line, 2).err
    assert "is exact" in command(f"{line} --validation val.npz").err
