"""An operator as its converter sees it: with its options, and the values of its inputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tflite

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.building.windows import Sliding
from timlet.interop.tflite.file import MAX_OPERANDS, FileTensor, Operator, names_of
from timlet.layers.integer.affine.base import RANGES

Value: TypeAlias = Tensor | Array
Converter: TypeAlias = Callable[["Call"], Value | list[Tensor]]

_ACTIVATIONS = names_of(tflite.ActivationFunctionType)


@dataclass(frozen=True)
class Call:
    """An operator with the values of its inputs: tensors, constants, or None for those that are left out."""

    operator: Operator
    values: Sequence[Value | None]

    def __getitem__(self, option: str) -> Any:
        return self.operator.options[option]

    @property
    def x(self) -> Tensor:
        return self.tensor(0)

    @property
    def output(self) -> FileTensor:
        return self.operator.outputs[0]

    @property
    def activation(self) -> Any:
        """A key of RANGES."""
        name = _ACTIVATIONS[self.operator.options.get("FusedActivationFunction", 0)].lower()
        if name not in RANGES:
            raise TimletError(f"its fused activation is {name}")
        return name

    def stored(self, index: int) -> FileTensor:
        found = self.operator.inputs[index]
        if found is None:
            raise TimletError(f"its input {index} is missing")
        return found

    def tensor(self, index: int) -> Tensor:
        if not isinstance(value := self.values[index], Tensor):
            raise TimletError(f"its input {index} is a constant")
        return value

    def constant(self, index: int) -> Array:
        if not isinstance(value := self.values[index], np.ndarray):
            raise TimletError(f"its input {index} is no constant")
        return value

    def integers(self, index: int) -> list[int]:
        if (values := self.constant(index)).size > MAX_OPERANDS or values.dtype.kind != "i":
            raise TimletError(f"its input {index} is no short list of integers")
        return values.ravel().tolist()

    def real(self, index: int) -> Array:
        """A constant's real values."""
        values, stored = self.constant(index), self.stored(index)
        if values.dtype.kind == "f" or not stored.scales.size:
            return values.astype(np.float32)
        shape = [-1 if axis == stored.axis else 1 for axis in range(values.ndim)]
        steps = values.astype(np.int64) - stored.zero_points.reshape(shape)
        return (steps * stored.scales.reshape(shape)).astype(np.float32)

    def has(self, index: int) -> bool:
        """Whether an optional input, such as a bias, is given."""
        return len(self.values) > index and self.values[index] is not None

    def sliding(self, size: Sequence[int]) -> Sliding:
        own_pads = self.operator.options.get("Pads", [(0, 0), (0, 0)])
        pads: Any = "same" if self["Padding"] == tflite.Padding.SAME else own_pads
        dilation = [self.operator.options.get(f"Dilation{axis}Factor", 1) for axis in "HW"]
        return Sliding(size, (self["StrideH"], self["StrideW"]), pads, dilation)
