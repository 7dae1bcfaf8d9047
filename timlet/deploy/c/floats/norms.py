"""The steps of float norms and softmaxes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from timlet.deploy.c.floats.elementwise import scale_channels
from timlet.deploy.c.steps import Step, Use, in_loops
from timlet.errors import TimletError
from timlet.kernels import numerics

MOST_IN_CHAINS = numerics.CHAINS * numerics.SUM_BLOCK  # timlet sums more values than this in blocks


def batch_norm(use: Use) -> Step:
    """It isn't folded into the layer before, which would round differently."""
    arrays = use.arrays
    scale = arrays.get("gamma", 1) * inverse_std(arrays["variance"], use.layer.epsilon)
    return scale_channels(use, arrays["mean"], scale, arrays.get("beta", 0))


def inverse_std(variance: NDArray[np.float32], epsilon: float) -> NDArray[np.float32]:
    return np.float32(1) / np.sqrt(variance + np.float32(epsilon))


def layer_norm(use: Use) -> Step:
    return _for_each_pixel(use, "layer_norm", f"{_norm(use)}, {{x}}, {{y}}", 42, 350)


def group_norm(use: Use) -> Step:
    size = use.output[-1] // use.layer.group_count(use.output)
    code = f"group_norm({_norm(use)}, {size}, $x0, $y, {use.values});"
    return Step(code, ["group_norm"], 200 * use.values + 1200 * use.output[-1] / size, in_place=True)


def l2_norm(use: Use) -> Step:
    return _for_each_pixel(use, "l2_norm", f"{{x}}, {{y}}, {use.output[-1]}", 20, 190)


def local_norm(use: Use) -> Step:
    layer = use.layer
    numbers = float(layer.k), layer.alpha / layer.size, float(layer.beta)
    norm = use.struct("LocalNorm", use.output[-1], layer.size // 2, *numbers)
    return replace(
        _for_each_pixel(use, "local_norm", f"{norm}, {{x}}, {{y}}", 110 + 5 * layer.size, 20), in_place=False
    )


def softmax(use: Use) -> Step:
    return _for_each_pixel(use, "float_softmax", f"{{x}}, {{y}}, {use.output[-1]}", 62, 30)


def log_softmax(use: Use) -> Step:
    return _for_each_pixel(use, "log_softmax", f"{{x}}, {{y}}, {use.output[-1]}", 130, 100)


def _norm(use: Use) -> str:
    channels = use.output[-1]
    gamma, beta = use.arrays.get("gamma", np.ones(channels)), use.arrays.get("beta", np.zeros(channels))
    arrays = use.array("gamma", gamma, np.float32), use.array("beta", beta, np.float32)
    return use.struct("Norm", channels, float(use.layer.epsilon), *arrays)


def _for_each_pixel(use: Use, kernel: str, arguments: str, per_value: int, per_pixel: int) -> Step:
    """`arguments` has places for the pixel's `x` and `y`."""
    channels = use.output[-1]
    if channels > MOST_IN_CHAINS:
        raise TimletError(f"it has {channels:,} channels, and the C takes up to {MOST_IN_CHAINS:,}")
    axes = [(use.values // channels, channels, channels)]
    code = in_loops(axes, ["$x0", "$y"], lambda x, y: f"{kernel}({arguments.format(x=x, y=y)});")
    return Step(code, [kernel], use.values * (per_value + per_pixel / channels), in_place=True)
