"""Optimizers that are written in NumPy, and parameter groups."""

import numpy as np
import pytest

import timlet
from tests.support import assert_same_end, small_network
from timlet import Group
from timlet import layers as L

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(24, 300)).astype(np.float32), RANDOM.integers(0, 3, 24)


class Sign(timlet.Optimizer, type="sign"):
    moments = ("velocity",)

    def update(self, u):
        u.velocity[...] = 0.9 * u.velocity + u.gradient
        u.parameter[...] -= u.learning_rate * np.sign(u.velocity)


class OwnAdam(timlet.Optimizer):
    moments = ("mean", "square")

    def update(self, u):
        u.mean[...] = 0.9 * u.mean + 0.1 * u.gradient
        u.square[...] = 0.999 * u.square + 0.001 * u.gradient**2
        u.parameter -= u.learning_rate * u.mean / (1 - 0.9**u.step) / (np.sqrt(u.square / (1 - 0.999**u.step)) + 1e-3)


def network():
    layers = [L.Dense(300, name="wide"), L.BatchNorm(name="norm"), L.Tanh(), L.Dense(3, name="head"), L.SoftmaxCost()]
    return timlet.Network(layers, (300,), scaling=None)


def stepped(optimizer, steps=4, **options):
    trainer = timlet.Trainer(network(), optimizer, 24, **options)
    for _ in range(steps):
        trainer.step(X, Y)
    return trainer


@pytest.mark.parametrize("options", [{}, {"shards": 2}, {"frozen": ["norm"]}])
def test_adam_in_numpy_is_the_compiled_one(options):
    keys = {"weight_decay": 0.1, "clip_norm": 0.5, "groups": [Group("head", rate_factor=3, weight_decay=0)]}
    ours = stepped(OwnAdam(0.01, **keys), **options).network.parameters
    for name, values in stepped(timlet.Adam(0.01, epsilon=1e-3, **keys), **options).network.parameters.items():
        np.testing.assert_allclose(ours[name], values, atol=2e-6, err_msg=name)


def test_it_resumes_to_the_same_bytes_in_two_shards(tmp_path):
    def trainer(run):
        return timlet.Trainer(small_network(), Sign(learning_rate=1e-3), 100, tmp_path / run, shards=2)

    result = trainer("whole").fit("digits", epochs=3, progress=False)
    trainer("parts").fit("digits", epochs=1, progress=False)
    timlet.resume(tmp_path / "parts", epochs=3, progress=False)
    assert_same_end(tmp_path / "whole", tmp_path / "parts")
    assert result.history[-1].train_cost < result.history[0].train_cost
    assert timlet.io.read(tmp_path / "whole").arrays["conv1/weights_velocity"].any()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda u: u.parameter.fill(np.nan), "made u.parameter of head/bias not finite"),
        (lambda u: setattr(u, "parameter", u.parameter + 1), "would lose the result"),
        (lambda u: u.parameter - 1, "returned a value"),
    ],
)
def test_a_step_that_fails_is_taken_back_whole(fault, message):
    class Faulty(Sign):
        def update(self, u):
            super().update(u)
            return fault(u) if (u.step, u.name) == (3, "head/bias") else None

    trainer = stepped(Faulty(0.01), 2)
    before = trainer.snapshot()
    with pytest.raises(timlet.TimletError, match=message):
        trainer.step(X, Y)
    assert trainer.steps == 2
    for name, values in trainer.snapshot().arrays.items():
        np.testing.assert_array_equal(values, before.arrays[name], err_msg=name)


def test_a_step_that_is_not_finite_never_reaches_it():
    trainer = stepped(Sign(0.01), 0)
    trainer.network.parameters["head/bias"][0] = np.inf
    with pytest.raises(timlet.DivergedError):
        trainer.step(X, Y)
    np.testing.assert_array_equal(trainer.network.parameters["wide/weights"], network().parameters["wide/weights"])


@pytest.mark.parametrize(
    ("base", "method"), [(timlet.Optimizer, "step"), (timlet.SGD, "record"), (timlet.Adam, "update")]
)
def test_a_method_that_would_never_be_called_is_refused(base, method):
    with pytest.raises(timlet.TimletError, match=f"Mine.{method} would never be called"):
        type("Mine", (base,), {method: lambda self, u: None})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: timlet.Optimizer(0.1), "must define update"),
        (lambda: type("Loose", (Sign,), {"moments": "velocity"})(0.1), "a tuple of names"),
        (lambda: type("Clash", (Sign,), {"moments": ("gradient",)})(0.1), "a tuple of names"),
        (lambda: Group("head"), "needs a rate_factor or a weight_decay"),
        (lambda: stepped(timlet.SGD(groups=[Group("haed", rate_factor=2)])), "'haed' matches no parameter"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(timlet.TimletError, match=message):
        make()


@pytest.mark.parametrize("kind", ["SGD", "AdamW", "RMSprop"])
def test_groups_are_pytorchs(kind):
    torch = pytest.importorskip("torch")
    groups = [Group(["*/bias", "*/gamma", "*/beta"], weight_decay=0), {"match": "wide", "rate_factor": 0.1}]
    trainer = stepped(getattr(timlet, kind)(0.01, weight_decay=0.5, groups=groups), 0)
    live = {
        name: values
        for name, values in trainer.network.parameters.items()
        if "/mean" not in name and "/var" not in name
    }
    twins = {name: torch.tensor(values, requires_grad=True) for name, values in live.items()}
    theirs = getattr(torch.optim, kind)(
        {"params": [twin], "lr": 0.001 if "wide" in name else 0.01, "weight_decay": 0.5 * ("weights" in name)}
        for name, twin in twins.items()
    )
    for _ in range(3):
        trainer._state.stepper.load(trainer.network.codec.batch(X, Y))
        for name, twin in twins.items():
            twin.grad = torch.tensor(trainer.snapshot().arrays[f"{name}_gradient"])
        theirs.step()
        trainer.step(X, Y)
    for name, twin in twins.items():
        np.testing.assert_allclose(live[name], twin.detach(), atol=1e-6, err_msg=name)


def test_groups_that_change_nothing_change_no_bit_and_are_saved():
    trainer = stepped(timlet.AdamW(groups=[Group("*/bias", rate_factor=1)]))
    for name, values in stepped(timlet.AdamW()).network.parameters.items():
        np.testing.assert_array_equal(trainer.network.parameters[name], values)
    assert timlet.Trainer.load(trainer.snapshot()).optimizer == trainer.optimizer
    assert not {"groups", "average"} & timlet.Adam().table().keys()
