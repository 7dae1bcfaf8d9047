"""When a run saves, what it keeps, and who may write and read it meanwhile."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import timlet
from tests.support import (
    DIGITS_RECIPE,
    ROOT,
    assert_same_end,
    code_blocks,
    needs_posix,
    newest,
    python,
    small_network,
    small_trainer,
)
from timlet import TimletError
from timlet.io import checkpoint, runs, sources
from timlet.io.runs import checkpoints_of
from timlet.trainer import Callback
from timlet.trainer import run_writer as saving


def steps_in(run):
    return list(checkpoints_of(Path(run)))


@pytest.mark.parametrize(("cost", "most_between"), [(0.005, 60.1), (0.5, 60.1), (4, 400.1)])
def test_saving_by_time_costs_little_and_loses_little(monkeypatch, cost, most_between):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(saving, "time", clock)
    cadence, waits, saved_at = saving.Cadence(None), [], 0
    while clock.now < 3600:
        clock.now += 0.05
        if cadence.is_due(1):
            waits.append(clock.now - saved_at)
            saved_at = clock.now = clock.now + cost
            cadence.note_save(cost)
    assert len(waits) * cost < 0.02 * 3600
    assert waits[0] < 1.1
    assert max(waits) < most_between


def test_fit_saves_by_the_clock_and_not_by_the_epoch(digits, monkeypatch):
    trainer = small_trainer("run")
    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=lambda: trainer.steps / 10))
    monkeypatch.setattr(saving, "_WAIT_PER_SECOND_OF_SAVING", 0)
    trainer.fit(digits, epochs=7, keep_last="all")
    assert steps_in("run") == [10, 20, 40, 80, 91]


def test_pruning_keeps_the_newest_the_best_and_where_each_fit_ended(digits):
    trainer = small_trainer("run", timlet.Adam(0.1))
    trainer.fit(digits, epochs=1, save_every=1)
    for age, folder in enumerate(checkpoints_of(Path("run")).values()):
        os.utime(folder, (4e9 - age, 4e9 - age))
    best = trainer.fit(digits, epochs=25, save_every=13).best
    assert best.epoch < 23
    assert steps_in("run") == [13, best.step, 299, 312, 325]
    timlet.resume("run", "branch", which="best", epochs=25)
    assert_same_end("run", "branch")


@needs_posix("symbolic links")
def test_pruning_touches_only_what_the_run_wrote(digits):
    small_trainer("run").fit(*digits.train, epochs=1, save_every=1)
    shutil.copytree("run/step-00000011", "run/step-00000002")  # a number that the run has had, and pruned
    Path("run/step-00000011/notes.txt").write_text("mine")
    Path("run/step-00000012").rename("moved")
    Path("run/step-00000012").symlink_to("../moved")
    small_trainer("run").fit(*digits.train, epochs=2, save_every=1, keep_last=1)
    assert steps_in("run") == [2, 11, 12, 13, 26]
    assert timlet.io.read("moved").step == 12


def test_many_calls_of_fit_keep_few_checkpoints_and_read_little_of_the_log(monkeypatch):
    def script(calls):
        network = timlet.Network([timlet.layers.Dense(2), timlet.layers.SoftmaxCost()], [2])
        trainer = timlet.Trainer(network, timlet.Adam(), 2, "run", keep_last=1)
        return [trainer.fit([[0, 1], [1, 0]], [0, 1], epochs=n, progress=False).step for n in calls]

    script([1])
    changed = timlet.Trainer.load("run", changes={"learning_rate": 0.5})
    changed.fit([[0, 1], [1, 0]], [0, 1], epochs=2)
    changed = timlet.Trainer.load("run", changes={"learning_rate": 0.001})
    changed.fit([[0, 1], [1, 0]], [0, 1], epochs=3)
    script(range(4, 100))
    read, real = [], runs._lines_backwards
    monkeypatch.setattr(runs, "_lines_backwards", lambda path: (read.append(line) or line for line in real(path)))
    script([100])
    assert steps_in("run") == [1, 2, *range(91, 101)]
    assert 0 < len(read) < 200 < Path("run/log.jsonl").read_text().count("\n") / 2
    assert script(range(91, 101)) == list(range(91, 101))
    assert script([90, 91]) == [100, 100]


def test_a_run_remembers_how_many_to_keep(digits):
    small_trainer("run").fit(digits, epochs=1, save_every=2, keep_last="all")
    timlet.resume("run", epochs=2, save_every=2)
    assert len(steps_in("run")) == 14


@needs_posix("fork")
def test_a_second_writer_is_told_who_holds_the_run_and_a_dead_one_blocks_nobody():
    script = """
