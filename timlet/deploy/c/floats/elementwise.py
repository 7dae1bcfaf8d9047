"""The steps of float layers that work value by value."""

from math import prod

import numpy as np
from numpy.typing import ArrayLike

from timlet.deploy.c.steps import Step, Use, View, in_loops
from timlet.deploy.c_text import literal
from timlet.layers.integer.packed import bytes_for

# The instructions for each value.
_ACTIVATIONS = {
    "elu": 60,
    "gelu": 85,
    "hard_swish": 20,
    "leaky_relu": 14,
    "mish": 65,
    "rough_gelu": 72,
    "sigmoid": 56,
    "softplus": 105,
    "tanh": 55,
}


def identity(_: Use) -> View:
    return View()


def relu(use: Use) -> Step:
    code = f"rectify({literal(use.layer.ceiling or 0)}, $x0, $y, $values);"
    return Step(code, ["rectify"], 11 * use.values, in_place=True, band=1)


def activation(use: Use) -> Step:
    return _activate(use, use.layer.function, use.layer.setting)


def sigmoid(use: Use) -> Step:
    return _activate(use, "sigmoid", 0)


def add(use: Use) -> Step:
    """With a third input, the output would overwrite one that is still to be read."""
    more = range(2, len(use.inputs))
    code = "\n".join(["add_floats($x0, $x1, $y, $values);", *(f"add_floats($y, $x{n}, $y, $values);" for n in more)])
    return Step(code, ["add_floats"], 6 * use.values * (1 + len(more)), in_place=not more, band=None if more else 1)


def add_positions(use: Use) -> Step:
    code = f"add_floats($x0, {use.floats('weights', use.arrays['weights'])}, $y, {use.values});"
    return Step(code, ["add_floats"], 6 * use.values, in_place=True)


def multiply(use: Use) -> Step:
    count = prod(use.shapes[1])
    axes = [(use.values // count, count, 0, count)]
    code = in_loops(axes, ["$x0", "$x1", "$y"], lambda a, b, y: f"multiply_floats({a}, {b}, {y}, {count});")
    return Step(code, ["multiply_floats"], use.values * (6 + 15 / count), in_place=True)


def rescale(use: Use) -> Step:
    return scale_channels(use, 0, use.layer.scale, use.layer.offset)


def scale_channels(use: Use, centre: ArrayLike, scale: ArrayLike, offset: ArrayLike) -> Step:
    constants = np.column_stack(np.broadcast_arrays(centre, scale, offset))
    layer = use.struct("ChannelNorm", len(constants), use.array("constants", constants, np.float32))
    code = f"scale_channels({layer}, $x0, $y, $values);"
    return Step(code, ["scale_channels"], use.values * (10 + 6 / len(constants)), in_place=True, band=1)


def binarize(use: Use) -> Step:
    code = f"binarize({_signs(use, use.layer.threshold, use.layer.mask)}, $x0, $y, $values);"
    return Step(code, ["binarize"], 24 * use.values, in_place=True, band=1)


def pack_bits(use: Use) -> Step:
    channels = use.shapes[0][-1]
    code = f"pack_bits({_signs(use, use.arrays['threshold'], use.arrays['mask'])}, $x0, $y, $values);"
    instructions = 18 * prod(use.shapes[0])
    return Step(code, ["pack_bits"], instructions, lead=0, band=channels, band_output=bytes_for(channels))


def _activate(use: Use, function: str, setting: float) -> Step:
    code = f"activate({function}_of, {literal(setting)}, $x0, $y, $values);"
    return Step(code, ["activate", f"{function}_of"], _ACTIVATIONS[function] * use.values, in_place=True, band=1)


def _signs(use: Use, threshold: ArrayLike, mask: ArrayLike) -> str:
    channels = use.shapes[0][-1]
    thresholds = use.array("thresholds", np.broadcast_to(threshold, channels), np.float32)
    flips = np.packbits(np.broadcast_to(mask, channels) == 0, bitorder="little")
    return use.struct("Signs", channels, thresholds, use.array("flips", flips, np.uint8))
