import numpy as np
import pytest

import timlet
from timlet import layers as L


def network():
    block = L.Residual([L.Conv2D(4, 3, padding="same"), L.BatchNorm()])
    made = timlet.Network([L.Conv2D(4, 3), L.BatchNorm(), L.ReLU(), block, L.Dense(10), L.SoftmaxCost()], (8, 8, 1))
    for values in made.parameters.values():
        values += np.random.default_rng(0).uniform(0, 0.1, values.shape)
    return made


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("frozen", [["conv1", "batch_norm1"], ["batch_norm1", "conv2", "batch_norm2", "dense1"]])
def test_frozen_layers_keep_their_bits_and_the_rest_follow_pytorch(twin, digits, frozen, shards):
    ours, optimizer = network(), timlet.AdamW(0.01, epsilon=1e-3, weight_decay=0.1, clip_norm=0.5)
    before, model = ours.snapshot().arrays, twin.Twin(ours, frozen=frozen)
    trained = [array for array in model.parameters() if array.requires_grad]
    theirs, trainer = (
        twin.torch_optimizer(optimizer, trained),
        timlet.Trainer(ours, optimizer, frozen=frozen, shards=shards),
    )
    for start in range(0, 64, 16):
        x, y = digits.train.x[start : start + 16] / 8, digits.train.y[start : start + 16]
        theirs.zero_grad()
        model.cost(model(twin.to_torch(x)), twin.to_torch_labels(ours, x, y)).backward()
        twin.torch.nn.utils.clip_grad_norm_(trained, 0.5)
        theirs.step()
        trainer.step(np.tile(x, (shards, 1, 1, 1)), np.tile(y, shards))
        trainer.snapshot()  # it computes the frozen layers' gradients too, which must not reach the next step
    for name, values in ours.parameters.items():
        assert (values.tobytes() == before[name].tobytes()) == (name.partition("/")[0] in frozen), name
        expected = model.arrays[name].detach()
        np.testing.assert_allclose(twin.to_torch_layout(ours, name, values), expected, atol=3e-5, err_msg=name)


def test_no_backward_pass_runs_that_nothing_needs():
    passes = []

    class Watched(L.Layer, type="watched"):
        def declare(self, x):
            return L.Spec(x, {"unused": L.Parameter((1,))})

        def forward(self, f):
            f.y[...] = f.x

        def backward(self, f):
            passes.append((self.name, f.needs_dx, f.needs_dparameters))

    layers = [Watched(name=name) for name in "abcd"]
    timlet.Trainer(timlet.Network([*layers, L.SoftmaxCost()], [2]), timlet.SGD(), frozen=["a", "c"]).step([[1, 2]], [0])
    assert passes == [("d", True, True), ("c", True, False), ("b", False, True)]
