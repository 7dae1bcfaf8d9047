"""Recurrent layers against float64 PyTorch, and the same bits however the work is shared."""

import numpy as np
import pytest

import timlet
from timlet import TimletError
from timlet import layers as L


def by_hand(torch, layer, x, w, r, b):
    """The GRU that resets before its product, which PyTorch lacks, on one sequence."""
    h, states, n = torch.zeros(layer.units, dtype=torch.float64), [], 2 * layer.units
    for step in x:
        update, reset = torch.sigmoid(step @ w[:, :n] + h @ r[:, :n] + b[:n]).chunk(2)
        h = update * h + (1 - update) * torch.tanh(step @ w[:, n:] + (reset * h) @ r[:, n:] + b[n:])
        states.append(h)
    return torch.stack(states)


def one_way(torch, layer, x, arrays):
    w, r, b = arrays["weights"], arrays["recurrent_weights"], arrays["bias"]
    if not getattr(layer, "reset_after", True):
        return by_hand(torch, layer, x, w, r, b)
    other_bias = torch.zeros_like(b)
    if layer.type == "gru":
        other_bias = torch.cat([other_bias[: 2 * layer.units], arrays["candidate_bias"]])
    keys = {"nonlinearity": layer.activation} if layer.type == "rnn" else {}
    module = getattr(torch.nn, layer.type.upper())(x.shape[1], layer.units, **keys).double()
    order = {"lstm": [0, 1, 2, 3], "gru": [1, 0, 2], "rnn": [0]}[layer.type]
    given = {"weight_ih_l0": w.T, "weight_hh_l0": r.T, "bias_ih_l0": b, "bias_hh_l0": other_bias}
    given = {name: torch.cat([values.chunk(len(order))[gate] for gate in order]) for name, values in given.items()}
    return torch.func.functional_call(module, given, x)[0]


def expected_output(torch, layer, x, arrays):
    """For one sequence, with its padding cut out."""
    halves = []
    for direction in range(layer.directions):
        own, is_backward = {slot: values[direction] for slot, values in arrays.items()}, direction or layer.reverse
        states = one_way(torch, layer, x.flip(0) if is_backward else x, own)
        halves.append((states.flip(0) if is_backward else states) if layer.return_sequences else states[-1])
    return torch.cat(halves, -1)


def random_layer(rng, seed):
    kinds = (L.LSTM, {}), (L.GRU, {}), (L.GRU, {"reset_after": False}), (L.RNN, {}), (L.RNN, {"activation": "relu"})
    kind, keys = kinds[seed % 5]
    way = rng.integers(3)
    return kind(rng.choice([1, 7, 16, 35, 70]), rng.random() < 0.5, way == 1, reverse=way == 2, name="cell", **keys)


@pytest.mark.parametrize("seed", range(30))
def test_outputs_and_gradients_agree_with_pytorch(twin, seed):
    torch, rng = twin.torch, np.random.default_rng(seed)
    layer, is_padded = random_layer(rng, seed), seed % 2
    samples, length, channels = rng.choice([1, 3, 14, 27]), rng.choice([1, 2, 9, 40]), rng.integers(1, 20)
    x = rng.normal(size=(samples, length, channels)).astype(np.float32)
    real = (rng.random((samples, length)) < 0.7) | (not is_padded)
    real[np.arange(samples), rng.integers(length, size=samples)] = True
    x[~real] = 0
    layers = [[L.Masking()] * is_padded, layer, L.Flatten(), L.MeanSquaredError()]
    network = timlet.Network(layers, x.shape[1:], scaling=None)
    for name, values in network.parameters.items():
        values += 0.3 * rng.normal(size=values.shape) * name.endswith("bias")
    target = rng.normal(size=(samples, *network.output_shape))
    trainer = timlet.Trainer(network, timlet.SGD(0.0), samples)
    trainer.step(x, target)
    ours = trainer.snapshot().arrays

    inputs = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    arrays = {name[5:]: torch.tensor(values).double().requires_grad_() for name, values in network.parameters.items()}
    y = torch.zeros(ours["cell/feature_map"].shape, dtype=torch.float64)
    for n, steps in enumerate(torch.tensor(real)):
        y[(n, steps) if layer.return_sequences else n] = expected_output(torch, layer, inputs[n, steps], arrays)
    ((y.flatten(1) - torch.tensor(target)) ** 2).mean().backward()

    expected = {"cell/feature_map": y.detach(), "input/gradient": inputs.grad}
    for name, values in (expected | {f"cell/{slot}_gradient": a.grad for slot, a in arrays.items()}).items():
        np.testing.assert_allclose(ours[name], values, atol=2e-5 * values.abs().max().item(), err_msg=name)
    assert network.predict(x).tobytes() == ours["cell/feature_map"].tobytes()


def test_a_dump_has_the_gates_that_made_each_state():
    network = timlet.Network([L.LSTM(5, bidirectional=True), L.Dense(2), L.SoftmaxCost()], (6, 3))
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 4)
    trainer.step(np.random.default_rng(0).normal(size=(4, 6, 3)), [0, 1, 1, 0])
    arrays = trainer.snapshot().arrays
    (enter, forget, candidate, leave), cell = np.moveaxis(arrays["lstm1/gates"], 3, 0), arrays["lstm1/cell"]
    np.testing.assert_allclose(arrays["lstm1/state"], leave * np.tanh(cell), atol=1e-6)
    following = forget[:, 1:, 0] * cell[:, :-1, 0] + (enter * candidate)[:, 1:, 0]
    np.testing.assert_allclose(cell[:, 1:, 0], following, atol=1e-6)


def test_a_stacked_layer_says_what_the_one_before_it_needs():
    with pytest.raises(TimletError, match=r"layer 2 \(gru2\).*needs return_sequences"):
        timlet.Network([L.GRU(4), L.GRU(4)], (5, 3))
