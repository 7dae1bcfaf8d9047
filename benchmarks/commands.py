"""Time `timlet train` as a whole process: its start-up, its peak memory, and two jobs that share the cores.

    python -m benchmarks.commands

Start-up runs from the command to the end of the first step. It needs Fashion-MNIST.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

import timlet

EXAMPLES = Path(__file__).parents[1] / "examples"
LEAVE_AFTER_ONE_STEP = """
import os
from timlet.trainer.loop import Loop
advance = Loop.advance
Loop.advance = lambda loop: (advance(loop), os._exit(0))
"""


def start(folder, name, data, *options, cache="cache"):
    run = tempfile.mkdtemp(dir=folder)
    command = [
        sys.executable,
        "-m",
        "timlet",
        "train",
        EXAMPLES / f"{name}.toml",
        "--data",
        data,
        "--out",
        run,
        *options,
    ]
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / cache)}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return time.perf_counter(), subprocess.Popen(command, env=environment, **quiet)


def finish(started, process):
    """Seconds, and peak MiB."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, process.args
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def start_up(folder, name):
    data = "fashion-mnist"
    if name != "lenet":
        shape, data = timlet.load(EXAMPLES / f"{name}.toml").input_shape, folder / f"{name}.npz"
        np.savez(data, x_train=np.random.default_rng(0).random((500, *shape), np.float32), y_train=np.arange(500) % 2)
    job = folder, name, data, "--import", folder / "one_step.py"
    cold, *warm = (finish(*start(*job, cache=name))[0] for _ in range(6))
    return name, cold, statistics.median(warm)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "one_step.py").write_text(LEAVE_AFTER_ONE_STEP)
        rows = [start_up(folder, name) for name in ("lenet", "resnet8", "ds_cnn", "mobilenet")]
        print(tabulate(rows, ["first step of", "cold, s", "warm, s"], floatfmt=".2f"))
        job = folder, "lenet", "fashion-mnist", "--epochs", "3"
        _, (alone, peak) = (finish(*start(*job)) for _ in range(2))
        shared = max(finish(*running)[0] for running in [start(*job), start(*job)])
    print(f"\nThree epochs of LeNet: {alone:.1f} s and {peak:.0f} MiB")
    print(f"Beside a second job: {shared / alone:.2f} times as long")


if __name__ == "__main__":
    main()
