"""What people do to a run, or ask of it, by mistake."""

import os
import shutil
import signal
import sys
from pathlib import Path

import h5py
import pytest

import timlet
from tests.support import DIGITS_RECIPE, assert_same_end, files_of, small_network, small_trainer
from timlet import TimletError
from timlet.trainer.loop import Loop


def trainer_with(run=None, **keys):
    return timlet.Trainer(small_network(), timlet.Adam(0.01), 100, run, **keys)


def at_step_7(action):
    class Meddler(timlet.Callback):
        def after_step(self, run):
            if run.step == 7:
                action()

    return [Meddler()]


def test_a_run_stays_in_its_folder_when_the_current_one_changes(digits, tmp_path):
    def moving_to(folder):
        return at_step_7(lambda: os.chdir(folder))

    trainer_with("whole", callbacks=moving_to(Path())).fit(digits, epochs=2, save_every=5)
    Path("elsewhere").mkdir()
    trainer_with("run", callbacks=moving_to(Path("elsewhere"))).fit(digits, epochs=2, save_every=5)
    assert not files_of(tmp_path / "elsewhere")
    assert files_of(tmp_path / "run").keys() == files_of(tmp_path / "whole").keys()
    assert_same_end(tmp_path / "run", tmp_path / "whole")


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_run_that_is_moved_away_writes_nothing_under_its_old_name(digits, is_replaced):
    def move():
        shutil.move("run", "moved")
        if is_replaced:
            small_trainer("run", seed=1).fit(digits, epochs=1, save_every=100)

    with pytest.raises(TimletError, match=r"run: the run or its log\.jsonl was moved, deleted or replaced"):
        trainer_with("run", callbacks=at_step_7(move)).fit(digits, epochs=2, save_every=5)
    assert [path.name for path in Path().glob("run/step-*")] == ["step-00000013"] * is_replaced
    assert timlet.Trainer.load("moved").steps == 5


def test_a_stop_before_the_first_changed_step_says_that_the_change_is_not_kept(digits, capsys, monkeypatch):
    small_trainer("run").fit(digits, epochs=1)
    monkeypatch.setattr(Loop, "prepare", lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timlet.resume("run", changes={"learning_rate": 0.5}, epochs=2)
    assert "ask for it again" in capsys.readouterr().err
    assert timlet.Trainer.load("run").learning_rate == 0.01


def test_more_epochs_are_not_offered_to_a_run_that_stopped_early(digits, capsys):
    trainer_with("run", early_stopping=timlet.EarlyStopping(1, min_delta=100)).fit(digits, epochs=5)
    timlet.resume("run", changes={"learning_rate": 0.5})
    assert "only with steps to train.\nTo go on, give" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "array"), [({"conv1.filters": 3}, "conv1/weights"), ({"dense1.bias": False}, "dense1/bias")]
)
def test_a_change_to_the_parameters_points_to_fine_tuning(digits, change, array):
    small_trainer("run").fit(digits, epochs=1)
    with pytest.raises(TimletError, match=f"changes: that would add, drop or reshape the array {array}.*start_from="):
        timlet.resume("run", changes=change, epochs=2)


def test_callbacks_in_the_style_of_other_frameworks_are_explained(digits):
    with pytest.raises(timlet.TimletError, match="on_epoch_end would never be called"):

        class Misnamed(timlet.Callback):
            def on_epoch_end(self, run):
                pass

    class Idle(timlet.Callback):
        pass

    class Forgetful(timlet.Callback):
        def after_step(self, run):
            self.count = 1

    with pytest.raises(TimletError, match="Idle would never be called"):
        trainer_with(callbacks=[Idle()])
    with pytest.raises(TimletError, match="give it as early_stopping="):
        trainer_with(callbacks=[timlet.EarlyStopping()])
    with pytest.raises(TimletError, match=r"Keep what changes in run\.state\['count'\]"):
        trainer_with(callbacks=[Forgetful()]).fit(digits, epochs=1)


@pytest.mark.parametrize("unit", ["epochs", "steps"])
def test_a_warmup_in_the_wrong_unit_is_pointed_out(digits, capsys, unit):
    trainer_with(schedule=timlet.CosineSchedule(warmup=5, unit=unit)).fit(digits, epochs=1)
    assert ("warm-up of 5 epochs outlasts the run's 1" in capsys.readouterr().err) == (unit == "epochs")


def test_freezing_untrained_layers_is_pointed_out(capsys):
    timlet.train(DIGITS_RECIPE, out="run", epochs=1, frozen=["conv*"])
    assert "keep their untrained weights" in capsys.readouterr().err
    timlet.train(DIGITS_RECIPE, out="tuned", epochs=1, frozen=["conv*"], start_from="run")
    assert "untrained" not in capsys.readouterr().err


def test_a_foreign_model_points_to_import():
    h5py.File("keras.h5", "w").close()
    Path("model.onnx").write_bytes(b"\x08\x07")
    for use, path in ((timlet.train, "keras.h5"), (timlet.resume, "model.onnx")):
        with pytest.raises(TimletError, match=r"timlet\.import_model\(\) makes"):
            use(path)


@pytest.mark.parametrize("out", ["run/step-99", "run/step-00000013/inner"])
def test_a_run_cannot_start_among_the_checkpoints_of_another(command, digits, out):
    small_trainer("run").fit(digits, epochs=1)
    before = sorted(Path("run").rglob("*"))
    for words in (["train", DIGITS_RECIPE], ["resume", "run"]):
        assert "for a checkpoint; name another folder" in command([*words, "--epochs", 2, "--out", out], 2).err
    assert sorted(Path("run").rglob("*")) == before


def test_a_missing_tensorboard_leaves_no_run(digits, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(TimletError, match=r"timlet\[tensorboard]"):
        small_trainer("run").fit(digits, epochs=1, tensorboard=True)
    assert not Path("run").exists()
