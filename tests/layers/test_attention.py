"""Attention, the encoder block and the small layers that transformers and imports bring, against float64 PyTorch."""

import numpy as np
import pytest

import timlet
from timlet import TimletError
from timlet import layers as L
from timlet.kernels.passes import attention


def traced(layers, x, random):
    """A network with random parameters, and the arrays of a step that changes none. Its labels are random too."""
    network = timlet.Network([*layers, L.MeanSquaredError()], x.shape[1:], scaling=None)
    for name, values in network.parameters.items():
        values[...] = values + random.normal(0, 0.1 if name.endswith("weights") else 0.5, values.shape)
    trainer = timlet.Trainer(network, timlet.SGD(0.0), len(x))
    trainer.step(x, random.normal(size=(len(x), *network.output_shape)))
    return network, trainer.snapshot().arrays


def assert_agrees(torch, layer, x, random, function):
    """`function` takes the input and the layer's parameters by slot."""
    network, ours = traced([layer], x, random)
    name = network.nodes[0].name
    arrays = {"input/gradient": x} | {f"{key}_gradient": values for key, values in network.parameters.items()}
    tensors = {key: torch.tensor(values, dtype=torch.float64, requires_grad=True) for key, values in arrays.items()}
    slots = {key.partition("/")[2]: tensors[f"{key}_gradient"] for key in network.parameters}
    y = function(tensors["input/gradient"], **slots)
    ((y - torch.tensor(ours["mean_squared_error1/label"])) ** 2).mean().backward()
    np.testing.assert_array_equal(network.predict(x), ours[f"{name}/feature_map"])
    for key, expected in ({key: t.grad for key, t in tensors.items()} | {f"{name}/feature_map": y.detach()}).items():
        np.testing.assert_allclose(ours[key], expected.numpy(), atol=2e-5 * expected.abs().max().item(), err_msg=key)
    return ours


@pytest.mark.parametrize("seed", range(24))
def test_attention_agrees_with_pytorch(torch, seed):
    random = np.random.default_rng(seed)
    heads, size, samples = (int(random.integers(1, top)) for top in (6, 21, 20))
    steps, causal = int(random.choice([1, 2, 15, 16, 17, 49, 98, 150])), bool(seed % 2)
    x = random.normal(size=(samples, steps, heads * size)).astype(np.float32)
    hidden, found = torch.ones(steps, steps, dtype=torch.bool).triu(1) if causal else None, []

    def attend(x, weights, bias, output_weights, output_bias):
        by_step = [x.transpose(0, 1)] * 3
        arrays = weights.flatten(1).T, bias.flatten(), None, None, False, 0, output_weights.flatten(0, 1).T, output_bias
        y, shares = torch.nn.functional.multi_head_attention_forward(
            *by_step, heads * size, heads, *arrays, attn_mask=hidden, average_attn_weights=False
        )
        found.append(shares.detach().numpy())
        return y.transpose(0, 1)

    ours = assert_agrees(torch, L.Attention(heads, causal), x, random, attend)
    np.testing.assert_allclose(ours["attention1/attention"], found[0], atol=1e-5)


def small_layers(torch, random, shape):
    f, groups = torch.nn.functional, int(random.choice([n for n in range(1, 20) if shape[-1] % n == 0]))
    size, corners = tuple(random.integers(1, 12, len(shape) - 1).tolist()), bool(random.integers(2))

    def channels_first(function):
        return lambda x, **arrays: function(x.movedim(-1, 1), **arrays).movedim(1, -1)

    mode = "bilinear" if len(shape) == 3 else "linear"
    return {
        L.Softplus(): f.softplus,
        L.Mish(): f.mish,
        L.L2Norm(): lambda x: f.normalize(x, dim=-1),
        L.PositionEmbedding(): lambda x, weights: x + weights,
        L.GroupNorm(groups): channels_first(lambda x, gamma, beta: f.group_norm(x, groups, gamma, beta)),
        L.InstanceNorm(beta=False): channels_first(lambda x, gamma: f.instance_norm(x, weight=gamma)),
        L.Resize((*size, 1)[:2], corners): channels_first(lambda x: f.interpolate(x, size, None, mode, corners)),
    }


@pytest.mark.parametrize("seed", range(8))
def test_small_layers_agree_with_pytorch(torch, seed):
    random = np.random.default_rng(seed)
    shape = (*random.integers(3, 9, 1 + seed % 2).tolist(), int(random.integers(2, 40)))
    x = random.normal(1, 4, size=(int(random.integers(1, 40)), *shape)).astype(np.float32)
    for layer, function in small_layers(torch, random, shape).items():
        assert_agrees(torch, layer, x, random, function)


