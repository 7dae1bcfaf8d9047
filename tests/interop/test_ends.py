"""How imported models end: their last activation, their output's layout, and the cost that follows."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import timlet
from tests.deploy.networks import in_int8
from tests.interop.support import assert_close, imported_outputs, node, runtime_outputs, types_of, write_model
from timlet import layers as L

RANDOM = np.random.default_rng(0)


def samples(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def dense(size):
    """Nodes and arrays from x to the tensor h."""
    nodes = [node("Flatten", "x", "flat"), node("MatMul", "flat,w", "product"), node("Add", "product,b", "h")]
    return nodes, {"w": samples(size, size) / 4, "b": samples(size)}


@pytest.mark.parametrize("cost", [None, "sigmoid_cost"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (1, 4, 5)])
def test_a_sigmoid_before_a_last_reshape_is_applied_once(shape, cost):
    nodes, arrays = dense(int(np.prod(shape)))
    nodes += [node("Sigmoid", "h", "p"), node("Reshape", "p,image", "y")]
    path, x = write_model(nodes, ["n", *shape], image=[-1, *shape], **arrays), samples(6, *shape)
    network = timlet.import_model(path, cost=cost)
    assert types_of(network) == ["flatten", "dense", "reshape", "sigmoid_cost"]
    assert_close(network.predict(np.moveaxis(x, 1, -1)), np.moveaxis(runtime_outputs(path, x), 1, -1))


def flat_output():
    nodes, arrays = dense(60)
    return write_model([*nodes, node("Tanh", "h", "y")], ["n", 3, 4, 5], **arrays), (3, 4, 5)


def flat_input():
    nodes = [node("Reshape", "x,image", "h"), node("Conv", "h,w", "y")]
    return write_model(nodes, ["n", 60], image=[-1, 3, 4, 5], w=samples(3, 3, 1, 1)), (60,)


@pytest.mark.parametrize("build", [flat_output, flat_input])
def test_an_auto_encoder_with_one_flat_end_has_the_originals_error(build):
    path, shape = build()
    x = samples(6, *shape)
    expected = np.square(runtime_outputs(path, x).reshape(x.shape) - x).mean()
    network, x = timlet.import_model(path, cost="reconstruction"), np.moveaxis(x, 1, -1)
    assert np.square(network.predict(x) - x).mean() == pytest.approx(expected, rel=1e-5)
    assert timlet.Trainer(network, timlet.Adam(), batch_size=6).step(x) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("cost", [None, "reconstruction"])
def test_weights_alone_cannot_reconstruct_channels_as_a_flat_row(cost):
    safetensors.numpy.save_file({"fc.weight": samples(60, 60), "fc.bias": samples(60)}, "weights.safetensors")
    last = "" if cost else '{ type = "mean_squared_error", target = "input" }'
    recipe = f'layer = [{{ type = "dense", units = 60 }}, {last}]\nnetwork.input_shape = '
    Path("grey.toml").write_text(recipe + "[6, 10, 1]")
    Path("colour.toml").write_text(recipe + "[4, 5, 3]")
    timlet.import_model("weights.safetensors", recipe="grey.toml", cost=cost)
    with pytest.raises(timlet.TimletError, match="the flat output has its channels first"):
        timlet.import_model("weights.safetensors", recipe="colour.toml", cost=cost)


@pytest.mark.parametrize("cost", [None, "softmax_cost"])
def test_one_row_of_scores_keeps_its_classes_last(cost):
    nodes = [node("Conv", "x,kernel", "c"), node("Transpose", "c", "t", perm=[0, 2, 1])]
    nodes += [node("MatMul", "t,w", "h"), node("LogSoftmax", "h", "y", axis=2)]
    path, x = write_model(nodes, ["n", 2, 9], kernel=samples(4, 2, 9) / 4, w=samples(4, 5)), samples(40, 2, 9)
    network, expected = timlet.import_model(path, cost=cost), runtime_outputs(path, x)
    x = np.moveaxis(x, 1, -1)
    assert_close(network.predict(x), np.exp(expected) if cost else expected)
    assert np.mean(in_int8(network, x).predict(x).argmax(-1) == expected.argmax(-1)) >= 0.9


def test_a_cost_that_squashes_again_is_noted(capsys):
    timlet.import_model(write_model([node("Sigmoid", "x", "y")], ["n", 3]), cost="softmax_cost")
    assert "softmax_cost takes logits, but the model ends in a sigmoid" in capsys.readouterr().err


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_decoders_dense_layer_gives_channels_last_unless_another_layer_reads_it(is_shared):
    nodes, arrays = dense(60)
    arrays |= {name: samples(60) ** 2 + 1 for name in ("gamma", "beta", "mean", "variance", "factor")}
    nodes += [node("BatchNormalization", "h,gamma,beta,mean,variance", "n"), node("Mul", "n,factor", "m")]
    nodes += [node("Relu", "m", "r"), node("Reshape", "r,image", "i"), node("Conv", "i,kernel", "c")]
    nodes += [node("Flatten", "c", "f"), node("Add", "f,h" if is_shared else "f,f", "s")]
    nodes += [node("Reshape", "s,image", "j"), node("Conv", "j,kernel", "y")]
    path = write_model(nodes, ["n", 60], image=[-1, 3, 4, 5], kernel=samples(3, 3, 1, 1), **arrays)
    network, y = imported_outputs(path, x := samples(6, 60))
    assert_close(y, runtime_outputs(path, x))
    assert ("permute" in types_of(network)) == is_shared


@pytest.mark.parametrize("layers", [[L.Conv2D(3, 1)], [L.Flatten(), L.Dense(60)]])
def test_an_exported_auto_encoder_comes_back_with_its_cost(layers):
    scaling = timlet.Scaling((100, 120, 90), (50, 60, 2))
    network = timlet.Network([layers, L.MeanSquaredError(target="input")], (4, 5, 3), scaling=scaling)
    x = samples(6, 4, 5, 3) * scaling.std + scaling.mean
    timlet.Trainer(network, timlet.Adam()).fit(x, epochs=1, progress=False)
    back = timlet.import_model(timlet.export(network, "model.onnx").path)
    assert types_of(back) == types_of(network)
    assert_close(back.predict(x), runtime_outputs("model.onnx", x.astype(np.float32)))
    assert back.evaluate(x).cost == pytest.approx(network.evaluate(x).cost, rel=1e-5)
