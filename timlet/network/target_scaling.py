"""How a network that gives numbers scales its targets, so that their units don't matter to training."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.scaling import Scaling
from timlet.layers import ReLU, Sigmoid, Softmax, Tanh
from timlet.network.graph import before_cost
from timlet.network.manifest import NetworkSettings
from timlet.network.network import Network
from timlet.support.messages import say

_FAR = 10


def with_target_scaling(
    network: Network, settings: NetworkSettings, x: NDArray[Any], y: NDArray[Any]
) -> NetworkSettings:
    """`settings` with a target scaling that is learned from the checked training samples, if it needs and lacks one."""
    labels = network.cost.labels
    if settings.target_scaling is not None or labels not in ("numbers", "none"):
        return settings
    last = before_cost(network.nodes).layer
    if labels == "none" and network.scaling != "standardize":  # the user chose how these very values are scaled
        return replace(settings, target_scaling=network.scaling)
    if isinstance(last, Softmax):  # it gives shares, and shares that are scaled one by one no longer add up to 1
        return replace(settings, target_scaling="none")
    targets = x if labels == "none" else y
    # A bounded output could not reach standardised targets, but it can reach 0 to 1.
    learn = Scaling.spanning if isinstance(last, ReLU | Sigmoid | Tanh) else Scaling.standardizing
    return replace(settings, target_scaling=learn(targets, targets.shape[-1]))


def rescaled_if_far(network: Network, settings: NetworkSettings, x: NDArray[Any], y: NDArray[Any]) -> NetworkSettings:
    """For a target scaling that came with loaded weights. It would hide targets of another kind or in other units."""
    fresh = with_target_scaling(network, replace(settings, target_scaling=None), x, y)
    old, new = settings.target_scaling, fresh.target_scaling
    if not isinstance(old, Scaling) or not isinstance(new, Scaling):
        return settings
    wide, narrow = np.maximum(old.std, new.std), np.minimum(old.std, new.std)
    if ((wide <= _FAR * narrow) & (np.abs(np.subtract(old.mean, new.mean)) <= _FAR * wide)).all():
        return settings
    say("These targets are on another scale than the source's, so their scaling is learned anew.")
    return fresh
