"""NNoM's Q format, in which a real value is an int8 times 2^-dec, and what the layers for devices share."""

from dataclasses import field, fields
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, TypeVar

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, DTypeLike, NDArray

from timlet.errors import TimletError
from timlet.layers.base import Layer, Shape, Spec
from timlet.layers.integer.formats import Format

MAX_DEC = 60
_Dec: TypeAlias = Annotated[int, Meta(ge=-MAX_DEC, le=MAX_DEC)]
Dec: TypeAlias = Annotated[_Dec, Meta(description=f"a whole number from -{MAX_DEC} to {MAX_DEC}")]
Decs: TypeAlias = Annotated[
    _Dec | tuple[_Dec, ...],
    Meta(description=f"a whole number from -{MAX_DEC} to {MAX_DEC}, or a list with one for each filter"),
]
Rounding: TypeAlias = Literal["half_even", "half_up", "toward_zero"]
SomeLayer = TypeVar("SomeLayer", bound=Layer)


class IntegerLayer(Layer):
    """A layer that takes and gives int8 values. Its other base gives it the float layer's settings and shapes."""

    trainable = False
    stands_for: ClassVar[type[Layer]]  # the float layer, where it has just one
    rounding: ClassVar[str | None] = None  # a key of ROUNDINGS; None where each output is one of the inputs, or 0

    @property
    def format(self) -> Format:
        """What its output stands for."""
        raise NotImplementedError

    @property
    def input_dtype(self) -> DTypeLike:
        return np.int8

    def declare(self, x: Shape, *others: Shape) -> Spec:
        return Spec(super().declare(x, *others).output, dtype=np.int8)


class Int8Layer(IntegerLayer):
    """An int8 layer in NNoM's scheme."""

    dec: Dec = field(kw_only=True)

    @property
    def format(self) -> Format:
        return Format.of_dec(self.dec)


def recast(layer: Layer, kind: type[SomeLayer], **settings: Any) -> SomeLayer:
    """A layer of another type, with the settings that the two types share."""
    shared = {key.name: getattr(layer, key.name) for key in fields(kind) if key.name in vars(layer)}
    return kind(**shared | settings)


def fixed(array: NDArray[Any]) -> NDArray[Any]:
    """The array, made read-only. Kernels take a rearranged copy of it once, and would miss a later change."""
    array.flags.writeable = False
    return array


def check_per_filter(filters: int, **decs: ArrayLike) -> None:
    for key, values in decs.items():
        if np.ndim(values) and np.size(values) != filters:
            raise TimletError(f"{key} has {np.size(values)} values, but there are {filters} filters")
