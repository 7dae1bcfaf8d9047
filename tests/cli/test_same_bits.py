"""Whole processes: killed, stopped, or run on other thread counts and vector widths."""

import signal
from pathlib import Path

import pytest

import timlet
from tests.support import (
    AVX2,
    DIGITS_RECIPE,
    ROOT,
    assert_same_end,
    newest,
    python,
    start_python,
    wait_for_checkpoints,
    x86_only,
)

LENET = ROOT / "examples" / "lenet.toml"
TRAIN_DIGITS = (
    "-m",
    "timlet",
    "train",
    DIGITS_RECIPE,
    "--epochs",
    30,
    "--out",
    "run",
    "--save-every",
    7,
    "--keep-last",
    "all",
)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return Path(timlet.train(DIGITS_RECIPE, out=tmp_path_factory.mktemp("unbroken"), epochs=30).run_dir)


def test_a_run_that_is_killed_again_and_again_ends_the_same(unbroken):
    killed_at = []
    for threads, checkpoints in [(1, 3), (2, 25), (3, 60), (2, 90)]:
        process = start_python(*TRAIN_DIGITS, "--threads", threads)
        wait_for_checkpoints(process, "run", checkpoints)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        killed_at.append(timlet.io.read("run").manifest["state"]["position"])
    assert any(killed_at), "no kill fell in mid-epoch"
    assert "Resuming from run/step-" in python(*TRAIN_DIGITS)[1]
    assert_same_end(unbroken, "run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_gives_its_status(unbroken, number):
    process = start_python(*TRAIN_DIGITS)
    wait_for_checkpoints(process, "run", 3)
    process.send_signal(number)
    _, err = process.communicate()
    assert process.returncode == 128 + number
    assert err.endswith(f"Stopped at step {int(newest('run').name[5:]):,}, and saved in run.\n")
    timlet.resume("run")
    assert_same_end(unbroken, "run")


@x86_only
def test_lenet_killed_on_one_thread_and_resumed_on_avx2_ends_the_same(fashion_mnist):
    train = "-m", "timlet", "train", LENET, "--data", fashion_mnist, "--epochs", 1
    python(*train, "--out", "unbroken", "--threads", 2)
    process = start_python(*train, "--out", "run", "--threads", 1, "--save-every", 200)
    wait_for_checkpoints(process, "run", 2)
    process.kill()
    process.communicate()
    assert "Resuming from run/step-" in python(*train, "--out", "run", **AVX2)[1]
    assert_same_end("unbroken", "run")
