"""Graphs that are large enough for Winograd's tiles and for several groups in a part, with NumPy layers in them."""

import numpy as np
import pytest

import timlet
from tests.random_networks import large_network, random_network
from timlet.kernels.ops import Ops
from timlet.network.plan import Plan
from timlet.network.recording import Recording
from timlet.trainer.step import Stepper

SEEDS = range(12)


def frozen_layers(random, network):
    learners = [node.name for node in network.nodes if node.spec.parameters][:-1]
    return [name for name in learners if random.random() < 0.3] if random.random() < 0.4 else []


@pytest.mark.parametrize("make", [large_network, random_network])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_step_has_the_gradients_of_its_trace(seed, make):
    """A step moves and reuses memory, and leaves out what nothing needs. A trace does neither."""
    random = np.random.default_rng(seed)
    network, x, y = make(random)
    frozen, shards = frozen_layers(random, network), int(random.choice([1, 1, 2, 3]))
    stepper = Stepper(network, timlet.SGD(0.01, momentum=1e-30), len(x), shards, frozen)  # velocity = gradient
    for samples in (len(x), len(x) // 2 + 1, len(x)):
        stepper.load(network.codec.batch(x[:samples], y[:samples]))
        trace = stepper.replay()
        velocities = stepper.moments["velocity"]
        traced = {name: trace[f"{name}_gradient"].values + 0 for name in velocities.views}  # + 0 makes -0 into 0
        velocities.flat[...] = 0
        stepper.step()
        for name, values in velocities.views.items():
            assert name.partition("/")[0] in frozen or values.tobytes() == traced[name].tobytes(), name


@pytest.mark.parametrize("seed", SEEDS)
def test_predictions_and_a_step_agree_with_pytorch(twin, seed):
    random = np.random.default_rng(seed)
    network, x, y = large_network(random, smooth=True)
    frozen = frozen_layers(random, network)
    model, inputs = twin.Twin(network, frozen=frozen), twin.to_torch(x, twin.torch.float64)
    np.testing.assert_allclose(network.predict(x), model.eval().predict(inputs).detach(), atol=1e-4)

    trainer = timlet.Trainer(network, timlet.SGD(0.0, momentum=0.5), len(x), frozen=frozen)
    cost = model.train().cost(model(inputs), twin.to_torch_labels(network, x, y))
    cost.backward()
    assert trainer.step(x, y) == pytest.approx(cost.item(), rel=1e-4)
    ours = trainer.snapshot().arrays
    trained = {name: array.grad for name, array in model.arrays.items() if array.requires_grad}
    floor = 0.02 * max(gradient.abs().max().item() for gradient in trained.values())  # a true gradient may be zero
    for name, expected in trained.items():
        got = twin.to_torch_layout(network, name, ours[f"{name}_velocity"])
        np.testing.assert_allclose(got, expected, atol=1e-3 * max(expected.abs().max().item(), floor), err_msg=name)


def test_these_graphs_reach_the_tiles_with_several_groups_in_a_part(monkeypatch):
    reached = []
    monkeypatch.setattr(Ops, "convolve_tiled", lambda ops, *_: reached.append(ops.block_size < ops.micro_batch_size))
    for seed in SEEDS:
        network, x, _ = large_network(np.random.default_rng(seed))
        Recording(Plan(network.nodes, network.storage, len(x), training=True), len(x)).forward(scored=True)
    assert set(reached) == {False, True}
