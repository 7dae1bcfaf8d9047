"""What calibration, simulation and freezing ask of an int8 scheme."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, TypeAlias

from timlet.codec.codec import Batch
from timlet.errors import TimletError
from timlet.layers import FeatureLayer, Layer
from timlet.layers.base import Shape, Spec, is_recorded
from timlet.layers.integer.base import IntegerLayer
from timlet.layers.integer.formats import Format
from timlet.layers.integer.simulated import Rounder, Simulated
from timlet.network import Network
from timlet.network.editor import Array, Arrays, Draft
from timlet.network.graph import Node

Formats: TypeAlias = dict[str, Format]  # by input or layer
Error: TypeAlias = Callable[[Format], float]  # what a format would cost the values that are to have it


class Scheme(ABC):
    """The formats that a runtime has, the rules between them, and its layers."""

    runtime: ClassVar[str]  # in messages
    int8_types: ClassVar[Mapping[str, type[IntegerLayer]]]  # by the type of the float layer
    simulated_types: ClassVar[Mapping[str, type[Simulated]]]  # likewise, for those with weights
    lookup_type: ClassVar[type[IntegerLayer]]  # for any other activation
    rounder_type: ClassVar[type[Rounder]]
    table_rounding: ClassVar[str]  # of an input, and of a table's entries
    scales_each_filter: ClassVar[bool] = False  # whether it always does, in dense layers too
    gives_logits: ClassVar[bool] = True  # whether a classifier's logits leave the device, or only its probabilities

    def int8_type(self, node: Node) -> type[IntegerLayer] | None:
        """The int8 form of a float or simulated layer. None for a view, which serves as it is."""
        layer, spec = node.layer, node.spec
        plain = next((name for name, kind in self.simulated_types.items() if type(layer) is kind), layer.type)
        if spec.view:
            return None
        if layer.elementwise and (plain not in self.int8_types or getattr(layer, "ceiling", None)):
            if _array_shapes(spec) != _array_shapes(layer.declare((1,))):
                raise TimletError(f"the layer {node.name} ({layer.type}) has arrays by channel, so it is no one table")
            return self.lookup_type
        if getattr(layer, "pad_value", 0):
            raise TimletError(f"the layer {node.name} has a pad_value, but int8 layers pad with 0")
        if found := self.int8_types.get(plain):
            return found
        hint = "" if is_recorded(layer.forward) else ". If it is an activation, give its class `elementwise = True`"
        raise TimletError(
            f"the layer {node.name} ({layer.type}) has no int8 form, so {self.runtime} can't run it{hint}"
        )

    def rounding_of(self, node: Node) -> str | None:
        """How the int8 layer rounds its result. None where there is nothing to round."""
        kind = self.int8_type(node)
        return self.table_rounding if kind is self.lookup_type else kind.rounding if kind else None

    # Choosing formats

    def ends_front(self, layer: Layer) -> bool:
        """Whether this layer and all before it stay as they are, so that calibration starts from its outputs."""
        return isinstance(layer, FeatureLayer)

    def lowered(self, network: Network) -> Network:
        """The same function, before folding, with the layers that the runtime lacks written in those that it has."""
        return network

    @abstractmethod
    def prepared(self, folded: Network, x: Batch) -> Network:
        """The same function, in the layers and with the inputs' scalings that suit the runtime and these samples."""

    def pinned_formats(self, network: Network, x: Batch) -> Formats:
        """The inputs and layers whose formats are not for calibration to choose."""
        return {}

    @abstractmethod
    def ties(self, body: Sequence[Node], shapes: Mapping[str, Shape]) -> list[tuple[str, str]]:
        """The pairs of feature maps that share a format. A source comes before its reader."""

    @abstractmethod
    def best_format(self, low: float, high: float, error: Error) -> Format:
        """The format of least error, for values of which those from `low` to `high` matter."""

    @abstractmethod
    def weight_steps(self, node: Node, weights: Array, per_channel: bool) -> Array:
        """The step that suits the weights: one, or one for each filter."""

    def constrained(
        self, chosen: Formats, group: Mapping[str, str], body: Sequence[Node], weight_steps: Mapping[str, Array]
    ) -> Formats:
        """The formats, by the leader of each `group`, made coarser where the runtime's arithmetic needs that."""
        return chosen

    # Simulating

    @abstractmethod
    def rounder(self, format: Format, rounding: str) -> Rounder: ...

    @abstractmethod
    def simulated(self, node: Node, bias: Array, steps: Array, uses: Sequence[tuple[Format, Format]]) -> Simulated:
        """A layer with weights. `uses` has the input's and the output's format for each layer that shares them."""

    # Freezing

    @abstractmethod
    def quantizer(self, format: Format) -> Layer: ...

    @abstractmethod
    def dequantizer(self, format: Format) -> Layer: ...

    @abstractmethod
    def frozen(self, node: Node, arrays: Arrays, inputs: Sequence[Format], output: Format) -> tuple[Layer, Arrays]:
        """The int8 layer for a float or simulated one, or for a rounder of values that are int8 already."""

    def finish(self, draft: Draft) -> None:
        """Make the last changes to the frozen network."""
        return


def _array_shapes(spec: Spec) -> list[Shape]:
    return [array.shape for array in (*spec.parameters.values(), *spec.statistics.values())]
