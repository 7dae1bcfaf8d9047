"""The contract between a layer and the rest of timlet.

A layer is frozen configuration plus methods, and owns no arrays. What `declare` returns is all that the checkpoint
writer, the buffer plan and the optimizer know of it.
"""

import reprlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeAlias, TypeVar

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, DTypeLike, NDArray

from timlet.codec.samples import Shape as Shape
from timlet.codec.targets import OutputRange, Target
from timlet.errors import TimletError, suggest
from timlet.kernels.operands import Epilogue
from timlet.settings import Name, Rate, TypedSettings, checked
from timlet.support.messages import either, option
from timlet.support.randomness import Draws

if TYPE_CHECKING:
    from timlet.kernels.ops import Ops

Extents: TypeAlias = Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(description="a tuple of whole numbers")]
# A layer reads `real_steps` itself; treats each step alone; is given zeros at padded steps; or can't take padding.
OnPadding: TypeAlias = Literal["masks", "ignores", "zeros", "refuses"]
Method = TypeVar("Method", bound=Callable[..., None])
_TRAITS = {
    *("elementwise", "keeps_scale", "moves_values", "training_only"),
    *("scales_channels", "foldable", "fuses", "may_tile"),
}
_OWN_COST = "subclass timlet.Cost or timlet.ClassCost, and write cost(self, x, target) and gradient(self, x, target)"


def axes_of(shape: Shape) -> tuple[str, ...]:
    """What a feature map's axes are called."""
    known = {1: ("features",), 2: ("length", "channels"), 3: ("height", "width", "channels")}
    return known.get(len(shape), tuple(f"axis{index}" for index in range(len(shape))))


@dataclass(frozen=True)
class Uniform:
    """Start from random values in [-limit, limit)."""

    limit: float


@dataclass(frozen=True)
class Normal:
    """Start from bell-shaped random values around 0."""

    std: float


@dataclass(frozen=True)
class Parameter:
    """An array that lasts from step to step. It is stored at level 2.

    Each update clips it to [-limit, limit], if it has a limit. Only a statistic that never changes may have a dtype
    other than float32.
    """

    shape: Shape
    init: ArrayLike | Uniform | Normal = 0.0
    axes: tuple[str, ...] | None = None
    limit: float | None = None
    dtype: DTypeLike = np.float32

    def __post_init__(self) -> None:
        _check_shape(self, "shape", self.axes)
        if not isinstance(self.init, Uniform | Normal):
            try:
                np.broadcast_to(np.asarray(self.init, float), self.shape)
            except (TypeError, ValueError):
                wanted = f"a number, Uniform(limit), Normal(std) or an array that fits the shape {self.shape}"
                raise TimletError(f"init must be {wanted}, not {reprlib.repr(self.init)}") from None


@dataclass(frozen=True)
class Kept:
    """An array for each sample that the forward pass leaves for the backward pass. It is stored at level 3."""

    shape: Shape
    dtype: DTypeLike = np.float32
    axes: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        _check_shape(self, "shape", self.axes)
        if np.dtype(self.dtype).kind not in "buif" or np.dtype(self.dtype).itemsize > 8:
            raise TimletError(f"a checkpoint can't hold an array of {np.dtype(self.dtype)}")


@dataclass(frozen=True)
class Spec:
    """What a layer needs for a given input shape.

    The optimizer changes `parameters`, and the layer itself its running `statistics`. `work` gives the shapes of
    float32 arrays that forward leaves for backward once for the whole batch; no checkpoint holds those.
    A `view` shares its input's memory, and has no passes. A layer that `shares_gradient` has no backward pass: each
    input's gradient is the output's.
    """

    output: Shape
    parameters: Mapping[str, Parameter] = field(default_factory=dict)
    statistics: Mapping[str, Parameter] = field(default_factory=dict)
    kept: Mapping[str, Kept] = field(default_factory=dict)
    work: Mapping[str, Shape] = field(default_factory=dict)
    view: bool = False
    shares_gradient: bool = False
    multiply_adds: int = 0  # for one sample, forward
    dtype: DTypeLike = np.float32  # of the output

    def __post_init__(self) -> None:
        _check_shape(self, "output")
        for key, kind in (("parameters", Parameter), ("statistics", Parameter), ("kept", Kept)):
            arrays = getattr(self, key)
            if not isinstance(arrays, Mapping) or not all(isinstance(array, kind) for array in arrays.values()):
                raise TimletError(f'the declared {key} must have the form {{"name": {kind.__name__}(shape)}}')


