"""The layers that `quantize` makes: int8 in two schemes, their trainable simulation in float32, and packed bits."""

from timlet.layers.integer import affine, int8, int8_weighted, packed, simulated

__all__ = ["affine", "int8", "int8_weighted", "packed", "simulated"]
