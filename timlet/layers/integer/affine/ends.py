"""The ways into and out of affine int8, and the heads that score what a device's own softmax or sigmoid gives."""

import numpy as np
from numpy.typing import DTypeLike

from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import buffer
from timlet.layers.base import CostLayer, Frame, Layer, Shape, Spec, recorded
from timlet.layers.costs import SigmoidCost, SoftmaxCost
from timlet.layers.integer.affine.base import AffineLayer, Scale, ZeroPoint, format_of, int8_spec
from timlet.layers.integer.formats import Format


class AffineQuantize(AffineLayer, type="affine_quantize"):
    """y = saturate(round(x / scale) + zero_point), with halves rounded away from zero."""

    rounding = "half_away"

    @property
    def input_dtype(self) -> DTypeLike:
        return np.float32

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return int8_spec(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.affine_quantize(f.x, *self.format, f.y)


class AffineDequantize(Layer, type="affine_dequantize"):
    """y = (x - zero_point) * scale, as float32."""

    scale: Scale
    zero_point: ZeroPoint

    trainable = False

    @property
    def input_format(self) -> Format:
        return format_of(self.scale, self.zero_point)

    @property
    def input_dtype(self) -> DTypeLike:
        return np.int8

    def declare(self, x: Shape) -> Spec:
        return Spec(x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.affine_dequantize(f.x, *self.input_format, f.y)


class DeviceCost(CostLayer):
    """A head with two inputs: the logits, which it scores, and the device's probabilities, which it gives.

    Those come in 256ths, too coarse for a cost.
    """

    takes_several = True
    trainable = False

    def declare(self, x: Shape, *others: Shape) -> Spec:
        if others != (x,):
            raise TimletError("takes the logits and the probabilities, which have one shape")
        return super().declare(x)

    @recorded
    def forward(self, f: Frame) -> None:
        super().forward(Frame(**vars(f) | {"y": buffer(*f.y.shape)}))  # for the sums that scoring needs
        f.ops.copy(f.xs[1], f.y)


class AffineSoftmaxCost(DeviceCost, SoftmaxCost, type="affine_softmax_cost"):
    pass


class AffineSigmoidCost(DeviceCost, SigmoidCost, type="affine_sigmoid_cost"):
    pass
