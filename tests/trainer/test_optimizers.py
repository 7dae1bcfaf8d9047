import numpy as np
import pytest

import timlet
from tests.support import ROOT, small_network
from timlet import layers as L


def follow_pytorch(twin, network, optimizer, batches, tolerance):
    """Train both on the same batches, and hold each cost and then every array against PyTorch's."""
    torch = twin.torch
    dtype = torch.float64
    model = twin.Twin(network, dtype)
    theirs, ours = twin.torch_optimizer(optimizer, model.parameters()), timlet.Trainer(network, optimizer)
    for x, y in batches:
        theirs.zero_grad()
        cost = model.cost(model(twin.to_torch(x, dtype)), twin.to_torch_labels(network, x, y, dtype))
        cost.backward()
        if optimizer.clip_norm:
            assert torch.nn.utils.clip_grad_norm_(model.parameters(), optimizer.clip_norm) > 0
        theirs.step()
        for name, array in model.arrays.items():
            if limit := network.storage.declared[name].limit:
                array.data.clamp_(-limit, limit)
        assert ours.step(x, y) == pytest.approx(cost.item(), rel=tolerance)
    for name, expected in model.arrays.items():
        got = twin.to_torch_layout(network, name, network.parameters[name])
        np.testing.assert_allclose(got, expected.detach(), atol=2 * tolerance, rtol=tolerance, err_msg=name)


def noisy_batches(digits, steps):
    x = digits.train.x / 8 + np.random.default_rng(0).normal(0, 0.1, digits.train.x.shape)  # ties would be arbitrary
    return [(x[start : start + 32], digits.train.y[start : start + 32]) for start in range(0, 32 * steps, 32)]


@pytest.mark.parametrize(
    "optimizer",
    [
        timlet.SGD(0.05),
        timlet.SGD(0.05, weight_decay=0.1, clip_norm=0.8),
        timlet.SGD(0.05, momentum=0.9),
        timlet.SGD(0.05, momentum=0.9, nesterov=True, weight_decay=0.01, clip_norm=0.8),
        timlet.Adam(0.01),
        timlet.Adam(0.01, 0.5, 0.9, 1e-3, weight_decay=0.01, clip_norm=0.8),
        timlet.AdamW(0.01),
        timlet.AdamW(0.01, weight_decay=0.5),
        timlet.RMSprop(),
        timlet.RMSprop(0.001, 0.9, 1e-4, momentum=0.5, weight_decay=0.01, clip_norm=0.8),
    ],
    ids=repr,
)
def test_optimizers_follow_pytorch(twin, digits, optimizer):
    follow_pytorch(twin, small_network(), optimizer, noisy_batches(digits, 30), 1e-5)


def test_the_norm_is_over_all_parameters_however_many_tasks_they_make(twin):
    random = np.random.default_rng(0)
    network = timlet.Network([L.Dense(301), L.Tanh(), L.Dense(99), L.SoftmaxCost()], [203])
    batches = [(random.standard_normal((9, 203)), random.integers(99, size=9))] * 3
    follow_pytorch(twin, network, timlet.SGD(1.0, clip_norm=0.5), batches, 1e-5)


@pytest.mark.parametrize(("name", "size", "momentum"), [("resnet8", 16, 0.9), ("resnet8", 32, 0), ("ds_cnn", 32, 0)])
def test_twenty_steps_of_mlperf_tiny_follow_pytorch(twin, name, size, momentum):
    recipe = timlet.io.read_recipe(ROOT / "examples" / f"{name}.toml")
    recipe["layer"] = [layer for layer in recipe["layer"] if layer["type"] != "dropout"]
    network, random = timlet.Network.from_manifest(recipe), np.random.default_rng(0)
    shape = size, *network.input_shape
    batches = [(random.standard_normal(shape), random.integers(10, size=size)) for _ in range(20)]
    # With momentum, DS-CNN in PyTorch's own float32 parts from its float64 by over 1e-4 for about half the seeds.
    follow_pytorch(twin, network, timlet.SGD(0.001, momentum=momentum), batches, 1e-4)


def test_a_binary_network_follows_pytorch_and_keeps_its_latent_weights_clipped(twin, digits):
    binary = {"binary": True, "bias": False}
    layers = [
        *(L.Conv2D(8, 3, **binary), L.Rescale(0.3), L.Binarize()),
        *(L.DepthwiseConv2D(3, padding="same", pad_value=1, **binary), L.Rescale(0.3), L.Binarize()),
        *(L.Dense(10, **binary), L.Rescale(0.1), L.SoftmaxCost()),
    ]
    network = timlet.Network(layers, (8, 8, 1))
    follow_pytorch(twin, network, timlet.SGD(9.0), noisy_batches(digits, 6), 1e-5)
    assert max(np.abs(values).max() for values in network.parameters.values()) == 1


def test_nesterov_needs_a_momentum():
    with pytest.raises(timlet.TimletError, match="nesterov needs a momentum"):
        timlet.SGD(nesterov=True)
