"""Write a float or an affine int8 network as a .tflite file that takes and gives what `predict` does."""

import json
from pathlib import Path

import numpy as np

from timlet import layers as L
from timlet.deploy.folding import fold
from timlet.deploy.fronts import after_features
from timlet.deploy.schemes import check_fits_tflite_scheme
from timlet.deploy.unrolling import unroll
from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.refusals import Refusals
from timlet.interop.tflite.emitters import emitter_of
from timlet.interop.tflite.file import FileTensor, Model
from timlet.interop.tflite.graph import Graph
from timlet.interop.tflite.reading import METADATA, PRODUCER, load, needed_for
from timlet.interop.tflite.report import TFLiteFile, report_on
from timlet.interop.tflite.serialising import serialised
from timlet.interop.tflite.use import Use
from timlet.io import commit
from timlet.io.outputs import OutputKind
from timlet.network import Network
from timlet.network.editor import arrays_of, readers_of, scaling_of
from timlet.network.graph import Node
from timlet.version import __version__

OUTPUT = "output"  # the file's name for a lone head

_TAKING_ACTIVATIONS = ("conv2d", "depthwise_conv2d", "dense", "add", "multiply")


def _is_ours(path: Path) -> bool:
    try:
        return load(path).description.startswith(f"{PRODUCER} ")
    except TimletError:
        return False


TFLITE_FILE = OutputKind("a TFLite file that timlet exported", _is_ours)


def write_tflite(network: Network, path: Path) -> TFLiteFile:
    if sum(values.nbytes for values in network.parameters.values()) >= 2**31 - 2**26:
        raise TimletError("a TFLite file can't be larger than 2 GiB")
    network = _as_exported(network)
    model = _model_of(network)
    content = serialised(model)
    commit.replace_file(path, content)
    return report_on(network, model, len(content))


def _as_exported(network: Network) -> Network:
    """From after its feature layers, with recurrent layers written out step by step and batch norms folded."""
    check_fits_tflite_scheme(network)
    network = after_features(network, "TFLite")
    is_float = all(node.layer.trainable for node in network.nodes)
    return fold(unroll(network, for_int8=False)) if is_float else network


def _model_of(network: Network) -> Model:
    graph, shapes = Graph(), network.map_shapes()
    inputs = {name: FileTensor(name, (1, *each.shape), each.dtype) for name, each in network.inputs.items()}
    tensors = {}
    for name, each in network.inputs.items():
        mean, std = scaling_of(each)
        graph.layer = name
        tensors[name] = _apply_constant(graph, "DIV", _apply_constant(graph, "SUB", inputs[name], mean), std)
    _add_layers(graph, network, tensors)
    int8_of = {operator.outputs[0]: operator.inputs[0] for operator in graph.operators if operator.kind == "DEQUANTIZE"}
    outputs: dict[str, FileTensor] = {}
    for name in network.heads:
        graph.layer = name
        y = graph.shaped(int8_of.get(tensors[name]) or tensors[name], shapes[name])
        if y in inputs.values() or y in outputs.values():
            y = graph.add("RESHAPE", y, graph.integers(y.shape), NewShape=np.array(y.shape, np.int32))
        outputs[OUTPUT if len(network.heads) == 1 else name] = y
    classes = {key: head.settings().classes for key, head in zip(outputs, network.heads.values(), strict=True)}
    metadata = {METADATA: json.dumps({"classes": classes}).encode()}
    model = Model(
        inputs, outputs, needed_for(list(outputs.values()), graph.operators), f"{PRODUCER} {__version__}", metadata
    )
    _take_int8_inputs(model)
    return model


def _add_layers(graph: Graph, network: Network, tensors: dict[str, FileTensor]) -> None:
    refusals, shapes = Refusals("export"), network.map_shapes()
    for node in network.nodes:
        if not emitter_of(node.layer):
            refusals.add(f"the layer type {node.layer.type}", node.name)
    refusals.raise_any()
    fused = _fused_activations(network)
    for node in network.nodes:
        graph.layer, sources, count = node.name, [tensors[name] for name in node.sources], len(graph.operators)
        if isinstance(node.layer, L.ReLU) and node.sources[0] in fused:
            tensors[node.name] = sources[0]
            continue
        activation = fused.get(node.name) or getattr(node.layer, "activation", "none")
        sizes = [shapes[name] for name in node.sources]
        use = Use(graph, node.layer, arrays_of(network, node), sources, sizes, node.spec.output, activation)
        with refusals.gathering(node.layer.type, node.name):
            emit = emitter_of(node.layer)
            assert emit
            tensors[node.name] = y = _unscaled(graph, network, node, emit(use))
            if len(graph.operators) > count:
                y.name = node.name
        refusals.raise_any()


def _fused_activations(network: Network) -> dict[str, str]:
    """The float layers that do the work of the ReLU after them, and its name in TFLite."""
    fused, readers = {}, readers_of(network)
    for node in network.nodes:
        if node.layer.type in _TAKING_ACTIVATIONS and node.name not in network.heads:
            match [reader.layer for reader in readers[node.name]]:
                case [L.ReLU(ceiling=None | 6, type="relu") as relu]:
                    fused[node.name] = "relu6" if relu.ceiling else "relu"
    return fused


def _unscaled(graph: Graph, network: Network, node: Node, y: FileTensor) -> FileTensor:
    """A regression's outputs in the targets' own units."""
    if not isinstance(node.layer, L.MeanSquaredError):
        return y
    mean, std = network.storage.target_scaling[node.name]
    if not mean.any() and (std == 1).all():
        return y
    y = graph.shaped(y, node.spec.output)
    return _apply_constant(graph, "ADD", _apply_constant(graph, "MUL", y, std), mean)


def _apply_constant(graph: Graph, kind: str, x: FileTensor, values: Array) -> FileTensor:
    """An operator that would change nothing is left out."""
    neutral = 1 if kind in ("MUL", "DIV") else 0
    return x if (values == neutral).all() else graph.with_constant(kind, x, values)


def _take_int8_inputs(model: Model) -> None:
    """An input that is quantised at once is the int8 tensor itself."""
    for name, x in model.inputs.items():
        readers = [operator for operator in model.operators if x in operator.inputs]
        if [reader.kind for reader in readers] == ["QUANTIZE"] and readers[0].outputs[0] not in model.outputs.values():
            model.operators.remove(readers[0])
            model.inputs[name] = readers[0].outputs[0]
            model.inputs[name].name = name