import os, pathlib, sys
from timlet.io.run_folder import RunFolder
with RunFolder(pathlib.Path("run")).held():
    if not os.fork():  # a worker that outlives its trainer
        print("held", flush=True)
    sys.stdin.read()
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    reading, writing = os.pipe()
    holder = subprocess.Popen([sys.executable, "-c", script], stdin=reading, stdout=subprocess.PIPE, env=environment)
    with holder, os.fdopen(reading), os.fdopen(writing, "w"):
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(TimletError, match=f"training this run: pid {holder.pid} on {socket.gethostname()}"):
            timlet.train(DIGITS_RECIPE, out="run", epochs=1)
        holder.kill()
        holder.wait()
        assert timlet.train(DIGITS_RECIPE, out="run", epochs=1).step == 40
    assert not list(Path("run").glob(".*"))


@pytest.mark.parametrize(
    ("module", "function"),
    [(sources, "open_checkpoint"), pytest.param(checkpoint, "parse_level1", marks=needs_posix("deleting open files"))],
)
def test_a_reader_survives_the_pruning_of_its_checkpoint(digits, monkeypatch, capsys, module, function):
    small_trainer("run").fit(digits, epochs=2, save_every=13)
    newest("run").rename("later")
    real = getattr(module, function)

    def pruned_first(*arguments):
        if Path("later").exists():
            Path("later").rename("run/step-00000026")
            shutil.rmtree("run/step-00000013")
        return real(*arguments)

    monkeypatch.setattr(module, function, pruned_first)
    assert timlet.io.read("run").step == (26 if module is sources else 13)
    assert "damaged" not in capsys.readouterr().err


def test_readers_work_while_a_thread_trains_and_replaces(digits, capsys):
    class Share(Callback):
        def after_step(self, run):
            run.network.save("shared")

    trainer = timlet.Trainer(small_network(), timlet.Adam(), 100, "run", callbacks=[Share()], keep_last=1)
    trainer.fit(digits, epochs=1)
    thread = threading.Thread(target=trainer.fit, args=[digits], kwargs={"epochs": 6, "save_every": 1})
    thread.start()
    seen = []
    while thread.is_alive():
        seen.append(timlet.io.read("run").step)
        assert timlet.io.read("shared").level == 2
        assert all(verdict.sound for verdict in timlet.verify("run"))
    assert (trainer.steps, seen) == (78, sorted(seen))
    assert "damaged" not in capsys.readouterr().err


@needs_posix("SIGUSR1")
def test_a_repeated_sigterm_doesnt_cut_the_save_short(digits):
    class Preempt(Callback):
        def after_step(self, run):
            for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGTERM) if run.step == 5 else ():
                signal.raise_signal(number)

    with pytest.raises(SystemExit) as stop:
        timlet.Trainer(small_network(), timlet.Adam(), 100, "run", callbacks=[Preempt()]).fit(digits, epochs=1)
    assert (stop.value.code, steps_in("run")) == (128 + signal.SIGUSR1, [5])
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_step_that_is_not_finite_displaces_no_checkpoint(digits):
    class Poison(Callback):
        def after_step(self, run):
            if run.step == 10:
                run.network.parameters["dense1/bias"][0] = float("nan")

    trainer = timlet.Trainer(small_network(), timlet.Adam(), 100, "run", callbacks=[Poison()], keep_last=1)
    with pytest.raises(timlet.DivergedError, match="step 11"):
        trainer.fit(digits, epochs=1, save_every=1)
    assert timlet.io.read("run").step == 9


@needs_posix("fork")
def test_a_short_soak():
    assert "The final bytes are equal" in python(ROOT / "tests" / "soak.py", "--kills", 20)[0]


@needs_posix("bash and SIGUSR1")
def test_the_manuals_slurm_script_requeues_a_run_that_was_warned():
    (script,) = code_blocks("docs/reference/runs.md", "bash")
    Path("recipe.toml").write_text(DIGITS_RECIPE.read_text().replace("epochs = 20", "epochs = 1000000"))
    slurm = f"""
        srun() {{ {sys.executable} -m "$@" --save-every 9 --quiet &
            until ls runs/long/step-* || ! kill -0 $!; do sleep 0.01; done >/dev/null 2>&1; kill -USR1 $!; wait $!; }}
        scontrol() {{ echo "scontrol $*"; }}
    """
    environment = os.environ | {"PYTHONPATH": str(ROOT), "SLURM_JOB_ID": "7"}
    job = subprocess.run(["bash", "-c", slurm + script], env=environment, capture_output=True, text=True, check=False)
    assert (job.returncode, job.stdout) == (138, "scontrol requeue 7\n")
    assert f"Stopped at step {steps_in('runs/long')[-1]:,}, and saved" in job.stderr
