"""Running an imported network on the original's layout, and making small ONNX files."""

import tarfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from timlet.interop.building.assembly import assemble
from timlet.interop.choices import Choices
from timlet.interop.onnx.reading import read_onnx


def assert_close(found, expected, tolerance=1e-5):
    """To within the tolerance, or that share of the largest value where it is above 1."""
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


def types_of(network):
    return [node.layer.type for node in network.nodes]


def imported_outputs(path, x):
    """The network of an ONNX file, and its outputs for x, with both ends laid out as in the file."""
    model = read_onnx(Path(path), Choices([], {}))
    network = assemble(model, "model")
    (first,), (last,) = model.inputs.values(), model.heads.values()
    y = network.predict(np.moveaxis(x, 1, -1) if first.moved else x)
    return network, np.moveaxis(y, -1, 1) if last.moved else y


def runtime_outputs(path, x):
    """The first output; or, for inputs by name, all outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(str(path), options)
    if isinstance(x, dict):
        return {end.name: y for end, y in zip(session.get_outputs(), session.run(None, x), strict=True)}
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(","), output.split(","), output, **attributes)


def write_model(nodes, shape, opset=13, path="model.onnx", dtype=onnx.TensorProto.FLOAT, outputs=("y",), **arrays):
    """A graph from x to y. Lists are whole numbers, and other arrays float32."""
    arrays = {name: np.asarray(a, np.int64 if isinstance(a, list) else np.float32) for name, a in arrays.items()}
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", dtype, shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(values, name) for name, values in arrays.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8), path)
    return path


def unpack_keras(release):
    """Put the files that this release of Keras wrote in the current folder."""
    with tarfile.open(Path(__file__).parent / "keras_releases" / f"{release}.tar.xz") as archive:
        for member in archive:
            Path(member.name).write_bytes(archive.extractfile(member).read())
