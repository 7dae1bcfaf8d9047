"""The networks that the benchmarks time."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import timlet
from timlet import layers as L
from timlet.layers.base import CostLayer
from timlet.network.manifest import parse

MOMENTUM, ADAM = timlet.SGD(0.01, momentum=0.9), timlet.Adam(1e-3)


class Case(NamedTuple):
    layers: list  # before the cost
    input_shape: tuple
    batch: int
    optimizer: object

    def network(self):
        cost = [] if isinstance(self.layers[-1], CostLayer) else [L.SoftmaxCost()]
        return timlet.Network([*self.layers, *cost], self.input_shape, scaling=None)

    def data(self, network, samples=None):
        random, samples, outputs = np.random.default_rng(0), samples or self.batch, network.output_shape
        x = random.standard_normal((samples, *self.input_shape), np.float32)
        return x, random.integers(outputs[-1], size=(samples, *outputs[:-1]))


def example(name):
    settings, layers = parse(timlet.io.read_recipe(Path(__file__).parents[1] / "examples" / f"{name}.toml"))
    return layers, settings.input_shape


def conv(filters, kernel, stride=1):
    return [L.Conv2D(filters, kernel, stride, "same"), L.ReLU()]


def normed(layer):
    return [layer, L.BatchNorm(), L.ReLU()]


def separable(filters, stride=1):
    return [normed(L.DepthwiseConv2D(3, stride, "same")), normed(L.Conv2D(filters, 1))]


STANDARD = {
    "mlp": Case([L.Dense(256), L.ReLU(), L.Dense(128), L.ReLU(), L.Dense(10)], (784,), 64, ADAM),
    "lenet": Case(*example("lenet"), 64, MOMENTUM),
    "cifar10_quick": Case(
        [conv(32, 5)[0], L.MaxPool(2), L.ReLU(), conv(32, 5), L.AvgPool(2), conv(64, 5), L.AvgPool(2), L.Dense(64),
         L.Dense(10)],
        (32, 32, 3), 100, MOMENTUM,
    ),
    "resnet8": Case(*example("resnet8"), 32, ADAM),
    "ds_cnn": Case(
        [normed(L.Conv2D(64, 5, 2, "same")), [separable(64)] * 4, L.GlobalAvgPool(), L.Dense(12)],
        (49, 10, 1), 100, ADAM,
    ),
}  # fmt: skip

OTHERS = {
    "mobilenet": Case(*example("mobilenet"), 32, ADAM),
    "autoencoder": Case(*example("autoencoder"), 512, ADAM),
    "tabular": Case([normed(L.Dense(32)), normed(L.Dense(16)), L.Dense(3)], (13,), 16, ADAM),
    "wide": Case([conv(128, 3), conv(256, 3), L.GlobalAvgPool(), L.Dense(10)], (8, 8, 64), 32, MOMENTUM),
    "wide_dense": Case([L.Dense(1024), L.ReLU(), L.Dense(1024), L.ReLU(), L.Dense(10)], (1024,), 256, ADAM),
    "segmenter": Case([conv(16, 3), conv(16, 3), L.Conv2D(4, 1)], (96, 96, 3), 2, ADAM),
    "one_sample": Case([conv(32, 3), L.MaxPool(2), conv(64, 3), L.GlobalAvgPool(), L.Dense(4)], (96, 96, 3), 1, ADAM),
    "pointwise": Case([[conv(256, 1)] * 3, L.GlobalAvgPool(), L.Dense(10)], (56, 56, 64), 1, MOMENTUM),
    "strided": Case([conv(64, 4, 2), conv(128, 4, 2), conv(256, 4, 2), L.Dense(10)], (96, 96, 3), 3, ADAM),
    "lone_dense": Case([L.Dense(2048), L.ReLU(), L.Dense(1024), L.ReLU(), L.Dense(10)], (1000,), 1, ADAM),
    "vgg11": Case(
        [[[normed(L.Conv2D(64 * times, 3, padding="same"))] * count, L.MaxPool(2)]
         for times, count in ((1, 1), (2, 1), (4, 2), (8, 2), (8, 2))] + [L.Dense(10)],
        (32, 32, 3), 16, timlet.SGD(0.001, momentum=0.9),
    ),
    "linear": Case([L.Dense(2)], (50_000,), 128, MOMENTUM),
    "signal": Case(
        [normed(L.Conv2D(24, 7, 2, "same")), normed(L.Conv2D(48, 5, 1, "same")), L.MaxPool(4), conv(48, 3), L.Dense(6)],
        (256, 9), 48, ADAM,
    ),
}  # fmt: skip


def random_case(seed):
    """A network that nothing was tuned to: odd sizes, mixed blocks, and a batch of 1 to 512."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    batch = pick(1, 3, 8, 20, 50, 128, 200, 512)
    high = 80 if batch < 20 else 40 if batch < 200 else 24
    shape = (*random.integers(high // 3, high, 2).tolist(), pick(1, 2, 3, 6))
    width = int(random.integers(6, 40))
    layers = [conv(width, pick(3, 5, (5, 3), 4))]
    for _ in range(random.integers(2, 4)):
        body = [normed(L.Conv2D(width, 3, padding="same")), L.Conv2D(width, 3, padding="same"), L.BatchNorm()]
        wider, stride = int(width * random.uniform(1.2, 2.2)), pick(1, 2)
        pool = pick(L.MaxPool(2, ceil_mode=True), L.MaxPool(3, 2, 1), L.AvgPool(2, ceil_mode=True))
        layers += pick(
            [L.Residual(body), L.ReLU(), normed(L.Conv2D(wider, 3, 2, "same"))],
            separable(wider, stride),
            [pool, conv(wider, pick(1, 3, 5))],
        )
        width = wider
    layers += pick([L.GlobalAvgPool()], [L.Dense(int(random.integers(20, 200))), L.ReLU()])
    return Case([*layers, L.Dense(int(random.integers(2, 40)))], shape, batch, pick(ADAM, MOMENTUM))


def chosen(names):
    """`standard`, `others`, `random` (seeds 0 to 7), `random:SEED`, or a network's name."""
    groups = {"standard": STANDARD, "others": OTHERS, "random": [f"random:{seed}" for seed in range(8)]}
    known = STANDARD | OTHERS
    listed = [member for name in names for member in groups.get(name, [name])]
    return {name: known.get(name) or random_case(int(name.removeprefix("random:"))) for name in listed}
