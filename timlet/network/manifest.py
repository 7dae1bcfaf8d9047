"""A network as the [network] and [[layer]] tables of level 1."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Self

from msgspec import Meta

from timlet.codec.codec import Codec, Head, HeadSettings
from timlet.codec.encoding import Encoding, SampleRate, ScalingRule, TargetScaling
from timlet.codec.padding import Padding
from timlet.codec.samples import Input, InputShape
from timlet.codec.targets import SameAs, Target, Unscored
from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest
from timlet.layers.base import CostLayer, Layer
from timlet.layers.blocks import Path
from timlet.layers.features import FeatureLayer
from timlet.network.graph import INPUT, TRAINER, Node, as_read, before_cost, connect, head_nodes, leading_to
from timlet.network.masks import padding_value
from timlet.settings import Name, Settings, checked


class NetworkSettings(Settings):
    """The [network] table.

    `input_shape`, `scaling`, `encoding` and `sample_rate` are short for `inputs` with one input, and `classes` and
    `target_scaling` for `heads` with one head.
    """

    input_shape: InputShape | None = None
    name: Name = "network"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0 to 2^63 - 1")] = 0
    scaling: ScalingRule = "standardize"
    classes: Annotated[tuple[str | int, ...], Meta(description="a list of class names")] | None = None
    target_scaling: TargetScaling = None
    encoding: Encoding | None = None
    sample_rate: SampleRate | None = None
    inputs: Any = None  # each an Input, or its shape, by name
    heads: Any = None  # each a HeadSettings, by name
    # These two are about trained weights, so a recipe's are passed over.
    frozen: Annotated[tuple[Name, ...], Meta(description="a list of layer names")] | None = None
    imported: bool | None = None  # the last layer was trained elsewhere

    def __post_init__(self) -> None:
        inputs, heads = self.inputs, self.heads
        vars(self).update(inputs=None, heads=None)
        super().__post_init__()
        if inputs is None and self.input_shape is None:
            raise TimletError("the key 'input_shape' is missing")
        if inputs is not None and self.input_shape is not None:
            raise TimletError("give input_shape for one input, or inputs for several, but not both")
        if inputs is not None:
            vars(self)["inputs"] = {name: self._input(name, given) for name, given in _named("inputs", inputs)}
        if heads:
            named = _named("heads", dict.fromkeys(heads) if isinstance(heads, list | tuple) else heads)
            vars(self)["heads"] = {name: checked(f"heads: {name}", given or {}, HeadSettings) for name, given in named}

    def _input(self, name: str, given: Any) -> Input:
        if name == TRAINER:
            raise TimletError(f"inputs: the name {name!r} is already taken")
        with at(f"inputs: {name}"):
            found = given if isinstance(given, Input | Mapping) else {"shape": given}
            found = found if isinstance(found, Input) else Input.from_table(found)
            found = replace(found, sample_rate=found.sample_rate or self.sample_rate)
            return replace(found, scaling=self.scaling) if found.scaling == "standardize" else found

    def named_inputs(self) -> dict[str, Input]:
        if self.input_shape is None:
            return self.inputs
        encoding = self.encoding and self.encoding.of_input()
        return {
            INPUT: Input(self.input_shape, "float32", self.scaling, None, _unless_empty(encoding), self.sample_rate)
        }

    def named_heads(self, names: Sequence[str]) -> dict[str, HeadSettings]:
        """For a network whose heads have these names."""
        encoding = self.encoding or Encoding()
        lone = HeadSettings(self.classes, self.target_scaling, encoding.label_values, None, encoding.class_counts)
        if len(names) > 1 and (self.classes or self.target_scaling):
            key = "classes" if self.classes else "target_scaling"
            raise TimletError(f'with several heads, {key} belongs in heads, as in {{"{names[0]}": {{"{key}": ...}}}}')
        return {name: (self.heads or {}).get(name, lone) for name in names}

    def with_codec(self, codec: Codec) -> Self:
        """With all that a codec has learned, in the short form where that can say it."""
        inputs: dict[str, Any] = {"input_shape": None, "inputs": dict(codec.inputs), "scaling": "standardize"}
        first, encoding = next(iter(codec.inputs.values())), Encoding()
        is_short = list(codec.inputs) == [INPUT] and first.dtype == "float32" and not first.columns
        if is_short:
            inputs = {"input_shape": first.shape, "inputs": None, "scaling": first.scaling}
            encoding = first.encoding or encoding
        named = {name: head.settings() for name, head in codec.heads.items()}
        heads: dict[str, Any] = {"heads": named, "classes": None, "target_scaling": None}
        if is_short and codec.is_plain:
            (head,) = named.values()
            heads = {"heads": None, "classes": head.classes, "target_scaling": head.target_scaling}
            encoding = replace(encoding, label_values=head.label_values, class_counts=head.class_counts)
        recorded = _unless_empty(replace(encoding, held_out=codec.held_out))
        return replace(self, **inputs, **heads, encoding=recorded, sample_rate=first.sample_rate if is_short else None)

    def table(self) -> dict[str, Any]:
        table = super().table()
        if self.inputs:
            del table["scaling"]  # each has its own
        return table


def _named(key: str, given: Any) -> list[tuple[str, Any]]:
    if not isinstance(given, Mapping) or not given:
        raise TimletError(f"{key} must be a table by name, such as inputs = {{ imu = [128, 6], profile = [3] }}")
    return [(checked(f"a name in {key}", name, Name), value) for name, value in given.items()]


def _unless_empty(encoding: Encoding | None) -> Encoding | None:
    return None if encoding == Encoding() else encoding


def build(settings: NetworkSettings, layers: Path) -> tuple[tuple[Node, ...], Codec]:
    """A network's layers in their places, and its inputs and heads. No array is allocated."""
    nodes = connect(layers, settings.named_inputs(), settings.heads or ())
    return nodes, codec_of(settings, nodes)


