"""The layers that `quantize` makes: int8, their trainable simulation in float32, and packed bits."""

from timlet.layers.integer import int8, int8_weighted, packed, simulated

__all__ = ["int8", "int8_weighted", "packed", "simulated"]
