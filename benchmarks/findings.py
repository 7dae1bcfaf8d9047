"""How often the first finding is the fault that was planted, and how often a healthy run gets a finding.

    python benchmarks/findings.py            the trial, on data, networks and seeds that the rules were not tuned on
    python benchmarks/findings.py --tuning   those that they were tuned on

Each fault's strength is drawn from a range. Every run counts, also one that its fault happened not to harm.
"""

import argparse
import logging
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from sklearn.datasets import load_breast_cancer

import timlet
from timlet import layers as L

FASHION_MNIST = "/usr/share/datasets/fashion-mnist"
MOST_SAMPLES = 1400  # of which 70% train


def digits(rng):
    data = timlet.datasets.load("digits")
    return np.concatenate([data.train.x, data.validation.x]), np.concatenate([data.train.y, data.validation.y])


def blobs(rng):
    """Five classes that overlap, as a table of 36 columns."""
    y = rng.integers(5, size=2000)
    return (rng.normal(size=(5, 36))[y] * 0.5 + rng.normal(size=(2000, 36))).reshape(-1, 6, 6, 1), y


def fashion(rng):
    x, y = timlet.datasets.load(FASHION_MNIST).test
    return np.asarray(x[:3000], np.float32).reshape(-1, 7, 4, 7, 4, 1).mean((2, 4)), np.asarray(y[:3000])


def tones(rng):
    """Signals of two channels, in which one of four frequencies hides in noise."""
    y, time = rng.integers(4, size=2000), np.arange(32)[None, :, None, None]
    phase = rng.uniform(0, 2 * np.pi, (2000, 1, 1, 2))
    return np.sin((0.4 + 0.35 * y[:, None, None, None]) * time + phase) + rng.normal(0, 0.5, (2000, 32, 1, 2)), y


def prices(rng):
    """A regression on 16 columns, with interactions and noise."""
    x = rng.normal(size=(2000, 16))
    y = x @ rng.normal(size=16) + 2 * x[:, 0] * x[:, 1] + rng.normal(size=2000)
    return (3 * x + 5).reshape(-1, 4, 4, 1), 1000 * y[:, None] + 20_000


def tumours(rng):
    """Scikit-learn's copy of the Wisconsin breast cancer table."""
    x, y = load_breast_cancer(return_X_y=True)
    return (x / x.std(0)).reshape(-1, 6, 5, 1), y


def strokes(rng):
    """Noisy pictures, in bytes, of a line at one of six angles."""
    y, (rows, columns) = rng.integers(6, size=2000), np.mgrid[-3.5:4, -3.5:4]
    angle = np.pi / 6 * y[:, None, None] + rng.normal(0, 0.08, (2000, 1, 1))
    distance = rows * np.cos(angle) + columns * np.sin(angle) + rng.uniform(-1.5, 1.5, (2000, 1, 1))
    return np.clip(200 * np.exp(-(distance**2)) + rng.normal(30, 35, distance.shape), 0, 255)[..., None], y


def echoes(rng):
    """A regression: how fast a vibration dies away, from three noisy sensors."""
    damping, time = rng.uniform(0.02, 0.3, (2000, 1, 1, 1)), np.arange(16)[None, :, None, None]
    waves = np.exp(-damping * time) * np.cos(rng.uniform(0.6, 0.8, (2000, 1, 1, 1)) * time + np.arange(3))
    return waves + rng.normal(0, 0.15, waves.shape), damping.reshape(-1, 1)


def convolution(channels, init, stride=1):
    return L.Conv2D(channels, 3, stride, padding="same", init=init)


def dense(units, init):
    return L.Dense(units, init=init)


