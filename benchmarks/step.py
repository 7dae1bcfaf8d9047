"""Time a training step in timlet and in PyTorch, taking turns in short rounds.

    python benchmarks/step.py [--threads N] [--rounds N] [NETWORK ...]

Both sides start from the same weights, and must agree on the cost before they are timed. PyTorch runs in both memory
layouts, with its fused optimizer and with malloc kept from returning memory, and its better time counts.
"""

import argparse
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

import timlet
from timlet import layers as L
from timlet.threads import thread_count

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.torch_twin import torch_optimizer, torch_twin

MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
MOMENTUM, ADAM = timlet.SGD(0.01, momentum=0.9), timlet.Adam(1e-3)
ROUND_SECONDS = 0.25


def conv_block(filters, kernel, **options):
    return [L.Conv2D(filters, kernel, padding="same", **options), L.ReLU()]


# Name: layers before the cost, input shape, batch size, optimizer.
NETWORKS = {
    "lenet": (
        [L.Conv2D(20, 5), L.MaxPool(2), L.Conv2D(50, 5), L.MaxPool(2), L.Dense(500), L.ReLU(), L.Dense(10)],
        (28, 28, 1), 64, MOMENTUM,
    ),
    "mlp": ([L.Dense(256), L.ReLU(), L.Dense(128), L.ReLU(), L.Dense(10)], (784,), 64, ADAM),
    "cifar10_quick": (
        [*conv_block(32, 5), L.MaxPool(2), *conv_block(32, 5), L.AvgPool(2), *conv_block(64, 5), L.AvgPool(2),
         L.Dense(64), L.Dense(10)],
        (32, 32, 3), 100, MOMENTUM,
    ),
    "tabular": ([L.Dense(32), L.ReLU(), L.Dense(3)], (13,), 16, ADAM),
    "odd": (
        [*conv_block(11, (5, 3)), L.MaxPool(3, 2), *conv_block(37, 3, stride=2), L.Dense(77), L.ReLU(), L.Dense(12)],
        (49, 21, 2), 23, ADAM,
    ),
    "wide": ([*conv_block(128, 3), *conv_block(256, 3), L.AvgPool(8), L.Dense(10)], (8, 8, 64), 32, MOMENTUM),
    "wide_dense": ([L.Dense(1024), L.ReLU(), L.Dense(1024), L.ReLU(), L.Dense(10)], (1024,), 256, ADAM),
    "segmenter": ([*conv_block(16, 3), *conv_block(16, 3), L.Conv2D(4, 1)], (96, 96, 3), 2, ADAM),
}  # fmt: skip


def torch_step(network, optimizer, x, y, layout):
    model = torch_twin(network, torch.float32).to(memory_format=layout)
    updater = torch_optimizer(optimizer, model.parameters(), fused=True)
    inputs, labels = torch.from_numpy(x).movedim(-1, 1), torch.from_numpy(y)
    inputs = inputs.contiguous(memory_format=layout) if inputs.ndim == 4 else inputs

    def step():
        updater.zero_grad()
        cost = torch.nn.functional.cross_entropy(model(inputs), labels)
        cost.backward()
        updater.step()
        return cost.item()

    return step


def time_round(step):
    """The median of a round. The pause before it lets the other side's threads stop spinning."""
    time.sleep(0.05)
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def compare(name, rounds):
    layers, input_shape, batch, optimizer = NETWORKS[name]
    network = timlet.Network([*layers, L.SoftmaxCost()], input_shape)
    random = np.random.default_rng(0)
    x = random.standard_normal((batch, *input_shape), np.float32)
    y = random.integers(network.output_shape[-1], size=(batch, *network.output_shape[:-1]))
    peers = [torch_step(network, optimizer, x, y, form) for form in (torch.contiguous_format, torch.channels_last)]
    trainer = timlet.Trainer(network, optimizer, batch)
    steps = [lambda: trainer.step(x, y), *peers]
    for _ in range(3):
        ours, *theirs = (step() for step in steps)
        np.testing.assert_allclose(theirs, ours, rtol=2e-3, atol=1e-4)
    times = [[time_round(step) for step in steps] for _ in range(rounds)]
    ours, *theirs = (statistics.median(column) for column in zip(*times, strict=True))
    return name, batch, ours, min(theirs), min(theirs) / ours


def main():
    if os.environ | MALLOC != dict(os.environ):  # glibc reads these only when the process starts
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | MALLOC)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", default=NETWORKS, help=", ".join(NETWORKS))
    parser.add_argument("--threads", type=int, default=thread_count())
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    timlet.set_threads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)  # as timlet does; a repeated batch drives gradients down to denormals
    print(f"{arguments.threads} threads; PyTorch {torch.__version__} on {torch.backends.cpu.get_cpu_capability()}")
    rows = [compare(name, arguments.rounds) for name in arguments.networks]
    headers = ["network", "batch", "timlet, ms", "PyTorch, ms", "ratio"]
    print(tabulate(rows, headers, "github", floatfmt=("", "", ".3f", ".3f", ".2f")))


if __name__ == "__main__":
    main()
