"""Seeded random graphs with odd sizes, strides and pads, over all the layers that have true gradients."""

import numpy as np

import timlet
from timlet import layers as L


class _Maker:
    def __init__(self, random, dropout, batch_norm):
        self.random, self.dropout, self.batch_norm = random, dropout, batch_norm

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def flag(self):
        return self.pick(True, False)

    def pair(self, shape, high):
        pair = self.random.integers(1, np.minimum(high, shape[: len(shape) - 1]) + 1).tolist()
        return tuple(pair) if len(pair) == 2 else pair[0]

    def padding(self, shape, high):
        pads = self.random.integers(0, np.repeat(high, 2), 2 * len(shape) - 2).tolist()
        return self.pick("valid", "same", tuple(pads))

    def convolution(self, shape, **geometry):
        size = self.pair(shape, 4)
        geometry = geometry or {"stride": self.pair(shape, 3), "padding": self.padding(shape, [4] * (len(shape) - 1))}
        if geometry["padding"] == "same":
            geometry["dilation"] = self.pair(shape, self.pick(1, 3))
        return L.Conv2D(self.pick(2, 7, 16, 21, 50, 70), size, bias=self.flag(), **geometry), size, geometry

    def depthwise(self, shape):
        _, size, geometry = self.convolution(shape)
        return L.DepthwiseConv2D(size, multiplier=self.pick(1, 1, 2), bias=self.flag(), **geometry)

    def pool(self, shape):
        size = self.pair(shape, 4)
        window = size, self.pair(shape, 3), self.padding(shape, size), self.flag()
        return self.pick(L.MaxPool(*window), L.AvgPool(*window, count_padding=self.flag()))

    def same_shape(self, shape):
        choices = [L.ReLU(), L.ReLU(1.5), L.LeakyReLU(0.1), L.Sigmoid(), L.Tanh(), L.HardSwish(), L.Rescale(2, -1)]
        choices += [L.BatchNorm(0.7, gamma=self.flag(), beta=self.flag())] * 4 * self.batch_norm + [L.LRN(3, 0.5)]
        choices += [L.LayerNorm(0.1, gamma=self.flag()), L.Softmax()] * (shape[-1] > 2)
        return self.pick(*choices, *[L.Dropout(0.25)] * 2 * self.dropout)

    def block(self, shape):
        body = [self.convolution(shape, padding="same")[0], L.Tanh()]
        if self.flag():
            return L.Branches(body, [], self.same_shape(shape), join=L.Concat())
        return L.Residual([body, L.Conv2D(shape[-1], 1)], self.pick([], self.same_shape(shape)))

    def rearrangement(self, shape):
        axes = tuple(self.random.permutation(len(shape)).tolist())
        return self.pick(L.Upsample(self.pair(shape, 2)), L.ZeroPad((1, 2)), L.Permute(axes))

    def layer(self, shape):
        makers = self.depthwise, self.pool, self.same_shape, self.same_shape, self.block, self.rearrangement
        return self.pick(lambda shape: self.convolution(shape)[0], *makers)(shape)

    def head(self):
        return self.pick(
            [L.Conv2D(3, 1)],
            [
                L.Flatten(),
                L.Dense(int(self.random.integers(2, 300))),
                self.pick(L.ReLU(), L.BatchNorm() if self.batch_norm else L.Tanh()),
                L.Dense(5),
            ],
            [L.Dense(24), L.Reshape((2, 3, 4))],
            [self.pick(L.GlobalAvgPool(), L.GlobalMaxPool()), L.Dense(3)],
        )

    def cost(self, classes):
        weights = tuple(self.random.uniform(0.2, 2, classes).tolist())
        plain = L.SoftmaxCost()
        return self.pick(
            plain, plain, L.SoftmaxCost(weights, 0.1, ignore_label=1), L.SigmoidCost(), L.MeanSquaredError()
        )


