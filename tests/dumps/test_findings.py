"""Faults are planted, and `inspect` must name them where they start."""

import numpy as np
import pytest

import timlet
from tests.support import ROOT, small_trainer
from timlet import layers as L


def stack(activation, depth, digits):
    """A trainer that has traced 100 digits, and whose weights are as they started."""
    layers = [layer for _ in range(depth) for layer in (L.Dense(32), activation())]
    network = timlet.Network([*layers, L.Dense(10), L.SoftmaxCost()], (8, 8, 1), scaling=timlet.Scaling(5, 6))
    trainer = timlet.Trainer(network, timlet.SGD(0), 100)
    trainer.step(digits.train.x[:100], digits.train.y[:100])
    return trainer


def found_in(trainer):
    return [(finding.kind, finding.layer) for finding in timlet.inspect(trainer.snapshot()).findings]


@pytest.mark.parametrize(
    ("activation", "array", "change", "expected"),
    [
        (L.ReLU, "dense2/bias", lambda bias: bias - 50, [("dead", "relu2")]),
        (L.Tanh, "dense3/weights", lambda weights: weights * 0, [("dead", "dense3")]),
        (L.Tanh, "dense2/weights", lambda weights: weights * 100, [("saturated", "tanh2")]),
        (L.Sigmoid, "dense1/weights", lambda weights: weights * 100, [("saturated", "sigmoid1")]),
        (lambda: L.ReLU(ceiling=6), "dense3/bias", lambda bias: bias + 7, [("saturated", "relu3")]),
        (L.ReLU, "dense4/weights", lambda weights: weights * 1e4, [("exploding_gradient", "dense4")]),
        (L.ReLU, "dense3/weights", lambda weights: weights * 1e-7, [("vanishing_gradient", "dense3")]),
        (L.ReLU, "dense2/bias", lambda bias: bias + np.nan, [("non_finite", "dense2")]),
    ],
)
def test_a_planted_fault_is_named(digits, activation, array, change, expected):
    trainer = stack(activation, 3, digits)
    assert found_in(trainer) == []
    values = trainer.network.parameters[array]
    values[...] = change(values)
    assert found_in(trainer) == expected


def test_the_gradient_vanishes_in_a_deep_sigmoid_network(digits):
    assert ("vanishing_gradient", "dense1") in found_in(stack(L.Sigmoid, 10, digits))


def test_a_run_that_stays_at_chance_is_said_not_to_learn(digits, command):
    small_trainer("run", timlet.SGD(1e-7)).fit(digits, epochs=2)
    assert "the network doesn't learn: after 2 epochs" in command("inspect run").out


def test_a_batch_of_one_repeated_sample_shows_no_dead_layer(digits):
    trainer = stack(L.ReLU, 2, digits)
    trainer.step(digits.train.x[[3] * 40], digits.train.y[[3] * 40])
    assert found_in(trainer) == []


@pytest.mark.parametrize("optimizer", [timlet.Adam(1e-3), timlet.SGD(0.01, 0.9)])
def test_a_healthy_lenet_has_no_finding(fashion_mnist, optimizer):
    x, y = timlet.datasets.load(fashion_mnist).test
    trainer = timlet.Trainer(timlet.load(ROOT / "examples" / "lenet.toml"), optimizer)
    for epochs in (1, 2):
        trainer.fit(x[:4000], y[:4000], epochs=epochs)
        assert found_in(trainer) == []


@pytest.mark.parametrize(
    ("front", "back", "labels"),
    [
        ([L.Flatten(), L.Dropout(0.1)], [L.Dense(10), L.SoftmaxCost()], lambda y: y),
        ([L.Conv2D(2, 3), L.Flatten()], [L.Dense(10), L.SoftmaxCost()], lambda y: y),
        ([], [L.Dense(1), L.MeanSquaredError()], lambda y: 1e6 * (y[:, None] + 3)),
        ([], [L.Dense(64), L.Sigmoid(), L.MeanSquaredError()], lambda y: np.eye(64)[y]),
    ],
    ids=["blank border", "blank border after a convolution", "prices", "sure outputs"],
)
def test_what_the_data_brings_is_no_fault(digits, front, back, labels):
    x = np.pad(digits.train.x[:320], ((0, 0), (6, 6), (6, 6), (0, 0)))
    network = timlet.Network([*front, L.Dense(16), L.LeakyReLU(), *back], x.shape[1:])
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 32)
    trainer.fit(x, labels(digits.train.y[:320]), epochs=10)
    assert found_in(trainer) == []


@pytest.mark.parametrize("cost", [L.MeanSquaredError(), L.SigmoidCost()])
def test_a_cost_that_stands_still_is_named_whatever_its_kind(digits, cost):
    for rate, expected in ((1e-8, [("rate_too_low", None), ("not_learning", None)]), (0.01, [])):
        trainer = timlet.Trainer(timlet.Network([L.Dense(1), cost], (8, 8, 1)), timlet.SGD(rate), 32)
        trainer.fit(digits.train.x, digits.train.y[:, None] % 2, epochs=2)
        assert found_in(trainer) == expected


def test_without_a_trace_no_health_is_claimed(command):
    small_trainer().network.save("net")
    assert "with no trace" in command("inspect net").out
