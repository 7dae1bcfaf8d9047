"""The int8 layers that have no weights. Each gives the same integers as NNoM's portable C."""

from dataclasses import field
from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.kernels.runtime.buffers import buffer
from timlet.layers.activations import ReLU
from timlet.layers.base import Frame, Layer, Parameter, Shape, Spec, recorded
from timlet.layers.integer.base import Dec, Int8Layer, IntegerLayer, fixed
from timlet.layers.joins import Add, BaseAdd, BaseConcat, BaseMultiply, Concat, Multiply
from timlet.layers.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, GlobalPool, MaxPool, Pool, SlidingPool
from timlet.layers.rearranging import (
    BasePermute,
    BaseSlice,
    BaseUpsample,
    BaseZeroPad,
    Gather,
    Permute,
    Slice,
    Upsample,
    ZeroPad,
)
from timlet.layers.windows import as_images, image_shape

_MAX_RESCALE = 15  # in bits, for a sum or an average


def is_whole_image(window: Window, x: Shape) -> bool:
    return window.size == image_shape(x)[:2] and not any(window.pads)


class Int8Input(Int8Layer, type="int8_input"):
    """y = saturate(round(x * 2^dec))"""

    rounding = "half_even"

    @property
    def input_dtype(self) -> DTypeLike:
        return np.float32

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return Spec(x, dtype=np.int8)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.quantize(f.x, self.dec, f.y)


class Dequantize(Layer, type="dequantize"):
    """y = x * 2^-input_dec, as float32. Its input is what the device gives."""

    input_dec: Dec

    trainable = False

    @property
    def input_dtype(self) -> DTypeLike:
        return np.int8

    def declare(self, x: Shape) -> Spec:
        return Spec(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.dequantize(f.x, self.input_dec, f.y)


class Int8ReLU(Int8Layer, type="int8_relu"):
    stands_for = ReLU

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return Spec(x, dtype=np.int8)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.clamp_int8(f.x, 0, 127, f.y)


class Int8Lookup(Int8Layer, type="int8_lookup"):
    """y = table[x + 128], which stands for any other activation."""

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return Spec(x, statistics={"table": Parameter((256,), axes=("inputs",), dtype=np.int8)}, dtype=np.int8)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.look_up_int8(f.x, fixed(f.table), f.y)


class Int8Add(Int8Layer, BaseAdd, type="int8_add"):
    """y = saturate((the sum + half) >> shift). All its inputs have one format."""

    input_dec: Dec = field(kw_only=True)

    stands_for = Add
    rounding = "half_up"

    @property
    def shift(self) -> int:
        return self.input_dec - self.dec

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if not 0 <= self.shift <= _MAX_RESCALE:
            raise TimletError(f"input_dec - dec must be from 0 to {_MAX_RESCALE}, not {self.shift}")
        return super().declare(x, *others)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.add_int8(f.xs, self.shift, f.y)


class Int8Multiply(Int8Layer, BaseMultiply, type="int8_multiply"):
    """y = saturate((x * gate + half) >> shift). Each input has a format of its own."""

    input_dec: Dec = field(kw_only=True)
    gate_dec: Dec = field(kw_only=True)

    stands_for = Multiply
    rounding = "half_up"

    @property
    def shift(self) -> int:
        """To the right, or below 0 to the left. Beyond these limits every product saturates, or becomes 0."""
        return min(max(self.input_dec + self.gate_dec - self.dec, -8), 16)

    @recorded
    def forward(self, f: Frame) -> None:
        x, gate, product = (buffer(*values.shape) for values in (*f.xs, f.y))  # float32 holds the products exactly
        f.ops.dequantize(f.xs[0], 0, x)
        f.ops.dequantize(f.xs[1], self.shift, gate)
        f.ops.multiply(x, gate, product)
        f.ops.round_to_format(product, 0, self.rounding, x)
        f.ops.quantize(x, 0, f.y)


class IntegerConcat(IntegerLayer, BaseConcat):
    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.join_int8(f.xs, self.axis, f.y)


class Int8Concat(Int8Layer, IntegerConcat, type="int8_concat"):
    stands_for = Concat


class IntegerMaximum(IntegerLayer, Pool):
    """The largest of a window's cells that lie in the image."""

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.max_pool_int8(as_images(f.x), f.y, self.window(f.x.shape[1:]))


class Int8Pool(Int8Layer, IntegerMaximum):
    pass


class Int8MaxPool(Int8Pool, SlidingPool, type="int8_max_pool"):
    stands_for = MaxPool


class Int8GlobalMaxPool(Int8Pool, GlobalPool, type="int8_global_max_pool"):
    stands_for = GlobalMaxPool


class Int8Average(Int8Pool):
    """y = saturate(sum * 2^shift / the count of the window's cells that lie in the image), toward zero."""

    input_dec: Dec = field(kw_only=True)

    rounding = "toward_zero"

    @property
    def shift(self) -> int:
        return self.dec - self.input_dec

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if abs(self.shift) > _MAX_RESCALE:
            raise TimletError(f"dec and input_dec may differ by at most {_MAX_RESCALE}")
        if getattr(self, "count_padding", False):
            raise TimletError("in int8, padding never counts; put an int8_zero_pad before it")
        return super().declare(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.average_pool_int8(as_images(f.x), f.y, self.window(f.x.shape[1:]), self.shift)


class Int8AvgPool(Int8Average, SlidingPool, type="int8_avg_pool"):
    count_padding: bool = False

    stands_for = AvgPool


class Int8GlobalAvgPool(Int8Average, GlobalPool, type="int8_global_avg_pool"):
    stands_for = GlobalAvgPool


class Int8ZeroPad(Int8Layer, BaseZeroPad, type="int8_zero_pad"):
    stands_for = ZeroPad

    @recorded
    def forward(self, f: Frame) -> None:
        shape = f.x.shape[1:]
        places, pads = np.arange(prod(shape)).reshape(image_shape(shape)), self.window(shape).pads
        f.ops.gather_int8(f.x, np.pad(places, [pads[:2], pads[2:], (0, 0)], constant_values=-1), f.y)


class IntegerGather(IntegerLayer, Gather):
    def places(self, x: Shape) -> NDArray[Any]:
        """Where each output value is in the flat input."""
        starts, shape = self.starts(x), self.declare(x).output
        return np.add.outer(starts, np.arange(prod(shape) // len(starts))).reshape(shape)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.gather_int8(f.x, self.places(f.x.shape[1:]), f.y)


class Int8Gather(Int8Layer, IntegerGather):
    pass


class Int8Upsample(Int8Gather, BaseUpsample, type="int8_upsample"):
    stands_for = Upsample


class Int8Permute(Int8Gather, BasePermute, type="int8_permute"):
    stands_for = Permute


class Int8Slice(Int8Gather, BaseSlice, type="int8_slice"):
    stands_for = Slice
