"""What is tuned to the machine changes no bit: packed copies of factors, and more tasks for more threads."""

import numpy as np
import pytest

import timlet
from timlet import layers as L
from timlet.kernels.ops import Ops
from timlet.support.arrays import digest_of

# Each is its layers, its input's shape and its batch size.
NETWORKS = {
    "dense": ([L.Dense(523), L.ReLU(), L.Dense(384)], (610,), 70),
    "convolution": ([L.Conv2D(32, 1), L.BatchNorm(), L.Conv2D(512, 3, 2), L.GlobalAvgPool()], (7, 7, 90), 40),
    "recurrent": ([L.GRU(90, True), L.LSTM(20, False, True)], (35, 3), 44),
}


def digest_after_steps(layers, shape, samples):
    x, y = np.random.default_rng(0).standard_normal((samples, *shape), np.float32), np.arange(samples) % 3
    network = timlet.Network([*layers, L.Dense(3), L.SoftmaxCost()], shape)
    trainer = timlet.Trainer(network, timlet.Adam(0.01), samples)
    for _ in range(2):
        trainer.step(x, y)
    predicted = network.predict(x)
    assert network.predict(x[:1]).tobytes() == predicted[:1].tobytes()
    arrays = [*network.parameters.values(), predicted]
    return digest_of([values.ravel() for values in arrays]), network.evaluate(x, y).cost


@pytest.mark.parametrize("name", NETWORKS)
def test_packing_changes_no_bit(name, monkeypatch):
    found = []
    for packs in (False, True):
        monkeypatch.setattr("timlet.kernels.matmul.product._HAS_SMALL_TILES", packs)
        found.append(digest_after_steps(*NETWORKS[name]))
    assert found[0] == found[1]


@pytest.mark.parametrize("name", NETWORKS)
def test_the_cut_for_many_threads_changes_no_bit(name):
    found = []
    for count in (1, 24):
        timlet.set_threads(count)
        found.append(digest_after_steps(*NETWORKS[name]))
    assert found[0] == found[1]


def test_only_a_pass_without_sums_has_a_micro_batch_for_each_of_many_threads():
    timlet.set_threads(32)
    assert [Ops(256, 4096, sums_over_batch=sums).micro_batches for sums in (True, False)] == [16, 32]
