"""The affine layers whose output keeps the format of their inputs: pools, and those that only move values."""

from math import prod

import numpy as np

from timlet.errors import TimletError
from timlet.layers.base import Frame, Shape, Spec, recorded
from timlet.layers.integer.affine.base import AffineLayer
from timlet.layers.integer.int8 import IntegerConcat, IntegerGather, IntegerMaximum
from timlet.layers.joins import Concat
from timlet.layers.pooling import AvgPool, GlobalMaxPool, GlobalPool, MaxPool, SlidingPool
from timlet.layers.rearranging import (
    BasePermute,
    BaseSlice,
    BaseUpsample,
    BaseZeroPad,
    Permute,
    Slice,
    Upsample,
    ZeroPad,
)
from timlet.layers.windows import as_images, image_shape


class AffineMaxPool(AffineLayer, IntegerMaximum, SlidingPool, type="affine_max_pool"):
    stands_for = MaxPool


class AffineGlobalMaxPool(AffineLayer, IntegerMaximum, GlobalPool, type="affine_global_max_pool"):
    stands_for = GlobalMaxPool


class AffineAvgPool(AffineLayer, SlidingPool, type="affine_avg_pool"):
    """The mean of the integers in the window's cells that lie in the image, with halves rounded away from zero."""

    count_padding: bool = False

    stands_for = AvgPool
    rounding = "half_away"

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if self.count_padding:
            raise TimletError("in int8, padding never counts; put an affine_zero_pad before it")
        return super().declare(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.average_pool_int8(as_images(f.x), f.y, self.window(f.x.shape[1:]), nearest=True)


class AffineZeroPad(AffineLayer, BaseZeroPad, type="affine_zero_pad"):
    """Pads with the zero point, which stands for 0."""

    stands_for = ZeroPad

    @recorded
    def forward(self, f: Frame) -> None:
        shape = f.x.shape[1:]
        places, pads = np.arange(prod(shape)).reshape(image_shape(shape)), self.window(shape).pads
        f.ops.gather_int8(f.x, np.pad(places, [pads[:2], pads[2:], (0, 0)], constant_values=-1), f.y, self.zero_point)


class AffineConcat(AffineLayer, IntegerConcat, type="affine_concat"):
    stands_for = Concat


class AffineUpsample(AffineLayer, IntegerGather, BaseUpsample, type="affine_upsample"):
    stands_for = Upsample


class AffinePermute(AffineLayer, IntegerGather, BasePermute, type="affine_permute"):
    stands_for = Permute


class AffineSlice(AffineLayer, IntegerGather, BaseSlice, type="affine_slice"):
    stands_for = Slice
