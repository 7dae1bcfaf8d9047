"""Converters of ONNX operators that slide no window: each turns one `Call` into tensor operations."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, windows
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.batch_axis import ACROSS_SAMPLES, FIRST, BatchAxis
from timlet.interop.onnx.constants import Constant, PerBatch
from timlet.network.graph import MAX_LAYERS
from timlet.support.arrays import shortest

_FAR = 2**31 - 1  # an end that means "all"


@dataclass(frozen=True)
class Call:
    """One node, with its inputs.

    `attributes` has the defaults of the file's opset filled in. `batches` are the batch sizes to work for.
    """

    inputs: Sequence[Tensor | Constant | None]
    attributes: Mapping[str, Any]
    opset: int
    batches: Sequence[int]
    outputs: int
    batch: BatchAxis = FIRST  # of its tensors
    used: Collection[int] = (0,)  # the places of the outputs that something reads

    @property
    def x(self) -> Tensor:
        if not isinstance(x := self.inputs[0], Tensor):
            raise TimletError("its first input is a constant")
        return x

    def __getitem__(self, key: str) -> Any:
        return self.attributes[key]

    def get(self, key: str, position: int | None = None, default: Any = None) -> Any:
        """An attribute, which later opsets take as the input at `position`."""
        values = None if position is None else self.optional(position)
        return self.attributes.get(key, default) if values is None else values.tolist()

    def optional(self, position: int) -> Array | None:
        value = self.inputs[position] if position < len(self.inputs) else None
        if isinstance(value, Tensor):
            raise TimletError(f"its input {position + 1} is computed from the samples")
        if isinstance(value, PerBatch):
            raise TimletError(f"its input {position + 1} depends on the batch size")
        return value.astype(np.float32) if value is not None and value.dtype == np.float16 else value

    def constant(self, position: int) -> Array:
        if (values := self.optional(position)) is None:
            raise TimletError(f"its input {position + 1} is missing")
        return values

    def for_each_batch(self, position: int) -> list[tuple[int, list[int]]]:
        value = self.inputs[position]
        values = value.values if isinstance(value, PerBatch) else [self.constant(position)] * len(self.batches)
        return [(batch, array.tolist()) for batch, array in zip(self.batches, values, strict=True)]

    def operands(self) -> list[Any]:
        """The inputs of an operator that broadcasts, all with the same number of axes."""
        values = [v if isinstance(v, Tensor) else self.constant(place) for place, v in enumerate(self.inputs)]
        rank, result = max(len(value.shape) for value in values), []
        for place, value in enumerate(values):
            missing = rank - len(value.shape)
            before = self["axis"] if place and self.get("broadcast") and "axis" in self.attributes else missing
            shape = (1,) * before + value.shape + (1,) * (missing - before)
            if before if isinstance(value, Tensor) else rank and shape[self.batch.axis] > 1:
                self.within_samples([self.batch.axis])
            result.append(value.reshape(shape))
        return result

    def within_samples(self, axes: Iterable[int]) -> None:
        if self.batch.axis in axes and max(self.batches) > 1:
            raise TimletError(ACROSS_SAMPLES)

    def axes(self, axes: Iterable[int]) -> list[int]:
        """Counted from 0. The batch's is among them only if the model takes one sample at a time."""
        axes = [self.x.axis(axis) for axis in axes]
        self.within_samples(axes)
        return axes

    def scalar(self, key: str, position: int, default: float) -> float:
        return float(np.asarray(self.get(key, position, default)).item())


@dataclass(frozen=True)
class Operator:
    """An entry of the table of operators.

    `only` lists the supported values of attributes that have unsupported ones.
    `takes` is what its tensors may hold: "reals", the "integers" of a model's input, or a comparison's "flags".
    `batch_after` gives where its output's samples lie, or each output's. Without it, they must be first in its inputs.
    """

    convert: Callable[[Call], Tensor | list[Tensor]]
    only: Mapping[str, Collection[Any]] = field(default_factory=dict)
    takes: Collection[str] = ("reals",)
    gives: str | None = None  # by default, what it took
    batch_after: Callable[[Call], BatchAxis | list[BatchAxis]] | None = None
    has_several_outputs: bool = False


