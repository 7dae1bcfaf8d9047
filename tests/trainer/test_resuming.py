import copy
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, assert_same_files, files_of, flip_bit, native, newest, small_trainer
from timlet import TimletError
from timlet.io.run_folder import RunFolder
from timlet.trainer.step import Stepper


@pytest.fixture
def whole(digits):
    """An unbroken run of 39 steps."""
    small_trainer("whole").fit(digits, epochs=3, save_every=4, keep_last="all")
    return Path("whole")


@pytest.mark.parametrize("optimizer", [timlet.SGD(0.1), timlet.SGD(0.05, 0.9), timlet.Adam(0.01)], ids=repr)
def test_every_checkpoint_goes_on_to_the_same_end(digits, optimizer):
    small_trainer("whole", optimizer).fit(digits, epochs=2, save_every=4, keep_last="all")
    for checkpoint in Path("whole").glob("step-*"):
        lone = shutil.copytree(checkpoint, f"copy-{checkpoint.name}")
        timlet.resume(lone, out=f"from-{checkpoint.name}")
        assert_same_end("whole", f"from-{checkpoint.name}")


def test_a_second_fit_resumes_and_says_from_where(whole, digits, capsys):
    run = shutil.copytree(whole, Path("run"))
    for checkpoint in sorted(run.glob("step-*"))[4:]:
        shutil.rmtree(checkpoint)
    with (run / "metrics.csv").open("a") as metrics:
        metrics.write("4,52,0.")
    (run / ".0123.timlet-unfinished").mkdir()
    capsys.readouterr()
    small_trainer("run").fit(digits, epochs=3, progress=False)
    assert capsys.readouterr().err == native(
        "Resuming from run/step-00000016 at step 16, in epoch 2 of 3. The resume is exact.\n"
    )
    assert_same_end(whole, run)
    assert not list(run.glob(".*"))


def test_fit_on_a_finished_run_restores_it(whole, digits, capsys):
    trainer = small_trainer(whole)
    bias = trainer.network.parameters["dense1/bias"]
    untrained = trainer.predict(digits.test.x)
    result = trainer.fit(digits, epochs=3)
    assert native("Nothing is left to train: step 39 from whole/step-00000039") in capsys.readouterr().err
    assert (result.step, len(result.history), bias.any()) == (39, 3, True)
    assert not np.array_equal(trainer.predict(digits.test.x), untrained)
    assert np.array_equal(trainer.predict(digits.test.x), timlet.load(whole).predict(digits.test.x))
    assert_same_files(trainer.save("again"), newest(whole))


def test_a_loop_of_ones_own_goes_on_exactly(digits):
    batches = [(digits.train.x[n : n + 37], digits.train.y[n : n + 37]) for n in range(0, 370, 37)]
    unbroken = small_trainer()
    for batch in batches[:4]:
        unbroken.step(*batch)
    loaded = timlet.Trainer.load(unbroken.save("middle"))
    assert_same_files(loaded.save("middle-again"), "middle")
    for trainer in (unbroken, loaded):
        for batch in batches[4:]:
            trainer.step(*batch)
    assert_same_files(unbroken.save("a"), loaded.save("b"))

    timlet.resume("a", "by-command", "digits", epochs=1)
    unbroken.run_dir = "in-memory"
    unbroken.fit(digits, epochs=1)
    assert_same_end("by-command", "in-memory")


def test_a_checkpoint_from_before_the_first_step_goes_on_too(whole):
    small_trainer().save("start")
    timlet.resume("start", "run", "digits", epochs=3)
    assert_same_end(whole, "run")


@pytest.mark.parametrize(("level", "lacks"), [(1, "weights"), (2, "optimizer state")])
def test_lower_levels_are_refused_with_the_reason(level, lacks):
    small_trainer().save("low", level)
    with pytest.raises(TimletError, match=f"^low: resuming needs a level-3 .* level {level}, which holds no {lacks}"):
        timlet.Trainer.load("low")


def test_an_older_step_never_writes_into_its_run(whole):
    before = files_of(whole)
    with pytest.raises(TimletError, match="name a new run for it with out="):
        timlet.resume(whole / "step-00000008")
    timlet.Trainer.load(whole / "step-00000008").fit(epochs=4)
    assert files_of(whole) == before


