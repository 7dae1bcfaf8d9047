"""A .tflite file as plain tensors and operators. The `tflite` package has the format's schema."""

import functools
import inspect
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np
import tflite

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.containers import Allowance
from timlet.layers.base import Shape
from timlet.network.graph import MAX_LAYERS

IDENTIFIER = b"TFL3"
MAX_OPERATORS = 8 * MAX_LAYERS
MAX_RANK = 8
MAX_OPERANDS = 256

_COST_OF_AN_OPERAND = 256  # in bytes of the allowance, as a few bytes of the file can list thousands of them


def names_of(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


OPERATORS, OPTIONS, TYPES = map(names_of, (tflite.BuiltinOperator, tflite.BuiltinOptions, tflite.TensorType))
_DTYPES = {"FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "INT64"}


@dataclass(eq=False)
class FileTensor:
    """`dtype` is in NumPy's words. A constant has `values`, and a quantised tensor one scale, or one along `axis`."""

    name: str
    shape: Shape
    dtype: str
    values: Array | None = None
    scales: Array = field(default_factory=lambda: np.zeros(0, np.float32))
    zero_points: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    axis: int = 0


@dataclass(eq=False)
class Operator:
    """An optional input that is left out is None. `options` has the fields of the table `options_type`."""

    kind: str
    inputs: list[FileTensor | None]
    outputs: list[FileTensor]
    options_type: str = ""
    options: dict[str, Any] = field(default_factory=dict)


@dataclass
class Model:
    """The main graph. Inputs and outputs have the names of its signature, if it has one."""

    inputs: dict[str, FileTensor]
    outputs: dict[str, FileTensor]
    operators: list[Operator]
    description: str = ""
    metadata: dict[str, bytes] = field(default_factory=dict)


def parse(content: bytes, allowance: Allowance) -> Model:
    """A table may be pointed at any number of times, so all that is read counts against the allowance."""
    return _Parser(content, allowance).model()


class _Parser:
    def __init__(self, content: bytes, allowance: Allowance) -> None:
        self._content, self._allowance = content, allowance
        self._model = tflite.Model.GetRootAs(content)
        if self._model.Version() != 3:
            raise TimletError(f"its schema has the version {self._model.Version()}, and only 3 is known")
        self._graph = _item(self._model, "Subgraphs", 0)
        self._tensor = functools.cache(self._read_tensor)

    def model(self) -> Model:
        model, graph = self._model, self._graph
        operators = [self._operator(each) for each in _items(graph, "Operators", MAX_OPERATORS)]
        metadata = {self._text(each.Name()): each.Buffer() for each in _items(model, "Metadata", MAX_OPERANDS)}
        contents = {name: self._buffer(index).tobytes() for name, index in metadata.items()}
        return Model(self._ends("Inputs"), self._ends("Outputs"), operators, self._text(model.Description()), contents)

    def _ends(self, side: str) -> dict[str, FileTensor]:
        signatures = [s for s in _items(self._model, "SignatureDefs", MAX_OPERANDS) if s.SubgraphIndex() == 0]
        entries = _items(signatures[0], side, MAX_OPERANDS) if signatures else []
        names = {entry.TensorIndex(): self._text(entry.Name()) for entry in entries}
        ends: dict[str, FileTensor] = {}
        for index in _items(self._graph, side, MAX_OPERANDS):
            name = names.get(index) or self._tensor(index).name
            ends[f"{name}_{len(ends)}" if name in ends else name] = self._tensor(index)
        if not ends:
            raise TimletError(f"the model has no {side.lower()}")
        return ends

    def _operator(self, operator: Any) -> Operator:
        code = _item(self._model, "OperatorCodes", operator.OpcodeIndex())
        kind = OPERATORS.get(code.BuiltinCode(), f"number {code.BuiltinCode()}")
        if kind == "CUSTOM":
            kind = f"CUSTOM ({self._text(code.CustomCode())})"
        inputs, outputs = (_items(operator, side, MAX_OPERANDS) for side in ("Inputs", "Outputs"))
        self._allowance.spend(_COST_OF_AN_OPERAND * (len(inputs) + len(outputs)))
        given = [None if index == -1 else self._tensor(index) for index in inputs]
        self._allowance.spend(sum(each.values.nbytes for each in given if each and each.values is not None))
        options_type, options = "", {}
        if (number := operator.BuiltinOptionsType()) and number in OPTIONS and (table := operator.BuiltinOptions()):
            options_type = OPTIONS[number]
            reader = getattr(tflite, options_type)()
            reader.Init(table.Bytes, table.Pos)
            options = {key: getattr(reader, key)() for key in _plain_fields(options_type)}
        return Operator(kind, given, [self._tensor(index) for index in outputs], options_type, options)

    def _read_tensor(self, index: int) -> FileTensor:
        stored = _item(self._graph, "Tensors", index)
        kind, shape = TYPES.get(stored.Type(), "unknown"), tuple(_items(stored, "Shape", MAX_RANK))
        tensor = FileTensor(self._text(stored.Name()) or f"tensor{index}", shape, kind.lower())
        if stored.Sparsity():
            tensor.dtype = f"sparse {tensor.dtype}"
        elif len(content := self._buffer(stored.Buffer())) and kind in _DTYPES:
            if min(shape, default=1) < 1 or len(content) != prod(shape) * np.dtype(tensor.dtype).itemsize:
                raise TimletError(f"the file is damaged: the values of {tensor.name} don't fill its shape")
            tensor.values = content.view(tensor.dtype).reshape(shape)
        if (quantization := stored.Quantization()) and quantization.ScaleLength():
            self._allowance.spend(12 * quantization.ScaleLength())
            tensor.scales, tensor.axis = quantization.ScaleAsNumpy(), quantization.QuantizedDimension()
            zero_points = quantization.ZeroPointAsNumpy() if quantization.ZeroPointLength() else np.zeros(1, np.int64)
            tensor.zero_points = np.broadcast_to(zero_points, tensor.scales.shape)
        return tensor

    def _buffer(self, index: int) -> Array:
        """Files over 2 GiB keep their arrays after the flatbuffer."""
        if index == 0 == self._model.BuffersLength():
            return np.zeros(0, np.uint8)
        buffer = _item(self._model, "Buffers", index)
        if buffer.DataLength():
            content = buffer.DataAsNumpy()
        else:
            content = np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        self._allowance.spend(len(content))
        return content

    def _text(self, content: bytes | None) -> str:
        self._allowance.spend(len(content or b""))
        return (content or b"")[:200].decode(errors="replace")


def _item(table: Any, vector: str, index: int) -> Any:
    """The generated readers check no index."""
    if not 0 <= index < getattr(table, f"{vector}Length")():
        raise TimletError(f"the file is damaged: it has no entry {index} among its {vector}")
    return getattr(table, vector)(index)


def _items(table: Any, vector: str, limit: int) -> list[Any]:
    if (count := getattr(table, f"{vector}Length")()) > limit:
        raise TimletError(f"a list of {vector} in it has {count:,} entries; the limit is {limit:,}")
    return [getattr(table, vector)(index) for index in range(count)]


@functools.cache
def _plain_fields(table: str) -> list[str]:
    """The fields of a table that are single numbers."""
    reader = getattr(tflite, table)
    methods = {name: method for name, method in vars(reader).items() if inspect.isfunction(method)}
    takes_nothing = [name for name, method in methods.items() if method.__code__.co_argcount == 1]
    return [name for name in takes_nothing if not name.endswith(("AsNumpy", "Length", "IsNone"))]
