"""Graphs in the styles of other exporters, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import timlet
from tests.interop.support import assert_close, imported_outputs, node, runtime_outputs, types_of, write_model
from timlet import TimletError

normal = np.random.default_rng(0).standard_normal


def agreeing(x):
    network, y = imported_outputs("model.onnx", x)
    assert_close(y, runtime_outputs("model.onnx", x))
    return network


def test_channels_last_with_transposes_as_from_tensorflow():
    nodes = [
        node("Cast", "x", "real", to=onnx.TensorProto.FLOAT),
        node("Mul", "real,scale", "scaled"),
        node("Pad", "scaled,pads", "padded"),
        node("Transpose", "padded", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first,kernel", "conv", strides=[2, 2], auto_pad="SAME_LOWER"),
        node("Transpose", "conv", "last", perm=[0, 2, 3, 1]),
        node("Add", "last,bias", "biased"),
        node("Max", "biased,zero", "relu"),
        node("Transpose", "relu", "again", perm=[0, 3, 1, 2]),
        node("AveragePool", "again", "pool", kernel_shape=[2, 2], auto_pad="SAME_UPPER"),
        node("Transpose", "pool", "back", perm=[0, 2, 3, 1]),
        node("Reshape", "back,flat", "row"),
        node("MatMul", "row,matrix", "logits"),
        node("Softmax", "logits", "y"),
    ]
    arrays = {
        "kernel": normal((4, 3, 2, 3)),
        "bias": normal(4),
        "matrix": normal((64, 5)) / 9,
        "zero": 0,
        "scale": 1 / 64,
    }
    pads = [0, 1, 0, 0, 0, 1, 2, 0]
    write_model(nodes, ["N", 6, 5, 3], dtype=onnx.TensorProto.UINT8, pads=pads, flat=[-1, 64], **arrays)
    network = agreeing(np.random.default_rng(0).integers(256, size=(2, 6, 5, 3), dtype=np.uint8))
    assert (network.input_shape, network.scaling) == ((6, 5, 3), timlet.Scaling(0, 64))
    assert types_of(network) == ["zero_pad", "conv2d", "relu", "avg_pool", "flatten", "dense", "softmax_cost"]


def test_a_signal_as_an_image_of_one_row():
    nodes = [
        node("Unsqueeze", "x", "image", axes=[1]),
        node("Transpose", "image", "first", perm=[0, 3, 1, 2]),
        node("Conv", "first,kernel", "conv"),
        node("Squeeze", "conv", "signal", axes=[2]),
        node("ReduceMean", "signal", "y", axes=[-1], keepdims=0),
    ]
    write_model(nodes, ["N", 9, 2], opset=11, kernel=normal((4, 2, 1, 3)))
    assert "permute" not in types_of(agreeing(normal((3, 9, 2), np.float32)))


def test_an_old_opset():
    nodes = [
        node("Unsqueeze", "mean_image", "batched", axes=[0]),
        node("Sub", "x,batched", "centred"),
        node("Pad", "centred", "padded", pads=[0, 0, 1, 0, 0, 0, 0, 2]),
        node("Upsample", "padded", "large", scales=[1.0, 1.0, 2.0, 3.0]),
        node("Clip", "large", "clipped", min=-0.5),
        node("Slice", "clipped", "cut", starts=[1], ends=[-1], axes=[3]),
        node("Softmax", "cut", "y", axis=2),
    ]
    write_model(nodes, [1, 3, 4, 5], opset=7, mean_image=normal((3, 4, 5)))
    assert agreeing(normal((1, 3, 4, 5), np.float32)).input_shape == (4, 5, 3)


def test_the_broadcasting_of_opset_6():
    write_model([node("Add", "x,bias", "y", broadcast=1, axis=1)], [1, 2, 2, 2], opset=6, bias=(1.0, 2.0))
    _, y = imported_outputs("model.onnx", np.zeros((1, 2, 2, 2)))
    assert y.ravel().tolist() == [1] * 4 + [2] * 4


def test_rows_that_pass_through_the_batch_axis():
    nodes = [
        node("Shape", "x", "shape"),
        node("Slice", "shape,zero,two", "leading"),
        node("Concat", "leading,rest", "target", axis=0),
        node("Reshape", "x,rows", "stacked"),
        node("Gemm", "stacked,matrix,bias", "product", alpha=0.5, beta=2.0, transB=1),
        node("Reshape", "product,target", "sequence"),
        node("Gather", "sequence,rest", "y", axis=1),
    ]
    write_model(
        nodes, ["N", 5, 3], zero=[0], two=[2], rest=[-1], rows=[-1, 3], matrix=normal((4, 3)), bias=normal((1, 4))
    )
    agreeing(normal((6, 5, 3), np.float32))


@pytest.mark.parametrize(
    "nodes",
    [
        [node("Softmax", "x", "y", axis=0)],
        [node("Transpose", "x", "y")],
        [node("ReduceMean", "x", "y")],
        [node("Reshape", "x,row", "y")],
        [node("Shape", "x", "s"), node("ReduceProd", "s", "n"), node("Cast", "n", "f", to=1), node("Div", "x,f", "y")],
    ],
)
def test_samples_must_not_meet(nodes):
    write_model(nodes, ["N", 5], row=[1, -1])
    with pytest.raises(TimletError, match=f"{nodes[-1].op_type} where it.*batch"):
        timlet.import_model("model.onnx")


def test_one_message_lists_all_that_is_unsupported_and_output_cuts_it_off():
    nodes = [
        node("Relu", "x", "fine"),
        node("Erf", "fine", "a"),
        node("Shape", "a", "shape"),
        node("Abs", "shape", "same"),
        node("Reshape", "a,same", "b"),
        node("Pad", "b,pads", "c", mode="reflect"),
        node("Erf", "c", "d"),
        node("Relu", "d", "e", domain="com.example"),
        node("Relu", "e", "y", strength=2),
    ]
    write_model(nodes, ["N", 4], pads=[0, 1, 0, 1])
    with pytest.raises(TimletError) as raised:
        timlet.import_model("model.onnx")
    assert str(raised.value) == (
        "model.onnx: can't import Erf (at a, d); Pad with mode='reflect' (at c); com.example.Relu (at e); "
        "Relu with strength=2 (at y)"
    )
    assert types_of(timlet.import_model("model.onnx", output="fine")) == ["relu"]


def test_unsupported_operators_are_named_even_where_the_ends_are_wrong():
    write_model([node("Erf", "x", "y")], ["N", "length"])
    with pytest.raises(TimletError, match=r"input_shape=.*can't be imported: Erf"):
        timlet.import_model("model.onnx")


def test_free_sizes_need_a_choice():
    nodes = [node("Conv", "x,kernel", "y"), node("Relu", "y", "z")]
    write_model(nodes, ["N", 3, "H", "W"], outputs="yz", kernel=normal((2, 3, 3, 3)))
    with pytest.raises(TimletError, match="input_shape="):
        timlet.import_model("model.onnx", output="z")
    assert timlet.import_model("model.onnx", output="z", input_shape=(8, 6, 3)).output_shape == (6, 4, 2)


@pytest.mark.parametrize("operator", ["Add", "Sub", "Mul"])
@pytest.mark.parametrize(("first", "second"), [([1], None), ([2], None), ([2, 3], None), ([1, 3], [2]), ([1], [1, 2])])
def test_computed_tensors_broadcast(operator, first, second):
    nodes = [node("Conv", "x,w", "c"), node("ReduceMean", "c", "a", axes=first)]
    nodes += [node("ReduceMax", "c", "b", axes=second) if second else node("Relu", "c", "b")]
    random = np.random.default_rng(0)
    path = write_model([*nodes, node(operator, "a,b", "y")], ["n", 2, 4, 5], w=random.normal(size=(3, 2, 1, 1)))
    x = random.normal(size=(6, 2, 4, 5)).astype(np.float32)
    assert_close(imported_outputs(path, x)[1], runtime_outputs(path, x))


@pytest.mark.parametrize("ends", [onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT])
def test_half_precision_runs_in_float32_with_a_note(ends, capsys):
    nodes = [node("Conv", "h,kernel,bias", "c"), node("BatchNormalization", "c,bias,bias,bias,variance", "n")]
    nodes += [node("Div", "n,root", "d"), node("Erf", "d", "e"), node("Add", "e,one", "gate")]
    nodes += [node("Mul", "n,gate", "m"), node("Mul", "m,half", "gelu"), node("Flatten", "gelu", "row")]
    nodes += [node("Gemm", "row,matrix", "z", alpha=0.3), node("Cast", "z", "y", to=ends)]
    arrays = {"kernel": normal((4, 2, 3, 3)), "bias": normal(4), "variance": np.ones(4), "matrix": normal((16, 3))}
    arrays = {name: np.float16(values) for name, values in (arrays | {"one": 1, "half": 0.5}).items()}
    x = normal((3, 2, 4, 4)).astype(np.float16).astype(np.float32)

    write_model([node("Identity", "x", "h"), *nodes[:-1], node("Identity", "z", "y")], x.shape, root=2**0.5, **arrays)
    expected = runtime_outputs("model.onnx", x)
    half = onnx.TensorProto.FLOAT16
    first = node("Identity", "x", "h") if ends == half else node("Cast", "x", "h", to=half)
    model = onnx.load(write_model([*nodes, first], x.shape, dtype=ends))  # out of order, as converters leave them
    arrays["root"] = np.float16(2**0.5)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(values, name) for name, values in arrays.items())
    onnx.save(model, "model.onnx")

    network, y = imported_outputs("model.onnx", x)
    assert_close(y, expected)
    assert types_of(network) == ["conv2d", "batch_norm", "gelu", "flatten", "dense"]
    assert capsys.readouterr().err.count("ran in float16") == 1


def test_weights_that_are_stored_as_bfloat16():
    nodes = [node("Cast", "stored", "w", to=onnx.TensorProto.FLOAT), node("MatMul", "x,w", "y")]
    model = onnx.load(write_model(nodes, ["N", 2]))
    one_and_two = np.array([0x3F80, 0x4000], "<u2").tobytes()
    model.graph.initializer.add(name="stored", dims=[2, 1], data_type=onnx.TensorProto.BFLOAT16, raw_data=one_and_two)
    onnx.save(model, "model.onnx")
    assert timlet.import_model("model.onnx").predict([[1, 10]]).tolist() == [[21]]
