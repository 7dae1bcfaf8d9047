"""What particular layers promise, beyond agreeing with PyTorch."""

import numpy as np
import pytest

import timlet
from timlet import layers as L


def traced(layers, x, steps=1, seed=0):
    network = timlet.Network([*layers, L.MeanSquaredError()], x.shape[1:], seed)
    trainer = timlet.Trainer(network, timlet.SGD(0.0), len(x))
    for _ in range(steps):
        trainer.step(x, np.full((len(x), *network.output_shape), -1))
    return trainer.snapshot().arrays


def test_dropout_drops_its_share_independently_everywhere():
    x = np.ones((200, 1000))
    layers = [L.Residual(L.Dropout(0.25, name="a"), L.Dropout(0.25, name="b"))]
    first, later, reseeded = traced(layers, x), traced(layers, x, steps=2), traced(layers, x, seed=1)
    mask = first["a/feature_map"]
    assert np.unique(mask).tolist() == [0, np.float32(4 / 3)]
    assert np.mean(mask == 0) == pytest.approx(0.25, abs=0.004)
    others = [first["b/feature_map"], later["a/feature_map"], reseeded["a/feature_map"]]
    for other in (*others, *(np.roll(mask, shift, axis) for shift in (1, 2, 16) for axis in (0, 1))):
        assert abs(np.corrcoef(mask.ravel(), other.ravel())[0, 1]) < 0.01
    assert (timlet.Network([L.Dropout(0.9)], [1000]).predict(x) == 1).all()


def test_a_users_layer_gets_draws_that_shards_dont_change():
    class Noise(L.Layer, type="noise"):
        def declare(self, x):
            return L.Spec(x, {"unused": L.Parameter((1,))})

        def forward(self, f):
            f.y[...] = f.draws.uniform(f.y.shape)

        def backward(self, f):
            pass

    def noise(shards, steps):
        trainer = timlet.Trainer(timlet.Network([Noise(), L.SoftmaxCost()], [50]), timlet.SGD(), 99, shards=shards)
        for _ in range(steps):
            trainer.step(np.zeros((99, 50)), np.zeros(99))
        return trainer.snapshot().arrays["noise1/feature_map"]

    assert np.array_equal(noise(1, 1), noise(4, 1))
    assert abs(np.corrcoef(noise(1, 1).ravel(), noise(1, 2).ravel())[0, 1]) < 0.05
    assert (noise(1, 1).mean(), noise(1, 1).var()) == pytest.approx((1 / 2, 1 / 12), rel=0.04)


def test_binarize_is_strict_and_nan_is_not_greater():
    network = timlet.Network([L.Binarize([0.5, 0.5], [True, False])], [2])
    x = np.repeat([[0.5], [0.6], [np.nan], [-np.inf]], 2, axis=1)
    assert network.predict(x).tolist() == [[-1, 1], [1, -1], [-1, 1], [-1, 1]]


def test_a_binary_weight_of_zero_is_plus_one():
    assert timlet.Network([L.Dense(1, binary=True, init="zeros")], [3]).predict([[1, 2, 3]]).item() == 6


def test_batch_norm_keeps_its_digits_under_a_large_mean():
    x = np.random.default_rng(0).normal(10_000, 1, (70, 20, 20, 3)).astype(np.float32)
    y = traced([L.BatchNorm(epsilon=1e-9)], x)["batch_norm1/feature_map"].astype(np.float64)
    np.testing.assert_allclose(y.std((0, 1, 2)), 1, rtol=1e-5)
    np.testing.assert_allclose(y.mean((0, 1, 2)), 0, atol=1e-3)


def test_tanh_and_sigmoid_are_within_four_ulps():
    x = np.concatenate([np.linspace(-30, 30, 200_001), np.geomspace(1e-30, 1, 10_000)]).astype(np.float32)
    for layer, exact in ((L.Tanh(), np.tanh(x.astype(float))), (L.Sigmoid(), 1 / (1 + np.exp(-x.astype(float))))):
        got = timlet.Network([layer], x.shape).predict([x])[0]
        assert (np.abs(got - exact) <= 4 * np.spacing(np.abs(exact).astype(np.float32))).all()
    assert timlet.Network([L.Tanh()], [2]).predict([[np.inf, -1e30]]).tolist() == [[1, -1]]


@pytest.mark.parametrize(
    "layer",
    [
        L.ReLU(6),
        L.LeakyReLU(),
        L.Sigmoid(),
        L.Tanh(),
        L.HardSwish(),
        L.Softmax(),
        L.LRN(),
        L.LayerNorm(),
        L.GlobalMaxPool(),
    ],
    ids=lambda layer: layer.type,
)
def test_nan_propagates(layer):
    assert np.isnan(timlet.Network([layer], (2, 2)).predict([[[1, 1], [np.nan, 1]]])).any()


@pytest.mark.parametrize(("author", "variance"), [("glorot", 2 / 500), ("he", 2 / 300), ("lecun", 1 / 300)])
@pytest.mark.parametrize(("form", "kurtosis"), [("uniform", 1.8), ("normal", 3)])
def test_initialisers_have_their_authors_variance(author, variance, form, kurtosis):
    weights = timlet.Network([L.Dense(200, init=f"{author}_{form}")], [300]).parameters["dense1/weights"]
    assert weights.var() == pytest.approx(variance, rel=0.02)
    assert np.mean(weights**4) / weights.var() ** 2 == pytest.approx(kurtosis, rel=0.06)
