"""`Network.gradients`, against the slopes of `predict` and `feature_maps`."""

import numpy as np
import pytest

import timlet
from timlet import layers as L

RANDOM = np.random.default_rng(0)
X = (RANDOM.normal(size=(300, 3)) * [1, 10, 100]).astype(np.float32)


def slopes(function, x):
    nudges = np.diag(x.std(0) / 100)
    return np.stack([(function(x + nudge) - function(x - nudge)) / (2 * nudge.sum()) for nudge in nudges], axis=1)


def trained(outputs, cost, y):
    net = timlet.Network([L.Dense(8), L.BatchNorm(), L.Tanh(), L.Dropout(0.5), L.Dense(outputs, name="z"), cost], (3,))
    timlet.Trainer(net, timlet.Adam(0.01)).fit(X, y, epochs=2, progress=False)
    return net


def assert_alike(found, wanted):
    np.testing.assert_allclose(found * X.std(0), wanted * X.std(0), atol=3e-3 * np.abs(wanted * X.std(0)).max())


def test_of_a_logit_in_the_inputs_units():
    y = np.array(["a", "b", "c"])[(X / X.std(0)).argmax(1)]
    net, rows = trained(3, L.SoftmaxCost(), y), np.arange(300)
    wanted = slopes(lambda x: net.feature_maps(x, "z")["z"], X)
    assert_alike(net.gradients(X), wanted[rows, :, net.predict(X).argmax(1)])
    assert_alike(net.gradients(X, "b"), wanted[:, :, 1])
    assert_alike(net.gradients(X, y), wanted[rows, :, np.searchsorted(net.classes, y)])
    for output, message in ((3, "no output 3"), ("d", "no output 'd'"), ([0, 1], "each of 300 samples")):
        with pytest.raises(timlet.TimletError, match=message):
            net.gradients(X, output)


def test_of_a_number_in_the_labels_units():
    net = trained(2, L.MeanSquaredError(), X[:, :2] * 50)
    assert_alike(net.gradients(X, 1), slopes(net.predict, X)[:, :, 1])


def test_of_several_inputs_and_heads():
    first = L.Dense(1, inputs=["a"], name="z"), L.MeanSquaredError(name="first")
    net = timlet.Network([*first, L.Dense(2, inputs=["b"]), L.SoftmaxCost()], inputs={"a": (3,), "b": (3,)})
    found = net.gradients({"a": X, "b": X}, head="first")
    np.testing.assert_allclose(found["a"], np.tile(net.parameters["z/weights"].T, (300, 1)), rtol=1e-6)
    assert not found["b"].any()
    with pytest.raises(timlet.TimletError, match="say which head"):
        net.gradients({"a": X, "b": X})
