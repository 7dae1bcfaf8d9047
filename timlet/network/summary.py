"""What each layer of a network costs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from timlet.codec.samples import Input
from timlet.layers.base import Shape
from timlet.network.graph import Node, own_arrays
from timlet.support.messages import printable, shape_text
from timlet.support.notebook import html_table

_HEADERS = "layer", "type", "output", "parameters", "multiply-adds", "bytes"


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
    inputs: dict[str, Shape]
    layers: list[LayerSummary]
    parameters: int
    trainable_parameters: int
    multiply_adds: int
    activation_bytes: int

    @property
    def input_shape(self) -> Shape:
        """The first input's."""
        return next(iter(self.inputs.values()))

    def __repr__(self) -> str:
        from tabulate import tabulate  # slow to import

        return tabulate(self._rows(), _HEADERS, disable_numparse=True, colalign=["left"] * 3 + ["right"] * 3)

    def _repr_html_(self) -> str:
        return html_table(_HEADERS, self._rows(), text_columns=3)

    def _rows(self) -> list[list[str]]:
        def figures(row: LayerSummary | Summary) -> list[str]:
            return [f"{count:,}" for count in (row.parameters, row.multiply_adds, row.activation_bytes)]

        rows = [[printable(name), "", shape_text(shape), "", "", ""] for name, shape in self.inputs.items()]
        above = list(self.inputs)[-1]
        for layer in self.layers:
            reads = () if layer.inputs == (above,) else layer.inputs
            rows.append([printable(layer.name), printable(layer.type), shape_text(layer.output_shape), *figures(layer)])
            rows += [[f"< {printable(source)}", *[""] * 5] for source in reads]
            above = layer.name
        return [*rows, ["total", "", "", *figures(self)]]


def summarise(name: str, inputs: Mapping[str, Input], nodes: Sequence[Node]) -> Summary:
    layers = [
        LayerSummary(
            node.name,
            node.layer.type,
            node.sources,
            node.spec.output,
            sum(prod(array.shape) for array in own_arrays(node).values()),
            node.spec.multiply_adds,
            0 if node.spec.view else prod(node.spec.output) * np.dtype(node.spec.dtype).itemsize,
        )
        for node in nodes
    ]
    return Summary(
        name,
        {name: each.shape for name, each in inputs.items()},
        layers,
        parameters=sum(layer.parameters for layer in layers),
        trainable_parameters=sum(
            prod(array.shape) for node in nodes if own_arrays(node) for array in node.spec.parameters.values()
        ),
        multiply_adds=sum(layer.multiply_adds for layer in layers),
        activation_bytes=sum(layer.activation_bytes for layer in layers),
    )
