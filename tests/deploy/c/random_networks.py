"""Seeded int8 networks of odd shapes, with every kind of window, join and activation."""

import numpy as np

import timlet
from tests.deploy.networks import in_int8, unsettle
from timlet import layers as L
from timlet.errors import TimletError


def random_layers(random, is_image):
    def pick(*choices):
        return choices[random.integers(len(choices))]

    def pair(*choices):
        return (pick(*choices), pick(*choices)) if is_image else pick(*choices)

    def activation():
        return pick([L.ReLU()], [L.ReLU()], [], [L.ReLU(6)], [L.LeakyReLU(0.1)], [L.Tanh()])

    def window():
        spacing = pick({"stride": pair(1, 1, 2, 3)}, {}, {"dilation": pair(1, 2)})
        return {"kernel": pair(1, 2, 3, 3, 5), "padding": pick("same", "same", "valid", 2), **spacing}

    def pool():
        return pick(L.MaxPool, L.AvgPool)(*pick((2,), (pair(1, 2, 3),), (3, 2, "same"), (2, 1)))

    def block():
        width = pick(1, 3, 4, 7, 8, 16, 20)
        same = [L.Conv2D(width, 3, padding="same"), *activation()]
        return pick(
            [L.Conv2D(width, **window()), *activation()],
            [L.Conv2D(width, **window()), *activation(), pool()],
            [L.Conv2D(width, 1), *activation()],
            [L.DepthwiseConv2D(multiplier=pick(1, 1, 2, 3), **window()), *activation()],
            [L.DepthwiseConv2D(3, padding="same"), *activation(), pool()],
            [L.Conv2D(width, 1), L.Residual(same), *activation(), *pick([], [pool()])],
            [L.Residual([*same, L.DepthwiseConv2D(3, padding="same")], [L.Conv2D(width, 1)]), L.ReLU()],
            [L.Branches(same, [], [L.Conv2D(2, 1)], join=L.Concat())],
            [*same, L.Branches([], [L.GlobalMaxPool(), L.Dense(width), L.Sigmoid()], join=L.Multiply())],
            [L.Branches([], [L.Conv2D(1, 1), L.Sigmoid()], join=L.Multiply())],
            [pick(L.ZeroPad(1), L.Upsample(2), L.Slice(1, step=2, axis=0), L.Slice(0, step=2), L.LayerNorm())],
        )

    body = [layer for _ in range(random.integers(2, 6)) for layer in block()]
    cost = pick(L.SoftmaxCost, L.SigmoidCost, L.MeanSquaredError)()
    return [*body, *pick([], [L.GlobalAvgPool()]), L.Dense(pick(2, 5, 8)), cost]


def random_network(seed):
    """The float network, the int8 one, and samples of which some lie outside its range."""
    random = np.random.default_rng(seed)
    for _ in range(100):
        is_image = random.random() < 0.7
        sides = random.integers(5, 24, 2) if is_image else random.integers(20, 90, 1)
        shape = (*sides.tolist(), int(random.choice([1, 3, 4, 6])))
        try:
            network = timlet.Network(random_layers(random, is_image), shape, seed, scaling=timlet.Scaling(0.5, 2))
        except TimletError:  # a window doesn't fit
            continue
        x = random.normal(0.5, 2, (4, *shape)).astype(np.float32)
        return network, in_int8(unsettle(network, random), x, scheme="tflite"), 1.3 * x[:2]
    raise AssertionError("no network fitted its input")