def stays(c: Call) -> BatchAxis:
    return c.batch


def gemm(c: Call) -> Tensor:
    c.axes([-2, -1] if c["transA"] and c.x.rank > 1 else [-1])
    x = c.x.move_axis(-1, -2) if c["transA"] and c.x.rank > 1 else c.x
    weights = c.constant(1).T if c["transB"] else c.constant(1)
    weights = weights if c["alpha"] == 1 else weights * c["alpha"]
    if (bias := c.optional(2)) is None or not c["beta"]:
        return operations.dense(x, weights)
    if np.prod(bias.shape[:-1]) == 1:
        return operations.dense(x, weights, np.broadcast_to(bias.ravel() * c["beta"], weights.shape[-1]))
    c.within_samples([0] if bias.ndim == x.rank and len(bias) > 1 else [])
    return operations.rescale(operations.dense(x, weights), offset=bias * c["beta"])


def matmul(c: Call) -> Tensor:
    c.axes([-1])
    if (weights := c.constant(1)).ndim == 1:
        return operations.dense(c.x, weights[:, None]).reshape(c.x.shape[:-1])
    return operations.dense(c.x, weights)


def batch_norm(c: Call) -> Tensor:
    arrays = {slot: c.constant(place) for place, slot in enumerate(("gamma", "beta", "mean", "variance"), start=1)}
    return operations.batch_norm(c.x, 1, arrays, shortest(c["momentum"]), shortest(c["epsilon"]))


def layer_norm(c: Call) -> Tensor:
    axes = c.axes(range(c.x.axis(c["axis"]), c.x.rank))
    return operations.layer_norm(c.x, axes, c.constant(1), c.optional(2), shortest(c["epsilon"]))


def lrn(c: Call) -> Tensor:
    layer = L.LRN(c["size"], shortest(c["alpha"]), shortest(c["beta"]), shortest(c["bias"]))
    return c.x.along(1, layer)


def softmax(layer: L.Layer) -> Operator:
    """Before opset 13, it spans every axis from `axis` on."""
    return Operator(
        lambda c: operations.across(
            c.x, c.axes([c["axis"]] if c.opset >= 13 else range(c.x.axis(c["axis"]), c.x.rank)), layer
        ),
        batch_after=stays,
    )


def reduction(layer: L.Layer) -> Operator:
    def convert(c: Call) -> Tensor:
        if not c.get("axes", 1) and c.get("noop_with_empty_axes"):
            return c.x
        return operations.reduce(c.x, layer, c.axes(c.get("axes", 1) or range(c.x.rank)), bool(c["keepdims"]))

    return Operator(
        convert, batch_after=lambda c: c.batch.without([] if c["keepdims"] else c.axes(c.get("axes", 1, [])))
    )


def reduce_sum(c: Call) -> Tensor:
    mean = reduction(L.GlobalAvgPool()).convert(c)
    assert isinstance(mean, Tensor)
    return operations.rescale(mean, np.prod(c.x.shape) / np.prod(mean.shape))


def arithmetic(operator: str) -> Operator:
    return Operator(lambda c: operations.arithmetic(operator, *c.operands()), batch_after=stays)


def total(c: Call) -> Tensor:
    operands = c.operands()
    tensors = operations.add([x for x in operands if isinstance(x, Tensor)])
    return operations.rescale(tensors, offset=sum(x for x in operands if not isinstance(x, Tensor)))


def limit(side: str) -> Operator:
    def convert(c: Call) -> Tensor:
        x, *bounds = sorted(c.operands(), key=lambda operand: not isinstance(operand, Tensor))
        for bound in bounds:
            if isinstance(bound, Tensor) or bound.size > 1:
                raise TimletError("it compares with more than one number")
            x = operations.clip(x, **{side: bound.item()})
        return x

    return Operator(convert)


