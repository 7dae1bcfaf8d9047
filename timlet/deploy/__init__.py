"""From a trained network to a device: int8, packed bits, and the search for why a device disagrees."""

from timlet.deploy.comparison.comparing import compare
from timlet.deploy.folding import fold
from timlet.deploy.freezing import freeze
from timlet.deploy.packing import pack
from timlet.deploy.simulation import simulate

__all__ = ["compare", "fold", "freeze", "pack", "simulate"]
