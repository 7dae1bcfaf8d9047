"""Converters of Keras layers: each turns one `Call` into tensor operations. `layers.py` has their table."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, windows
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.building.windows import Sliding


@dataclass(frozen=True)
class Call:
    """One call of a Keras layer.

    `settings` joins the layer's config and the call's keywords. `operands` are its tensors and constants.
    """

    settings: Mapping[str, Any]
    operands: list[Any]
    weights: Mapping[str, Array]
    version: int

    @property
    def x(self) -> Tensor:
        return self.operands[0]

    def __getitem__(self, key: str) -> Any:
        return self.settings[key]

    def first_of(self, *keys: str, default: Any = None) -> Any:
        """A setting whose name depends on the version."""
        return next((self.settings[key] for key in keys if self.settings.get(key) is not None), default)

    def axes(self, default: Any = -1) -> list[int]:
        given = self.first_of("axis", default=default)
        axes = [self.x.axis(axis) for axis in (given if isinstance(given, list) else [given])]
        if 0 in axes:
            raise TimletError("it works across the samples of a batch")
        return axes


@dataclass(frozen=True)
class Converter:
    """An entry of the table of layers.

    `only` lists the supported values of settings that have unsupported ones.
    A layer that `augments` does nothing outside training.
    """

    convert: Callable[[Call], Tensor]
    only: Mapping[str, Collection[Any]] = field(default_factory=dict)
    augments: bool = False


# The same functions serve as layers and as operations, whose settings they then read.
ACTIVATIONS: dict[str, Callable[[Call], Tensor]] = {
    "linear": lambda c: c.x,
    "relu": lambda c: _relu(c),
    "relu6": lambda c: operations.clip(c.x, 0, 6),
    "leaky_relu": lambda c: operations.leaky_relu(c.x, c.first_of("negative_slope", "alpha", default=0.2)),
    "elu": lambda c: c.x.each(L.ELU(c.first_of("alpha", default=1.0))),
    "selu": lambda c: operations.selu(c.x),
    "gelu": lambda c: c.x.each(L.GELU(approximate=c.first_of("approximate", default=False))),
    "softplus": lambda c: c.x.each(L.Softplus()),
    "mish": lambda c: c.x.each(L.Mish()),
    "sigmoid": lambda c: c.x.each(L.Sigmoid()),
    "tanh": lambda c: c.x.each(L.Tanh()),
    "hard_tanh": lambda c: operations.clip(c.x, -1, 1),
    "hard_sigmoid": lambda c: operations.hard_sigmoid(c.x, 1 / 6 if c.version >= 3 else 0.2),
    "softmax": lambda c: operations.across(c.x, c.axes(), L.Softmax()),
    "log_softmax": lambda c: operations.across(c.x, c.axes(), L.LogSoftmax()),
    **dict.fromkeys(("silu", "swish"), lambda c: operations.silu(c.x)),
    **dict.fromkeys(("hard_silu", "hard_swish"), lambda c: c.x.each(L.HardSwish())),
}
ACTIVATIONS["softmax_v2"] = ACTIVATIONS["softmax"]  # how Keras 2 saves tf.nn.softmax


def _relu(c: Call) -> Tensor:
    if c.first_of("threshold"):
        raise TimletError(f"its threshold is {c['threshold']}")
    ceiling, slope = c.first_of("max_value", default=inf), c.first_of("negative_slope")
    if slope:
        return operations.clip(operations.leaky_relu(c.x, slope), high=ceiling)
    return operations.clip(c.x, 0, ceiling)


def flatten(c: Call) -> Tensor:
    return _reshaped(c.x.move_axis(1, -1) if c.first_of("data_format") == "channels_first" else c.x, [-1])


def reshape(c: Call) -> Tensor:
    return _reshaped(c.x, c.first_of("target_shape") or c.first_of("newshape", "shape")[1:])


def expand_dims(c: Call) -> Tensor:
    axes = c["axis"] if isinstance(c["axis"], list) else [c["axis"]]
    shape = list(c.x.shape)
    for axis in sorted(axis % (c.x.rank + len(axes)) for axis in axes):
        _refuse_if_batch_moves(axis == 0)
        shape.insert(axis, 1)
    return c.x.reshape(shape)


def squeeze(c: Call) -> Tensor:
    axes = c.axes(default=0)
    return c.x.reshape(extent for axis, extent in enumerate(c.x.shape) if axis not in axes)


def transpose(c: Call) -> Tensor:
    order = [c.x.axis(axis) for axis in c.first_of("axes", "perm", default=range(c.x.rank)[::-1])]
    _refuse_if_batch_moves(order[0] != 0)
    return c.x.transpose(order)


def subscript(c: Call) -> Tensor:
    """x[...] with slices, whole numbers, an ellipsis and None."""
    given = c.operands[1:] or [c.first_of("key", "slice_spec")]
    keys = list(given[0]) if len(given) == 1 and isinstance(given[0], list) else given
    if not all(map(_is_constant_index, keys)):
        raise TimletError("it indexes by a list or a computed value")
    place = keys.index(...) if ... in keys else len(keys)
    keys[place : place + 1] = [slice(None)] * (c.x.rank - sum(key not in (None, ...) for key in keys))
    if keys[0] not in (slice(None), slice(0, None)):
        raise TimletError("it indexes the batch's axis")
    x, shape, axes = c.x, [1], iter(range(1, c.x.rank))
    for key in keys[1:]:
        if key is None:
            shape.append(1)
            continue
        axis = next(axes)
        kept = range(x.shape[axis])[key]
        if isinstance(kept, range):
            shape.append(len(kept))
        x = operations.part(x, axis, kept if isinstance(kept, range) else range(kept, kept + 1))
    return x.reshape(shape)


def _is_constant_index(key: object) -> bool:
    if isinstance(key, slice):
        return all(isinstance(end, int | None) for end in (key.start, key.stop, key.step))
    return key is None or key is ... or type(key) is int


def _refuse_if_batch_moves(moves: bool) -> None:
    if moves:
        raise TimletError("it moves the batch's axis")


def _reshaped(x: Tensor, shape: list[int]) -> Tensor:
    """A layer of its own where that moves nothing, so that its name is kept."""
    y = x.reshape([1, *shape])
    return y.settled() if y.in_order else y


def in_any_format(convert: Callable[[Call], Tensor]) -> Callable[[Call], Tensor]:
    @functools.wraps(convert)
    def converted(c: Call) -> Tensor:
        if c.first_of("data_format") != "channels_first":
            return convert(c)
        return convert(replace(c, operands=[c.x.move_axis(1, -1)])).move_axis(-1, 1)

    return converted


@in_any_format
def convolution(c: Call) -> Tensor:
    groups = c.first_of("groups", default=1)
    return windows.convolve(c.x, c.weights["kernel"], c.weights.get("bias"), _sliding(c, "kernel_size"), groups)


@in_any_format
def depthwise(c: Call) -> Tensor:
    return windows.convolve_depthwise(c.x, c.weights["kernel"], c.weights.get("bias"), _sliding(c, "kernel_size"))


@in_any_format
def separable(c: Call) -> Tensor:
    spread = windows.convolve_depthwise(c.x, c.weights["depthwise_kernel"], None, _sliding(c, "kernel_size"))
    return windows.convolve(spread, c.weights["pointwise_kernel"], c.weights.get("bias"), Sliding([1], [1], [(0, 0)]))


@in_any_format
def transposed(c: Call) -> Tensor:
    sliding = _sliding(c, "kernel_size")
    cuts = []
    for reach, stride in zip(sliding.reach(), sliding.stride, strict=True):
        total = reach - stride if c["padding"] == "same" else min(reach - stride, 0)
        cuts.append((max(total, 0) // 2, total - max(total, 0) // 2))
    weights = c.weights["kernel"].swapaxes(-1, -2)
    return windows.convolve_transposed(c.x, weights, c.weights.get("bias"), replace(sliding, pads=cuts))


def pool(kind: type[L.MaxPool | L.AvgPool]) -> Callable[[Call], Tensor]:
    return in_any_format(lambda c: windows.pool(c.x, kind, _sliding(c, "pool_size")))


def global_pool(layer: L.Layer) -> Callable[[Call], Tensor]:
    return in_any_format(lambda c: operations.reduce(c.x, layer, range(1, c.x.rank - 1), bool(c.first_of("keepdims"))))


def border(key: str, sign: int) -> Callable[[Call], Tensor]:
    return in_any_format(lambda c: windows.pad(c.x, [(0, 0), *(sign * np.reshape(c[key], (-1, 2))).tolist(), (0, 0)]))


@in_any_format
def upsampling(c: Call) -> Tensor:
    factors = _for_each_axis(c, c["size"])
    if c.first_of("interpolation") == "bilinear":
        return windows.resize(c.x, [extent * factor for extent, factor in zip(c.x.shape[1:], factors, strict=False)])
    return windows.upsample(c.x, factors)


@in_any_format
def resizing(c: Call) -> Tensor:
    if c.x.shape[1:-1] == (size := (c["height"], c["width"])):
        return c.x
    if c["interpolation"] != "bilinear" or any(
        map(c.first_of, ("antialias", "crop_to_aspect_ratio", "pad_to_aspect_ratio"))
    ):
        raise TimletError(f"its input is not {c['height']}x{c['width']} already, and it is not plainly bilinear")
    return windows.resize(c.x, size)


def _sliding(c: Call, size_key: str) -> Sliding:
    size = _for_each_axis(c, c[size_key])
    stride = _for_each_axis(c, c.first_of("strides", default=size))
    sliding = Sliding(size, stride, "same", _for_each_axis(c, c.first_of("dilation_rate", default=1)))
    if c["padding"] == "same":
        return sliding
    return replace(sliding, pads=[({"valid": 0, "causal": reach - 1}[c["padding"]], 0) for reach in sliding.reach()])


def _for_each_axis(c: Call, value: Any) -> list[int]:
    return value if isinstance(value, list) else [value] * (c.x.rank - 2)
