"""Transformers, and the norms and resizing that came with them, from PyTorch and Keras and out to ONNX."""

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import assert_close, imported_outputs, node, runtime_outputs, types_of, write_model
from tests.interop.test_pytorch import EXPORTERS, module
from timlet import TimletError
from timlet import layers as L

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters warn about themselves

WAYS = EXPORTERS | {
    "torchscript-opset-14": {"dynamo": False, "opset_version": 14, "dynamic_axes": {"x": {0: "batch"}}},
    "dynamo-opset-23": EXPORTERS["dynamo-free-batch"] | {"opset_version": 23},
}


def encoders(torch, nn, f):
    """PyTorch's own layers, which put the steps first inside: with the batch first outside, and not."""
    positions = torch.randn(1, 6, 8)

    def forward(m, x):
        x = m.first(m.embed(x) + positions)
        return m.fc(m.second(x.transpose(0, 1)).mean(0))

    first = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True, norm_first=True)
    layers = {"embed": nn.Linear(3, 8), "first": first, "second": nn.TransformerEncoderLayer(8, 4, 5)}
    return module(torch, forward, **layers, fc=nn.Linear(8, 2)), (6, 3)


def decoders(torch, nn, f):
    """Causal attention in the three ways that people write it."""
    later = torch.ones(6, 6, dtype=torch.bool).triu(1)

    def forward(m, x):
        x = x + m.stock(x, x, x, attn_mask=later)[0]
        q, k, v = (part.unflatten(2, (2, 4)).transpose(1, 2) for part in m.qkv(x).chunk(3, 2))
        x = x + m.out(f.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        scores = (m.q(x) @ m.k(x).transpose(-2, -1) / 3).masked_fill(later, -torch.inf)
        return m.back(scores.softmax(-1) @ m.v(x))

    layers = {name: nn.Linear(8, 5, bias=False) for name in "qkv"} | {"back": nn.Linear(5, 8)}
    layers |= {"stock": nn.MultiheadAttention(8, 2, batch_first=True), "qkv": nn.Linear(8, 24), "out": nn.Linear(8, 8)}
    return module(torch, forward, **layers), (6, 8)


def small_layers(torch, nn, f):
    def forward(m, x):
        x = f.interpolate(f.mish(m.group(m.conv(x))), scale_factor=2, mode="bilinear")
        x = f.interpolate(f.softplus(m.instance(x)), (5, 7), mode="bilinear", align_corners=True)
        return f.normalize(x)

    layers = {"conv": nn.Conv2d(3, 6, 1), "group": nn.GroupNorm(2, 6), "instance": nn.InstanceNorm2d(6, affine=True)}
    return module(torch, forward, **layers), (3, 4, 5)


ENCODER = ["layer_norm", "attention", "add", "layer_norm", "conv2d", "gelu", "conv2d", "add"]
ENCODER += ["attention", "add", "layer_norm", "conv2d", "relu", "conv2d", "add", "layer_norm"]
TYPES = {
    encoders: ["conv2d", "position_embedding", *ENCODER, "global_avg_pool", "dense"],
    decoders: ["attention", "add", "attention", "add", "attention"],
    small_layers: ["conv2d", "group_norm", "mish", "resize", "instance_norm", "softplus", "resize", "l2_norm"],
}


def export(torch, model, x, way):
    pytest.importorskip("onnxscript", reason="onnxscript is not installed; `make peers` installs it")
    example = x[:1] if way == "torchscript" else x[:2]
    torch.onnx.export(model, (example,), "model.onnx", input_names=["x"], verbose=False, **WAYS[way])


@pytest.mark.parametrize(
    ("build", "way"),
    [(build, way) for build in TYPES for way in ("torchscript", "torchscript-free-batch", "dynamo-free-batch")]
    + [(encoders, "dynamo"), (encoders, "torchscript-opset-14"), (decoders, "dynamo-opset-23")],
)
def test_pytorchs_exports_come_as_the_layers_that_they_were(torch, build, way):
    torch.manual_seed(0)
    model, shape = build(torch, torch.nn, torch.nn.functional)
    export(torch, model, x := torch.randn(3, *shape), way)
    network, y = imported_outputs("model.onnx", x.numpy())
    assert_close(y, model(x).detach().numpy())
    assert types_of(network) == TYPES[build]


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda m, x: m.a(x, x.tanh(), x)[0], "only self-attention is supported"),
        (lambda m, x: m.a(x, x, x, attn_mask=m.band)[0], "neither causal nor empty"),
        (lambda m, x: m.a(x, x, x)[1], "product of two computed tensors"),
        (lambda m, x: m.a(*[x.transpose(0, 1)] * 3)[0], "across the samples"),
    ],
)
def test_attention_that_is_refused(torch, forward, message):
    model = module(torch, forward, a=torch.nn.MultiheadAttention(8, 2, batch_first=True))
    model.band = torch.ones(6, 6, dtype=torch.bool).triu(2)
    export(torch, model, torch.randn(2, 6, 8), "torchscript-free-batch")
    with pytest.raises(TimletError, match=message):
        timlet.import_model("model.onnx")


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Identity", "t", "y")],
        [node("Softmax", "t", "s", axis=1), node("Transpose", "s", "y", perm=[1, 0, 2])],
        [node("Add", "t,x", "y")],
        [node("Reshape", "t,rows", "y")],
    ],
)
def test_a_moved_batch_never_mixes_samples(nodes):
    write_model([node("Transpose", "x", "t", perm=[1, 0, 2]), *nodes], (4, 4, 3), rows=[4, 12])
    with pytest.raises(TimletError, match=r"across the samples|moves the batch"):
        timlet.import_model("model.onnx")


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_keras_models(keras, suffix):
    k, x = keras.layers, keras.Input((6, 5, 3))
    y = k.GroupNormalization(2)(k.Conv2D(4, 1, activation="mish")(k.UpSampling2D((2, 1), interpolation="bilinear")(x)))
    y = k.Reshape((6, 8))(k.GroupNormalization(-1, scale=False)(k.Resizing(4, 3)(k.Activation("softplus")(y))))
    y = y + k.MultiHeadAttention(3, 5, dropout=0.1)(y, y, use_causal_mask=True)
    y = k.MultiHeadAttention(2, 3, value_dim=4, use_bias=False)(query=y, value=y, key=y)
    model = keras.Model(x, k.UnitNormalization()(k.MultiHeadAttention(1, 4, value_dim=2)(y, y, y)))
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.4, values.shape) for values in model.get_weights()])
    model.save(f"model.{suffix}")
    samples = random.normal(size=(3, 6, 5, 3)).astype(np.float32)
    assert_close(timlet.import_model(f"model.{suffix}").predict(samples), model.predict(samples, verbose=0))


