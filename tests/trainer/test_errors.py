"""An error, a hang-up or a broken stream in the midst of `fit` loses no step."""

import errno
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import timlet
from tests.support import (
    DIGITS_RECIPE,
    ROOT,
    assert_same_end,
    native,
    needs_posix,
    newest,
    small_network,
    small_trainer,
)
from timlet import Callback, TimletError
from timlet.io.run_folder import RunFolder
from timlet.io.runs import checkpoints_of
from timlet.trainer.feed import Feed
from timlet.trainer.step import Stepper

NEVER = 10**6
failing = set()  # pairs of a method and a step


class Meddle(Callback):
    """Changes all that a callback can, in ways that would show if they were done twice."""

    def after_step(self, run):
        self.meddle(run, "after_step")

    def after_epoch(self, run):
        self.meddle(run, "after_epoch")

    def meddle(self, run, method):
        run.network.parameters["dense1/bias"][0] += 0.01
        run.state.setdefault("seen", []).append([run.cost, run.learning_rate])
        run.state.setdefault("sums", {"calls": np.zeros(1)})["calls"] += 1
        run.scale_learning_rate(0.99)
        if (method, run.step) in failing:
            failing.remove((method, run.step))
            run.stop()
            raise ZeroDivisionError


def steered(run, *callbacks):
    rules = {"plateau": timlet.ReduceOnPlateau(0.5, 0, threshold=0.9), "early_stopping": timlet.EarlyStopping(9)}
    return timlet.Trainer(small_network(), timlet.Adam(0.01), 100, run, callbacks=callbacks, save_every=NEVER, **rules)


@pytest.mark.parametrize("same_trainer", [False, True])
@pytest.mark.parametrize(
    ("method", "step"), [("after_step", 1), ("after_step", 26), ("after_epoch", 26), ("after_epoch", 39)]
)
def test_a_callback_that_is_cut_short_is_undone_and_its_step_saved(digits, capsys, method, step, same_trainer):
    steered("whole", Meddle()).fit(digits, epochs=3)
    trainer = steered("run", Meddle())
    for _ in range(2):
        failing.add((method, step))
        with pytest.raises(ZeroDivisionError):
            trainer.fit(digits, epochs=3)
        assert timlet.io.read("run").step == step
        trainer = trainer if same_trainer else timlet.Trainer.load("run")
    assert f"Stopped by an error after step {step}, and saved in run." in capsys.readouterr().err
    trainer.fit(digits, epochs=3)
    assert "The resume is exact" in capsys.readouterr().err
    assert_same_end("whole", "run")
    assert not any("unfinished" in timlet.io.read(path).manifest["state"] for path in Path("run").glob("step-*"))


def test_the_best_weights_are_undone_with_their_epoch(digits):
    steered("one", Meddle()).fit(digits, epochs=1)
    failing.add(("after_epoch", 26))
    with pytest.raises(ZeroDivisionError):
        steered("run", Meddle()).fit(digits, epochs=3)
    assert timlet.diff(timlet.io.read("run", which="best"), timlet.io.read("one", which="best")).arrays == []
    assert timlet.replay("run").reproduced


def test_without_a_run_a_callback_is_undone_too(digits):
    whole, trainer = steered(None, Meddle()), steered(None, Meddle())
    whole.fit(digits, epochs=2)
    failing.add(("after_step", 7))
    with pytest.raises(ZeroDivisionError):
        trainer.fit(digits, epochs=2)
    trainer.fit(digits, epochs=2)
    assert timlet.diff(trainer.snapshot(), whole.snapshot()).equal


@pytest.mark.parametrize(("step", "is_exact"), [(7, False), (13, True)])
def test_a_state_too_large_to_copy_at_each_step_is_not_called_exact(digits, capsys, step, is_exact):
    class Hoard(Callback):
        def after_step(self, run):
            run.state.setdefault("hoard", np.zeros(100_000))[0] += 1

    failing.add(("after_step", step))
    with pytest.raises(ZeroDivisionError):
        steered("run", Hoard(), Meddle()).fit(digits, epochs=2)
    assert timlet.io.read("run").step == step
    timlet.resume("run")
    saved = timlet.io.read("run", which="last")
    assert (saved.arrays["trainer/Hoard:hoard"][0] == 26) == is_exact
    assert ("is exact" in capsys.readouterr().err) == is_exact == ("changes" not in saved.manifest["state"])


def test_a_call_for_fewer_epochs_leaves_an_unfinished_step_to_a_later_call(digits):
    def trainer(run):
        return timlet.Trainer(
            small_network(), timlet.Adam(), 100, run, schedule=timlet.CosineSchedule(), callbacks=[Meddle()]
        )

    trainer("whole").fit(digits, epochs=3)
    failing.add(("after_epoch", 26))
    with pytest.raises(ZeroDivisionError):
        trainer("run").fit(digits, epochs=3, save_every=NEVER)
    again = trainer("run")
    assert len(again.fit(digits, epochs=1).history) == 1
    again.fit(digits, epochs=3)
    assert_same_end("whole", "run")


