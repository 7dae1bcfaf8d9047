"""ONNX operators over rows and columns. ONNX has the channels first."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import windows
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.building.windows import Sliding
from timlet.interop.onnx.converters import Call

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda place: np.ceil(place - 0.5),
    "round_prefer_ceil": lambda place: np.floor(place + 0.5),
}


def convolution(c: Call) -> Tensor:
    weights = np.moveaxis(c.constant(1), (0, 1), (-1, -2))
    y = windows.convolve(c.x.move_axis(1, -1), weights, c.optional(2), _sliding(c, weights.shape[:-2]), c["group"])
    return y.move_axis(-1, 1)


def transposed(c: Call) -> Tensor:
    weights = np.moveaxis(c.constant(1), (0, 1), (-2, -1))
    sliding, cuts = _sliding(c, weights.shape[:-2]), []
    for axis, extra in enumerate(c.get("output_padding") or [0] * len(sliding.size)):
        extent, stride = c.x.shape[axis + 2], sliding.stride[axis]
        before, after = _pads(c, len(sliding.size))[axis]
        if c.get("output_shape") or c["auto_pad"].startswith("SAME"):
            wanted = c["output_shape"][axis - len(sliding.size)] if c.get("output_shape") else extent * stride
            total = stride * (extent - 1) + extra + sliding.reach()[axis] - wanted
            before = max(total // 2 if c["auto_pad"] == "SAME_UPPER" else total - total // 2, 0)
            after = total - before
        cuts.append((before, after - extra))
    y = windows.convolve_transposed(c.x.move_axis(1, -1), weights, c.optional(2), replace(sliding, pads=cuts))
    return y.move_axis(-1, 1)


def pool(c: Call, kind: type[L.MaxPool | L.AvgPool], **keys: bool) -> Tensor:
    ceil_mode = bool(c.get("ceil_mode")) and c["auto_pad"] == "NOTSET"
    y = windows.pool(c.x.move_axis(1, -1), kind, _sliding(c, c["kernel_shape"]), ceil_mode=ceil_mode, **keys)
    return y.move_axis(-1, 1)


def pad(c: Call) -> Tensor:
    given = c.get("pads", 1) or c["paddings"]
    axes = [c.x.axis(axis) for axis in c.get("axes", 3) or range(c.x.rank)]
    amounts = dict(zip(axes, zip(given[: len(axes)], given[len(axes) :], strict=True), strict=True))
    pads = [amounts.get(axis, (0, 0)) for axis in range(c.x.rank)]
    c.within_samples(axis for axis in axes if any(amounts[axis]))
    if not np.isfinite(value := c.scalar("value", 2, 0.0)):
        raise TimletError(f"it pads with {value}")
    if c.x.rank < 3 or not _has_channels_first(c.x, [any(pair) for pair in pads]):
        return windows.pad(c.x, pads, value)
    return windows.pad(c.x.move_axis(1, -1), [pads[0], *pads[2:], pads[1]], value).move_axis(-1, 1)


def resize(c: Call) -> Tensor:
    """Only where a layer takes the same values as the specification's own formula does."""
    x, axes = c.x, [c.x.axis(axis) for axis in c.get("axes") or range(c.x.rank)]
    if c.opset >= 11 and len(c.inputs) > 3 and c.inputs[3] is not None:
        batch, sizes = c.for_each_batch(3)[0]
        scales = [size / (x.shape[axis] * (1 if axis else batch)) for axis, size in zip(axes, sizes, strict=True)]
    else:
        scales = c.get("scales", 2 if c.opset >= 11 else 1) or [1, 1, c["height_scale"], c["width_scale"]]
    by_axis = dict(zip(axes, scales, strict=True))
    if c.get("mode") == "linear":
        return _interpolated(c, [by_axis.get(axis, 1) for axis in range(x.rank)])
    factors = [int(by_axis.get(axis, 1)) for axis in range(x.rank)]
    for axis, scale in by_axis.items():
        if scale != factors[axis] or not 1 <= scale <= 4096:
            raise TimletError(f"it scales by {scale:g}, not by a whole number")
    is_first = _has_channels_first(x, [factor > 1 for factor in factors])
    if factors[0] > 1 or factors[1 if is_first else -1] > 1:
        raise TimletError("it scales the batch or the channels")
    if is_first:
        y = windows.upsample(x.move_axis(1, -1), factors[2:]).move_axis(-1, 1)
    else:
        y = windows.upsample(x, factors[1:-1])
    for extent, factor in zip(x.shape, factors, strict=True):
        if (_sources(c, extent, factor) != np.arange(extent).repeat(factor)).any():
            raise TimletError(f"{c['coordinate_transformation_mode']} with {c['nearest_mode']} repeats values unevenly")
    return y


