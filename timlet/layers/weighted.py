"""What dense layers and convolutions share: an optional bias, binary weights, and how the weights start."""

import math
from dataclasses import field
from typing import Annotated, Any, Literal, TypeAlias, get_args

from msgspec import Meta
from numpy.typing import NDArray

from timlet.layers.base import Frame, Layer, Normal, Parameter, Shape, Spec, Uniform

_Init: TypeAlias = Literal[
    "glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "lecun_uniform", "lecun_normal", "zeros"
]


class Weighted(Layer):
    """A layer that multiplies by `weights`, whose last axis is the filters, and adds a `bias`.

    A `binary` one multiplies by the signs of its weights. Those stay in [-1, 1], and get the signs' gradient.
    """

    bias: Annotated[bool, Meta(description="true or false")] = field(default=True, kw_only=True)
    binary: Annotated[bool, Meta(description="true or false")] = field(default=False, kw_only=True)
    init: Annotated[_Init, Meta(description=f"one of {', '.join(get_args(_Init))}")] = field(
        default="glorot_uniform", kw_only=True
    )

    @property
    def is_straight_through(self) -> bool:
        return self.binary

    def _spec(
        self, output: Shape, weights: Shape, axes: tuple[str, ...], fans: tuple[int, int], bias_axis: str
    ) -> Spec:
        """`fans` counts the inputs that each output reads, and the outputs that each input feeds."""
        parameters = {"weights": Parameter(weights, self._start(*fans), axes, limit=1.0 if self.binary else None)}
        if self.bias:
            parameters["bias"] = Parameter(output[-1:], axes=(bias_axis,))
        work = {"signs": weights} if self.binary else {}
        return Spec(output, parameters, work=work, multiply_adds=math.prod(output) * fans[0])

    def _start(self, fan_in: int, fan_out: int) -> Uniform | Normal | float:
        """The first weights, after Glorot and Bengio (2010), He et al. (2015) or LeCun et al. (1998)."""
        author, _, form = self.init.partition("_")
        if not form:
            return 0.0
        fans = {"glorot": fan_in + fan_out, "he": fan_in, "lecun": 2 * fan_in}[author]
        return Uniform(math.sqrt(6 / fans)) if form == "uniform" else Normal(math.sqrt(2 / fans))

    def _forward_weights(self, f: Frame) -> NDArray[Any]:
        if self.binary:
            f.ops.derive_signs(f.weights, f.signs)
        return self._weights(f)

    def _weights(self, f: Frame) -> NDArray[Any]:
        return f.signs if self.binary else f.weights