def test_a_failing_callback_can_be_taken_away_at_the_last_step(digits):
    failing.add(("after_epoch", 13))
    with pytest.raises(ZeroDivisionError):
        steered("run", Meddle()).fit(digits, epochs=1)
    assert len(timlet.resume("run", changes={"callbacks": []}).history) == 1
    assert timlet.io.read("run", which="last").manifest["state"]["epoch"] == 1


@pytest.mark.parametrize(
    ("owner", "methods", "step", "error"),
    [
        (Feed, ["load"], 17, OSError),
        (Feed, ["load"], 39, SystemExit),
        (timlet.Network, ["evaluate_batch"], 26, MemoryError),
        (RunFolder, ["add_metrics"], 26, TimletError),
        (Stepper, ["step", "replay"], 17, ValueError),  # as from a layer of one's own
    ],
)
def test_an_error_anywhere_saves_the_last_step(digits, owner, methods, step, error):
    small_trainer("whole").fit(digits, epochs=3)
    trainer = small_trainer("run")

    def breaking(real):
        def method(self, *arguments, **options):
            if trainer.steps == step and getattr(self, "samples", True):
                raise error("broken")
            return real(self, *arguments, **options)

        return method

    with pytest.MonkeyPatch.context() as patch:
        for name in methods:
            patch.setattr(owner, name, breaking(getattr(owner, name)))
        with pytest.raises(error, match="broken"):
            trainer.fit(digits, epochs=3, save_every=NEVER)
    assert timlet.io.read("run").step == step
    timlet.resume("run")
    assert_same_end("whole", "run")


def test_a_save_after_an_error_prunes_nothing(digits):
    failing.add(("after_step", 7))
    with pytest.raises(ZeroDivisionError):
        steered("run", Meddle()).fit(digits, epochs=1, save_every=5, keep_last=1)
    assert list(checkpoints_of(Path("run"))) == [5, 7]


def test_a_save_that_fails_too_hides_no_error(digits, capsys, monkeypatch):
    def refuse(*_):
        raise TimletError("No space left on device")

    monkeypatch.setattr(timlet.io.outputs, "write", refuse)
    failing.add(("after_step", 7))
    with pytest.raises(ZeroDivisionError):
        steered("run", Meddle()).fit(digits, epochs=1)
    assert "Step 7 could not be saved: No space left on device" in capsys.readouterr().err


@needs_posix("SIGHUP")
@pytest.mark.parametrize(("handler", "last_step"), [(signal.SIG_DFL, 5), (signal.SIG_IGN, 13)])
def test_a_hang_up_saves_unless_it_is_ignored(digits, handler, last_step):
    class HangUp(Callback):
        def after_step(self, run):
            if run.step == 5:
                signal.raise_signal(signal.SIGHUP)

    before = signal.signal(signal.SIGHUP, handler)
    try:
        steered("run", HangUp()).fit(digits, epochs=1)
    except SystemExit as stop:
        assert stop.code == 128 + signal.SIGHUP  # noqa: PT017
    finally:
        assert signal.signal(signal.SIGHUP, before) == handler
    assert timlet.io.read("run").step == last_step


class FullTerminal(io.StringIO):
    def isatty(self):
        return True

    def write(self, _):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def closed_stream():
    (stream := io.StringIO()).close()
    return stream


@pytest.mark.parametrize("make", [FullTerminal, closed_stream, lambda: None])
def test_a_message_that_cannot_be_shown_stops_nothing(digits, monkeypatch, make):
    monkeypatch.setattr(sys, "stderr", make())
    monkeypatch.setattr(sys, "stdout", make())
    assert small_trainer("run").fit(digits, epochs=2).step == 26


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize(("streams", "status"), [("2>/dev/full", 0), (">&- 2>&-", 0), (">/dev/full", 2)])
def test_the_command_trains_to_its_end_whatever_its_streams_are(streams, status):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": ""}
    line = f"{sys.executable} -m timlet train {DIGITS_RECIPE} --out run --epochs 2 {streams}"
    done = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True, check=False)
    assert (done.returncode, newest("run").name) == (status, "step-00000080")
    assert done.stderr.endswith("timlet: the output can't be written: No space left on device\n") == bool(status)


def test_inspect_finds_the_failed_step_of_a_run_that_never_saved(command):
    network = timlet.Network([timlet.layers.Dense(1), timlet.layers.MeanSquaredError()], [4])
    x = np.random.default_rng(0).normal(size=(96, 4))
    with pytest.raises(timlet.DivergedError):
        timlet.Trainer(network, timlet.SGD(50.0), run_dir="run").fit(x, x[:, 0], epochs=50, save_every=NEVER)
    assert "not finite" in command("inspect run").out
    assert timlet.inspect("run").path == native("run/failed-step")
    assert "`timlet inspect` shows that step" in command("resume run", 2).err