def _interpolated(c: Call, scales: Sequence[float]) -> Tensor:
    if c.x.rank not in (3, 4) or not all(0 < scale <= 4096 for scale in scales):
        raise TimletError("it is not of a signal or an image, or scales by more than 4096")
    is_first = _has_channels_first(c.x, [scale != 1 for scale in scales])
    if scales[0] != 1 or scales[1 if is_first else -1] != 1:
        raise TimletError("it scales the batch or the channels")
    x, scales = (c.x.move_axis(1, -1), scales[2:]) if is_first else (c.x, scales[1:-1])
    sizes = [int(extent * scale + 1e-9) for extent, scale in zip(x.shape[1:], scales, strict=False)]
    mode = c.get("coordinate_transformation_mode", default="asymmetric")
    y = windows.resize(x, sizes, align_corners=mode == "align_corners")
    assert isinstance(y.step.layer, L.Resize)
    for extent, size, scale, ours in zip(x.shape[1:], sizes, scales, y.step.layer.places(x.shape[1:]), strict=False):
        if np.abs(_places(c, extent, size, scale).clip(0, extent - 1) - ours).max() > 1e-7 * extent:
            raise TimletError(f"{mode} with a scale of {scale:g} aligns neither the edges nor the corners")
    return y.move_axis(-1, 1) if is_first else y


def _sources(c: Call, extent: int, factor: int) -> Array:
    places = _places(c, extent, extent * factor, factor)
    return np.clip(_ROUNDINGS[c.get("nearest_mode", default="floor")](places), 0, extent - 1)


def _places(c: Call, extent: int, size: int, factor: float) -> Array:
    """Where in the input each position of the output lies."""
    places = np.arange(size, dtype=np.float64)
    match c.get("coordinate_transformation_mode", default="asymmetric"):
        case "asymmetric":
            places /= factor
        case "align_corners":
            places *= (extent - 1) / max(len(places) - 1, 1)
        case "tf_half_pixel_for_nn":
            places = (places + 0.5) / factor
        case "pytorch_half_pixel" if size == 1:
            pass
        case "half_pixel_symmetric":
            places = (extent - size / factor) / 2 + (places + 0.5) / factor - 0.5
        case _:
            places = (places + 0.5) / factor - 0.5
    return places


def _has_channels_first(x: Tensor, changed: Sequence[bool]) -> bool:
    """For operators that take any layout: the channels are an axis that stays, and are best where they are stored."""
    if changed[1] != changed[-1]:
        return changed[-1]
    return x.move_axis(1, -1).in_order and x.sample_shape != x.step.shape


def _sliding(c: Call, size: Sequence[int]) -> Sliding:
    if len(size) > 2:
        raise TimletError(f"it works on {len(size)}-D data, but only signals and images are supported")
    ones = [1] * len(size)
    sliding = Sliding(size, c.get("strides") or ones, _pads(c, len(size)), c.get("dilations") or ones)
    if not c["auto_pad"].startswith("SAME"):
        return sliding
    totals = [
        max(reach - (extent % stride or stride), 0)
        for extent, reach, stride in zip(c.x.shape[2:], sliding.reach(), sliding.stride, strict=True)
    ]
    way = 1 if c["auto_pad"] == "SAME_UPPER" else -1
    return replace(sliding, pads=[(total // 2, total - total // 2)[::way] for total in totals])


def _pads(c: Call, axes: int) -> list[tuple[int, int]]:
    pads = (c["auto_pad"] != "VALID" and c.get("pads")) or [0] * 2 * axes
    return list(zip(pads[:axes], pads[axes:], strict=True))
