"""What an emitter is given: a layer in its place in the file."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import tflite

from timlet.interop.tflite.file import FileTensor
from timlet.interop.tflite.graph import Graph
from timlet.layers.base import Shape
from timlet.layers.integer.affine.base import AffineLayer
from timlet.layers.integer.formats import Format
from timlet.layers.windows import image_shape
from timlet.network.editor import Arrays


@dataclass(frozen=True)
class Use:
    """A layer in its place: its arrays, its inputs' tensors, and the shapes of a sample of those and of its output."""

    graph: Graph
    layer: Any
    arrays: Arrays
    tensors: list[FileTensor]
    shapes: list[Shape]
    output: Shape
    activation: str = "none"  # to fuse

    def input(self, index: int = 0, shape: Shape | None = None) -> FileTensor:
        return self.graph.shaped(self.tensors[index], shape or self.shapes[index])

    @property
    def image(self) -> FileTensor:
        return self.input(0, image_shape(self.shapes[0]))

    @property
    def format(self) -> Format | None:
        return self.layer.format if isinstance(self.layer, AffineLayer) else None

    @property
    def ending(self) -> dict[str, Any]:
        """The keywords of an operator that gives the output, with a fused activation."""
        activation = getattr(tflite.ActivationFunctionType, self.activation.upper())
        return {"to": self.format, "FusedActivationFunction": activation}


Emitter: TypeAlias = Callable[[Use], FileTensor]
