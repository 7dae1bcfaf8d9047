"""The steps of layers that only move values, of any type."""

from collections.abc import Sequence
from math import prod

from timlet.deploy.c.steps import Step, Use, in_loops, merged_axes, strides_of
from timlet.deploy.c_text import plus
from timlet.layers.base import Shape
from timlet.layers.windows import image_shape, pair_for


def slice_(use: Use) -> Step:
    layer, strides = use.layer, strides_of(use.shapes[0])
    start = layer.start * strides[layer.axis]
    strides[layer.axis] *= layer.step
    return _copy(use, use.output, plus("$x0", start), strides, "$y", strides_of(use.output), lead=0)


def permute(use: Use) -> Step:
    strides = strides_of(use.shapes[0])
    return _copy(use, use.output, "$x0", [strides[axis] for axis in use.layer.axes], "$y", strides_of(use.output))


def upsample(use: Use) -> Step:
    (height, width, channels), (down, across) = image_shape(use.shapes[0]), pair_for(use.shapes[0], use.layer.size)
    shape = height, down, width, across, channels
    return _copy(use, shape, "$x0", strides_of((height, 1, width, 1, channels)), "$y", strides_of(shape))


def concat(use: Use) -> Step:
    axis, strides, start, parts = use.layer.axis, strides_of(use.output), 0, []
    for number, shape in enumerate(use.shapes):
        parts.append(_copy(use, shape, f"$x{number}", strides_of(shape), plus("$y", start), strides))
        start += prod(shape[axis:])
    kernels = [kernel for part in parts for kernel in part.kernels]
    return Step("\n".join(part.code for part in parts), kernels, sum(part.instructions for part in parts))


def zero_pad(use: Use) -> Step:
    shape, (top, _, left, _) = image_shape(use.shapes[0]), use.layer.window(use.shapes[0]).pads
    _, width, channels = padded = image_shape(use.output)
    inside = _copy(
        use, shape, "$x0", strides_of(shape), plus("$y", (top * width + left) * channels), strides_of(padded)
    )
    size = use.values * use.inputs[0].dtype.itemsize
    code = f"fill($y, {getattr(use.layer, 'zero_point', 0)}, {size});\n{inside.code}"
    return Step(code, ["fill", *inside.kernels], 3 * size + inside.instructions)


def _copy(
    use: Use, shape: Shape, x: str, x_strides: Sequence[int], y: str, y_strides: Sequence[int], lead: int | None = None
) -> Step:
    axes, size = merged_axes(shape, x_strides, y_strides), use.inputs[0].dtype.itemsize
    count, x_step, y_step = axes[-1]
    if x_step != 1 and y_step == size == 1:
        code = in_loops(axes[:-1], [x, y], lambda x, y: f"pick({x}, {x_step}, {y}, {count});")
        return Step(code, ["pick"], prod(shape) * (5 + 15 / count), lead=lead)
    outer, run = (axes[:-1], count) if x_step == y_step == 1 else (axes, 1)
    code = in_loops(outer, [x, y], lambda x, y: f"copy({x}, {y}, {run * size});")
    return Step(code, ["copy"], prod(shape) * (1.5 * size + 25 / run), lead=lead)
