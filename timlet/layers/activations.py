"""Layers that apply a fixed function to each value, or to each pixel."""

from collections.abc import Mapping
from math import nan
from typing import Annotated, Any, ClassVar, TypeAlias

from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from timlet.layers.base import Frame, Layer, Shape, Spec, check_per_channel, recorded
from timlet.settings import Finite, Positive

_PerChannel: TypeAlias = Annotated[
    Finite | tuple[Finite, ...], Meta(description="a finite number, or a list with one for each channel")
]
_Mask: TypeAlias = Annotated[
    bool | tuple[bool, ...], Meta(description="true or false, or a list with one for each channel")
]


class _Activation(Layer):
    """A function of each value that has a kernel of its own."""

    elementwise = True
    gradient_takes: ClassVar[str] = "x"  # or "y", where the kernel works out the slope from the output

    @property
    def function(self) -> str:
        """Its name in `kernels.passes.activations`."""
        return self.type

    @property
    def setting(self) -> float:
        """The one number that the kernel takes."""
        return 0.0

    def declare(self, x: Shape) -> Spec:
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.activate(self.function, f.x, f.y, self.setting)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.activate_backward(self.function, getattr(f, self.gradient_takes), f.dy, f.dx, self.setting)


class ReLU(_Activation, type="relu"):
    """The rectified linear unit.

    y = min(max(x, 0), ceiling)
    """

    ceiling: Positive | None = None

    output_range = "bounded"
    gradient_takes = "y"

    @property
    def keeps_scale(self) -> bool:  # type: ignore[override]
        return self.ceiling is None

    @property
    def setting(self) -> float:
        return self.ceiling or nan  # no value reaches NaN


class LeakyReLU(_Activation, type="leaky_relu"):
    """A ReLU that lets a share of negative values through.

    y = x if x > 0, else slope * x
    """

    slope: Finite = 0.01

    keeps_scale = True

    @property
    def setting(self) -> float:
        return self.slope


class Sigmoid(_Activation, type="sigmoid"):
    """The logistic sigmoid.

    y = 1 / (1 + e^-x)
    """

    output_range = "bounded"
    gradient_takes = "y"


class Tanh(_Activation, type="tanh"):
    """The hyperbolic tangent."""

    output_range = "bounded"
    gradient_takes = "y"


class HardSwish(_Activation, type="hard_swish"):
    """The hard swish activation.

    y = x * min(max(x + 3, 0), 6) / 6 (Howard et al., 2019)
    """


class ELU(_Activation, type="elu"):
    """The exponential linear unit.

    y = x if x > 0, else alpha * (e^x - 1)
    """

    alpha: Finite = 1.0

    @property
    def setting(self) -> float:
        return self.alpha


class Softplus(_Activation, type="softplus"):
    """The softplus activation, a smooth ReLU.

    y = ln(1 + e^x)
    """


class Mish(_Activation, type="mish"):
    """The Mish activation.

    y = x * tanh(ln(1 + e^x)) (Misra, 2019)
    """


class GELU(_Activation, type="gelu"):
    """The Gaussian error linear unit.

    y = x * the normal distribution's mass below x, or its tanh form if `approximate` (Hendrycks and Gimpel, 2016)
    """

    approximate: bool = False

    @property
    def function(self) -> str:
        return "rough_gelu" if self.approximate else "gelu"


class Softmax(Layer, type="softmax"):
    """Turns logits into probabilities.

    y = e^x / the sum of e^x over a pixel's channels. To train a classifier, end in `SoftmaxCost` instead.
    """

    output_range = "shares"
    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.channel_softmax(f.x, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.channel_softmax_backward(f.y, f.dy, f.dx)


class LogSoftmax(Layer, type="log_softmax"):
    """The logarithm of `Softmax`."""

    on_padding = "ignores"

    def declare(self, x: Shape) -> Spec:
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.channel_log_softmax(f.x, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.channel_log_softmax_backward(f.y, f.dy, f.dx)


class Rescale(Layer, type="rescale"):
    """Scales and shifts its input by constants.

    y = x * scale + offset, with constants that are not trained.
    """

    scale: _PerChannel = 1.0
    offset: _PerChannel = 0.0

    on_padding = "ignores"
    scales_channels = True

    def scale_and_offset(self, arrays: Mapping[str, NDArray[Any]]) -> tuple[ArrayLike, ArrayLike]:
        return self.scale, self.offset

    def declare(self, x: Shape) -> Spec:
        check_per_channel(x, scale=self.scale, offset=self.offset)
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.rescale(f.x, self.scale, self.offset, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.rescale(f.dy, self.scale, 0, f.dx)


class Binarize(Layer, type="binarize"):
    """The sign of each value, for binary networks.

    y = +1 where x > threshold, else -1, and the other way round where `mask` is false. That is mkl-dnn's rule.

    The gradient passes straight through where x is within 1 of the threshold (Courbariaux et al., 2016).
    """

    threshold: _PerChannel = 0.0
    mask: _Mask = True

    on_padding = "ignores"

    @property
    def is_straight_through(self) -> bool:
        return True

    def declare(self, x: Shape) -> Spec:
        check_per_channel(x, threshold=self.threshold, mask=self.mask)
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.binarize(f.x, f.y, self.threshold, self.mask)

    @recorded
    def backward(self, f: Frame) -> None:
        f.ops.binarize_backward(f.x, f.dy, f.dx, self.threshold, self.mask)
