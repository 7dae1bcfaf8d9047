"""An embedding against float64 PyTorch, and its updates, which skip what they can and change no bit for that."""

import numpy as np
import pandas as pd
import pytest

import timlet
from timlet import layers as L
from timlet.trainer.step import Stepper

RNG = np.random.default_rng(0)
IDS = RNG.choice(RNG.integers(9000, size=30), (3, 8, 7)).astype(np.int32)  # three batches, in which ids come again
TARGETS = RNG.normal(size=(3, 8, 2)).astype(np.float32)


def network():
    return timlet.Network([L.Embedding(9000, 19), L.GlobalAvgPool(), L.Dense(2), L.MeanSquaredError()], (7,))


def trained(optimizer, keeps_gradients):
    stepper = Stepper(net := network(), optimizer, 8)
    stepper.gradients["embedding1/weights"][...] = 7  # as an earlier trace may leave them
    for ids, targets in zip(IDS, TARGETS, strict=True):
        stepper.load(net.codec.checked({"input": ids, "mean_squared_error1": targets}))
        stepper.step(keeps_gradients)
    return net.parameters["embedding1/weights"], stepper.gradients["embedding1/weights"]


@pytest.mark.parametrize(
    "optimizer",
    [
        timlet.SGD(0.1),
        timlet.SGD(0.1, weight_decay=0.01),
        timlet.SGD(0.1, momentum=0.9),
        timlet.SGD(0.1, groups=[timlet.Group("embedding1", rate_factor=3)]),
        timlet.AdamW(0.1),
        timlet.RMSprop(0.1),
    ],
)
def test_an_update_gives_the_bits_of_a_dense_gradient_without_writing_one(optimizer):
    (weights, left), (expected, _) = trained(optimizer, False), trained(optimizer, True)
    assert weights.tobytes() == expected.tobytes()
    assert (np.delete(left, IDS.ravel(), axis=0) == 7).all()


def test_training_agrees_with_pytorch(torch):
    table, weights, bias = arrays = [torch.tensor(a).double().requires_grad_() for a in network().parameters.values()]
    updater = torch.optim.SGD(arrays, 0.1)
    for ids, targets in zip(torch.tensor(IDS), torch.tensor(TARGETS), strict=True):
        updater.zero_grad()
        ((table[ids].mean(1) @ weights + bias - targets) ** 2).mean().backward()
        updater.step()
    np.testing.assert_allclose(trained(timlet.SGD(0.1), False)[0], table.detach(), atol=1e-7)


def test_a_shared_table_gets_the_gradient_of_both_uses():
    def table_after(optimizer):
        first, second = L.Embedding(9000, 2, inputs=["a"]), L.Embedding(9000, 2, inputs=["b"], weights_of="embedding1")
        ends = [L.Multiply(inputs=["embedding1", "embedding2"]), L.GlobalAvgPool(), L.MeanSquaredError()]
        net = timlet.Network([first, second, ends], inputs={"a": (7,), "b": (7,)})
        timlet.Trainer(net, optimizer, 8).step({"a": IDS[0], "b": IDS[1]}, TARGETS[0])
        return net.parameters["embedding1/weights"].tobytes()

    assert table_after(timlet.SGD(0.1)) == table_after(timlet.SGD(0.1, clip_norm=1e9))  # which needs it dense


def test_a_table_of_ids_is_padded_with_zeros_and_keeps_every_id():
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 20, (200, 4)) * (np.arange(4) < rng.integers(1, 4, (200, 1)))
    ids[::9, 0], ids[::2, 3] = 999, 5
    table = pd.DataFrame(ids, columns=list("abcd")).replace(0, np.nan)
    network = timlet.Network([L.Embedding(1000, 2, mask_zero=True), L.GRU(2), L.Dense(2), L.SoftmaxCost()], (4,))
    timlet.Trainer(network, timlet.SGD(0.1)).fit(table, ids[:, 1] % 2, epochs=1, progress=False)
    ids[0, 3] = table.loc[0, "d"] = 7
    assert np.array_equal(network.predict(table), network.predict(ids))