def _check_shape(declaration: object, key: str, axes: tuple[str, ...] | None = None) -> None:
    shape = checked(f"the declared {key}", getattr(declaration, key), Extents)
    if axes is not None and len(axes) != len(shape):
        raise TimletError(f"the axes {axes} don't match the shape {shape}")
    object.__setattr__(declaration, key, shape)


class Frame:
    """The arrays of one layer for one batch. Write into them: `f.y[...] = ...`.

    `x` and `y` are its input and output, and `dx` and `dy` their gradients; `xs` and `dxs` list all its inputs.
    Each declared array is here under its own name, and a parameter's gradient under "d" and that name. Backward sets
    the gradients. In training, forward writes each statistic's new value under "next_" and its name, and the update
    commits that.
    """

    x: NDArray[Any]  # float32, unless the layer declares another dtype
    y: NDArray[Any]
    dx: NDArray[np.float32]
    dy: NDArray[np.float32]
    xs: list[NDArray[Any]]
    dxs: list[NDArray[np.float32]]
    training: bool
    needs_dx: bool  # false where nothing will read dx
    needs_dparameters: bool  # false for a frozen layer
    needs_kept: bool  # false where nothing will read the kept arrays
    draws: Draws
    epilogue: Epilogue  # in forward; see `Layer.fuses`
    ops: "Ops"  # only in a `recorded` method

    def __init__(self, **values: Any) -> None:
        vars(self).update(values)

    def optional(self, name: str) -> NDArray[Any] | None:
        """An array that the layer's settings may leave out."""
        return vars(self).get(name)

    def __getattr__(self, name: str) -> NDArray[Any]:
        raise AttributeError(f"this pass has no f.{name}; {suggest(name, vars(self))}")

    def __setattr__(self, name: str, value: object) -> None:
        if value is not getattr(self, name):  # `f.y += 1` assigns the same array
            raise TimletError(f"assigning to f.{name} would lose the result; write f.{name}[...] = ...")


def recorded(method: Method) -> Method:
    """Mark a pass that only calls `f.ops`. It runs once, when the plan is made, and compiled code replays it."""
    vars(method)["is_recorded"] = True
    return method


def is_recorded(method: Callable[..., None]) -> bool:
    return getattr(method, "is_recorded", False)


class Block:
    """A layer, or a group of layers. A list that has both kinds is a list of these to a type checker."""


