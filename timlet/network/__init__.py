"""The graph of layers, its parameters, and the plan that runs it."""

from timlet.network.evaluation import Evaluation
from timlet.network.network import Network
from timlet.network.scaling import Scaling

__all__ = ["Evaluation", "Network", "Scaling"]