def with_other_weights(run):
    trainer = small_trainer(run)
    trainer.network.parameters["dense1/bias"][0] = 1
    return trainer


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda run: small_trainer(run, timlet.Adam(0.02)), r"training.optimizer.learning_rate: 0.01 against 0.02"),
        (lambda run: small_trainer(run, batch_size=50), "training.batch_size: 100 against 50"),
        (lambda run: small_trainer(run, seed=1), "network.seed: 0 against 1"),
        (lambda run: small_trainer(run, scaling=None), "network.scaling: .* against 'none'"),
        (with_other_weights, "it started from other weights"),
    ],
)
def test_another_training_is_kept_out_of_a_run(whole, digits, make, message):
    before = files_of(whole)
    with pytest.raises(TimletError, match=message):
        make(whole).fit(digits, epochs=4)
    assert files_of(whole) == before


def test_other_data_is_refused_but_moved_data_is_not(whole, digits):
    x, y = digits.train
    for trainer in (small_trainer(whole), timlet.Trainer.load(whole / "step-00000008")):
        with pytest.raises(TimletError, match=r"training data is not the same"):
            trainer.fit(x, np.roll(y, 1), epochs=4)
    np.savez("first.npz", x_train=x, y_train=y, x_val=digits.validation.x, y_val=digits.validation.y)
    small_trainer("run").fit("first.npz", epochs=1)
    timlet.resume("run", epochs=2)
    Path("first.npz").rename("moved.npz")
    timlet.resume("run", data="moved.npz", epochs=3)
    assert (newest("run") / "level2.bin").read_bytes() == (newest(whole) / "level2.bin").read_bytes()
    assert b".npz" not in (newest("run") / "level1.toml").read_bytes()


def test_a_new_trainer_for_the_runs_own_network_goes_on(whole, digits):
    small_trainer("run").fit(digits, epochs=1)
    timlet.Trainer(timlet.load("run"), timlet.Adam(0.01), 100, "run").fit(digits, epochs=3)
    assert_same_end(whole, "run")


def test_a_damaged_checkpoint_is_set_aside_and_made_again(whole, digits):
    run = shutil.copytree(whole, Path("run"))
    flip_bit(newest(run) / "level2.bin")
    small_trainer(run).fit(digits, epochs=3)
    assert_same_end(whole, run)
    assert (run / "step-00000039.damaged" / "level2.bin").exists()


def test_a_run_with_no_sound_checkpoint_never_starts_again(digits):
    small_trainer("run").fit(digits, epochs=1)
    flip_bit(newest("run") / "level3.bin")
    with pytest.raises(timlet.DamageError, match="none of the run's checkpoints is sound"):
        small_trainer("run").fit(digits, epochs=1)


def test_a_run_has_one_writer(digits):
    with RunFolder(Path("run")).held(), pytest.raises(TimletError, match="run: another process is training this run"):
        small_trainer("run").fit(digits, epochs=1)


def test_someone_elses_metrics_are_not_overwritten(digits):
    Path("metrics.csv").write_text("mine")
    with pytest.raises(TimletError, match=r"would overwrite its metrics\.csv"):
        small_trainer(".").fit(digits, epochs=1)
    assert files_of(".") == {"metrics.csv": b"mine"}


@pytest.mark.parametrize(("signals", "at_step"), [(1, 17), (2, 17), (2, 26)])
def test_fit_goes_on_exactly_after_ctrl_c(whole, digits, monkeypatch, signals, at_step):
    real_step, handler = Stepper.step, signal.getsignal(signal.SIGINT)

    def interrupted_step(stepper, *arguments):
        real_step(stepper, *arguments)
        for _ in range(signals if stepper.steps == at_step else 0):
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Stepper, "step", interrupted_step)
    trainer = small_trainer("run")
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(digits, epochs=3, save_every=13)
    assert newest("run").name == ("step-00000017" if signals == 1 else "step-00000013")
    assert signal.getsignal(signal.SIGINT) == handler
    trainer.fit(digits, epochs=3)
    assert_same_end(whole, "run")


