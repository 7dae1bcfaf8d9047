"""Recurrent layers, attention and embeddings in .tflite files, against TFLite Micro."""

import numpy as np
import pytest

import timlet
from tests.interop.tflite.support import Micro, assert_every_tensor_is_equal, in_int8, relative_error
from timlet import deploy
from timlet import layers as L

BODIES = {
    "rnn": L.RNN(5, activation="relu", return_sequences=True),
    "lstm": L.LSTM(6),
    "lstm both ways": L.LSTM(3, return_sequences=True, bidirectional=True, bias=False),
    "gru both ways": L.GRU(5, bidirectional=True),
    "stacked": [L.GRU(4, True, reset_after=False, reverse=True), L.LayerNorm(), L.LSTM(4)],
    "attention": [L.PositionEmbedding(), L.Attention(2, head_size=3), L.GlobalAvgPool()],
    "causal encoder": L.TransformerEncoder(4, 2, causal=True, activation=L.ReLU()),
}


def unsettled(layers, *shape, **settings):
    network, random = timlet.Network(layers, *shape, scaling=None, **settings), np.random.default_rng(0)
    for name, values in network.parameters.items():
        values[...] += random.normal(0, 0.3, values.shape) * ("bias" in name or "position" in name)
    return network


def assert_both_files_are_right(network, x, most_error):
    timlet.export(network, "float.tflite")
    micro, expected = Micro("float.tflite"), network.predict(x)
    np.testing.assert_allclose([micro.run(sample)[0] for sample in x[:4]], expected[:4], atol=1e-5)
    np.testing.assert_allclose(timlet.import_model("float.tflite").predict(x), expected, atol=1e-5)
    quantised = timlet.load(in_int8(network, x[4:]).save("int8"))
    assert_every_tensor_is_equal(quantised, x[:4], "int8.tflite")
    assert relative_error(quantised.predict(x), expected) < most_error
    return quantised


@pytest.mark.parametrize("name", BODIES)
def test_a_sequence_network_in_float_and_in_int8(name):
    x = np.random.default_rng(0).normal(size=(100, 5, 4)).astype(np.float32)
    assert_both_files_are_right(unsettled([BODIES[name], L.Dense(3)], (5, 4)), x, 0.05)


@pytest.mark.parametrize("after", [[], L.BatchNorm()])
def test_an_embedding_takes_ids(after):
    x = np.random.default_rng(0).integers(20, size=(100, 4))
    quantised = assert_both_files_are_right(unsettled([L.Embedding(20, 6), after, L.GRU(3)], (4,)), x, 0.05)
    assert quantised.parameters["embedding1/weights"].dtype == np.int8
    with pytest.raises(timlet.TimletError, match="20"):
        quantised.predict([[0, 1, 2, 20]])


def test_the_steps_share_their_weights_in_the_checkpoint_and_in_the_file():
    network, x = unsettled([L.LSTM(64)], (8, 2)), np.random.default_rng(0).normal(size=(20, 8, 2))
    quantised = in_int8(network, x)
    assert sum(values.nbytes for values in quantised.parameters.values()) < 2 * 64 * 4 * 64
    assert timlet.export(quantised, "m.tflite").details.bytes < 3 * 64 * 4 * 64


@pytest.mark.parametrize("body", ["lstm", "causal encoder"])
def test_fine_tuning_reaches_every_weight(body):
    x = np.random.default_rng(0).normal(size=(32, 5, 4)).astype(np.float32)
    simulated = deploy.simulate(unsettled([BODIES[body], L.Dense(2), L.SoftmaxCost()], (5, 4)), x).network
    before = {name: values.copy() for name, values in simulated.parameters.items() if name.endswith("/weights")}
    timlet.Trainer(simulated, timlet.SGD(0.1)).step(x, np.arange(32) % 2)
    assert [
        name for name, values in before.items() if values.any() and (values == simulated.parameters[name]).all()
    ] == []


@pytest.mark.parametrize(
    ("layers", "shape", "message"),
    [
        ([L.Masking(name="pads"), L.GRU(2)], (4, 2), "the layer pads marks padding"),
        ([L.LSTM(2, name="long")], (1000, 1), r"the layer long \(lstm\) takes several layers for each step"),
    ],
)
def test_what_cant_be_written_out_is_named(layers, shape, message):
    network = timlet.Network(layers, shape)
    with pytest.raises(timlet.TimletError, match=message):
        timlet.export(network, "m.tflite")
    with pytest.raises(timlet.TimletError, match=message):
        in_int8(network, np.ones((2, *shape)))


@pytest.mark.parametrize("after", [L.SpecAugment(time=2), L.BatchNorm()], ids=lambda layer: layer.type)
def test_a_file_starts_after_the_feature_layer_and_says_so(after, caplog):
    layers = [L.LogMel(64, 32, bands=8, name="mel"), after, L.Conv2D(4, 3, padding="same"), L.ReLU(), L.Dense(3)]
    network = unsettled(layers, (256, 1), sample_rate=4000)
    for name, values in network.parameters.items():
        values[...] += 0.5 * name.endswith(("/mean", "/gamma"))
    x = np.random.default_rng(0).normal(size=(40, 256, 1)).astype(np.float32)
    quantised, features = timlet.load(in_int8(network, x).save("int8")), network.feature_maps(x, "mel")["mel"]
    assert relative_error(quantised.predict(x), network.predict(x)) < 0.05
    for each, dtype, error in ((network, "float32", 1e-5), (quantised, "int8", 0)):
        details = timlet.export(each, "m.tflite").details
        assert [(end.name, end.shape, end.dtype) for end in details.inputs] == [("mel", (1, 7, 8, 1), dtype)]
        assert "7x8x1 of mel" in caplog.messages[-1]
        np.testing.assert_allclose(Micro("m.tflite").run(features[0]), each.predict(x[:1]), atol=error, rtol=0)
