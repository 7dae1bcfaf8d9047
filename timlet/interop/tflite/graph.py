"""The operators of a file that is being written, and the ways to add those that many layers need."""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from timlet.interop.building.steps import Array
from timlet.interop.tflite.file import FileTensor, Operator
from timlet.kernels.operands import Pads
from timlet.layers.base import Shape
from timlet.layers.integer.formats import Format

_OPTIONS = {
    "ADD": "AddOptions",
    "SUB": "SubOptions",
    "MUL": "MulOptions",
    "DIV": "DivOptions",
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "MAX_POOL_2D": "Pool2DOptions",
    "AVERAGE_POOL_2D": "Pool2DOptions",
    "MEAN": "ReducerOptions",
    "REDUCE_MAX": "ReducerOptions",
    "SOFTMAX": "SoftmaxOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "CONCATENATION": "ConcatenationOptions",
    "RESHAPE": "ReshapeOptions",
    "STRIDED_SLICE": "StridedSliceOptions",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighborOptions",
    "GATHER": "GatherOptions",
    "BATCH_MATMUL": "BatchMatMulOptions",
    "RESIZE_BILINEAR": "ResizeBilinearOptions",
    "SUM": "ReducerOptions",
}


def typed(tensor: FileTensor, kind: Format | str) -> FileTensor:
    """The tensor as int8 in a format, or else as the plain type that `kind` names."""
    if isinstance(kind, str):
        return FileTensor(tensor.name, tensor.shape, kind, tensor.values)
    numbers = np.array([kind.scale], np.float32), np.array([kind.zero_point])
    return FileTensor(tensor.name, tensor.shape, "int8", tensor.values, *numbers)


class Graph:
    """A tensor keeps whatever shape it was made in. A layer that needs another asks for it with `shaped`."""

    def __init__(self) -> None:
        self.operators: list[Operator] = []
        self.layer = ""  # that the new tensors belong to
        self._shapes: dict[FileTensor, dict[Shape, FileTensor]] = {}
        self._constants: dict[tuple[object, ...], FileTensor] = {}

    def add(
        self, kind: str, *inputs: FileTensor, shape: Shape | None = None, to: Format | str | None = None, **options: Any
    ) -> FileTensor:
        """An operator's output, by default of its first input's shape and type."""
        y = replace(inputs[0], name=self._name(kind.lower()), shape=shape or inputs[0].shape, values=None)
        y = y if to is None else typed(y, to)
        self.operators.append(Operator(kind, list(inputs), [y], _OPTIONS.get(kind, ""), options))
        return y

    def constant(self, values: ArrayLike, dtype: str = "float32", slot: str = "constant") -> FileTensor:
        array = np.array(values, dtype, ndmin=1)
        return self._once(FileTensor(self._name(slot), array.shape, dtype, array))

    def integers(self, values: ArrayLike) -> FileTensor:
        return self.constant(values, "int32")

    def quantised(self, values: Array, slot: str, scales: Array, axis: int = 0) -> FileTensor:
        """A constant with a scale for each position along an axis, and no zero point."""
        tensor = self.constant(values, values.dtype.name, slot)
        zero_points = np.zeros(len(scales), np.int64)
        return self._once(replace(tensor, scales=scales, zero_points=zero_points, axis=axis * (len(scales) > 1)))

    def with_constant(self, kind: str, x: FileTensor, values: ArrayLike) -> FileTensor:
        return self.add(kind, x, self.constant(values))

    def shaped(self, x: FileTensor, sample: Shape) -> FileTensor:
        """x as a batch of one sample of this shape."""
        shape, forms = (1, *sample), self._shapes.setdefault(x, {x.shape: x})
        assert prod(shape) == prod(x.shape)
        if shape not in forms:
            first = next(iter(forms.values()))
            forms[shape] = self.add("RESHAPE", first, self.integers(shape), shape=shape, NewShape=np.array(shape, "i4"))
            self._shapes[forms[shape]] = forms
        return forms[shape]

    def padded(self, image: FileTensor, pads: Pads, value: float | None = None) -> FileTensor:
        """`value` is as stored, and by default what stands for 0."""
        amounts = np.reshape([0, 0, *pads, 0, 0], (4, 2))
        shape = tuple((image.shape + amounts.sum(1)).tolist())
        if value is None:
            return self.add("PAD", image, self.integers(amounts), shape=shape)
        filler = replace(image, name=self._name("filler"), shape=(), values=np.array(value, image.dtype))
        return self.add("PADV2", image, self.integers(amounts), filler, shape=shape)

    def sliced(self, x: FileTensor, kept: dict[int, range]) -> FileTensor:
        """The positions that are `kept`, by axis."""
        ranges = [kept.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]
        if (shape := tuple(map(len, ranges))) == x.shape:
            return x
        bounds = zip(*((each[0], each[-1] + 1, each.step) for each in ranges), strict=True)
        return self.add("STRIDED_SLICE", x, *map(self.integers, bounds), shape=shape)

    def _once(self, constant: FileTensor) -> FileTensor:
        """The steps of a recurrent layer would else repeat their constants' descriptions."""
        assert constant.values is not None
        key = constant.shape, constant.dtype, constant.axis, constant.values.tobytes(), constant.scales.tobytes()
        return self._constants.setdefault(key, constant)

    def _name(self, what: str) -> str:
        return f"{self.layer}/{what}_{len(self.operators)}"
