"""Time the reading and the augmenting of data. The contenders take turns, and the ratios come from one run.

python -m benchmarks.data csv [--rows N]           loading and splitting a table, against pandas
python -m benchmarks.data stream [--gigabytes G]   training from .npy and HDF5 files, against the same data in memory
python -m benchmarks.data augment [--samples N]    epochs of `fit` with every augmentation, against their bare steps
"""

import multiprocessing
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from tabulate import tabulate

import timlet
from benchmarks import turns
from timlet import layers as L
from timlet.codec.learning import finder_for
from timlet.codec.splits.holding_out import part

IMAGE = (32, 32, 3)
LENET = [L.Conv2D(20, 5), L.MaxPool(2), L.Conv2D(50, 5), L.MaxPool(2), L.Dense(500), L.ReLU(), L.Dense(10)]
SMALL_CNN = [L.Conv2D(16, 3, stride=2), L.ReLU(), L.MaxPool(2), L.Conv2D(32, 3), L.ReLU(), L.Dense(10)]


def table(a, folder):
    import pandas as pd

    random, rows = np.random.default_rng(0), a.rows
    frame = pd.DataFrame({f"x{n}": random.normal(0, 100, rows).round(3) for n in range(6)})
    frame["count"] = random.integers(0, 5000, rows)
    frame["town"] = random.choice(["Aarhus", "Bern", "Cork", "Dijon", "Essen"], rows)
    frame["label"] = random.choice(["low", "middle", "high"], rows)
    frame.loc[random.random(rows) < 0.01, "x3"] = np.nan
    kinds = {
        "content": frame,
        "group": frame.assign(patient=random.integers(0, 5000, rows)),
        "time": frame.assign(timestamp=1_700_000_000 + 20 * np.arange(rows)),
    }
    results = []
    for kind, table in kinds.items():
        tenth, whole = folder / "tenth.csv", folder / "whole.csv"
        table[: rows // 10].to_csv(tenth, index=False)
        table.to_csv(whole, index=False)
        jobs = [(pd.read_csv, whole), (timlet.datasets.load, whole), (split, whole), (split, tenth)]
        for name, clock in ("wall", time.perf_counter), ("CPU", time.process_time):
            measures = {job: partial(seconds_of, clock, *job) for job in jobs}
            pandas, load, both, small = turns.medians(measures, a.rounds).values()
            results.append((kind, name, pandas, load / pandas, both / pandas, both / small))
    headers = [f"{rows:,} rows, by", "time", "pandas, s", "load", "load and split", "against a tenth"]
    print(tabulate(results, headers, floatfmt=".2f"))
    print("\nThose with `load` are multiples of pandas' time. The aim is at most 1.3.")


def split(path):
    """What `fit` does with a table before it learns the columns and encodes them."""
    data = timlet.datasets.load(path)
    codec = timlet.Network([L.Dense(3), L.SoftmaxCost()], data.input_shape).codec
    return part(finder_for(codec, data), has_test=False, needs_validation=True)


def seconds_of(clock, function, *arguments):
    started = clock()
    function(*arguments)
    return clock() - started


def one_epoch(path, in_memory):
    """The seconds that `fit` takes, checks included, and the most private memory that the process held, in MB."""
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.05):
            peak = max(peak, int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]))

    def fit(data):
        network = timlet.Network([*SMALL_CNN, L.SoftmaxCost()], IMAGE)
        return timlet.Trainer(network, timlet.Adam(), 64).fit(data, epochs=1, progress=False).history[0].train_cost

    fit(timlet.datasets.load((np.zeros((100, *IMAGE), np.float32), np.zeros(100, int))))  # loads the kernels
    source = (np.load(path), np.load(path.with_name("y.npy"))) if in_memory else path
    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    cost = fit(timlet.datasets.load(source))
    seconds = time.perf_counter() - started
    done.set()
    return seconds, peak * 1024 / 1e6, cost


def stream(a, folder):
    random = np.random.default_rng(0)
    block = random.random((1024, *IMAGE), np.float32)
    samples = len(block) * max(1, int(np.ceil(a.gigabytes * 1e9 / block.nbytes)))
    labels = random.integers(0, 10, samples)
    np.save(folder / "y.npy", labels)
    mapped = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (samples, *IMAGE))
    with h5py.File(folder / "data.h5", "w") as file:
        file["label"] = labels
        stored = file.create_dataset("data", mapped.shape, np.float32)
        for start in range(0, samples, len(block)):
            mapped[start : start + len(block)] = stored[start : start + len(block)] = block
    mapped.flush()
    results = {}
    for name, file in (("in memory", "x.npy"), (".npy", "x.npy"), ("HDF5", "data.h5")):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results[name] = process.submit(one_epoch, folder / file, name == "in memory").result()
    assert len({cost for *_, cost in results.values()}) == 1, "the three must train alike"
    rows = [
        (name, seconds, results["in memory"][0] / seconds, memory) for name, (seconds, memory, _) in results.items()
    ]
    print(tabulate(rows, [f"{mapped.nbytes / 1e9:.1f} GB", "seconds", "speed", "private MB"], floatfmt=".2f"))
    print("\nThe aims are a speed of at least 0.8, and under 600 MB.")


def augment(a, _):
    random, rows = np.random.default_rng(0), []
    changes = timlet.datasets.Augment(crop=4, flip=True, shift=2, cutout=8, noise=0.1)
    for name, shape in (("LeNet, 28x28x1", (28, 28, 1)), ("LeNet, 32x32x3", IMAGE)):
        x, y = random.integers(0, 256, (a.samples, *shape), np.uint8), random.integers(0, 10, a.samples)
        bare, plain, augmented = (
            timlet.Trainer(timlet.Network([*LENET, L.SoftmaxCost()], shape), timlet.Adam(1e-4), 64, augment=setting)
            for setting in (None, None, changes)
        )
        bare.fit(x[:64], y[:64], epochs=1, progress=False)  # sets the scaling, and leaves a batch loaded

        def steps(stepper=bare._state.stepper):
            for _ in range(2 * a.samples // 64):
                stepper.step()

        def fit(trainer, x=x, y=y):
            return lambda: trainer.fit(x, y, epochs=len(trainer.history) + 2, progress=False)

        times = turns.seconds({"bare": steps, "plain": fit(plain), "augmented": fit(augmented)}, a.rounds)
        rows.append((name, times["bare"], times["plain"] / times["bare"], times["augmented"] / times["bare"]))
    print(tabulate(rows, ["two epochs", "bare steps, s", "fit", "fit, augmented"], floatfmt=".3f"))
    print("\nThe last two are multiples of the bare steps. The aim is at most 1.1.")


def main():
    jobs = {"csv": table, "stream": stream, "augment": augment}
    parser = turns.parser(__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--samples", type=int, default=12_800)
    parser.add_argument("--rounds", type=int, default=5)
    a = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        jobs[a.job](a, Path(folder))


if __name__ == "__main__":
    main()