def prelu(c: Call) -> Tensor:
    slope = c.constant(1)
    if c.opset < 7 and slope.ndim == 1:  # one for each channel, before operators broadcast
        return operations.learned_relu(c.x, slope.reshape(-1, *[1] * (c.x.rank - 2)))
    return operations.learned_relu(*c.operands())


def dropout(c: Call) -> Tensor:
    if c.get("training_mode", 2) and c.scalar("ratio", 1, 0.5):
        raise TimletError("it drops values even outside training")
    return operations.dropout(c.x, shortest(c.scalar("ratio", 1, 0.5)))


def greater(c: Call) -> Tensor:
    """Flags are held as +1 and -1."""
    x, threshold = c.operands()
    varying = [axis for axis, extent in enumerate(threshold.shape) if extent > 1]
    if isinstance(threshold, Tensor) or len(varying) > 1:
        raise TimletError("it compares with more than a constant for each channel")
    if varying:
        return x.along(varying[0], L.Binarize(tuple(threshold.ravel().tolist())))
    return x.each(L.Binarize(threshold.item()))


def where(c: Call) -> Tensor:
    flags, yes, no = c.operands()
    if isinstance(yes, Tensor) or isinstance(no, Tensor) or not np.isin([*yes.flat, *no.flat], (-1, 0, 1)).all():
        raise TimletError("it chooses between values other than -1, 0 and 1")
    return operations.rescale(flags, (yes - no) / 2, (yes + no) / 2)


def each(layer: Callable[[Call], L.Layer]) -> Operator:
    return Operator(lambda c: c.x.each(layer(c)), batch_after=stays)


def reshape(c: Call) -> Tensor:
    return c.x.reshape(reshaping(c)[0])


