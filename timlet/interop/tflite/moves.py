"""The operators that only move values. Each becomes float layers, to which `reading` gives their int8 form."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations, windows
from timlet.interop.building.tensor import Tensor
from timlet.interop.tflite.call import Call, Converter, Value
from timlet.interop.tflite.converters import reduce


def _reshape(call: Call) -> Value:
    """The output's shape in the file says it all."""
    if (value := call.values[0]) is None:
        raise TimletError("its input is missing")
    return value.reshape(call.output.shape)


def _join(call: Call) -> Value:
    """PACK joins along a new axis."""
    axis, values = call["Axis"], call.values
    is_new = call.operator.kind == "PACK"
    if not any(isinstance(value, Tensor) for value in values):
        return (np.stack if is_new else np.concatenate)([call.constant(i) for i in range(len(values))], axis)
    if call.activation != "none":
        raise TimletError("it has a fused activation")
    parts, axis = [call.tensor(index) for index in range(len(values))], axis % len(call.output.shape)
    return operations.concat([x.reshape((*x.shape[:axis], 1, *x.shape[axis:])) if is_new else x for x in parts], axis)


def _pad(call: Call) -> Tensor:
    amounts = call.integers(1)
    if min(amounts) < 0 or (call.operator.kind == "PADV2" and call.real(2).any()):
        raise TimletError("it pads with something other than zeros")
    return windows.pad(call.x, list(zip(amounts[::2], amounts[1::2], strict=True)))


def _cut(call: Call, cuts: Sequence[slice]) -> Value:
    if isinstance(values := call.values[0], np.ndarray):
        return values[tuple(cuts)].reshape(call.output.shape)
    x = call.x
    for axis, cut in enumerate(cuts):
        x = operations.part(x, axis, range(x.shape[axis])[cut])
    return x.reshape(call.output.shape)


def _slice(call: Call) -> Value:
    pairs = zip(call.integers(1), call.integers(2), strict=True)
    return _cut(call, [slice(start, None if size < 0 else start + size) for start, size in pairs])


def _strided_slice(call: Call) -> Value:
    if call["EllipsisMask"] or call["NewAxisMask"] or call["Offset"]:
        raise TimletError("it has an ellipsis, a new axis or an offset")
    cuts = []
    for axis, (start, stop, step) in enumerate(zip(*map(call.integers, (1, 2, 3)), strict=True)):
        no_start, no_stop, is_one = (call[f"{mask}Mask"] >> axis & 1 for mask in ("Begin", "End", "ShrinkAxis"))
        if is_one:
            start = 0 if no_start else start
            cuts.append(slice(start, start + 1 or None))
        else:
            cuts.append(slice(None if no_start else start, None if no_stop else stop, step))
    return _cut(call, cuts)


def _split(call: Call) -> list[Tensor]:
    kind = call.operator.kind
    x = call.tensor(1 if kind == "SPLIT" else 0)
    axis = x.axis(call["Axis"] if kind == "UNPACK" else call.integers(0 if kind == "SPLIT" else 2)[0])
    parts, start = [], 0
    for output in call.operator.outputs:
        stop = start + (1 if kind == "UNPACK" else output.shape[axis])
        parts.append(operations.part(x, axis, range(x.shape[axis])[start:stop]).reshape(output.shape))
        start = stop
    return parts


def _resize(call: Call) -> Tensor:
    factors, rests = np.divmod(call.integers(1), call.x.shape[1:3])
    if rests.any() or factors.min() < 1 or call.operator.options.get("AlignCorners"):
        raise TimletError("it doesn't repeat each pixel a whole number of times")
    return windows.upsample(call.x, factors.tolist())


def _swap_depth_and_space(call: Call) -> Tensor:
    (one, height, width, _), size = call.x.shape, call["BlockSize"]
    is_to_space = call.operator.kind == "DEPTH_TO_SPACE"
    blocks = (height, width, size, size) if is_to_space else (height // size, size, width // size, size)
    return call.x.reshape((one, *blocks, -1)).transpose([0, 1, 3, 2, 4, 5]).reshape(call.output.shape)


MOVES: dict[str, Converter] = {
    **dict.fromkeys(["RESHAPE", "SQUEEZE", "EXPAND_DIMS"], _reshape),
    **dict.fromkeys(["CONCATENATION", "PACK"], _join),
    **dict.fromkeys(["PAD", "PADV2"], _pad),
    **dict.fromkeys(["SPLIT", "SPLIT_V", "UNPACK"], _split),
    **dict.fromkeys(["DEPTH_TO_SPACE", "SPACE_TO_DEPTH"], _swap_depth_and_space),
    "SHAPE": lambda call: np.array(call.stored(0).shape, np.int32),
    "SLICE": _slice,
    "STRIDED_SLICE": _strided_slice,
    "TRANSPOSE": lambda call: call.x.transpose([call.x.axis(axis) for axis in call.integers(1)]),
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "REDUCE_MAX": partial(reduce, L.GlobalMaxPool()),
}
