"""Operators that older opsets spell out."""

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import assert_close, imported_outputs, node, runtime_outputs, types_of, write_model
from timlet import TimletError

X = np.random.default_rng(0).normal(size=(3, 4, 4)).astype(np.float32)


def gelu(ending, root=0.5**0.5, shape=("N", 4, 4)):
    nodes = [node("Mul", "root,x", "a"), node("Erf", "a", "b"), node("Add", "one,b", "gate")]
    nodes += [node("Mul", ending[0], "c"), node("Mul", ending[1], "y")]
    return write_model(nodes, shape, root=root, one=1, half=0.5)


def layer_norm(axes, keepdims=1):
    nodes = [node("ReduceMean", "x", "mean", axes=[-1]), node("Sub", "x,mean", "a"), node("Pow", "a,two", "b")]
    nodes += [node("ReduceMean", "b", "c", axes=axes, keepdims=keepdims), node("Add", "c,epsilon", "d")]
    nodes += [node("Sqrt", "d", "e"), node("Div", "a,e", "f"), node("Mul", "f,gamma", "g"), node("Add", "g,beta", "y")]
    return write_model(nodes, ["N", 4, 4], two=2, epsilon=0.1, gamma=X[0, 0], beta=X[0, 1])


@pytest.mark.parametrize("ending", [("x,gate", "c,half"), ("half,x", "gate,c"), ("gate,half", "x,c")])
def test_gelu_in_any_order(ending):
    network, y = imported_outputs(gelu(ending), X)
    assert types_of(network) == ["gelu"]
    assert_close(y, runtime_outputs("model.onnx", X))
    with pytest.raises(TimletError, match=r"channels last$"):  # and not that Erf is in the way
        timlet.import_model(gelu(ending, shape=["N", "length"]))


def test_layer_norm():
    network, y = imported_outputs(layer_norm([-1]), X)
    assert types_of(network) == ["layer_norm"]
    assert_close(y, runtime_outputs("model.onnx", X))


def test_layer_norm_that_is_widened_in_the_middle():
    model = onnx.load(layer_norm([-1]))
    expected = runtime_outputs("model.onnx", X)
    model.graph.node[1].output[0] = "narrow"
    model.graph.node.insert(2, node("Cast", "narrow", "a", to=onnx.TensorProto.FLOAT))
    onnx.save(model, "model.onnx")
    assert_close(imported_outputs("model.onnx", X)[1], expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda: gelu(("x,gate", "c,half"), root=0.707),
        lambda: gelu(("a,gate", "c,half")),
        lambda: layer_norm([-2]),
        lambda: layer_norm([-1], keepdims=0),
    ],
)
def test_a_formula_that_is_only_alike_is_refused(write):
    with pytest.raises(TimletError, match=r"can't import .*(Erf|Sqrt)"):
        timlet.import_model(write())


def test_a_gate_that_is_expanded_before_it_multiplies():
    nodes = [node("GlobalAveragePool", "x", "gate"), node("Shape", "x", "shape"), node("Expand", "gate,shape", "wide")]
    path = write_model([*nodes, node("Mul", "x,wide", "y")], ["N", 2, 4, 2])
    network, y = imported_outputs(path, x := X.reshape(3, 2, 4, 2))
    assert "permute" not in types_of(network)
    assert_close(y, runtime_outputs(path, x))
