"""Read a .tflite file. An int8 file becomes an int8 network, with a layer for each operator that computes."""

import json
import struct
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError, suggest
from timlet.interop.building import layouts
from timlet.interop.building.steps import Imported, ImportedHead, Step, next_number
from timlet.interop.building.tensor import Tensor
from timlet.interop.choices import Choices
from timlet.interop.containers import Allowance
from timlet.interop.refusals import Refusals
from timlet.interop.tflite.call import Call, Converter, Value
from timlet.interop.tflite.converters import FLOAT, WEIGHTED
from timlet.interop.tflite.file import FileTensor, Model, Operator, parse
from timlet.interop.tflite.int8 import INT8, dequantized, format_of
from timlet.interop.tflite.moves import MOVES
from timlet.interop.tflite.patterns import with_chains_joined
from timlet.layers.integer.affine import AFFINE
from timlet.layers.integer.affine.activations import AffineLookup, AffineSoftmax
from timlet.layers.integer.affine.base import AffineLayer, format_settings
from timlet.layers.integer.affine.ends import (
    AffineDequantize,
    AffineQuantize,
    AffineSigmoidCost,
    AffineSoftmaxCost,
    DeviceCost,
)
from timlet.layers.integer.base import recast
from timlet.layers.integer.formats import Format
from timlet.network.graph import MAX_LAYERS
from timlet.support.messages import say, shape_text

MAX_BYTES = 2**31 - 1  # a flatbuffer's own limit
PRODUCER = METADATA = "timlet"  # how our files' description starts, and their entry of metadata

_CHANGING_TYPES = ("QUANTIZE", "DEQUANTIZE", "SHAPE", "GATHER")


def read_tflite(path: Path, choices: Choices) -> Imported:
    model = load(path)
    outputs = _chosen_outputs(model, choices.outputs)
    operators = needed_for(list(outputs.values()), with_chains_joined(model.operators))
    _refuse_unknown(operators, list(outputs))
    used = {*outputs.values(), *(tensor for operator in operators for tensor in operator.inputs)}
    inputs = {name: tensor for name, tensor in model.inputs.items() if tensor in used}
    if not inputs:
        raise TimletError("the model's outputs depend on none of its inputs")
    declared = {name: _sample_shape(name, tensor) for name, tensor in inputs.items()}
    imported = layouts.in_best_layout(lambda xs: _convert(operators, inputs, outputs, xs), declared, choices, True)
    _give_moves_their_formats(imported)
    classes = json.loads(model.metadata.get(METADATA, "{}")).get("classes", {})
    for name, head in imported.heads.items():
        head.settings = replace(head.settings, classes=classes.get(name))
        _score_probabilities(head)
    if any(_is_hybrid(operator) for operator in operators):
        say("Only the model's weights were quantised. It now runs in float32, so its outputs will differ a little.")
    return imported


