import numpy as np
import pytest

import timlet
from tests.random_networks import random_network
from tests.support import assert_same_end, linux_only, python
from timlet import layers as L


def with_batch_norm():
    layers = [L.Conv2D(4, 3), L.BatchNorm(), L.ReLU(), L.Dense(16), L.BatchNorm(), L.Tanh(), L.Dense(10)]
    return timlet.Network([*layers, L.SoftmaxCost()], (8, 8, 1))


@pytest.mark.parametrize(("samples", "shards"), [(32, 4), (10, 3), (5, 4), (3, 7), (1, 2), (1, 1)])
def test_each_shard_has_its_own_statistics_and_counts_by_its_samples(twin, digits, samples, shards):
    x, y = digits.train.x[:samples] / 8, digits.train.y[:samples]
    network, cost, expected = with_batch_norm(), 0, {}
    for rows in filter(len, np.array_split(np.arange(samples), shards)):
        model, share = twin.Twin(network), len(rows) / samples
        loss = model.cost(model(twin.to_torch(x[rows])), twin.to_torch_labels(network, x[rows], y[rows]))
        loss.backward()
        cost += share * loss.item()
        for name, array in model.arrays.items():
            stepped = array - 0.5 * array.grad if array.requires_grad else array
            expected[name] = expected.get(name, 0) + share * stepped.detach()
    assert timlet.Trainer(network, timlet.SGD(0.5), 32, shards=shards).step(x, y) == pytest.approx(cost, rel=1e-5)
    for name, values in network.parameters.items():
        np.testing.assert_allclose(twin.to_torch_layout(network, name, values), expected[name], atol=2e-5, err_msg=name)


@pytest.mark.parametrize("seed", range(40))
def test_without_batch_norm_shards_change_only_the_rounding(seed):
    """That includes dropout's masks, class weights and the whole trace."""
    traces = []
    for shards in (1, 3):
        network, x, y = random_network(np.random.default_rng(seed), batch_norm=False)
        trainer = timlet.Trainer(network, timlet.SGD(0.0), len(x) + 2, shards=shards)
        traces.append({"cost": trainer.step(x, y)} | trainer.snapshot().arrays)
    whole, sharded = traces
    assert list(whole) == list(sharded)
    floor = 1e-2 * max(np.abs(values).max() for name, values in whole.items() if name.endswith("_gradient"))
    for name, values in whole.items():
        scale = max(np.abs(values).max(initial=0), floor if name.endswith("_gradient") else 0)
        np.testing.assert_allclose(sharded[name], values, atol=1e-4 * scale, err_msg=name)


@pytest.mark.parametrize(("batch_size", "shards"), [(60, 1), (60, 4), (8, 8)])
def test_a_last_batch_of_one_sample_trains_soundly_and_resumes_exactly(digits, batch_size, shards):
    def trainer(run):
        return timlet.Trainer(with_batch_norm(), timlet.Adam(0.005), batch_size, run, shards=shards)

    assert len(digits.train) % 60 == 1
    assert trainer("whole").fit(digits, epochs=4).test.accuracy > 0.93
    trainer("broken").fit(digits, epochs=1)
    timlet.resume("broken", epochs=4)
    assert_same_end("whole", "broken")


@linux_only
def test_shards_need_the_memory_of_one_shard():
    script = """
import sys, numpy as np, timlet
from timlet import layers as L
network = timlet.Network([[L.Conv2D(64, 1), L.BatchNorm()] * 2, L.GlobalAvgPool(), L.SoftmaxCost()], (64, 64, 1))
timlet.Trainer(network, timlet.SGD(), 256, shards=int(sys.argv[1])).step(np.ones((256, 64, 64, 1)), [0] * 256)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    _, whole, sharded = (int(python("-c", script, shards)[0]) for shards in (16, 1, 16))
    assert sharded < whole / 2