def codec_of(settings: NetworkSettings, nodes: Sequence[Node]) -> Codec:
    outputs = head_nodes(nodes, settings.heads or ())
    given = settings.named_heads([node.name for node in outputs])
    heads = {}
    for node in outputs:
        layer, own = node.layer, given[node.name]
        if isinstance(layer, CostLayer):
            reach = before_cost(nodes, node).layer.output_range
            target = replace(layer.target_for(node.spec.output), output_range=reach, padding=_padding(nodes, node))
            heads[node.name] = Head(own.applied_to(_with_features(target, nodes, node)), layer.weight, own.columns)
        else:
            heads[node.name] = Head(own.applied_to(Unscored(node.spec.output)))
    held_out = settings.encoding.held_out if settings.encoding else None
    inputs = as_read(settings.named_inputs(), (node.layer for node in nodes))
    framed = frozenset(node.sources[0] for node in nodes if isinstance(node.layer, FeatureLayer))
    return Codec(inputs, heads, held_out, bool(settings.imported), framed)


def _with_features(target: Target, nodes: Sequence[Node], head: Node) -> Target:
    """An auto-encoder may reconstruct the output of a feature layer that it is computed from."""
    if not isinstance(target, SameAs):
        return target
    earlier = leading_to(nodes, [head.name])
    for node in nodes:
        if node.name == target.source and node.name in earlier and isinstance(node.layer, FeatureLayer):
            with at(head.name):
                return target.of_feature_layer(node.spec.output)
    return target


def _padding(nodes: Sequence[Node], head: Node) -> Padding | None:
    """For a head that gives a padded sequence: what its mask is made of."""
    starts = (node for node in nodes if node.name == head.mask)
    return next((Padding(node.sources[0], padding_value(node.layer)) for node in starts), None)


def describe(settings: NetworkSettings, nodes: Sequence[Node]) -> Manifest:
    return {"network": settings.table(), "layer": [node.table() for node in nodes]}


def parse(manifest: Manifest) -> tuple[NetworkSettings, list[Layer]]:
    if "network" not in manifest:
        raise TimletError("the table [network] is missing; it gives the input_shape, which only `train` can learn")
    with at("[network]"):
        settings = NetworkSettings.from_table(manifest["network"])
    return settings, parse_layers(manifest)


def parse_layers(manifest: Manifest) -> list[Layer]:
    if not isinstance(manifest.get("layer"), list):
        raise TimletError("there are no layers; each starts with the line [[layer]]")
    return [_layer_from(table, number) for number, table in enumerate(manifest["layer"], start=1)]


def _layer_from(table: Any, number: int) -> Layer:
    label = (table.get("name") or table.get("type")) if isinstance(table, dict) else None
    with at(f"layer {number} ({label})" if label else f"layer {number}"):
        if isinstance(table, dict):  # level 1 notes each output's shape for readers; here it is worked out anew
            table = {key: value for key, value in table.items() if key != "output_shape"}
        return Layer.from_table(table)
