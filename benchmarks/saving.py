"""Time a durable, checksummed save and a checked load against a raw write and PyTorch, taking turns.

    python -m benchmarks.saving [--folder DIR] [--rounds N] [MEGABYTES ...]

Each contender writes the same 24 arrays to a new path, and syncs. Loads come from the page cache, and each is timed
straight after an untimed one: a virtual machine may have given its free memory back, and whoever came first would pay
to get it again. The last table is NumPy's and Python's peak allocation, as a share of the arrays' size.
"""

import os
import shutil
import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

import timlet
from benchmarks import turns
from timlet import layers as L

LAYERS = 12  # each has weights and a bias


def snapshot_of(megabytes):
    """A level-3 checkpoint's three files are the most that a save syncs, so half of the arrays go to each level."""
    width = round((megabytes * 1e6 / 4 / LAYERS) ** 0.5)
    snapshot = timlet.Network([L.Dense(width) for _ in range(LAYERS)], [width]).live_snapshot(2)
    records = {
        name: timlet.io.Record(record.values, 2 if number < LAYERS else 3, record.axes)
        for number, (name, record) in enumerate(snapshot.records.items())
    }
    return timlet.io.Snapshot(3, snapshot.manifest, records)


def synced(path, write):
    with path.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())


def contenders(snapshot):
    tensors = {name: torch.from_numpy(values) for name, values in snapshot.arrays.items()}
    return {
        "raw write": lambda folder: synced(folder / "raw", lambda file: file.writelines(snapshot.arrays.values())),
        "timlet save": lambda folder: timlet.io.write(snapshot, folder / "timlet"),
        "torch.save": lambda folder: synced(folder / "torch", lambda file: torch.save(tensors, file)),
        "timlet load": lambda folder: timlet.io.read(folder / "timlet"),
        "torch.load": lambda folder: torch.load(folder / "torch"),
    }


def median_milliseconds(jobs, folder, rounds):
    times, names = {name: [] for name in jobs}, list(jobs)
    for number in range(rounds + 1):
        folder.mkdir()
        os.sync()  # or the first to sync would pay for the last round's deletions
        for name in [*names[number % 3 : 3], *names[: number % 3], *names[3:][:: (-1) ** number]]:
            if "load" in name:
                jobs[name](folder)
            start = time.perf_counter()
            result = jobs[name](folder)
            times[name].append(1000 * (time.perf_counter() - start))
            del result
        shutil.rmtree(folder)
    return {name: statistics.median(taken[1:]) for name, taken in times.items()}


def peak_shares(snapshot, path):
    size, shares = sum(values.nbytes for values in snapshot.arrays.values()), []
    for job in (lambda: timlet.io.write(snapshot, path), lambda: timlet.io.read(path)):
        tracemalloc.start()
        result = job()
        shares.append(tracemalloc.get_traced_memory()[1] / size)
        tracemalloc.stop()
    assert all(np.array_equal(values, result.arrays[name]) for name, values in snapshot.arrays.items())
    shutil.rmtree(path)
    return shares


def main():
    parser = turns.parser(__doc__)
    parser.add_argument("sizes", metavar="MEGABYTES", type=float, nargs="*", default=[1, 20, 400])
    parser.add_argument("--folder", default=".", help="on the disk to be measured")
    parser.add_argument("--rounds", type=int, help="default: 30, or 9 above 100 MB")
    options = parser.parse_args()
    timings, ratios, memory = [], [], []
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        for size in options.sizes:
            snapshot, rounds = snapshot_of(size), options.rounds or (9 if size > 100 else 30)
            ms = median_milliseconds(contenders(snapshot), Path(scratch, "round"), rounds)
            timings.append({"MB": size} | {f"{name}, ms": taken for name, taken in ms.items()})
            allowed = 1.25 * ms["raw write"] + 3
            save, load = ms["timlet save"], ms["timlet load"]
            ratios.append(
                [size, save / ms["raw write"], save / allowed, save / ms["torch.save"], load / ms["torch.load"]]
            )
            memory.append([size, *peak_shares(snapshot, Path(scratch, "measured"))])
    print(tabulate(timings, "keys", floatfmt=".1f"), end="\n\n")
    headers = ["MB", "save / raw", "save / (1.25 raw + 3 ms)", "save / torch.save", "load / torch.load"]
    print(tabulate(ratios, headers, floatfmt=".2f"), end="\n\n")
    print(tabulate(memory, ["MB", "peak of a save", "peak of a load"], floatfmt=".2f"))


if __name__ == "__main__":
    main()