def test_softplus_and_mish_keep_their_digits_at_both_ends():
    x = np.concatenate([np.linspace(-80, 80, 20_001), [1e30]]).astype(np.float32)
    softplus = np.logaddexp(0, x.astype(float))
    for layer, exact in ((L.Softplus(), softplus), (L.Mish(), x * np.tanh(softplus))):
        np.testing.assert_allclose(timlet.Network([layer], x.shape).predict([x])[0], exact, rtol=1e-6)


def test_norms_take_zeros_and_large_means():
    assert not timlet.Network([L.L2Norm()], (3,)).predict([[0, 0, 0]]).any()
    x = np.random.default_rng(0).normal(10_000, 1, (1, 300, 300, 2)).astype(np.float32)
    y = timlet.Network([L.InstanceNorm(epsilon=1e-9)], x.shape[1:]).predict(x).astype(float)
    np.testing.assert_allclose([y.std((1, 2)) - 1, y.mean((1, 2))], 0, atol=1e-3)


@pytest.mark.parametrize("norm_first", [True, False])
def test_the_block_is_pytorchs_encoder_layer(torch, norm_first):
    random = np.random.default_rng(0)
    x = random.normal(size=(3, 7, 8)).astype(np.float32)
    network, _ = traced([L.TransformerEncoder(8, 2, 12, norm_first=norm_first, name="end")], x, random)
    model = torch.nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=norm_first)
    ours = {name: torch.tensor(values) for name, values in network.parameters.items()}
    state = {
        "self_attn.in_proj_weight": ours["attention1/weights"].flatten(1).T,
        "self_attn.in_proj_bias": ours["attention1/bias"].flatten(),
        "self_attn.out_proj.weight": ours["attention1/output_weights"].flatten(0, 1).T,
        "self_attn.out_proj.bias": ours["attention1/output_bias"],
    }
    for n, norm in ((1, "layer_norm1"), (2, "layer_norm2" if norm_first else "end")):
        state |= {f"linear{n}.weight": ours[f"conv{n}/weights"][0, 0].T, f"linear{n}.bias": ours[f"conv{n}/bias"]}
        state |= {f"norm{n}.weight": ours[f"{norm}/gamma"], f"norm{n}.bias": ours[f"{norm}/beta"]}
    model.load_state_dict(state)
    np.testing.assert_allclose(network.predict(x), model(torch.tensor(x)).detach().numpy(), atol=1e-5)


@pytest.mark.parametrize("causal", [False, True])
def test_the_size_of_a_piece_changes_no_bit(causal, monkeypatch):
    x = np.random.default_rng(0).normal(size=(3, 70, 12)).astype(np.float32)
    _, whole = traced([L.Attention(3, causal)], x, np.random.default_rng(0))
    monkeypatch.setattr(attention, "_SCORES_IN_PIECE", 1)
    monkeypatch.setattr(attention, "_QUERIES_IN_BAND", 9)
    _, pieced = traced([L.Attention(3, causal)], x, np.random.default_rng(0))
    for name, values in whole.items():
        assert values.tobytes() == pieced[name].tobytes(), name


def test_a_causal_step_sees_nothing_later():
    network = timlet.Network([L.TransformerEncoder(8, 2, causal=True)], (60, 8))
    x = np.random.default_rng(0).normal(size=(2, 60, 8))
    x[1, :51] = x[0, :51]
    y = network.predict(x)
    assert y[0, :51].tobytes() == y[1, :51].tobytes()
    assert (y[0, 51:] != y[1, 51:]).all()


def test_a_transformer_learns_which_of_two_marks_came_first():
    random = np.random.default_rng(0)
    places = random.permuted(np.tile(np.arange(8), (600, 1)), axis=1)[:, :2]
    x, y = np.eye(8)[places].swapaxes(1, 2), (places[:, 0] < places[:, 1]).astype(int)
    layers = [L.Conv2D(16, 1), L.PositionEmbedding(), L.TransformerEncoder(16, 2), L.GlobalAvgPool(), L.Dense(2)]
    network = timlet.Network([*layers, L.SoftmaxCost()], (8, 2))
    trainer = timlet.Trainer(network, timlet.Adam(0.01), 50)
    for step in range(300):
        trainer.step(x[step % 10 * 50 :][:50], y[step % 10 * 50 :][:50])
    assert network.evaluate(x[500:], y[500:]).accuracy > 0.95


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (L.Attention(3), (5, 8), "3 heads can't share 8 channels evenly"),
        (L.Attention(1), (5, 5, 8), "needs an input of steps x channels"),
        (L.Attention(1), (5000, 8), "up to 4,096 steps"),
        (L.PositionEmbedding(), (8,), "needs an input of steps x channels"),
        (L.GroupNorm(3), (5, 8), "3 groups can't share 8 channels"),
        (L.InstanceNorm(), (8,), "at least 2 values in each group"),
    ],
)
def test_shapes_that_are_refused(layer, shape, message):
    with pytest.raises(TimletError, match=message):
        timlet.Network([layer], shape)
