"""Recurrent networks from Keras and PyTorch against their makers, and ours in ONNX Runtime."""

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import assert_close, imported_outputs, runtime_outputs, types_of
from tests.interop.test_pytorch import module
from timlet import TimletError
from timlet import layers as L

pytestmark = pytest.mark.filterwarnings("ignore")  # the makers warn about themselves


def samples(shape):
    """Ids or reals, with zeros for padding: at the end, at the front, in the middle and throughout."""
    rng = np.random.default_rng(0)
    x = rng.integers(1, 9, (5, *shape), np.int32) if len(shape) == 1 else rng.normal(size=(5, *shape)).astype("f")
    x[0, 4:] = x[1, :2] = x[2, 2:4] = x[3] = 0
    return x


EXPORTED = [
    ([L.LSTM(5, True, True), L.GRU(4, True, reset_after=False), L.RNN(3, reverse=True)], (7, 3)),
    ([L.Conv1D(4, 3), L.LSTM(5, True, activation="relu", bias=False), L.GRU(4, bidirectional=True)], (7, 3)),
    ([L.Embedding(9, 4), L.RNN(3, True, True, activation="relu"), L.GlobalAvgPool()], (7,)),
    ([L.Masking(), L.GRU(4, True, True), L.Conv1D(3, 3, padding="same"), L.LSTM(3, True, holds_output=True)], (7, 3)),
    ([L.Embedding(9, 4, True), L.Branches(L.GlobalMaxPool(), L.GlobalAvgPool(), L.LSTM(3), join=L.Concat())], (7,)),
    ([L.Masking(), L.Branches(L.Dense(2), [L.Unmask(), L.GRU(2)], L.RNN(2, reverse=True), join=L.Add())], (7, 3)),
    ([L.Embedding(9, 4, True), L.PositionEmbedding(), L.TransformerEncoder(4, 2), L.GlobalAvgPool()], (7,)),
    ([L.Masking(), L.Attention(1, causal=True), L.Attention(3)], (7, 3)),
]


@pytest.mark.parametrize(("layers", "shape"), EXPORTED)
def test_exports_agree_with_onnx_runtime(layers, shape):
    network, x = timlet.Network(layers, shape, scaling=timlet.Scaling(0.5, 2.0) if shape[1:] else None), samples(shape)
    for values in network.parameters.values():
        values += np.random.default_rng(values.size).normal(0, 0.2, values.shape)
    timlet.export(network, "net.onnx")
    onnx.checker.check_model("net.onnx", full_check=True)
    assert_close(runtime_outputs("net.onnx", x), network.predict(x))
    if not any(node.mask for node in network.nodes):
        back = timlet.import_model("net.onnx")
        assert_close(back.predict(x), network.predict(x))
        assert list(back.parameters) == list(network.parameters) or not all(getattr(k, "bias", True) for k in layers)


def self_attention(k):
    import keras

    x = k.Input((7, 4))
    normalised = k.LayerNormalization()(x)
    return keras.Model(x, k.Add()([x, k.MultiHeadAttention(2, 3)(normalised, normalised)]))


KERAS = {
    "stacked": lambda k: [
        k.Input((7, 3)), k.LSTM(5, return_sequences=True, dropout=0.1), k.GRU(4, return_sequences=True),
        k.GRU(3, "relu", reset_after=False, return_sequences=True), k.SimpleRNN(3, go_backwards=True, use_bias=False),
    ],
    "text": lambda k: [
        k.Input((7,), dtype="int32"), k.Embedding(9, 4, mask_zero=True),
        k.Bidirectional(k.LSTM(5, return_sequences=True)), k.Bidirectional(k.GRU(3), merge_mode="ave"),
        k.Dense(3, "softmax"),
    ],
    "tagger": lambda k: [
        k.Input((7, 3)), k.Masking(), k.GRU(4, return_sequences=True), k.TimeDistributed(k.Dense(3, "tanh")),
    ],
    "pooled": lambda k: [
        k.Input((7, 3)), k.Masking(), k.SimpleRNN(4, return_sequences=True), k.BatchNormalization(), k.Dense(2),
        k.GlobalAveragePooling1D(),
    ],
    "mask_ends": lambda k: [
        k.Input((7,), dtype="int32"), k.Embedding(9, 4, mask_zero=True), k.LSTM(3, return_sequences=True),
        k.Conv1D(3, 3), k.GlobalMaxPooling1D(),
    ],
    "attended": lambda k: [
        k.Input((7,), dtype="int32"), k.Embedding(9, 4, mask_zero=True), self_attention(k), k.GlobalAveragePooling1D(),
    ],
    "pooled_frames": lambda k: [k.Input((7, 4, 2)), k.TimeDistributed(k.GlobalMaxPooling1D()), k.GRU(2)],
    "frames": lambda k: [
        k.Input((7, 8, 2)), k.TimeDistributed(k.Conv1D(3, 3, activation="relu")), k.TimeDistributed(k.MaxPooling1D(2)),
        k.TimeDistributed(k.Flatten()), k.LSTM(4), k.RepeatVector(3), k.LSTM(2, return_sequences=True),
    ],
}  # fmt: skip


