"""The steps of int8 layers that work value by value, or pixel by pixel."""

from collections.abc import Callable

import numpy as np

from timlet.deploy.c.steps import Step, Use, in_loops, merged_axes, strides_of
from timlet.layers.base import Shape
from timlet.layers.integer.affine.arithmetic import ADD_SHIFT


def lookup(use: Use) -> Step:
    return look_up_in(use, use.array("table", use.arrays["table"], np.int8, shared=True))


def look_up_in(use: Use, table: str) -> Step:
    return Step(f"look_up({table}, $x0, $y, $values);", ["look_up"], 5 * use.values, in_place=True, band=1)


def add(use: Use) -> Step:
    layer = use.layer
    *multipliers, last = layer.multipliers
    a, b = (0, 1) if layer.input_formats[0].scale >= layer.input_formats[1].scale else (1, 0)
    signs = [-1 if layer.negated == which else 1 for which in ("first", "second")]
    a_factor, b_factor = signs[a] << (ADD_SHIFT - 1), 2 << ADD_SHIFT
    # A negated multiplier would round halves the other way, so the whole sum is worked out with b's sign instead.
    a_factor *= signs[b]
    terms = a_factor, -layer.input_zero_points[a] * a_factor, b_factor, -layer.input_zero_points[b] * b_factor
    numbers = *terms, multipliers[b].value, -multipliers[b].shift, 2 * signs[b], last.value, -last.shift
    operands = _operands(use)
    return _pairwise(use, "add", "Sum", [operands[a], operands[b]], numbers, 32)


def multiply(use: Use) -> Step:
    numbers = *use.layer.input_zero_points, *use.layer.multiplier
    return _pairwise(use, "multiply_values", "Product", _operands(use), numbers, 32)


def softmax(use: Use) -> Step:
    table = use.array("exponentials", use.layer.exponentials(), np.int32)
    code = _for_each_pixel(use, lambda x, y: f"softmax({table}, {x}, {y}, {use.output[-1]});")
    return Step(code, ["softmax"], use.values * (50 + 100 / use.output[-1]), in_place=True)


def layer_norm(use: Use) -> Step:
    layer, arrays = (
        use.layer,
        [use.array(slot, use.arrays[slot], np.float32, shared=True) for slot in ("gamma", "beta")],
    )
    norm = use.struct("Int8Norm", *layer.input_formats, layer.format, float(layer.epsilon), use.output[-1], *arrays)
    code = _for_each_pixel(use, lambda x, y: f"normalise_int8({norm}, {x}, {y});")
    return Step(code, ["normalise_int8"], use.values * (55 + 250 / use.output[-1]), in_place=True)


def _for_each_pixel(use: Use, statement: Callable[[str, str], str]) -> str:
    channels = use.output[-1]
    return in_loops([(use.values // channels, channels, channels)], ["$x0", "$y"], statement)


def _operands(use: Use) -> list[tuple[str, Shape]]:
    if "constant" not in use.arrays:
        return [("$x0", use.shapes[0]), ("$x1", use.shapes[1])]
    constant = use.arrays["constant"]
    return [("$x0", use.shapes[0]), (use.array("constant", constant, np.int8, shared=True), constant.shape)]


def _pairwise(
    use: Use, kernel: str, kind: str, operands: list[tuple[str, Shape]], numbers: tuple[int, ...], per_value: int
) -> Step:
    strides = [strides_of(shape, use.output) for _, shape in operands]
    *outer, (count, a_step, b_step, _) = merged_axes(use.output, *strides, strides_of(use.output))
    layer = use.struct(kind, a_step, b_step, *numbers, use.layer.zero_point, *use.layer.limits)
    takes_bands = not outer and a_step == b_step == 1 and "constant" not in use.arrays
    code = in_loops(
        outer,
        [*(pointer for pointer, _ in operands), "$y"],
        lambda a, b, y: f"{kernel}({layer}, {a}, {b}, {y}, {'$values' if takes_bands else count});",
    )
    return Step(code, [kernel], use.values * (per_value + 40 / count), in_place=True, band=1 if takes_bands else None)
