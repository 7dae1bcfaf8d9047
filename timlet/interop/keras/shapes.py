"""Keras's layers and operations that only rearrange or select values."""

from timlet.errors import TimletError
from timlet.interop.building import joins
from timlet.interop.building.tensor import Tensor
from timlet.interop.keras.call import Call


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
        x = joins.part(x, axis, kept if isinstance(kept, range) else range(kept, kept + 1))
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
