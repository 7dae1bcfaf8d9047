"""Time the commands that read dumps, each as a whole process, and measure their peak memory.

    python -m benchmarks.dumps [--megabytes 1000] [--rounds 5]

`inspect`, `verify` and `diff` should answer within 0.3 s on a small checkpoint, and `inspect --list` on a large one.
No command's memory should grow with its input. The files are in the page cache.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import turns

ROOT = Path(__file__).parents[1]
# In a process of its own, because a child's peak memory starts from its parent's.
PREPARE = """
import sys
import numpy as np
import timlet
from timlet import layers as L
from timlet.io.copies import export_hdf5

megabytes, recipe = int(sys.argv[1]), sys.argv[2]
timlet.train(recipe, out="run", epochs=1, progress=False)
timlet.Trainer.load("run").save("small")
export_hdf5("small", "small.h5", 3)
for name, size in (("tenth", megabytes / 10), ("large", megabytes)):
    snapshot = timlet.Network([L.Dense(1000, name="wide")], [1]).snapshot()
    weights = np.tile(snapshot.arrays["wide/weights"], (int(size * 250), 1))
    snapshot.records["wide/weights"] = timlet.io.Record(weights, 2, ("features", "units"))
    timlet.io.write(snapshot, name)
    np.zeros((int(size * 50), 64), np.uint8).tofile(f"{name}.y")
timlet.frames("small", "tenth.y", count=1)
"""
QUICK = ["--version", "inspect small", "verify small", "diff small small", "inspect small.h5", "inspect large --list"]
STREAMING = ["inspect {0}", "verify {0}", "diff {0} {0}", "frames small --input {0}.y --output out.bin --force"]


def measure(arguments, folder):
    """Seconds and peak megabytes."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - started, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="of the large checkpoint")
    parser.add_argument("--rounds", type=int, default=5, help="for the quick commands")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(["-c", PREPARE, str(options.megabytes), str(ROOT / "examples" / "digits.toml")], folder)
        results = {}
        for line in QUICK * options.rounds + [form.format(name) for form in STREAMING for name in ("tenth", "large")]:
            results.setdefault(line, []).append(measure(["-m", "timlet", *line.split()], folder))
    print(f"{'timlet ...':<50} {'median s':>8} {'peak MB':>8}")
    for line, runs in results.items():
        seconds, megabytes = zip(*runs, strict=True)
        print(f"{line:<50} {statistics.median(seconds):8.2f} {max(megabytes):8.0f}")


if __name__ == "__main__":
    main()
