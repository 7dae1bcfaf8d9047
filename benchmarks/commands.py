"""Time the commands as whole processes.

python -m benchmarks.commands                  `train`: its start-up, its peak memory, and two jobs that share the cores
python -m benchmarks.commands CASE [CASE ...]  every command, on a `small` input, a long `table` or a deep `network`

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
from benchmarks import turns

EXAMPLES = Path(__file__).parents[1] / "examples"
LEAVE_AFTER_ONE_STEP = """
import os
from timlet.trainer.loop import Loop
advance = Loop.advance
Loop.advance = lambda loop: (advance(loop), os._exit(0))
"""

TABLE_RECIPE = """
[network]
input_shape = [8]
[[layer]]
type = "dense"
units = 3
[[layer]]
type = "softmax_cost"
"""
# In this order, each finds what it needs.
ON_DATA = (
    "--help",
    "train {recipe} --data {data} --epochs 1 --out run",
    "resume run --epochs 2",
    "eval run --data {data} --split all",
    "predict run {data}",
    "predict run {data} --out answers.csv",
    "predict run {data} --json",
    "dump run --data {data} --out dump",
    "report run",
)
ON_NETWORK = (
    "inspect run",
    "verify run",
    "diff run run",
    "runs .",
    "replay dump",
    "profile run --seconds 0.1 --batch-size 8",
    "size run",
    "export run --out model.onnx",
    "export run --out model.tflite",
    "export run --out model.h5",
    "export run --to c --out c",
    "import model.onnx --out from-onnx",
    "import model.tflite --out from-tflite",
    "frames run --input ../frames.bin --quiet",
    "quantize run --data {data} --out int8",
    "dump int8 --data {data} --out int8-dump --files npy --files-out device",
    "compare int8-dump device",
)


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


def make_case(case, folder):
    """Write its inputs, and give its command lines."""
    random = np.random.default_rng(0)
    if case == "table":
        import pandas as pd

        recipe, data, lines = folder / "table.toml", folder / "table.csv", ON_DATA
        recipe.write_text(TABLE_RECIPE)
        frame = pd.DataFrame(random.normal(size=(1_000_000, 8)).round(3), columns=list("abcdefgh"))
        frame.assign(label=random.choice(["low", "middle", "high"], len(frame))).to_csv(data, index=False)
    else:
        recipe, data = EXAMPLES / ("lenet.toml" if case == "small" else "mobilenet.toml"), folder / "images.npz"
        x = random.integers(0, 256, (200, *timlet.load(recipe).input_shape), np.uint8)
        np.savez(data, x_train=x, y_train=np.arange(len(x)) % 2)
        x.tofile(folder / "frames.bin")
        lines = ON_DATA + ON_NETWORK
    return {line: [word.format(recipe=recipe, data=data) for word in line.split()] for line in lines}


def time_commands(case, rounds):
    """Only the last round counts. Those before it fill the caches."""
    with tempfile.TemporaryDirectory() as name:
        lines = make_case(case, Path(name))
        for number in range(rounds):
            (folder := Path(name, str(number))).mkdir()
            is_last = number == rounds - 1
            if is_last:
                print(f"\n{case:<72}seconds  of CPU")
            for line, words in lines.items():
                command, started = [sys.executable, "-m", "timlet", *words], time.perf_counter()
                with (folder / "errors").open("w") as errors:
                    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=errors)
                _, process.returncode, usage = os.wait4(process.pid, 0)
                assert process.returncode == 0, (line, (folder / "errors").read_text())
                seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
                if is_last:
                    print(f"{line:<72}{seconds:7.2f} {cpu:7.2f}", flush=True)


def time_training():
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


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--rounds", type=int, default=2)
    a = parser.parse_args()
    if unknown := set(a.cases) - {"small", "table", "network"}:
        parser.error(f"there is no case {unknown.pop()}")
    for case in a.cases:
        time_commands(case, a.rounds)
    if not a.cases:
        time_training()


if __name__ == "__main__":
    main()
