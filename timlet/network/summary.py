"""What each layer of a network costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from timlet.layers.base import Shape
from timlet.network.graph import INPUT, Node
from timlet.support.messages import printable, shape_text


@dataclass(frozen=True)
class LayerSummary:
    """`parameters` includes running statistics. The other figures are for one sample; a view takes no bytes."""

    name: str
    type: str
    inputs: tuple[str, ...]
    output_shape: Shape
    parameters: int
    multiply_adds: int
    activation_bytes: int


@dataclass(frozen=True, repr=False)
class Summary:
    """Print it for a table. There, "<" marks the inputs of a layer that doesn't just read the one above."""

    name: str
    input_shape: Shape
    layers: list[LayerSummary]
    parameters: int
    trainable_parameters: int
    multiply_adds: int
    activation_bytes: int

    def __repr__(self) -> str:
        from tabulate import tabulate  # slow to import

        def figures(row: LayerSummary | Summary) -> list[str]:
            return [f"{count:,}" for count in (row.parameters, row.multiply_adds, row.activation_bytes)]

        rows, above = [[INPUT, "", shape_text(self.input_shape), "", "", ""]], INPUT
        for layer in self.layers:
            reads = () if layer.inputs == (above,) else layer.inputs
            rows.append([printable(layer.name), printable(layer.type), shape_text(layer.output_shape), *figures(layer)])
            rows += [[f"< {printable(source)}", *[""] * 5] for source in reads]
            above = layer.name
        return tabulate(
            [*rows, ["total", "", "", *figures(self)]],
            ["layer", "type", "output", "parameters", "multiply-adds", "bytes"],
            disable_numparse=True,
            colalign=["left"] * 3 + ["right"] * 3,
        )


def summarise(name: str, input_shape: Shape, nodes: Sequence[Node]) -> Summary:
    layers = [
        LayerSummary(
            node.name,
            node.layer.type,
            node.sources,
            node.spec.output,
            sum(prod(array.shape) for array in (*node.spec.parameters.values(), *node.spec.statistics.values())),
            node.spec.multiply_adds,
            0 if node.spec.view else prod(node.spec.output) * np.dtype(node.spec.dtype).itemsize,
        )
        for node in nodes
    ]
    return Summary(
        name,
        input_shape,
        layers,
        parameters=sum(layer.parameters for layer in layers),
        trainable_parameters=sum(prod(array.shape) for node in nodes for array in node.spec.parameters.values()),
        multiply_adds=sum(layer.multiply_adds for layer in layers),
        activation_bytes=sum(layer.activation_bytes for layer in layers),
    )