class Layer(TypedSettings, Block):
    """The base class of all layers, and of your own.

    Subclass it with `type="..."`, annotate the configuration, and write `declare`, `forward` and `backward`.
    """

    name: Name | None = field(default=None, kw_only=True)
    inputs: Annotated[Sequence[Name], Meta(description='a list of names, such as ["conv1"]')] | None = field(
        default=None, kw_only=True
    )
    weights_of: Name | None = field(default=None, kw_only=True)  # a layer whose arrays it uses, in place of its own

    default_name: ClassVar[str] = ""  # numbered to name a layer; the type serves where this is empty
    takes_several: ClassVar[bool] = False  # two inputs or more; `declare` then gets a shape for each
    trainable: ClassVar[bool] = True  # false if it only runs inference
    output_range: ClassVar[OutputRange] = "any"  # targets are scaled so that the layer can reach them

    on_padding: ClassVar[OnPadding] = "zeros"  # see `network/masks.py`
    sees_unscaled: ClassVar[bool] = False  # forward also gets `f.unscaled`: its input before any scaling of it

    # Traits: promises about the passes, by which a network is fused and rewritten. See `__init_subclass__`.
    elementwise: ClassVar[bool] = False  # one function of each value alone, so that a table can stand for it
    keeps_scale: ClassVar[bool] = False  # a factor above 0 on an input channel is that factor on its output channel
    moves_values: ClassVar[bool] = False  # it gives each value of its input once, unchanged
    training_only: ClassVar[bool] = False  # in inference, y = x
    scales_channels: ClassVar[bool] = False  # in inference, it is what `scale_and_offset` gives
    foldable: ClassVar[bool] = False  # its weights and bias can take over a factor on any input or output channel
    fuses: ClassVar[tuple[str, ...]] = ()  # the types that it applies through `f.epilogue` if they follow, in order
    may_tile: ClassVar[bool] = False  # in training, its sums may be rounded as Winograd's transforms round them

    _if_assigned = "a layer never changes. Annotate its settings in the class, and declare the arrays that it keeps"

    @staticmethod
    def _if_unknown() -> str:
        how = either(python="import its module", shell=f"give {option('modules', 'MODULE')}")
        return f"docs/reference/layers.md lists timlet's types. For one of your own, define its class first: {how}"

    def __init_subclass__(cls, type: str = "") -> None:
        """A subclass of a finished layer may compute something else, so it has only the traits that it states."""
        if any(getattr(base, "type", "") for base in cls.__bases__):
            for trait in _TRAITS - vars(cls).keys():
                setattr(cls, trait, getattr(Layer, trait))
        super().__init_subclass__(type)

    def __post_init__(self) -> None:
        if isinstance(self.inputs, str):
            object.__setattr__(self, "inputs", (self.inputs,))
        super().__post_init__()

    @property
    def input_dtype(self) -> DTypeLike:
        return np.float32

    @property
    def is_straight_through(self) -> bool:
        """Whether backward stands in for a derivative that is zero almost everywhere."""
        return False

    def declare(self, x: Shape) -> Spec:
        raise NotImplementedError(f"{type(self).__name__} has no declare method")

    def forward(self, f: Frame) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def backward(self, f: Frame) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no backward method")

    def scale_and_offset(self, arrays: Mapping[str, NDArray[Any]]) -> tuple[ArrayLike, ArrayLike]:
        """Of a layer that `scales_channels` and has these arrays: each a number, or one for each channel."""
        raise NotImplementedError(f"{type(self).__name__} has no scale_and_offset method")

    def written_out(self, x: Shape) -> Self:
        """The same layer with every shorthand replaced by what it means for this (first) input, as level 1 has it."""
        return self


class CostLayer(Layer):
    """A head that trains: its loss counts `weight` times. It keeps a `label` and a `cost` for each sample."""

    weight: Rate = field(default=1.0, kw_only=True)

    on_padding = "ignores"  # see `network/padded_costs.py`
    _never_called: ClassVar[Mapping[str, str]] = dict.fromkeys(("cost", "gradient"), _OWN_COST)

    def __init_subclass__(cls, type: str = "") -> None:
        if not cls.__module__.startswith("timlet.") and not is_recorded(cls.score):
            raise TimletError(f"{cls.__name__} could not add up its cost: {_OWN_COST}")
        super().__init_subclass__(type)

    @property
    def weighs_labels(self) -> bool:
        """Whether a batch's mean cost is over its labels' weights, and not over its samples."""
        return False

    def target_for(self, x: Shape) -> Target:
        """The kind of label that it trains against, for an input of this shape."""
        raise NotImplementedError(f"{type(self).__name__} has no target_for method")

    def total_weight(self, labels: NDArray[Any], class_weights: NDArray[np.float32]) -> float:
        """What the sum of these samples' costs is divided by, to give their mean."""
        return len(labels)

    def table(self) -> dict[str, Any]:
        return {key: value for key, value in super().table().items() if (key, value) != ("weight", 1.0)}

    def score(self, f: Frame) -> None:
        """Fill `f.cost` from the labels, and `f.totals` with the batch's sums (see `kernels.totals`)."""
        raise NotImplementedError(f"{type(self).__name__} has no score method")


def check_per_channel(x: Shape, **settings: ArrayLike) -> None:
    for key, values in settings.items():
        if np.size(values) not in (1, x[-1]):
            raise TimletError(f"{key} has {np.size(values)} values, but its input has {x[-1]} channels")
