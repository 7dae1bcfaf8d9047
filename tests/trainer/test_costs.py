import numpy as np
import pytest

import timlet
from tests.support import assert_same_end
from timlet import TimletError
from timlet import layers as L


def prices():
    x = np.random.default_rng(0).normal(50, 10, (600, 3))
    return x, np.stack([3e5 + 2e3 * x[:, 0] - 1e3 * x[:, 1], 1e-3 * x[:, 2] - 1], axis=1)


@pytest.mark.parametrize("ending", [[], [L.Sigmoid()]], ids=["linear", "bounded"])
def test_regression_learns_targets_of_any_size_and_answers_in_their_units(ending):
    def trainer(run):
        network = timlet.Network([L.Dense(16), L.Tanh(), L.Dense(2), *ending, L.MeanSquaredError()], [3])
        return timlet.Trainer(network, timlet.Adam(0.01), 32, run)

    x, y = prices()
    trainer("whole").fit(x, y, epochs=30)
    trainer("broken").fit(x, y, epochs=7)
    trainer("broken").fit(x, y, epochs=30)
    assert_same_end("whole", "broken")
    network = timlet.load("whole")
    errors = network.predict(x) - y
    assert (errors.std(0) < 0.15 * y.std(0)).all()
    scores = network.evaluate(x, y)
    assert scores.accuracy is None
    assert scores.mean_squared_error == pytest.approx(np.mean(errors**2), rel=1e-3)
    assert scores.mean_absolute_error == pytest.approx(np.abs(errors).mean(), rel=1e-3)
    assert scores.cost == pytest.approx(np.mean((errors / network.settings.target_scaling.std) ** 2), rel=1e-2)


def test_a_softmax_learns_shares_whose_ranges_differ():
    x = np.random.default_rng(0).normal(size=(600, 3))
    weights = np.exp(x / 2 + [0, 1, 2])
    shares = weights / weights.sum(1, keepdims=True)
    network = timlet.Network([L.Dense(3), L.Softmax(), L.MeanSquaredError()], [3])
    timlet.Trainer(network, timlet.Adam(0.03), 32).fit(x, shares, epochs=20)
    np.testing.assert_allclose(network.predict(x), shares, atol=0.01)


@pytest.mark.parametrize(("function", "cost"), [(L.Softmax(), L.SoftmaxCost()), (L.Sigmoid(), L.SigmoidCost())])
def test_a_cost_after_its_own_function_is_refused(function, cost):
    network = timlet.Network([L.Dense(2), function, L.Flatten(), cost], [3])
    with pytest.raises(
        TimletError, match=f"applies the {function.type} itself, so take out the layer {function.type}1"
    ):
        timlet.Trainer(network, timlet.Adam()).fit(np.eye(3)[:2], np.eye(2), epochs=1)


def test_step_learns_no_target_scaling_and_a_later_fit_refuses_targets_that_need_one():
    network = timlet.Network([L.Dense(2), L.MeanSquaredError()], [3], scaling=None)
    trainer, (x, y) = timlet.Trainer(network, timlet.Adam()), prices()
    expected = np.mean((network.predict(x) - y) ** 2)
    assert trainer.step(x, y) == pytest.approx(expected, rel=1e-5)
    assert network.settings.target_scaling == "none"
    with pytest.raises(timlet.TimletError, match="before it had learned its target_scaling"):
        trainer.fit(x, y, epochs=1)


@pytest.mark.parametrize("ending", [[], [L.Sigmoid()]], ids=["linear", "bounded"])
@pytest.mark.parametrize("shards", [1, 2])
def test_an_auto_encoder_needs_no_labels_and_gives_back_the_users_values(digits, ending, shards):
    layers = [L.Dense(32), L.ReLU(), L.Dense(64), *ending, L.MeanSquaredError("input")]
    network, x = timlet.Network(layers, (8, 8, 1)), digits.train.x + 1000.0
    timlet.Trainer(network, timlet.Adam(0.01), 32, shards=shards).fit(x, epochs=25)
    error = np.mean((network.predict(x) - x.reshape(-1, 64)) ** 2)
    assert error < 0.1 * x.var()
    assert network.evaluate(x).mean_squared_error == pytest.approx(error, rel=1e-4)


def test_sigmoid_cost_learns_flags_and_scores_each(digits):
    def flags(y):
        return np.stack([y % 2, y > 4], axis=1)

    network = timlet.Network([L.Dense(64), L.ReLU(), L.Dense(2), L.SigmoidCost()], (8, 8, 1), classes=["odd", "high"])
    timlet.Trainer(network, timlet.Adam(0.01)).fit(digits.train.x, flags(digits.train.y), epochs=15)
    said, true = network.predict(digits.test.x) > 0.5, flags(digits.test.y) > 0
    scores = network.evaluate(digits.test.x, true)
    assert scores.accuracy == np.mean(said == true) > 0.95
    assert (scores.classes[1].name, scores.classes[1].recall) == ("high", said[true[:, 1], 1].mean())


def test_ignored_pixels_count_for_nothing():
    random = np.random.default_rng(0)
    x, y = random.standard_normal((300, 4, 4, 3)), random.choice([0, 1, 2, 255], (300, 4, 4))
    y[:20] = 255
    ignoring = timlet.Network([L.SoftmaxCost((1, 2, 5), ignore_label=255)], (4, 4, 3))
    expected = timlet.Network([L.SoftmaxCost((1, 2, 5))], [3]).evaluate(x[y != 255], y[y != 255])
    scores = ignoring.evaluate(x, y)
    assert (scores.accuracy, scores.classes) == (expected.accuracy, expected.classes)
    assert scores.cost == pytest.approx(expected.cost)
    for shards in (1, 2):
        trainer = timlet.Trainer(ignoring, timlet.SGD(), shards=shards)
        assert trainer.step(x[:20], y[:20]) == 0
        assert not trainer.snapshot().arrays["input/gradient"].any()
        assert trainer.step(x, y) == pytest.approx(expected.cost)


@pytest.mark.parametrize(
    ("cost", "labels", "message"),
    [
        (L.SigmoidCost(), [[0, 1], [2, 0]], "sample 1 has the label 2, but sigmoid_cost takes labels from 0 to 1"),
        (L.SigmoidCost(), [0, 1], "the shape scalar, but the cost layer takes a value for each of its 2 outputs"),
        (L.MeanSquaredError(), [[0, 1], [np.nan, 0]], "sample 1 has the label nan"),
        (L.MeanSquaredError(), None, "no labels"),
        (L.SoftmaxCost(ignore_label=9), [9, 8], "sample 1 has the label 8"),
    ],
)
def test_labels_that_dont_suit_the_cost_are_refused(cost, labels, message):
    with pytest.raises(TimletError, match=message):
        timlet.Trainer(timlet.Network([cost], [2]), timlet.SGD()).step(np.ones((2, 2)), labels)
