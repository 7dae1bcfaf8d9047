"""Small networks in the shape of the usual ones, with biases and statistics that matter."""

import numpy as np

import timlet
from timlet import deploy
from timlet import layers as L


def normed(*layers):
    return [*layers, L.BatchNorm(), L.ReLU()]


def lenet():
    body = [L.Conv2D(6, 5), L.MaxPool(2), L.Conv2D(10, 3), L.MaxPool(2), L.Flatten(), L.Dense(24), L.ReLU()]
    return [*body, L.Dense(10), L.SoftmaxCost()], (18, 16, 1)


def resnet():
    def block(width, stride):
        body = [*normed(L.Conv2D(width, 3, stride, "same")), L.Conv2D(width, 3, padding="same"), L.BatchNorm()]
        return [L.Residual(body, [L.Conv2D(width, 1, stride)] * (stride > 1)), L.ReLU()]

    body = [*normed(L.Conv2D(4, 3, padding="same")), *block(4, 1), *block(8, 2)]
    return [*body, L.GlobalAvgPool(), L.Dense(8), L.SoftmaxCost()], (10, 8, 3)


def ds_cnn():
    pair = [*normed(L.DepthwiseConv2D(3, padding="same", multiplier=2)), *normed(L.Conv2D(9, 1))]
    body = [*normed(L.Conv2D(5, (5, 4), 2, "same")), L.Dropout(), *pair, L.AvgPool(3, 2, "same")]
    return [*body, L.Dense(12), L.SoftmaxCost()], (17, 10, 1)


def signal():
    paths = [L.Conv2D(3, 3, padding="same", dilation=2), L.Tanh()], [L.ReLU(1.5)], []
    body = [L.Conv2D(5, 4), L.Branches(*paths, join=L.Concat()), L.MaxPool(3, 2, "same"), L.Upsample(2), L.Dense(7)]
    return [*body, L.LeakyReLU(0.2), L.BatchNorm(), L.Dense(3), L.MeanSquaredError()], (20, 3)


def gated():
    """SiLU, squeeze-and-excite, and the moves that imports leave."""
    silu = L.Branches([], L.Sigmoid(), join=L.Multiply())
    excite = L.Branches([], [L.GlobalAvgPool(), L.Dense(8), L.ReLU(), L.Dense(6), L.Sigmoid()], join=L.Multiply())
    moves = [L.Slice(1, 5, axis=0), L.Permute((2, 0, 1)), L.Slice(1, step=2), L.Upsample((1, 2))]
    return [L.Conv2D(6, 3), silu, excite, *moves, L.Conv2D(5, 2), L.Dense(8), L.SoftmaxCost()], (9, 10, 2)


SHAPES = {shape.__name__: shape for shape in (lenet, resnet, ds_cnn, signal, gated)}


def square():
    """Square images, which NNoM gives to CMSIS-NN's pools, and layers that CMSIS-NN gets wrong."""
    pools = [L.Residual(L.MaxPool(3, 1, "same")), L.Residual([L.MaxPool(2), L.Upsample(2)]), L.MaxPool(2), L.AvgPool(2)]
    even, wide = L.Conv2D(4, 4, padding="same"), L.Conv2D(5, 9, padding="same")
    depthwise = [L.DepthwiseConv2D(2), L.Conv2D(1, 1), L.DepthwiseConv2D(1, multiplier=4), L.DepthwiseConv2D(1)]
    body = [L.Conv2D(4, 3, padding="same"), even, *pools, wide, *depthwise]
    return [*body, L.Dense(8), L.ReLU(), L.Dense(6), L.SoftmaxCost()], (12, 12, 3)


def yes_or_no():
    return [L.Dense(7), L.ReLU(), L.Dense(6), L.ReLU(), L.Dense(1), L.SigmoidCost()], (5,)


def unsettle(network, random):
    for name, values in network.parameters.items():
        if not name.endswith("/weights"):
            values[...] += random.uniform(-0.4, 0.4, values.shape)
    return network


def float_network(name, samples=40, seed=0):
    random, (layers, shape) = np.random.default_rng(seed), SHAPES[name]()
    network = timlet.Network(layers, shape, seed, scaling=timlet.Scaling(0.5, 2))
    return unsettle(network, random), random.normal(0.5, 2, (samples, *shape)).astype(np.float32)


def in_int8(network, x, **options):
    return deploy.freeze(deploy.simulate(network, x, **{"scheme": "nnom"} | options).network)


def binary_network(random, channels=(5, 40), pad_value=1.0, between=()):
    """Whole-number means make ties, and some gammas are negative or 0."""
    binary = {"binary": True, "bias": False}

    def sign():
        return [L.BatchNorm(), L.Binarize()]

    layers = [L.Conv2D(channels[0], 3, **binary), L.MaxPool(2), *sign(), *between]
    layers += [L.Conv2D(channels[1], (3, 2), padding="same", pad_value=pad_value, **binary), *sign(), L.Dropout()]
    layers += [L.Flatten(), L.Dense(70, **binary), *sign(), L.Dense(6, **binary), L.BatchNorm(), L.SoftmaxCost()]
    network = timlet.Network(layers, (10, 9, 2), scaling=None)
    choices = {"mean": range(-3, 4), "beta": [0, 0, 0.3, -1], "gamma": [1, -1, 0.3, -0.7, 0], "variance": [1, 7]}
    for name, values in network.parameters.items():
        if (slot := name.split("/")[1]) in choices:
            values[...] = random.choice(choices[slot], values.shape)
    return network, random.integers(-2, 3, (37, 10, 9, 2))
