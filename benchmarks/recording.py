"""The share of `fit` that goes into what findings read, in CPU time on one thread.

python benchmarks/recording.py
"""

import logging
import tempfile
import time
from collections import Counter
from functools import wraps

import numpy as np

import timlet
from timlet import layers as L
from timlet.trainer import evidence, fit, review, state

SPENT, OPEN = Counter(), []


def time_calls(owner, name):
    """A call within another timed one counts once."""
    function = getattr(owner, name)

    @wraps(function)
    def timed(*arguments):
        OPEN.append(time.process_time())
        result = function(*arguments)
        start = OPEN.pop()
        if not OPEN:
            SPENT[name] += time.process_time() - start
        return result

    setattr(owner, name, timed)


def time_moments():
    """The chunks are read first, since `fit` reads them anyway."""
    watch = evidence.SplitMoments.watch
    evidence.SplitMoments.watch = lambda *arguments: list(watch(*arguments))
    time_calls(evidence.SplitMoments, "watch")
    timed = evidence.SplitMoments.watch
    evidence.SplitMoments.watch = lambda self, name, samples, chunks: timed(self, name, samples, list(chunks))


def share_of(layers, data, epochs):
    for length in (1, epochs):  # the first compiles
        with tempfile.TemporaryDirectory() as run:
            trainer = timlet.Trainer(timlet.Network(layers, data.train.x.shape[1:]), timlet.Adam(), 32, run)
            SPENT.clear()
            start = time.process_time()
            trainer.fit(data, epochs=length, progress=False)
            total = time.process_time() - start
    parts = ", ".join(f"{name} {1000 * seconds:.1f}" for name, seconds in SPENT.most_common())
    return f"{SPENT.total() / total:.1%} of {1000 * total:.0f} ms ({parts})"


def main():
    logging.getLogger("timlet").disabled = True
    timlet.set_threads(1)
    time_moments()
    for owner, names in {
        evidence.SplitMoments: ["records"],
        evidence.WeightCourse: ["note"],
        review.Review: ["__init__", "add"],
        state.TrainingState: ["_evidence", "review_records"],
        fit: ["say_findings", "log_places"],
    }.items():
        for name in names:
            time_calls(owner, name)
    digits, rng = timlet.datasets.load("digits"), np.random.default_rng(0)
    y = rng.integers(10, size=6000)
    x = (rng.normal(size=(10, 28, 28, 1))[y] + rng.normal(size=(6000, 28, 28, 1))).astype(np.float32)
    images = timlet.datasets.Dataset(
        timlet.datasets.Split(x[:5000], y[:5000]), timlet.datasets.Split(x[5000:], y[5000:])
    )
    end = [L.Dense(10), L.SoftmaxCost()]
    block = [L.Conv2D(32, 3), L.ReLU(), L.MaxPool(2)]
    print("digits, dense 64, 30 epochs:", share_of([L.Dense(64), L.ReLU(), *end], digits, 30))
    print("digits, one convolution, 30 epochs:", share_of([*block, *end], digits, 30))
    print("6,000 images, dense 128, 10 epochs:", share_of([L.Dense(128), L.ReLU(), *end], images, 10))
    print("6,000 images, two convolutions, 3 epochs:", share_of([*block, *block, *end], images, 3))


if __name__ == "__main__":
    main()
