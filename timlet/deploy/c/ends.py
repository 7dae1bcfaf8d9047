"""The steps into and out of int8, and those that scale a network's inputs and outputs."""

from math import prod

import numpy as np
from numpy.typing import ArrayLike

from timlet.deploy.c.steps import Step, Use, View
from timlet.network.editor import scaling_of


def scale_input(use: Use) -> Step | View:
    """`use.layer` is the input itself. Ids stay floats, as the caller gives them."""
    mean, std = scaling_of(use.layer)
    if not mean.any() and (std == 1).all():
        return View()
    code = f"standardize({scaling(use, mean, std)}, $x0, $y, {use.values});"
    return Step(code, ["standardize"], 16 * use.values, in_place=True)


def quantize(use: Use) -> Step:
    """If it is all that reads an input, it scales that too, and so no floats need room in the arena."""
    code = f"quantize({input_scaling(use)}, {use.struct('Format', *use.layer.format)}, $x0, $y, {use.values});"
    return Step(code, ["quantize"], 32 * use.values, lead=0)


def dequantize(use: Use) -> Step:
    code = f"dequantize({use.struct('Format', *use.layer.input_format)}, $x0, $y, {use.values});"
    return Step(code, ["dequantize"], 9 * use.values)


def embedding(use: Use) -> Step:
    weights = use.arrays["weights"]
    table = use.array("weights", weights, weights.dtype, shared=True)
    code = f"embed({table}, {len(weights)}, {weights[0].nbytes}, $x0, $y, {prod(use.shapes[0])});"
    return Step(code, ["embed"], prod(use.shapes[0]) * (40 + 1.5 * weights[0].nbytes))


def regression(use: Use) -> Step | View:
    """The outputs in the targets' own units."""
    mean, std = use.network.storage.target_scaling[use.name]
    if not mean.any() and (std == 1).all():
        return View()
    code = f"unstandardize({scaling(use, mean, std)}, $x0, $y, {use.values});"
    return Step(code, ["unstandardize"], 16 * use.values, in_place=True)


def probabilities(use: Use) -> View:
    """An int8 classifier's head gives its second input."""
    return View(1)


def input_scaling(use: Use) -> str:
    """The scaling that is left to a layer which reads raw values. For any other it changes nothing."""
    return scaling(use, use.arrays.get("input_mean", 0), use.arrays.get("input_std", 1))


def scaling(use: Use, mean: ArrayLike, std: ArrayLike) -> str:
    """The address of a `ChannelScaling`."""
    both = np.array(np.broadcast_arrays(mean, std), np.float32).reshape(2, -1)
    if (both == both[:, :1]).all():
        both = both[:, :1]
    arrays = use.array("mean", both[0], np.float32), use.array("std", both[1], np.float32)
    return use.struct("ChannelScaling", both.shape[1], *arrays, slot="scaling")
