"""What metrics and costs add to an epoch: python -m benchmarks.metrics [--cpu-time]."""

import sys
import time

import numpy as np

import timlet
from timlet import layers as L

SAMPLES, FEATURES, ROUNDS = 20_000, 32, 6
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(SAMPLES + SAMPLES // 4, FEATURES)).astype(np.float32)
CLASSES, RARE, NUMBERS = X[:, :10].argmax(1), X[:, 0] > 1.5, X[:, :1] * X[:, 1:2]
SOFT = RANDOM.dirichlet([1] * 10, len(X)).astype(np.float32)

# For each kind of head: its outputs, and its cases, of which the first is the baseline.
HEADS = [
    (
        1,
        {
            "sigmoid_cost": (L.SigmoidCost(), RARE, {}),
            "auc": (L.SigmoidCost(), RARE, {"metrics": ["auc", "average_precision", "f1"]}),
            "threshold": (L.SigmoidCost("balanced", threshold="f1"), RARE, {}),
            "focal": (L.SigmoidCost(focal=2), RARE, {}),
        },
    ),
    (
        10,
        {
            "softmax_cost": (L.SoftmaxCost(), CLASSES, {}),
            "f1": (L.SoftmaxCost(), CLASSES, {"metrics": ["f1", "iou", "balanced_accuracy"]}),
            "auc": (L.SoftmaxCost(), CLASSES, {"metrics": ["auc"]}),
            "top 3": (L.SoftmaxCost(), CLASSES, {"metrics": ["top3"]}),
            "focal": (L.SoftmaxCost(focal=2), CLASSES, {}),
            "temperature": (L.SoftmaxCost(soft_labels=True, temperature=4), SOFT, {}),
            "sample weights": (L.SoftmaxCost(), CLASSES, {"sample_weight": RANDOM.random(SAMPLES)}),
            "mixup": (L.SoftmaxCost(), CLASSES, {"augment": timlet.Augment(mixup=0.2)}),
        },
    ),
    (
        1,
        {
            "mean_squared_error": (L.MeanSquaredError(), NUMBERS, {}),
            "r2": (L.MeanSquaredError(), NUMBERS, {"metrics": ["r2"]}),
            "huber": (L.Huber(), NUMBERS, {}),
        },
    ),
]


def epoch_timer(outputs, cost, y, keys, clock):
    """A function that trains three more epochs, and gives the time of the quicker of the last two."""
    keys, ends = dict(keys), []
    weights = keys.pop("sample_weight", None)
    net = timlet.Network([L.Dense(128), L.ReLU(), L.Dense(128), L.ReLU(), L.Dense(outputs), cost], (FEATURES,))

    class Stopwatch(timlet.Callback):
        def after_epoch(self, run):
            ends.append(clock())

    trainer = timlet.Trainer(net, timlet.Adam(), callbacks=[Stopwatch()], **keys)
    data = {"validation": (X[SAMPLES:], y[SAMPLES:]), "sample_weight": weights}

    def run():
        trainer.fit(X[:SAMPLES], y[:SAMPLES], epochs=len(ends) + 3, progress=False, **data)
        return np.diff(ends[-3:]).min()

    return run


def main():
    if by_cpu := "--cpu-time" in sys.argv:
        timlet.set_threads(1)
    clock = time.process_time if by_cpu else time.perf_counter
    for outputs, cases in HEADS:
        runs = [epoch_timer(outputs, *case, clock) for case in cases.values()]
        least = np.min([[run() for run in runs] for _ in range(ROUNDS)], axis=0)
        for name, seconds in zip(cases, least, strict=True):
            print(f"{name:20} {seconds * 1000:7.2f} ms {seconds / least[0] - 1:+7.1%}")
        print()


if __name__ == "__main__":
    main()
