"""The graph of layers, its parameters, and the plan that runs it."""

from timlet.codec.encoding import Scaling
from timlet.codec.targets.scores import Evaluation
from timlet.network.network import Network

__all__ = ["Evaluation", "Network", "Scaling"]
