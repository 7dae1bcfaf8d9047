"""ONNX operators that only rearrange or select values."""

from itertools import accumulate, pairwise
from math import prod

import numpy as np

from timlet.errors import TimletError
from timlet.interop.building import joins, windows
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.call import Call
from timlet.network.graph import MAX_LAYERS

_FAR = 2**31 - 1  # an end that means "all"


def reshape(c: Call) -> Tensor:
    x, shapes = c.x, set()
    for batch, target in c.for_each_batch(1) if c.opset >= 5 else [(batch, c["shape"]) for batch in c.batches]:
        if len(c.batches) > 1 and prod(target) == prod(x.shape) and min(target) > 0:
            batch = 1  # the batch size is declared free, but this node only works for one sample
        whole = (batch * x.shape[0], *x.shape[1:]) if x.shape else ()
        target = [whole[axis] if n == 0 and not c.get("allowzero") else n for axis, n in enumerate(target)]
        target = [prod(whole) // (abs(prod(target)) or 1) if n == -1 else n for n in target]
        if batch > 1:
            c.within_samples([0] if not target or target[0] % batch else [])
            target[0] //= batch
        shapes.add(tuple(target))
    if len(shapes) > 1:
        raise TimletError("the shape of a sample depends on the batch size")
    return x.reshape(shapes.pop())


def flatten(c: Call) -> Tensor:
    axis = c["axis"] + c.x.rank if c["axis"] < 0 else c["axis"]
    c.within_samples([axis])
    return c.x.reshape((prod(c.x.shape[:axis]), prod(c.x.shape[axis:])))


def squeeze(c: Call) -> Tensor:
    ones = [axis for axis, extent in enumerate(c.x.shape) if extent == 1 and (axis or max(c.batches) == 1)]
    axes = c.axes(c.get("axes", 1) or ones)
    return c.x.reshape(extent for axis, extent in enumerate(c.x.shape) if axis not in axes)


def unsqueeze(c: Call) -> Tensor:
    shape, given = list(c.x.shape), c.get("axes", 1)
    given = given if isinstance(given, list) else [given]
    axes = sorted(axis % (len(shape) + len(given)) for axis in given)
    c.within_samples(axes)
    for axis in axes:
        shape.insert(axis, 1)
    return c.x.reshape(shape)


def transpose(c: Call) -> Tensor:
    order = c.get("perm") or list(range(c.x.rank))[::-1]
    c.within_samples([0] if order[0] else [])
    return c.x.transpose(order)


def concat(c: Call) -> Tensor:
    tensors = [x for x in c.inputs if isinstance(x, Tensor)]
    if len(tensors) < len(c.inputs):
        raise TimletError("it joins a constant to the samples")
    return joins.concat(tensors, c.axes([c.get("axis", default=1)])[0])


def slice_(c: Call) -> Tensor:
    x, starts = c.x, c.get("starts", 1)
    axes, steps = c.get("axes", 3) or range(len(starts)), c.get("steps", 4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, c.get("ends", 2), steps, strict=True):
        if x.axis(axis) or start or step != 1 or end < _FAR:  # or else it is the whole batch, whatever its size
            x = joins.part(x, c.axes([axis])[0], range(x.shape[axis])[start:end:step])
    return x


def split(c: Call) -> list[Tensor]:
    (axis,) = c.axes([c.get("axis", default=0)])
    whole = range(c.x.shape[axis])
    sizes = c.get("split", 1) or [-(-len(whole) // c.outputs)] * c.outputs
    return [joins.part(c.x, axis, whole[start:end]) for start, end in pairwise([0, *accumulate(sizes)])]


def gather(c: Call) -> Tensor:
    (axis,), index = c.axes([c["axis"]]), c.constant(1)
    if index.size > MAX_LAYERS:
        raise TimletError(f"it takes more than {MAX_LAYERS:,} indices")
    places = np.array([range(c.x.shape[axis])[place] for place in index.flat])
    runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
    parts = [joins.part(c.x, axis, range(int(run[0]), int(run[-1]) + 1)) for run in runs]
    return joins.concat(parts, axis).reshape((*c.x.shape[:axis], *index.shape, *c.x.shape[axis + 1 :]))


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
