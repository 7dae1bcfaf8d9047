"""What an operator's converter is given: one node, with its inputs."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.constants import Constant, PerBatch


@dataclass(frozen=True)
class Call:
    """`attributes` has the defaults of the file's opset filled in. `batches` are the batch sizes to work for."""

    inputs: Sequence[Tensor | Constant | None]
    attributes: Mapping[str, Any]
    opset: int
    batches: Sequence[int]
    outputs: int

    @property
    def x(self) -> Tensor:
        if not isinstance(x := self.inputs[0], Tensor):
            raise TimletError("its first input is a constant")
        return x

    def __getitem__(self, key: str) -> Any:
        return self.attributes[key]

    def get(self, key: str, position: int | None = None, default: Any = None) -> Any:
        """An attribute, which later opsets take as the input at `position`."""
        values = None if position is None else self.optional(position)
        return self.attributes.get(key, default) if values is None else values.tolist()

    def optional(self, position: int) -> Array | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Tensor):
            raise TimletError(f"its input {position + 1} is computed from the samples")
        if isinstance(value, PerBatch):
            raise TimletError(f"its input {position + 1} depends on the batch size")
        return value.astype(np.float32) if value is not None and value.dtype == np.float16 else value

    def constant(self, position: int) -> Array:
        if (values := self.optional(position)) is None:
            raise TimletError(f"its input {position + 1} is missing")
        return values

    def for_each_batch(self, position: int) -> list[tuple[int, list[int]]]:
        value = self.inputs[position]
        values = value.values if isinstance(value, PerBatch) else [self.constant(position)] * len(self.batches)
        return [(batch, array.tolist()) for batch, array in zip(self.batches, values, strict=True)]

    def operands(self) -> list[Any]:
        """The inputs of an operator that broadcasts, all with the same number of axes."""
        values = [v if isinstance(v, Tensor) else self.constant(place) for place, v in enumerate(self.inputs)]
        rank, result = max(len(value.shape) for value in values), []
        for place, value in enumerate(values):
            missing = rank - len(value.shape)
            before = self["axis"] if place and self.get("broadcast") and "axis" in self.attributes else missing
            shape = (1,) * before + value.shape + (1,) * (missing - before)
            if before if isinstance(value, Tensor) else rank and shape[0] > 1:
                self.within_samples([0])
            result.append(value.reshape(shape))
        return result

    def within_samples(self, axes: Iterable[int]) -> None:
        if 0 in axes and max(self.batches) > 1:
            raise TimletError("it works across the samples of a batch")

    def axes(self, axes: Iterable[int]) -> list[int]:
        """Counted from 0. The batch's is among them only if the model takes one sample at a time."""
        axes = [self.x.axis(axis) for axis in axes]
        self.within_samples(axes)
        return axes

    def scalar(self, key: str, position: int, default: float) -> float:
        return float(np.asarray(self.get(key, position, default)).item())


@dataclass(frozen=True)
class Operator:
    """`only` lists the supported values of attributes that have unsupported ones.

    `takes` is what its tensors may hold: "reals", the "integers" of a model's input, or a comparison's "flags".
    """

    convert: Callable[[Call], Tensor | list[Tensor]]
    only: Mapping[str, Collection[Any]] = field(default_factory=dict)
    takes: Collection[str] = ("reals",)
    gives: str | None = None  # by default, what it took
