"""int8 layers in TFLite's affine scheme. Each gives the bytes of TFLite Micro's reference kernels."""

from timlet.layers.base import Layer
from timlet.layers.integer.affine import activations, arithmetic, ends, moves, sequences, simulated, weighted
from timlet.layers.integer.affine.base import AffineLayer

# By the type of the float layer that each stands for.
AFFINE: dict[str, type[AffineLayer]] = {
    kind.stands_for.type: kind
    for kind in Layer._family.values()
    if issubclass(kind, AffineLayer) and hasattr(kind, "stands_for")
}

__all__ = ["AFFINE", "activations", "arithmetic", "ends", "moves", "sequences", "simulated", "weighted"]
