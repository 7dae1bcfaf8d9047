"""Read an ONNX file: its inputs, its outputs, and its arrays, which may lie in other files."""

import os
from collections.abc import Sequence
from graphlib import TopologicalSorter
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from timlet.errors import TimletError, suggest
from timlet.interop.building import layouts
from timlet.interop.building.steps import Imported
from timlet.interop.building.tensor import Tensor
from timlet.interop.choices import Choices
from timlet.interop.containers import Allowance
from timlet.interop.onnx.constants import Constants
from timlet.interop.onnx.fusing import fuse
from timlet.interop.onnx.graph import KNOWN, Conversion, kind_of
from timlet.interop.onnx.metadata import PRODUCER, restore_features, restore_metadata
from timlet.interop.onnx.scikit_learn import find_estimator, lower_ml_operators
from timlet.interop.refusals import UnsupportedError
from timlet.network.graph import MAX_LAYERS
from timlet.support.messages import abridged, option, say

MAX_BYTES = 2**31 - 1  # protobuf's own limit
MAX_NODES = 4 * MAX_LAYERS
_TRIAL_BATCHES = (5, 7)  # shape arithmetic on a free batch size must work out for both


def read_onnx(path: Path, choices: Choices) -> Imported:
    model = _parsed(path)
    allowance = Allowance(path)
    _load_external_data(model.graph, path, allowance)
    _sort_nodes(model.graph)
    restore_features(model)
    fuse(model.graph)
    estimator = find_estimator(model, choices.outputs)
    lower_ml_operators(model.graph)
    outputs = [estimator.scores] if estimator else _outputs(model.graph, choices.outputs)
    nodes = _needed_for(set(outputs), model.graph)
    try:
        imported = _converted(model, nodes, outputs, allowance, choices)
    except UnsupportedError:
        raise
    except TimletError as error:  # about its ends, which are no use mending if the operators then stand in the way
        if unknown := [kind for kind in dict.fromkeys(map(kind_of, nodes)) if kind not in KNOWN]:
            raise TimletError(f"{error}. It also has operators that can't be imported: {', '.join(unknown)}") from error
        raise
    if estimator:
        estimator.describe(imported.heads[estimator.scores])
    return imported


