"""The activity recipe's accuracy on held-out recordings, and the peak memory of training on hours of sound.

python -m benchmarks.recordings activity FOLDER [SPLIT_SEED]
python -m benchmarks.recordings memory [HOURS...]    # needs 350 MB of disk for each hour
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import timlet

_ACTIVITY = Path(__file__).parents[1] / "examples" / "activity.toml"
_RATE, _MINUTES_IN_FILE = 16000, 6
_SOUND_RECIPE = """
[network]
input_shape = [16000, 1]
[training]
epochs = 1
[[layer]]
type = "mfcc"
frame = 512
hop = 320
[[layer]]
type = "conv2d"
filters = 4
kernel = 3
[[layer]]
type = "global_max_pool"
[[layer]]
type = "dense"
units = 2
[[layer]]
type = "softmax_cost"
"""


def activity(folder, split_seed=0):
    """The mean of three seeds, with the recordings held out that `split_seed` picks."""
    scores = []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            recipe = Path(scratch, "activity.toml")
            recipe.write_text(_ACTIVITY.read_text().replace("[network]", f"[network]\nseed = {seed}"))
            data, start = timlet.datasets.DataSettings(folder, hop=13, split_seed=split_seed), time.perf_counter()
            result = timlet.train(recipe, data, Path(scratch, "run"), progress=False)
        scores.append(result.history[-1].validation_accuracy)
        print(f"seed {seed}: {scores[-1]:.2%} after the last epoch, in {time.perf_counter() - start:.1f} s")
    print(f"mean: {statistics.fmean(scores):.2%}")


def memory(*hours):
    """Each figure is of a process of its own. The first also compiles the kernels."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "recipe.toml").write_text(_SOUND_RECIPE)
        written = 0
        for amount in sorted(map(float, hours or (0.2, 1, 10))):
            while written * _MINUTES_IN_FILE < 60 * amount:
                (folder := Path(scratch, "sound", str(written % 2))).mkdir(parents=True, exist_ok=True)
                noise = rng.integers(-9999, 9999, 60 * _MINUTES_IN_FILE * _RATE, np.int16)
                soundfile.write(folder / f"{written}.wav", noise, _RATE)
                written += 1
            train = ["train", "recipe.toml", "--data", "sound", "--out", f"run {amount}", "--quiet"]
            environment = os.environ | {"XDG_CACHE_HOME": str(Path(scratch, "cache"))}
            with subprocess.Popen([sys.executable, "-m", "timlet", *train], cwd=scratch, env=environment) as process:
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
            print(f"{amount:g} h: {usage.ru_maxrss / 1024:.0f} MiB at the peak")


if __name__ == "__main__":
    {"activity": activity, "memory": memory}[sys.argv[1]](*sys.argv[2:])