def test_a_script_with_several_fits_sees_the_same_weights_when_run_again(digits):
    def script():
        trainer = small_trainer("run")
        return [trainer.fit(digits, epochs=epochs).test.cost for epochs in (1, 2, 3)]

    costs, metrics = script(), Path("run/metrics.csv").read_text()
    assert len(set(costs)) == 3
    assert script() == costs
    assert small_trainer("run").fit(digits, epochs=1).step == 13
    assert Path("run/metrics.csv").read_text() == metrics
    shutil.rmtree("run/step-00000013")
    assert small_trainer("run").fit(digits, epochs=1).step == 39


@pytest.mark.parametrize("change", ["step", "edit"])
def test_work_outside_fit_needs_a_run_of_its_own_and_then_repeats(digits, change):
    def script(second_run):
        trainer = small_trainer("first")
        trainer.fit(digits, epochs=1)
        if change == "step":
            trainer.step(*digits.test)
        else:
            trainer.network.parameters["dense1/weights"][...] *= 0.5
        trainer.run_dir = second_run
        trainer.fit(digits, epochs=2)
        return trainer.snapshot()

    with pytest.raises(TimletError, match="changed outside fit"):
        script("first")
    assert timlet.diff(script("second"), script("second")).equal


def test_two_step_loops_from_one_seed_are_different_trainings(digits):
    for name, split in (("a", digits.test), ("b", digits.validation)):
        trainer = small_trainer()
        trainer.step(*split)
        trainer.save(name)
    timlet.resume("a", "run", "digits", epochs=1)
    with pytest.raises(TimletError, match="started from other weights"):
        timlet.resume("b", "run", "digits", epochs=1)


def test_a_run_from_before_a_setting_existed_resumes(whole):
    older = timlet.io.read(whole / "step-00000016")
    del older.manifest["layer"][0]["stride"], older.manifest["training"]["optimizer"]["beta1"]
    timlet.io.write(older, "run/step-00000016")
    timlet.resume("run")
    assert_same_end(whole, "run")


def test_an_extension_outlives_its_only_checkpoint(digits):
    for epochs in (1, 2):
        small_trainer("run").fit(digits, epochs=epochs)
    text = (newest("run") / "level1.toml").read_text()
    (newest("run") / "level1.toml").write_text(text.replace("format = 1", "format = 3"))
    assert timlet.resume("run").step == 26


def test_a_misnamed_step_condemns_no_other(whole):
    shutil.copytree(whole / "step-00000004", whole / "step-00000999")
    before = files_of(whole)
    with pytest.raises(TimletError, match="step-00000999: this folder holds step 4"):
        timlet.resume(whole)
    assert files_of(whole) == before


def test_a_runs_step_is_not_replaced_by_a_lower_level(whole):
    with pytest.raises(TimletError, match=r"keeps step-\d+ for itself"):
        timlet.load(whole).save(newest(whole))


def test_a_validation_set_of_ones_own_is_not_swapped_in_silence(digits, capsys):
    small_trainer("run").fit(digits, validation=digits.test, epochs=1)
    with pytest.raises(TimletError, match="say what to train on"):
        timlet.resume("run", epochs=2)
    with pytest.raises(TimletError, match="the validation data is not the same"):
        timlet.resume("run", data="digits", epochs=2)
    timlet.resume("run", changes={"data.source": "digits"}, epochs=2)
    assert "differs from an unbroken run:\n  the validation data is not the same" in capsys.readouterr().err


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda trainer: pickle.loads(pickle.dumps(trainer))])
def test_a_copied_trainer_goes_on_by_itself(digits, duplicate):
    original = small_trainer()
    original.fit(digits, epochs=1)
    copied, before = duplicate(original), original.snapshot()
    copied.fit(digits, epochs=2)
    assert timlet.diff(original.snapshot(), before).equal
    original.fit(digits, epochs=2)
    assert timlet.diff(original.snapshot(), copied.snapshot()).equal
    assert timlet.diff(original.snapshot(), before).arrays[0].name == "conv1/weights"


def test_a_run_stays_where_it_was_named(digits, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))  # as Windows calls it
    trainer = small_trainer("run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    trainer.fit(digits, epochs=1)
    timlet.load("~/run").save("~/net")
    assert timlet.Trainer.load("~/run").run_dir == tmp_path / "run"
    assert (files_of("."), (tmp_path / "net").is_dir()) == ({}, True)