@pytest.mark.parametrize("is_functional", [True, False])
@pytest.mark.parametrize("name", KERAS)
def test_keras_models_agree_with_keras(keras, name, is_functional):
    start, *layers = KERAS[name](keras.layers)
    end = start
    for layer in layers if is_functional else ():
        end = layer(end)
    model = keras.Model(start, end) if is_functional else keras.Sequential([start, *layers])
    rng = np.random.default_rng(0)
    model.set_weights([values + rng.normal(0, 0.2, values.shape) for values in model.get_weights()])
    x = samples(start.shape[1:])[[0, 1, 2, 4]]
    expected = keras.ops.convert_to_numpy(model(x))
    for path in ("model.h5", "model.keras") if is_functional else ("model.h5",):
        model.save(path)
        network = timlet.import_model(path)
        assert network.codec.input.dtype == x.dtype
        assert_close(network.predict(x), expected)


def test_a_keras_mask_of_the_users_own_is_refused(keras):
    x = keras.Input((7, 3))
    keras.Model(x, keras.layers.LSTM(2)(x, mask=keras.ops.any(keras.ops.not_equal(x, 0), axis=-1))).save("model.keras")
    with pytest.raises(TimletError, match="mask"):
        timlet.import_model("model.keras")


def test_attention_whose_padding_keras_would_count_is_refused(keras):
    k, ids = keras.layers, keras.Input((7,), dtype="int32")
    x = k.Embedding(9, 4, mask_zero=True)(ids)
    keras.Model(ids, k.GlobalMaxPooling1D()(k.MultiHeadAttention(1, 2)(x, x))).save("model.keras")
    with pytest.raises(TimletError, match="Keras drops the mask here"):
        timlet.import_model("model.keras")


def last_output(torch, nn):
    cells = nn.LSTM(3, 5, 2, batch_first=True)
    return module(torch, lambda m, x: m.fc(m.cells(x)[0][:, -1]), cells=cells, fc=nn.Linear(5, 2)), (7, 3)


def last_states(torch, nn):
    def forward(m, x):
        state = m.cells(m.table(x))[1]
        return m.fc(torch.cat([state[-2], state[-1]], 1))

    cells = nn.GRU(4, 5, 2, batch_first=True, bidirectional=True)
    return module(torch, forward, table=nn.Embedding(9, 4), cells=cells, fc=nn.Linear(10, 2)), (7,)


def time_first(torch, nn):
    def forward(m, x):
        return m.cells(m.conv(x).permute(2, 0, 1))[0].mean(0)

    return module(torch, forward, conv=nn.Conv1d(5, 4, 3), cells=nn.LSTM(4, 3, bidirectional=True)), (5, 9)


def cast_ids(torch, nn):
    def forward(m, x):
        return m.cells(m.table(x.int().long()) + m.places(torch.arange(7)))[0]

    parts = {"table": nn.Embedding(9, 4), "places": nn.Embedding(7, 4), "cells": nn.GRU(4, 3, batch_first=True)}
    return module(torch, forward, **parts), (7,)


@pytest.mark.parametrize(("dynamo", "batch"), [(False, None), (False, 1), (True, 5)])
@pytest.mark.parametrize("build", [last_output, last_states, time_first, cast_ids])
def test_pytorch_models_agree_with_pytorch(twin, build, dynamo, batch):
    torch = twin.torch
    model, shape = build(torch, torch.nn)
    x = samples(shape)
    given = torch.tensor(x).long() if x.dtype == np.int32 else torch.tensor(x)
    free = {} if batch else {"dynamic_axes": {"x": {0: "batch"}}}
    torch.onnx.export(model, (given[:batch],), "model.onnx", dynamo=dynamo, input_names=["x"], verbose=False, **free)
    network, y = imported_outputs("model.onnx", x)
    assert_close(y, model(given).detach().numpy())
    assert network.codec.input.dtype == x.dtype
    assert sum(kind in ("lstm", "gru") for kind in types_of(network)) == model.cells.num_layers