# The layers before the last, from how their weights start and the samples' shape.
TUNING_NETWORKS = {
    "relu": lambda init, _: [dense(64, init), L.ReLU(), dense(32, init), L.ReLU()],
    "tanh": lambda init, _: [dense(48, init), L.Tanh()],
    "conv": lambda init, _: [convolution(8, init), L.ReLU(), dense(32, init), L.ReLU()],
    "wide": lambda init, _: [dense(128, init), L.ReLU(), L.Dropout(0.1)],
    "deep": lambda init, _: [[dense(48, init), L.LeakyReLU()] for _ in range(3)],
    "batch norm": lambda init, _: [dense(64, init), L.BatchNorm(), L.ReLU(), dense(32, init), L.ReLU()],
    "two convs": lambda init, _: [convolution(4, init), L.ReLU(), convolution(8, init), L.ReLU()],
    "gru": lambda init, shape: [L.Reshape((shape[0], -1)), L.GRU(24), dense(32, init), L.ReLU()],
}
NETWORKS = {
    "funnel": lambda init, _: [[dense(units, init), L.GELU()] for units in (96, 48, 24)],
    "residual": lambda init, _: [
        dense(40, init),
        L.Residual([L.LayerNorm(), dense(80, init), L.ReLU(), dense(40, init)]),
    ],
    "strided": lambda init, _: [convolution(12, init, 2), L.BatchNorm(), L.ReLU(), dense(48, init), L.ReLU()],
    "lstm": lambda init, shape: [L.Reshape((shape[0], -1)), L.LSTM(16, bidirectional=True), dense(24, init), L.Tanh()],
}
OPTIMIZERS = (timlet.Adam(1e-3), timlet.Adam(3e-3), timlet.SGD(0.02, 0.9), timlet.RMSprop(1e-3))


@dataclass(frozen=True)
class Job:
    x: np.ndarray
    y: np.ndarray
    validation_x: np.ndarray
    validation_y: np.ndarray
    optimizer: timlet.Optimizer
    epochs: int
    init: str = "glorot_uniform"
    last: tuple = ()
    scaling: str = "standardize"
    schedule: object = None

    @property
    def has_classes(self):
        return self.y.dtype.kind != "f"

    def with_rate_times(self, factor):
        return replace(self, optimizer=replace(self.optimizer, learning_rate=self.optimizer.learning_rate * factor))

    def with_samples(self, change):
        return replace(self, x=change(self.x), validation_x=change(self.validation_x))