def _converted(
    model: onnx.ModelProto, nodes: list[onnx.NodeProto], outputs: list[str], allowance: Allowance, choices: Choices
) -> Imported:
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 1)
    if opset > onnx.defs.onnx_opset_version():
        raise TimletError(f"opset {opset} is newer than the installed onnx package knows; upgrade onnx")
    if len(nodes) > MAX_NODES:
        raise TimletError(f"the graph has {len(nodes):,} nodes; the limit is {MAX_NODES:,}")
    is_ours = model.producer_name == PRODUCER
    inputs = _inputs(model.graph, {*outputs, *(name for node in nodes for name in node.input)})
    given = choices.by_name("input_shape", [value.name for value in inputs])
    shapes = {value.name: _declared_shape(value, given.get(value.name)) for value in inputs}
    are_rows = all(len(shape) == 1 for shape in shapes.values())  # of one sample, with no batch axis
    batches = (1,) if are_rows else _batch_sizes(shapes)
    conversion = Conversion(nodes, inputs, outputs, Constants(model.graph, opset, allowance), batches, is_ours)

    def convert(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return conversion.run({name: x.reshape([-1]) if are_rows else x for name, x in tensors.items()})

    samples = {name: shape if are_rows else shape[1:] for name, shape in shapes.items()}
    imported = layouts.in_best_layout(convert, samples, choices, as_is=is_ours)
    if is_ours:
        restore_metadata(model, imported)
    if _runs_in_half_precision(inputs, nodes):
        say("The model ran in float16. It now runs in float32, so its outputs will differ a little.")
    return imported


def _declared_shape(value: onnx.ValueInfoProto, given: Sequence[int] | None) -> list[int | None]:
    """An input's shape, with None for each free size."""
    if given and not value.type.tensor_type.HasField("shape"):
        return [None] * (1 + len(given))
    if not (dims := value.type.tensor_type.shape.dim):
        raise TimletError(f"the input {value.name!r} has no shape; give it with {option('input_shape')}")
    return [dim.dim_value if dim.dim_value > 0 else None for dim in dims]


def _batch_sizes(shapes: dict[str, list[int | None]]) -> tuple[int, ...]:
    """The sizes that the graph has to work for."""
    sizes = {shape[0] for shape in shapes.values()}
    if len(sizes) > 1:
        listed = abridged((f"{name} has {shape[0] or 'any number'}" for name, shape in shapes.items()), 8)
        raise TimletError(f"the first axis of every input must count the samples, but {listed}")
    size = sizes.pop()
    return (size,) if size else _TRIAL_BATCHES


def _runs_in_half_precision(inputs: Sequence[onnx.ValueInfoProto], nodes: Sequence[onnx.NodeProto]) -> bool:
    casts = [entry.i for node in nodes if node.op_type == "Cast" for entry in node.attribute if entry.name == "to"]
    return onnx.TensorProto.FLOAT16 in (*(value.type.tensor_type.elem_type for value in inputs), *casts)


def _parsed(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_BYTES:
        raise TimletError("an ONNX file can't be larger than 2 GiB")
    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise TimletError("the ONNX file is cut short or damaged") from error
    if not model.graph.output or not model.opset_import:
        raise TimletError("the ONNX file is cut short or damaged: it has no graph or no opset")
    return model


def _sort_nodes(graph: onnx.GraphProto) -> None:
    """Converters to float16 put their casts last. The standard forbids that, but runtimes allow it."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    needs = {place: [makers[name] for name in node.input if name in makers] for place, node in enumerate(graph.node)}
    if any(maker >= place for place in needs for maker in needs[place]):
        nodes = [graph.node[place] for place in TopologicalSorter(needs).static_order()]
        del graph.node[:]
        graph.node.extend(nodes)


def _outputs(graph: onnx.GraphProto, chosen: Sequence[str]) -> list[str]:
    names = [name for node in graph.node for name in node.output]
    for name in chosen:
        if name not in names:
            raise TimletError(f"there is no tensor {name!r}; {suggest(name, names)}")
    return list(chosen) or list(dict.fromkeys(output.name for output in graph.output))


def _needed_for(outputs: set[str], graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    wanted, nodes = set(outputs), []
    for node in reversed(graph.node):
        if wanted.intersection(node.output):
            wanted.update(name for name in node.input if name)
            nodes.append(node)
    return nodes[::-1]


def _inputs(graph: onnx.GraphProto, used: set[str]) -> list[onnx.ValueInfoProto]:
    """The inputs that take samples. Old files list their weights among the inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if not inputs:
        raise TimletError("the model has no input, but only constants")
    return [value for value in inputs if value.name in used] or inputs


def _load_external_data(graph: onnx.GraphProto, model: Path, allowance: Allowance) -> None:
    """Bring the arrays of other files into the graph. The onnx package's own loader refuses every link."""
    for tensor in [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]:
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        file = _external_file(entries["location"], model)
        start = int(entries.get("offset", 0))
        size = int(entries.get("length", file.stat().st_size - start))
        if min(start, size) < 0 or start + size > file.stat().st_size:
            raise TimletError(f"the external data {entries['location']!r} is cut short")
        allowance.count(file)
        allowance.spend(size)
        with file.open("rb") as stream:
            stream.seek(start)
            tensor.raw_data = stream.read(size)
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _external_file(location: str, model: Path) -> Path:
    """The external file: beside the model or its link's target. A model must not read just any file as weights."""
    if Path(location).anchor or Path(os.path.normpath(location)).parts[:1] == ("..",):
        raise TimletError(f"the external data {location!r} lies outside the model's folder")
    folder, target = model.parent.resolve(), model.resolve()
    for base, allowed in ((folder, [folder, *_store(folder, target)]), (target.parent, [target.parent])):
        if (base / location).is_file():
            file = (base / location).resolve()
            if not any(file.is_relative_to(root) for root in allowed):
                raise TimletError(
                    f"the external data {location!r} is a link to a file outside the model's folder; "
                    "if you trust it, put a copy of that file in the link's place"
                )
            return file
    raise TimletError(f"the weights are in {location!r}, which is not beside the model")


def _store(folder: Path, target: Path) -> list[Path]:
    """Where a cache keeps the files that `folder` links to: the branch of the tree that the model's own link enters."""
    branch = [parent for parent in target.parents if not folder.is_relative_to(parent)]
    return branch[-1:]
