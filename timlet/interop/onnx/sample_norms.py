"""ONNX's norms within one sample. Exporters write a group norm as an instance norm of the reshaped feature map."""

import numpy as np

from timlet import layers as L
from timlet.errors import TimletError
from timlet.interop.building import operations
from timlet.interop.building.steps import Array
from timlet.interop.building.tensor import Tensor
from timlet.interop.onnx.converters import Call
from timlet.support.arrays import shortest


def instance_norm(c: Call) -> Tensor:
    return _normalised(c, c.x.shape[1], c.constant(1), c.constant(2))


def group_norm(c: Call) -> Tensor:
    return _normalised(c, c["num_groups"], c.constant(1), c.constant(2))


def _normalised(c: Call, groups: int, gamma: Array, beta: Array) -> Tensor:
    """Gamma and beta have a value for each group, or for each channel."""
    x, epsilon = c.x, shortest(c["epsilon"])
    if x.shape[0] > 1:
        raise TimletError("each sample has several rows along the batch's axis")
    channels = x.step.shape[-1]
    if len(gamma) == groups and channels % groups == 0:
        stored_groups = x.positions().reshape(groups, -1) % channels // (channels // groups)
        if (stored_groups == np.arange(groups)[:, None]).all():
            arrays = {"gamma": gamma.repeat(channels // groups), "beta": beta.repeat(channels // groups)}
            return x.each(operations.group_norm_layer(groups, channels, epsilon, arrays), arrays)
    arrays = {"gamma": gamma.repeat(x.shape[1] // len(gamma)), "beta": beta.repeat(x.shape[1] // len(beta))}
    return operations.group_norm(x, 1, groups, epsilon, arrays)


def l2_norm(c: Call) -> Tensor:
    return operations.across(c.x, c.axes([c["axis"]]), L.L2Norm())
