"""A gradient that is made as the optimizer takes it gives the same bits, and the same refusals, as a stored one."""

from dataclasses import replace

import numpy as np
import pytest

import timlet
from timlet import layers as L
from timlet.errors import DivergedError


def large_network():
    hidden = [L.Conv2D(131, 3, 2, "same"), L.ReLU(), L.Dense(397, binary=True), L.BatchNorm(), L.Dense(353), L.Tanh()]
    return timlet.Network([*hidden, L.Dense(401, bias=False), L.SoftmaxCost()], (3, 4, 113), scaling=None)


def weights_of(network):
    return {name: values.tobytes() for name, values in network.parameters.items()}


@pytest.mark.parametrize("samples", [3, 21])
@pytest.mark.parametrize("frozen", [(), ("dense2",)])
@pytest.mark.parametrize(
    "optimizer", [timlet.SGD(0.1), timlet.SGD(0.1, momentum=0.9), timlet.AdamW(0.5), timlet.RMSprop()], ids=repr
)
def test_a_fused_update_changes_no_bit(optimizer, frozen, samples):
    random = np.random.default_rng(0)
    batches = [(random.standard_normal((samples, 3, 4, 113)), random.integers(401, size=samples)) for _ in range(3)]
    late, stored = large_network(), large_network()
    for network, clip_norm in ((late, None), (stored, 1e30)):  # a norm needs the whole gradient, but this clips nothing
        trainer = timlet.Trainer(network, replace(optimizer, clip_norm=clip_norm), frozen=frozen)
        for batch in batches:
            trainer.step(*batch)
    assert weights_of(late) == weights_of(stored) != weights_of(large_network())


def one_step(size, target):
    """The weights' gradient is about size * target / 200, while the cost stays finite."""
    network = timlet.Network([L.Dense(400, init="zeros"), L.MeanSquaredError()], [400], scaling=None)
    trainer = timlet.Trainer(network, timlet.SGD(1e-3))
    return network, lambda: trainer.step(np.full((2, 400), size), np.full((2, 400), target))


def test_a_huge_input_trains_if_its_gradient_is_sound():
    network, step = one_step(1e15, 1.0)
    step()
    np.testing.assert_allclose(network.parameters["dense1/weights"], 1e-3 * 1e15 / 200, rtol=1e-5)


@pytest.mark.parametrize(("size", "target"), [(1e22, 1.0), (1e8, 1e14)])
def test_a_fused_gradient_that_is_too_large_never_reaches_the_weights(size, target):
    network, step = one_step(size, target)
    with pytest.raises(DivergedError):
        step()
    assert not any(values.any() for values in network.parameters.values())
