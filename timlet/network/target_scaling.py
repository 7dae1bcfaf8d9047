"""How a network that gives numbers scales its targets, so that their units don't matter to training."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from timlet.layers import ReLU, Sigmoid, Softmax, Tanh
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
    if labels == "none" and network.scaling != "standardize":  # the user chose how these very values are scaled
        return replace(settings, target_scaling=network.scaling)
    targets = x if labels == "none" else y
    learn = Scaling.spanning if _ends_bounded(network) else Scaling.standardizing
    return replace(settings, target_scaling=learn(targets, targets.shape[-1]))


def _ends_bounded(network: Network) -> bool:
    """Such a network could not reach standardised targets, but it can reach 0 to 1."""
    last = next((node.layer for node in reversed(network.nodes[:-1]) if not node.spec.view), None)
    return isinstance(last, ReLU | Sigmoid | Softmax | Tanh)
