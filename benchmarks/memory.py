"""What a run's saves, and a resume, add to the peak memory of training. Each figure is of a process of its own.

python -m benchmarks.memory [NETWORK...]
"""

import multiprocessing
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import timlet
from timlet import layers as L


def _normalised(layer):
    return [layer, L.BatchNorm(), L.ReLU()]


def _ds_cnn():
    blocks = [[_normalised(L.DepthwiseConv2D(3, padding="same")), _normalised(L.Conv2D(64, 1))] for _ in range(4)]
    return [_normalised(L.Conv2D(64, (10, 4), 2, "same")), blocks, L.GlobalAvgPool()], (49, 10, 1), 100


def _wide_mlp():
    return [L.Dense(4096), L.ReLU(), L.Dense(4096), L.ReLU()], (1000,), 64


def _large_maps():
    return [[_normalised(L.Conv2D(16, 3, padding="same")) for _ in range(4)], L.GlobalAvgPool()], (256, 256, 3), 16


def _large_maps_without_norm():
    return [[[L.Conv2D(16, 3, padding="same"), L.ReLU()] for _ in range(4)], L.GlobalAvgPool()], (256, 256, 3), 16


def _lenet():
    return [L.Conv2D(20, 5), L.MaxPool(2), L.Conv2D(50, 5), L.MaxPool(2), L.Dense(500), L.ReLU()], (28, 28, 1), 64


NETWORKS = {make.__name__[1:]: make for make in (_lenet, _ds_cnn, _wide_mlp, _large_maps, _large_maps_without_norm)}


def _train(name, epochs, run):
    """Gives the peak in MB."""
    layers, shape, batch = NETWORKS[name]()
    network = timlet.Network([layers, L.Dense(10), L.SoftmaxCost()], shape)
    x, y = np.random.default_rng(0).random((batch, *shape), np.float32), np.arange(batch) % 10
    timlet.Trainer(network, timlet.Adam(), batch, run).fit(x, y, epochs=epochs, save_every=1, progress=False)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def peak(name, epochs, run=None):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_train, name, epochs, run).result()


def main():
    for name in sys.argv[1:] or NETWORKS:
        with tempfile.TemporaryDirectory() as folder:
            peak(name, 1, Path(folder, "first"))  # compiles the kernels, which takes more memory than training
            run = Path(folder, "run")
            unsaved, saved, resumed = peak(name, 3), peak(name, 3, run), peak(name, 5, run)
            size = max(file.stat().st_size for file in run.glob("*/level3.bin")) / 1e6
        print(
            f"{name}: {unsaved:.0f} MB without a run, {saved:.0f} with saves ({saved / unsaved - 1:+.1%}), "
            f"{resumed:.0f} resumed ({resumed / saved - 1:+.1%}); level 3 is {size:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
