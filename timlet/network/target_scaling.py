"""How a network that gives numbers scales its targets, so that their units don't matter to training."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from timlet.layers import ReLU, Sigmoid, Softmax, Tanh
from timlet.network.graph import before_cost
from timlet.network.manifest import NetworkSettings
from timlet.network.network import Network
from timlet.network.scaling import Scaling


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
