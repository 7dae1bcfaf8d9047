"""Write a network as an ONNX file, and check it with ONNX Runtime."""

import importlib.util
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.onnx.emitters import Graph, Value, emitter_of
from timlet.interop.onnx.metadata import PRODUCER, metadata_of
from timlet.interop.refusals import Refusals
from timlet.io import commit
from timlet.network import Network, Scaling
from timlet.network.graph import INPUT
from timlet.support import randomness
from timlet.support.messages import say
from timlet.version import __version__

OPSET = 17  # the older it is, the more runtimes read the file
_TRIAL_SAMPLES = 5
_TOLERANCE = 1e-3  # as a share of the largest output, or of 1 if that is more


def write_onnx(network: Network, path: Path) -> float | None:
    """Give the largest difference of ONNX Runtime's outputs from ours, or None where it is not installed.

    If that is more than rounding explains, nothing is written.
    """
    if sum(values.nbytes for values in network.parameters.values()) >= 2**31:
        raise TimletError("an ONNX file can't be larger than 2 GiB")
    content = model_of(network).SerializeToString()
    difference = _checked_difference(network, content) if importlib.util.find_spec("onnxruntime") else None
    commit.replace_file(path, content)
    if (encoding := network.settings.encoding) and any(
        c.categories for c in encoding.columns or () if c.role == "input"
    ):
        say("The graph takes a 0 or 1 for each category of a text column. Its metadata entry `encoding` lists them.")
    return difference


def model_of(network: Network) -> onnx.ModelProto:
    if any(node.layer.type.startswith(("int8_", "packed_", "simulated_")) for node in network.nodes):
        raise TimletError("this network is quantised; export its float source to ONNX, or use --to nnom for int8")
    refusals = Refusals("export")
    for node in network.nodes:
        if not emitter_of(node.layer):
            refusals.add(f"the layer type {node.layer.type}", node.name)
    refusals.raise_any()
    graph = Graph(network)
    x = Value(INPUT, network.input_shape)
    if isinstance(scaling := network.scaling, Scaling):
        x = graph.by_channel("Div", graph.by_channel("Sub", x, scaling.mean), scaling.std)
    values = {INPUT: x}
    for node in network.nodes:
        graph.node = node
        emit = emitter_of(node.layer)
        assert emit
        values[node.name] = emit(graph, node.layer, *(values[name] for name in node.sources))
    graph.end_at(values[node.name], "output")
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])]
        for name, shape in ((INPUT, network.input_shape), ("output", network.output_shape))
    ]
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, network.settings.name, ends[0], ends[1], graph.arrays),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name=PRODUCER,
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata_of(network))
    return model


def _checked_difference(network: Network, content: bytes) -> float:
    """On made-up samples that have the mean and the spread which the network's scaling expects."""
    import onnxruntime

    shape = (_TRIAL_SAMPLES, *network.input_shape)
    scaling = network.codec.input.applied_scaling
    noise = randomness.uniform(int(np.prod(shape)), 0, "export").reshape(shape) * np.sqrt(3)
    x = (noise * scaling.std + scaling.mean).astype(np.float32)
    runtime = f"ONNX Runtime {onnxruntime.__version__}"
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        theirs = session.run(None, {INPUT: x})[0]
    except Exception as error:  # its errors have no base class of their own
        raise TimletError(f"{runtime} can't run the exported graph, so nothing was written: {error}") from error
    ours = network.predict(x)
    if theirs.shape != ours.shape:
        raise TimletError(f"{runtime} gives outputs of another shape than timlet's, so nothing was written")
    differences = _differences_by_sample(theirs, ours)
    # Rounding can tip a value over a threshold, and so change all that follows it in one sample or another.
    has_threshold = any(node.layer.type == "binarize" for node in network.nodes)
    difference = np.median(differences) if has_threshold else differences.max()
    if difference > _TOLERANCE * np.abs(ours).max(initial=1, where=np.isfinite(ours)):
        raise TimletError(
            f"the outputs of {runtime} differ from timlet's by {difference:.2g} on trial samples, "
            "so nothing was written"
        )
    return float(differences.max())


def _differences_by_sample(a: Array, b: Array) -> Array:
    """A NaN is the same as another, and infinitely far from a number."""
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    differences[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return differences.reshape(len(a), -1).max(axis=1)