def random_network(random, dropout=True, batch_norm=True):
    """A network, and a batch of samples and labels for it."""
    maker = _Maker(random, dropout, batch_norm)
    shape = input_shape = (*random.integers(5, 16, maker.pick(1, 2, 2, 2)).tolist(), maker.pick(1, 3, 5, 16, 19))
    layers = []
    for _ in range(random.integers(2, 7)):
        layers.append(maker.layer(shape))
        shape = timlet.Network(layers, input_shape).output_shape
    layers += maker.head()
    shape = timlet.Network(layers, input_shape).output_shape
    network = timlet.Network([*layers, cost := maker.cost(shape[-1])], input_shape, scaling=None)
    for name, values in network.parameters.items():
        if not name.endswith("/weights"):
            values[...] += random.uniform(-0.2, 0.2, values.shape)
    samples = maker.pick(1, 3, 7, 33, 70)
    x = random.standard_normal((samples, *input_shape), np.float32)
    if not isinstance(cost, L.SoftmaxCost):
        return network, x, random.random((samples, *shape))
    y = random.integers(shape[-1], size=(samples, *shape[:-1]))
    y.flat[0] = 0  # so that not every label is the ignored one
    return network, x, y


class NumpySine(L.Layer, type="numpy_sine"):
    """It runs in the interpreter, between the compiled layers."""

    def declare(self, x):
        return L.Spec(x, {"gain": L.Parameter(x[-1:], 1.0)}, kept={"cosine": L.Kept(x)})

    def forward(self, f):
        f.y[...], f.cosine[...] = f.gain * np.sin(f.x), np.cos(f.x)

    def backward(self, f):
        f.dx[...] = f.dy * f.gain * f.cosine
        f.dgain[...] = (f.dy * np.sin(f.x)).reshape(-1, f.gain.size).sum(0, np.float64)


class _LargeMaker(_Maker):
    """With `smooth`, there is no dropout, and no kink on whose two sides float32 and float64 could land."""

    def __init__(self, random, smooth):
        super().__init__(random, dropout=not smooth, batch_norm=True)
        self.smooth = smooth

    def same_shape(self, shape):
        smooth = [L.BatchNorm(), L.BatchNorm(gamma=False), L.Tanh(), L.GELU(), NumpySine(), L.LayerNorm(0.1), L.LRN(3)]
        return self.pick(*smooth, *[L.ReLU(), L.ReLU(), [L.BatchNorm(), L.ReLU()], L.Dropout(0.2)] * (not self.smooth))

    def tileable(self, shape, filters=None):
        size = self.pick(3, 3, 3, 5, (3, 5), (5, 3))
        padding = "same" if filters or min(shape[:2]) < 9 else self.padding(shape, [4, 4])
        options = {"bias": self.flag(), "pad_value": self.pick(0, 0, 0, 1)}
        return L.Conv2D(filters or self.pick(16, 24, 32, 35, 70), size, padding=padding, **options)

    def block(self, shape):
        body = [self.tileable(shape, shape[-1]), self.same_shape(shape)]
        gate = [L.GlobalAvgPool(), L.Dense(shape[-1]), L.Sigmoid()]
        return self.pick(
            L.Residual(body, self.pick([], self.same_shape(shape))),
            L.Residual([L.Residual(body), self.same_shape(shape)]),
            L.Branches(body, [], join=L.Concat()),
            L.Branches(body, gate, join=L.Multiply()),
        )

    def pool(self, shape):
        return self.pick(L.AvgPool, L.AvgPool if self.smooth else L.MaxPool)(self.pick(2, 3), self.pick(1, 2), "same")

    def layer(self, shape):
        makers = self.tileable, self.tileable, self.block, self.block, self.depthwise, self.pool
        return [self.pick(*makers, lambda shape: self.convolution(shape)[0])(shape), self.same_shape(shape)]


def large_network(random, smooth=False):
    """Like `random_network`, for a classifier of images with wide convolutions."""
    maker = _LargeMaker(random, smooth)
    shape = input_shape = (*random.integers(12, 30, 2).tolist(), maker.pick(3, 16, 20, 32))
    layers = []
    for _ in range(random.integers(2, 5)):
        layers.append(maker.layer(shape))
        shape = timlet.Network(layers, input_shape).output_shape
    head = [maker.pick([], L.GlobalAvgPool(), L.Flatten()), L.Dense(5), L.SoftmaxCost()]
    samples = maker.pick(5, 19, 37, 50)
    x = random.standard_normal((samples, *input_shape), np.float32)
    return timlet.Network([layers, head], input_shape, scaling=None), x, random.integers(5, size=samples)