def between(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def healthy(job, rng):
    schedule = (None, timlet.CosineSchedule(warmup=1), timlet.StepSchedule(every=4, factor=0.3))[rng.integers(3)]
    optimizer = replace(job.optimizer, weight_decay=(0, 1e-4)[rng.integers(2)])
    return replace(job, optimizer=optimizer, schedule=schedule).with_rate_times(between(rng, 0.5, 1.5))


def unscaled_input(job, rng):
    scale, offset = between(rng, 100, 10_000) / job.x.std(), rng.uniform(0, 10)
    return replace(job.with_samples(lambda x: (x + offset * job.x.std()) * scale), scaling="none")


def splits_differ(job, rng):
    x, factor = job.validation_x, between(rng, 8, 255)
    return replace(job, validation_x=(x / factor, x * factor, x + 3 * x.std())[rng.integers(3)])


def majority_class(job, rng):
    share = rng.uniform(0.02, 0.08)
    y, validation_y = ((rng.random(len(y)) < share).astype(int) for y in (job.y, job.validation_y))
    return replace(job, y=y, validation_y=validation_y, epochs=4) if job.has_classes else None


def overfitting(job, rng):
    """Few samples, two fifths of them with another's label, for a long time."""
    y = job.y[:250].copy()
    y[:100] = rng.permutation(y[:100])
    return replace(job, x=job.x[:250], y=y, optimizer=timlet.Adam(5e-3), epochs=80)


def clipped_logits(job, rng):
    return replace(job, last=((L.ReLU(), L.Sigmoid(), L.Tanh())[rng.integers(3)],)) if job.has_classes else None


FAULTS = {
    "zero_start": lambda job, rng: replace(job, init="zeros"),
    "clipped_logits": clipped_logits,
    "unscaled_input": unscaled_input,
    "rate_too_high": lambda job, rng: job.with_rate_times(between(rng, 200, 3000)),
    "decay_too_strong": lambda job, rng: replace(
        job, optimizer=replace(job.optimizer, weight_decay=between(rng, 1, 10))
    ),
    "schedule_ran_out": lambda job, rng: replace(
        job, schedule=timlet.ExponentialSchedule(factor=rng.uniform(0.3, 0.8), unit="steps")
    ),
    "rate_too_low": lambda job, rng: job.with_rate_times(between(rng, 1e-5, 3e-3)),
    "splits_differ": splits_differ,
    "majority_class": majority_class,
    "labels_unrelated": lambda job, rng: replace(job, y=rng.permutation(job.y), optimizer=timlet.Adam(3e-3), epochs=30),
    "overfitting": overfitting,
}


def findings_of(job, hidden, seed):
    outputs, cost = (int(job.y.max()) + 1, L.SoftmaxCost()) if job.has_classes else (1, L.MeanSquaredError())
    layers = [*hidden(job.init, job.x.shape[1:]), L.Dense(outputs, init=job.init), *job.last, cost]
    network = timlet.Network(layers, job.x.shape[1:], scaling=job.scaling, seed=seed)
    with tempfile.TemporaryDirectory() as run:
        trainer = timlet.Trainer(network, job.optimizer, 32, run, schedule=job.schedule, save_every=10**7)
        try:
            validation = job.validation_x, job.validation_y
            trainer.fit(job.x, job.y, validation=validation, epochs=job.epochs, progress=False)
        except timlet.DivergedError:
            pass  # `inspect` then reads the failed step
        return timlet.inspect(run).findings


def trial(sources, networks, seeds):
    """Each run's name, what was planted in it, and its findings."""
    for seed, (number, source) in product(seeds, enumerate(sources)):
        rng = np.random.default_rng([seed, number])
        x, y = source(rng)
        for (name, hidden), kind in product(networks.items(), [*FAULTS, *["healthy"] * 5]):
            order = rng.permutation(len(x))[:MOST_SAMPLES]
            train, held = np.split(order, [len(order) * 7 // 10])
            samples = np.asarray(x, np.float32)
            job = Job(
                samples[train], y[train], samples[held], y[held], OPTIMIZERS[rng.integers(4)], rng.integers(6, 13)
            )
            if job := FAULTS.get(kind, healthy)(replace(job, epochs=int(job.epochs)), rng):
                found = findings_of(job, hidden, int(rng.integers(1000)))
                yield (
                    f"{source.__name__}, {name}, {type(job.optimizer).__name__}({job.optimizer.learning_rate:.2g})",
                    kind,
                    found,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--seeds", type=int, nargs="+")
    options = parser.parse_args()
    logging.getLogger("timlet").disabled = True
    timlet.set_threads(1)  # the networks are small
    if options.tuning:
        runs = trial((digits, blobs, fashion, tones, prices), TUNING_NETWORKS, options.seeds or (0,))
    else:
        runs = trial((tumours, strokes, echoes), NETWORKS, options.seeds or (300, 301, 302))
    planted, right = Counter(), Counter()
    for name, kind, found in runs:
        first = found[0].kind if found else "healthy"
        planted[kind] += 1
        right[kind] += first == kind
        if first != kind:
            print(f"{kind} ({name}): {found[0].message if found else 'no finding'}")
    print()
    for kind in FAULTS:
        print(f"{kind:<18}{right[kind]:>4} of {planted[kind]}")
    named, faulty = (sum(counts[kind] for kind in FAULTS) for counts in (right, planted))
    print(f"The first finding is the planted cause in {named} of {faulty} runs ({named / faulty:.1%}).")
    alarms = planted["healthy"] - right["healthy"]
    print(f"{alarms} of {planted['healthy']} healthy runs have a finding ({alarms / planted['healthy']:.1%}).")


if __name__ == "__main__":
    main()