def load(path: Path) -> Model:
    if path.stat().st_size > MAX_BYTES:
        raise TimletError("a TFLite file can't be larger than 2 GiB")
    try:
        return parse(path.read_bytes(), Allowance(path))
    except (struct.error, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise TimletError("the TFLite file is cut short or damaged") from error


def _chosen_outputs(model: Model, chosen: Sequence[str]) -> dict[str, FileTensor]:
    known = {tensor.name: tensor for operator in model.operators for tensor in operator.outputs} | model.outputs
    for name in chosen:
        if name not in known:
            raise TimletError(f"there is no tensor {name!r}; {suggest(name, known)}")
    return {name: known[name] for name in chosen} or model.outputs


def needed_for(outputs: list[FileTensor], operators: list[Operator]) -> list[Operator]:
    wanted: set[FileTensor | None] = set(outputs)
    needed = []
    for operator in reversed(operators):
        if wanted.intersection(operator.outputs):
            wanted.update(operator.inputs)
            needed.append(operator)
    return needed[::-1]


def _sample_shape(name: str, tensor: FileTensor) -> list[int | None]:
    if min(tensor.shape, default=1) < 1:
        raise TimletError(f"the file is damaged: the input {name!r} has the shape {list(tensor.shape)}")
    return list(tensor.shape[1:] if tensor.shape[:1] == (1,) and len(tensor.shape) > 1 else tensor.shape)


def _is_int8(operator: Operator) -> bool:
    return operator.outputs[0].dtype in ("int8", "uint8") or operator.kind == "DEQUANTIZE"


def _converters_for(operator: Operator) -> dict[str, Converter]:
    """Those that give its type of output."""
    if _is_int8(operator):
        return MOVES | INT8
    return MOVES | FLOAT if operator.outputs[0].dtype == "float32" else MOVES


def _is_hybrid(operator: Operator) -> bool:
    has_int8_weights = any(tensor and tensor.dtype == "int8" for tensor in operator.inputs)
    return operator.kind in WEIGHTED and has_int8_weights and not _is_int8(operator)


def _refuse_unknown(operators: list[Operator], outputs: list[str]) -> None:
    """This needs no shapes, so it lists every operator that is in the way."""
    refusals = Refusals()
    for operator in operators:
        kind, (output, *_) = operator.kind, operator.outputs
        if kind not in MOVES | FLOAT | INT8:
            refusals.add(f"the operator {kind}", output.name)
        elif output.dtype == "uint8" and kind != "QUANTIZE":
            refusals.add("TensorFlow 1's uint8 scheme; convert the model to int8", output.name)
        elif kind not in _converters_for(operator):
            refusals.add(f"{kind} in {output.dtype}", output.name)
    refusals.raise_any(outputs)


def _convert(
    operators: list[Operator], inputs: dict[str, FileTensor], outputs: dict[str, FileTensor], xs: dict[str, Tensor]
) -> dict[str, Tensor]:
    values: dict[FileTensor, Value] = {}
    for name, tensor in inputs.items():
        values[tensor] = x = xs[name].reshape(tensor.shape)
        if tensor.dtype not in ("float32", "int32"):
            values[tensor] = x.each(AffineQuantize(**format_settings(format_of(tensor))))
    refusals, first = Refusals(), next_number()
    for operator in operators:
        with refusals.gathering(operator.kind, operator.outputs[0].name):
            call = Call(operator, [_value_of(tensor, values) if tensor else None for tensor in operator.inputs])
            values |= _results(call)
        refusals.raise_any()
        if next_number() - first > 16 * MAX_LAYERS:
            raise TimletError(f"the model needs far more than the limit of {MAX_LAYERS:,} layers")
    results = {}
    for name, tensor in outputs.items():
        if not isinstance(y := _value_of(tensor, values), Tensor):
            raise TimletError(f"the output {name!r} is a constant")
        results[name] = y if tensor.dtype == "float32" else dequantized(y.settled(), format_of(tensor))
    return results


def _value_of(tensor: FileTensor, values: dict[FileTensor, Value]) -> Value:
    if (found := values.get(tensor, tensor.values)) is None:
        raise TimletError(f"nothing gives the values of {tensor.name} ({tensor.dtype})")
    return found


def _results(call: Call) -> dict[FileTensor, Value]:
    operator, since = call.operator, next_number()
    if operator.kind == "DEQUANTIZE" and isinstance(call.values[0], np.ndarray):
        return {call.output: call.real(0)}
    computed = [
        stored for stored, x in zip(operator.inputs, call.values, strict=True) if stored and isinstance(x, Tensor)
    ]
    if operator.kind not in _CHANGING_TYPES and any(x.dtype != call.output.dtype for x in computed):
        raise TimletError("its inputs and its output are of different types")
    if operator.kind in ("CONCATENATION", "PACK") and _is_int8(operator) and len({*map(format_of, computed)}) > 1:
        raise TimletError("its inputs have different scales or zero points")
    given = _converters_for(operator)[operator.kind](call)
    results = dict[FileTensor, Value](zip(operator.outputs, given if isinstance(given, list) else [given], strict=True))
    for tensor, y in results.items():
        if y.shape != tensor.shape:
            found, stated = shape_text(y.shape), shape_text(tensor.shape)
            raise TimletError(f"it gives {found} values, but the file says {stated}")
        if isinstance(y, Tensor) and (name := _short_name(tensor.name)):
            y.step.name_since(since, name)
    return results


def _short_name(name: str) -> str:
    """The converter lists all the operations that it fused, with their scopes: model/dense/Relu;model/dense/BiasAdd."""
    scopes = name.partition(";")[0].split("/")
    return scopes[-2] if len(scopes) > 1 else scopes[0].partition(":")[0]


def _give_moves_their_formats(model: Imported) -> None:
    """A float layer that was put on int8 values becomes the affine one that keeps their format."""
    formats: dict[Step, Format] = {}
    for step in model.steps():
        layer, given = step.layer, formats.get(step.sources[0])
        assert layer
        if isinstance(layer, AffineLayer):
            formats[step] = layer.format
        elif given and not isinstance(layer, AffineDequantize):
            formats[step] = given
            if not isinstance(layer, L.Reshape | L.Flatten):
                step.layer = recast(layer, AFFINE[layer.type], **format_settings(given))


def _score_probabilities(head: ImportedHead) -> None:
    """As in a float file, a last softmax or sigmoid makes a classifier, which `eval` can score."""
    if not isinstance(head.step.layer, AffineDequantize):
        return
    last = head.step.sources[0]
    cost: DeviceCost
    if isinstance(last.layer, AffineSoftmax) and last.shape[-1] > 1:
        cost, factor = AffineSoftmaxCost(), last.layer.beta
    elif isinstance(last.layer, AffineLookup) and last.layer.function == "sigmoid":
        cost, factor = AffineSigmoidCost(), 1.0
    else:
        return
    scale, zero_point = last.layer.input_formats[0]
    logits = last.sources[0].then(AffineDequantize(**format_settings(Format(scale * factor, zero_point))))
    logits.name, head.step = "logits", logits.then(cost, head.step)