def reshaping(c: Call) -> tuple[tuple[int, ...], BatchAxis]:
    """The shape that one sample gets, and where the samples then lie."""
    x, shapes = c.x, set()
    for batch, target in c.for_each_batch(1) if c.opset >= 5 else [(batch, c["shape"]) for batch in c.batches]:
        if len(c.batches) > 1 and prod(target) == prod(x.shape) and min(target) > 0:
            batch = 1  # the batch size is declared free, but this node only works for one sample
        whole = c.batch.whole(x.shape, batch)
        target = [whole[axis] if n == 0 and not c.get("allowzero") else n for axis, n in enumerate(target)]
        target = [prod(whole) // (abs(prod(target)) or 1) if n == -1 else n for n in target]
        after = c.batch.reshaped(x.shape, target, batch) if batch > 1 else FIRST
        shapes.add((tuple(n // batch if axis == after.axis else n for axis, n in enumerate(target)), after))
    if len(shapes) > 1:
        raise TimletError("the shape of a sample depends on the batch size")
    return shapes.pop()


def flatten(c: Call) -> Tensor:
    axis = c["axis"] + c.x.rank if c["axis"] < 0 else c["axis"]
    c.within_samples([axis])
    return c.x.reshape((prod(c.x.shape[:axis]), prod(c.x.shape[axis:])))


def squeeze(c: Call) -> Tensor:
    axes = squeezed_axes(c)
    return c.x.reshape(extent for axis, extent in enumerate(c.x.shape) if axis not in axes)


def squeezed_axes(c: Call) -> list[int]:
    whole = c.batch.whole(c.x.shape, max(c.batches))
    return c.axes(c.get("axes", 1) or [axis for axis, extent in enumerate(whole) if extent == 1])


def unsqueeze(c: Call) -> Tensor:
    return c.x.reshape(1 if axis is None else c.x.shape[axis] for axis in unsqueezed_axes(c))


def unsqueezed_axes(c: Call) -> list[int | None]:
    """For each axis of the output, the input's, or None for a new one."""
    given = c.get("axes", 1)
    given = given if isinstance(given, list) else [given]
    axes: list[int | None] = list(range(c.x.rank))
    for axis in sorted(axis % (c.x.rank + len(given)) for axis in given):
        axes.insert(axis, None)
    return axes


def transpose(c: Call) -> Tensor:
    return c.x.transpose(transposed_axes(c))


def transposed_axes(c: Call) -> list[int]:
    return c.get("perm") or list(range(c.x.rank))[::-1]


def among(axes: Callable[[Call], Sequence[int | None]]) -> Callable[[Call], BatchAxis]:
    """For an operator whose output has these of its input's axes."""
    return lambda c: c.batch._replace(axis=axes(c).index(c.batch.axis))


def concat(c: Call) -> Tensor:
    tensors = [x for x in c.inputs if isinstance(x, Tensor)]
    if len(tensors) < len(c.inputs):
        raise TimletError("it joins a constant to the samples")
    return operations.concat(tensors, c.axes([c.get("axis", default=1)])[0])


def slice_(c: Call) -> Tensor:
    x, starts = c.x, c.get("starts", 1)
    axes, steps = c.get("axes", 3) or range(len(starts)), c.get("steps", 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, c.get("ends", 2), steps, strict=True):
        if x.axis(axis) or start or step != 1 or end < _FAR:  # or else it is the whole batch, whatever its size
            x = operations.part(x, c.axes([axis])[0], range(x.shape[axis])[start:end:step])
    return x


def split(c: Call) -> list[Tensor]:
    (axis,) = c.axes([c.get("axis", default=0)])
    whole = range(c.x.shape[axis])
    sizes = c.get("split", 1) or [-(-len(whole) // c.outputs)] * c.outputs
    return [operations.part(c.x, axis, whole[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]


def gather(c: Call) -> Tensor:
    (axis,), index = c.axes([c["axis"]]), c.constant(1)
    if index.size > MAX_LAYERS:
        raise TimletError(f"it takes more than {MAX_LAYERS:,} indices")
    places = np.array([range(c.x.shape[axis])[place] for place in index.flat])
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    parts = [operations.part(c.x, axis, range(int(run[0]), int(run[-1]) + 1)) for run in runs]
    return operations.concat(parts, axis).reshape((*c.x.shape[:axis], *index.shape, *c.x.shape[axis + 1 :]))


def batch_after_gather(c: Call) -> BatchAxis:
    return c.batch._replace(axis=c.batch.axis + (c.x.axis(c["axis"]) < c.batch.axis) * (c.constant(1).ndim - 1))


def expand(c: Call) -> Tensor:
    """Of rows and columns alone, as for a gate with one value for each channel."""
    shapes = set()
    for batch, target in c.for_each_batch(1):
        whole = (batch * c.x.shape[0], *c.x.shape[1:])
        shape = np.broadcast_shapes(whole, target)
        if len(shape) != len(whole) or shape[:2] != whole[:2]:
            raise TimletError("it repeats more than rows and columns")
        shapes.add(shape[2:])
    if len(shapes) > 1:
        raise TimletError("the shape of a sample depends on the batch size")
    repeats = [wanted // extent for wanted, extent in zip(shapes.pop(), c.x.shape[2:], strict=True)]
    return windows.upsample(c.x.move_axis(1, -1), repeats or [1]).move_axis(-1, 1)


def depth_to_space(c: Call) -> Tensor:
    (n, _, height, width), block = c.x.shape, c["blocksize"]
    if c.get("mode") == "CRD":
        moved = c.x.reshape((n, -1, block, block, height, width)).transpose((0, 1, 4, 2, 5, 3))
    else:
        moved = c.x.reshape((n, block, block, -1, height, width)).transpose((0, 3, 4, 1, 5, 2))
    return moved.reshape((n, -1, height * block, width * block))


def space_to_depth(c: Call) -> Tensor:
    (n, channels, height, width), block = c.x.shape, c["blocksize"]
    split = c.x.reshape((n, channels, height // block, block, width // block, block))
    order = (0, 1, 3, 5, 2, 4) if c.get("mode") == "CRD" else (0, 3, 5, 1, 2, 4)
    return split.transpose(order).reshape((n, -1, height // block, width // block))
