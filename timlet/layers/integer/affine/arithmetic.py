"""Affine sums, products, means and the layer norm."""

from dataclasses import field
from math import prod
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.integer.fixed_point import Multiplier
from timlet.kernels.runtime.buffers import buffer
from timlet.layers.base import Extents, Frame, Parameter, Shape, Spec, axes_of, recorded
from timlet.layers.integer.affine.base import Activated, Rescaling, checked_multiplier, int8_spec
from timlet.layers.integer.base import fixed
from timlet.layers.joins import Add, Multiply, inputs_text
from timlet.layers.normalisation import LayerNorm
from timlet.layers.pooling import GlobalAvgPool, GlobalPool
from timlet.settings import Positive

ADD_SHIFT = 20  # the bits that TFLite gives each term below its step, so that rescaling it loses next to nothing


class Pairwise(Activated):
    """A function of two int8 operands. The second is an input, or the array `constant`. Their shapes broadcast."""

    takes_several = True

    @property
    def operands(self) -> int:
        return 2

    def combine(self, a: NDArray[np.int64], b: NDArray[np.int64]) -> NDArray[np.int64]:
        """The result in the output's steps, from operands less their zero points."""
        raise NotImplementedError

    def results(self) -> NDArray[np.int8]:
        """The output for each pair of operands, at [a + 128, b + 128]."""
        a, b = (np.arange(-128, 128) - zero_point for zero_point in self.input_zero_points)
        return (self.combine(a[:, None], b[None]) + self.zero_point).clip(*self.limits).astype(np.int8)

    def declare(self, x: Shape, *others: Shape) -> Spec:
        pairs = [{*extents} - {1} for extents in zip(x[::-1], others[0][::-1], strict=False)]
        if len(others) != 1 or any(len(extents) > 1 for extents in pairs):
            raise TimletError(f"takes two inputs whose shapes broadcast, but {inputs_text(self, [x, *others])}")
        self.combine(np.zeros(1, np.int64), np.zeros(1, np.int64))  # which checks the scales
        return int8_spec(np.broadcast_shapes(x, *others))

    @recorded
    def forward(self, f: Frame) -> None:
        a, b = (x.reshape(len(x), *[1] * (f.y.ndim - x.ndim), *x.shape[1:]) for x in f.xs)
        f.ops.look_up_int8_pairs(a, b, self.results(), f.y)


class WithConstant(Pairwise):
    constant_shape: Extents = field(kw_only=True)

    takes_several = False

    def declare(self, x: Shape, *others: Shape) -> Spec:
        shape = self.constant_shape
        if len(shape) > len(x) or any(n not in (1, extent) for n, extent in zip(shape[::-1], x[::-1], strict=False)):
            raise TimletError(f"a constant of the shape {list(shape)} doesn't broadcast to its input's, {list(x)}")
        return int8_spec(super().declare(x, x).output, statistics={"constant": Parameter(shape, dtype=np.int8)})

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.look_up_int8_pairs(f.x, fixed(f.constant), self.results(), f.y)


class Sum(Pairwise):
    """Both terms go to one fine scale, and their sum to the output's. `negated` makes it a difference."""

    negated: Annotated[Literal["first", "second"], Meta(description='"first" or "second"')] | None = field(
        default=None, kw_only=True
    )

    @property
    def multipliers(self) -> tuple[Multiplier, Multiplier, Multiplier]:
        """For the first term and the second, each shifted left by ADD_SHIFT, and for their sum."""
        a, b = (each.scale for each in self.input_formats)
        common = 2 * max(a, b)
        if (last := common / ((1 << ADD_SHIFT) * self.format.scale)) >= 1:
            raise TimletError("its output's scale is too fine for TFLite's addition")
        return Multiplier.of(a / common), Multiplier.of(b / common), Multiplier.of(last)

    def combine(self, a: NDArray[np.int64], b: NDArray[np.int64]) -> NDArray[np.int64]:
        first, second, last = self.multipliers
        a, b = first(a << ADD_SHIFT), second(b << ADD_SHIFT)
        return last(b - a if self.negated == "first" else a - b if self.negated else a + b)


class Product(Pairwise):
    @property
    def multiplier(self) -> Multiplier:
        a, b = self.input_formats
        return checked_multiplier(a.scale * b.scale / self.format.scale)

    def combine(self, a: NDArray[np.int64], b: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.multiplier(a * b)


class AffineAdd(Sum, type="affine_add"):
    stands_for = Add


class AffineMultiply(Product, type="affine_multiply"):
    stands_for = Multiply


class AffineAddConstant(WithConstant, Sum, type="affine_add_constant"):
    pass


class AffineMultiplyConstant(WithConstant, Product, type="affine_multiply_constant"):
    pass


class AffineGlobalAvgPool(Rescaling, GlobalPool, type="affine_global_avg_pool"):
    """TFLite's MEAN: y = saturate(multiplier(the sum of x - its zero point) + zero_point)"""

    stands_for = GlobalAvgPool

    def multiplier(self, x: Shape) -> Multiplier:
        """The ratio of the scales, divided by the number of pixels and rounded down. Its value may be under 2^30."""
        value, shift = map(int, checked_multiplier(self.input_formats[0].scale / self.format.scale))
        pixels = prod(x[:-1])
        bits = min(pixels.bit_length() - 1, 31 + shift)
        return Multiplier(np.array((value << bits) // pixels), np.array(shift - bits))

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.affine_mean(f.x, self.input_zero_points[0], self.multiplier(f.x.shape[1:]), self.zero_point, f.y)


class AffineLayerNorm(Rescaling, type="affine_layer_norm"):
    """A layer norm in float32 between int8 values. In int8 throughout, the variance would lose most of its digits."""

    epsilon: Positive = 1e-5

    stands_for = LayerNorm

    def declare(self, x: Shape, *others: Shape) -> Spec:
        starts: dict[str, Any] = {"gamma": 1, "beta": 0}
        return int8_spec(x, statistics={slot: Parameter(x[-1:], n, axes_of(x)[-1:]) for slot, n in starts.items()})

    @recorded
    def forward(self, f: Frame) -> None:
        real = buffer(*f.x.shape)
        f.ops.affine_dequantize(f.x, *self.input_formats[0], real)
        f.ops.normalise_in_order(real, fixed(f.gamma), fixed(f.beta), self.epsilon)
        f.ops.affine_quantize(real, *self.format, f.y)