def test_keras_cross_attention_is_refused(keras):
    x = keras.Input((6, 4))
    keras.Model(x, keras.layers.MultiHeadAttention(2, 3)(x, keras.layers.Dense(4)(x))).save("model.keras")
    with pytest.raises(TimletError, match="only self-attention is supported"):
        timlet.import_model("model.keras")


def test_a_transformer_goes_out_and_comes_back_with_its_layers():
    layers = [L.Conv2D(8, 3), L.PositionEmbedding(), L.TransformerEncoder(8, 2), L.Attention(3, True, 5, bias=False)]
    network = timlet.Network([*layers, L.GroupNorm(2), L.GlobalAvgPool(), L.Dense(3), L.SoftmaxCost()], (9, 2))
    random = np.random.default_rng(0)
    for values in network.parameters.values():
        values[...] = random.normal(0, 0.4, values.shape)
    x = random.normal(size=(4, 9, 2)).astype(np.float32)
    timlet.export(network, "net.onnx")
    onnx.checker.check_model("net.onnx", full_check=True)
    assert_close(runtime_outputs("net.onnx", x), network.predict(x))
    back = timlet.import_model("net.onnx")
    assert [each.layer for each in back.nodes] == [each.layer for each in network.nodes]
    for name, values in network.parameters.items():
        np.testing.assert_array_equal(back.parameters[name], values)
