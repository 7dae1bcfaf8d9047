"""A network as the [network] and [[layer]] tables of level 1."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from timlet.codec.encoding import Encoding
from timlet.codec.scaling import Scaling
from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest
from timlet.layers.base import Layer
from timlet.network.graph import Node
from timlet.settings import Count, Name, Settings

ScalingRule: TypeAlias = Scaling | Literal["standardize", "none"]


class NetworkSettings(Settings):
    """The [network] table."""

    input_shape: Annotated[
        tuple[Count, ...],
        Meta(min_length=1, max_length=8, description="[height, width, channels] or [features], each 1 or more"),
    ]
    name: Name = "network"
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0 to 2^63 - 1")] = 0
    scaling: Annotated[ScalingRule, Meta(description='"standardize", "none" or { mean = ..., std = ... }')] = (
        "standardize"
    )
    classes: Annotated[tuple[str | int, ...], Meta(description="a list of class names")] | None = None
    target_scaling: Annotated[
        Scaling | Literal["none"] | None, Meta(description='"none" or { mean = ..., std = ... }')
    ] = None
    encoding: Encoding | None = None
    # These two are about trained weights, so a recipe's are passed over.
    frozen: Annotated[tuple[Name, ...], Meta(description="a list of layer names")] | None = None
    imported: bool | None = None  # the last layer was trained elsewhere

    @property
    def applied_scaling(self) -> Scaling:
        """One that is still to be learned changes nothing yet."""
        return self.scaling if isinstance(self.scaling, Scaling) else Scaling()


def check_fit(settings: NetworkSettings, nodes: Sequence[Node]) -> None:
    """Refuse scalings and class names that don't fit the layers."""
    channels, outputs = settings.input_shape[-1], nodes[-1].spec.output[-1]
    settings.applied_scaling.check_fits(channels)
    if settings.classes is not None and len(settings.classes) != outputs:
        raise TimletError(
            f"classes has {len(settings.classes)} names, but the network has {outputs} outputs; "
            "leave it out to take them from the data"
        )
    if isinstance(settings.target_scaling, Scaling):
        labels = getattr(nodes[-1].layer, "labels", None)
        if labels not in ("numbers", "none"):
            raise TimletError("target_scaling is only for a network that ends in mean_squared_error")
        settings.target_scaling.check_fits(channels if labels == "none" else outputs, "target_scaling", "target")


def describe(settings: NetworkSettings, nodes: Sequence[Node]) -> Manifest:
    return {"network": settings.table(), "layer": [node.table() for node in nodes]}


def parse(manifest: Manifest) -> tuple[NetworkSettings, list[Layer]]:
    if "network" not in manifest:
        raise TimletError("the table [network] is missing; it gives the input_shape, which only `train` can learn")
    with at("[network]"):
        settings = NetworkSettings.from_table(manifest["network"])
    if not isinstance(manifest.get("layer"), list):
        raise TimletError("there are no layers; each starts with the line [[layer]]")
    return settings, [_layer_from(table, number) for number, table in enumerate(manifest["layer"], start=1)]


def _layer_from(table: Any, number: int) -> Layer:
    label = (table.get("name") or table.get("type")) if isinstance(table, dict) else None
    with at(f"layer {number} ({label})" if label else f"layer {number}"):
        if isinstance(table, dict):  # level 1 notes each output's shape for readers; here it is worked out anew
            table = {key: value for key, value in table.items() if key != "output_shape"}
        return Layer.from_table(table)
