"""Write a network as an ONNX file, and check it with ONNX Runtime."""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from timlet.codec.samples import Input
from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.onnx.emitters import emitter_of
from timlet.interop.onnx.metadata import OUTPUT, PRODUCER, metadata_of
from timlet.interop.onnx.new_graph import Graph, Value
from timlet.interop.refusals import Refusals
from timlet.io import commit
from timlet.network import Network, Scaling
from timlet.network.graph import INPUT
from timlet.support import randomness
from timlet.support.messages import option, say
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
    for name, each in network.inputs.items():
        columns = each.encoding and each.encoding.columns
        if any(column.categories for column in columns or () if column.role == "input"):
            entry = "encoding" if name == INPUT else "inputs"
            say(
                f"The graph takes a 0 or 1 for each category of a text column. Its metadata entry `{entry}` lists them."
            )
            break
    return difference


def model_of(network: Network) -> onnx.ModelProto:
    if any(node.layer.type.startswith(("int8_", "affine_", "packed_", "simulated_")) for node in network.nodes):
        raise TimletError(
            f"this network is quantised; export its float source to ONNX, or use {option('to', 'tflite')} for int8"
        )
    refusals = Refusals("export")
    for node in network.nodes:
        if not emitter_of(node.layer):
            refusals.add(f"the layer type {node.layer.type}", node.name)
    refusals.raise_any()
    graph, values = Graph(network), {}
    for name, each in network.inputs.items():
        x = Value(name, each.shape)
        graph.output_shape = each.shape
        if isinstance(each.scaling, Scaling):
            x = graph.by_channel("Div", graph.by_channel("Sub", x, each.scaling.mean), each.scaling.std)
        values[name] = x
    for node in network.nodes:
        graph.node, graph.output_shape = node, node.spec.output
        emit = emitter_of(node.layer)
        assert emit
        values[node.name] = emit(graph, node.layer, *(values[name] for name in node.sources))
    names = _output_names(network)
    graph.end_at({names[name]: values[name] for name in network.heads})
    inputs = [_declared(name, each.dtype, each.shape) for name, each in network.inputs.items()]
    outputs = [_declared(names[name], "float32", head.target.shape) for name, head in network.heads.items()]
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, network.settings.name, inputs, outputs, graph.arrays),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name=PRODUCER,
        producer_version=__version__,
    )
    helper.set_model_props(model, metadata_of(network, names))
    return model


def _output_names(network: Network) -> dict[str, str]:
    """What the graph calls each head."""
    is_lone = len(network.heads) == 1 and OUTPUT not in network.inputs
    return {name: OUTPUT if is_lone else name for name in network.heads}


def _declared(name: str, dtype: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])


def _checked_difference(network: Network, content: bytes) -> float:
    """The largest difference between ONNX Runtime's outputs and ours, unless that is too large."""
    import onnxruntime

    x = {name: _trial_samples(each, seed) for seed, (name, each) in enumerate(network.inputs.items())}
    runtime = f"ONNX Runtime {onnxruntime.__version__}"
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        results = session.run(None, x)
    except Exception as error:  # its errors have no base class of their own
        raise TimletError(f"{runtime} can't run the exported graph, so nothing was written: {error}") from error
    # Rounding can tip a value over a threshold, and so change all that follows it in one sample or another.
    has_threshold = any(node.layer.type == "binarize" for node in network.nodes)
    largest = 0.0
    for theirs, ours in zip(results, network.feature_maps(x, network.heads).values(), strict=True):
        if theirs.shape != ours.shape:
            raise TimletError(f"{runtime} gives outputs of another shape than timlet's, so nothing was written")
        differences = _differences_by_sample(theirs, ours)
        difference = np.median(differences) if has_threshold else differences.max()
        if difference > _TOLERANCE * np.abs(ours).max(initial=1, where=np.isfinite(ours)):
            raise TimletError(
                f"the outputs of {runtime} differ from timlet's by {difference:.2g} on trial samples, "
                "so nothing was written"
            )
        largest = max(largest, float(differences.max()))
    return largest


def _trial_samples(each: Input, seed: int) -> Array:
    """Made-up samples with the mean and the standard deviation that the input expects. Whole numbers are 0 or 1."""
    shape = (_TRIAL_SAMPLES, *each.shape)
    noise = randomness.uniform(int(np.prod(shape)), seed, "export").reshape(shape) * np.sqrt(3)
    if each.dtype == "int32":
        return (noise > 0).astype(np.int32)
    return (noise * each.applied_scaling.std + each.applied_scaling.mean).astype(np.float32)


def _differences_by_sample(a: Array, b: Array) -> Array:
    """A NaN is the same as another, and infinitely far from a number."""
    with np.errstate(invalid="ignore", over="ignore"):
        differences = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    differences[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return differences.reshape(len(a), -1).max(axis=1)
