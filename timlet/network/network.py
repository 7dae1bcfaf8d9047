import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import ArrayLike, NDArray

from timlet import io
from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest, checked_level
from timlet.layers.base import CostLayer, Layer, Shape
from timlet.messages import shape_text
from timlet.network import samples
from timlet.network.evaluation import Evaluation
from timlet.network.graph import connect
from timlet.network.parameters import FlatParameters
from timlet.network.scaling import Scaling
from timlet.settings import Count, Name, Settings

if TYPE_CHECKING:
    from timlet.network.inference import Inference
    from timlet.network.plan import Plan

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


class Network:
    """Layers, their parameters, and how the input is scaled.

    With the default `scaling`, the first `fit` standardises the input from its training samples. `None` leaves the
    input as it is. `classes` names the outputs; the first `fit` takes them from a data set that has names.
    """

    def __init__(
        self,
        layers: Iterable[Layer],
        input_shape: Sequence[int],
        seed: int = 0,
        *,
        name: str = "network",
        scaling: ScalingRule | None = "standardize",
        classes: Sequence[str | int] | None = None,
    ) -> None:
        table = {"input_shape": input_shape, "name": name, "seed": seed, "scaling": scaling or "none"}
        settings = NetworkSettings.from_table(table | {"classes": classes})
        self.nodes = connect(list(layers), settings.input_shape)
        self.storage = FlatParameters(self.nodes)
        self._scaling_arrays = np.empty((2, *settings.input_shape), np.float32)
        self.adopt(settings)
        self.storage.initialise(settings.seed)

    @property
    def settings(self) -> NetworkSettings:
        return self._settings

    @property
    def input_shape(self) -> Shape:
        return self._settings.input_shape

    @property
    def output_shape(self) -> Shape:
        return self.nodes[-1].spec.output

    @property
    def scaling(self) -> ScalingRule:
        return self._settings.scaling

    @property
    def classes(self) -> list[str]:
        """The name of each output channel: its number, where it has no other."""
        return [str(name) for name in self._settings.classes or range(self.output_shape[-1])]

    @property
    def parameters(self) -> Mapping[str, NDArray[np.float32]]:
        """The live arrays by `<layer>/<slot>`. To set one, write into it: `net.parameters[name][...] = values`."""
        return MappingProxyType(self.storage.views)

    def predict(self, x: ArrayLike) -> NDArray[np.float32]:
        """The outputs of the last layer for (samples, *input_shape) values, given as the data set stores them."""
        return self._inference.predict(samples.as_samples(x, self.input_shape))

    def evaluate(self, x: ArrayLike, y: ArrayLike) -> Evaluation:
        x, labels = self.checked_batch(x, y)
        samples.check_finite(x)
        return self._inference.evaluate(x, labels, self.classes)

    def save(
        self,
        path: str | os.PathLike[str],
        level: int = 2,
        *,
        float_format: str | None = None,
        int_format: str | None = None,
    ) -> Path:
        """Write a checkpoint of level 1 or 2. The formats are C's, such as "%.4f", and never cost a value."""
        return io.write(self.snapshot(level), path, float_format, int_format)

    def snapshot(self, level: int = 2) -> io.Snapshot:
        """The network as a checkpoint holds it. The arrays are views of the live ones."""
        if (level := checked_level(level)) == 3:
            raise TimletError("level 3 holds the state of a run, so it is the Trainer that saves it")
        manifest = {"network": self._settings.table(), "layer": [node.table() for node in self.nodes]}
        records = {name: io.Record(view, 2, self.storage.axes(name)) for name, view in self.storage.views.items()}
        return io.Snapshot(level, manifest, records if level == 2 else {})

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """An untrained network from the tables of a recipe."""
        if "network" not in manifest:
            raise TimletError("the table [network] is missing; it gives the input_shape")
        with at("[network]"):
            settings = NetworkSettings.from_table(manifest["network"])
        if not isinstance(manifest.get("layer"), list):
            raise TimletError("there are no layers; each starts with the line [[layer]]")
        layers = [_layer_from(table, number) for number, table in enumerate(manifest["layer"], start=1)]
        return cls(layers, **vars(settings))

    @classmethod
    def from_snapshot(cls, snapshot: io.Snapshot) -> Self:
        with at(snapshot.place):
            network = cls.from_manifest(snapshot.manifest)
        if snapshot.level > 1:
            network.restore_parameters(snapshot)
        return network

    def restore_parameters(self, snapshot: io.Snapshot) -> None:
        for name, view in self.storage.views.items():
            snapshot.copy_into(name, view)

    def adopt(self, settings: NetworkSettings) -> None:
        """Take on the scaling and the class names that were learned from the data."""
        scaling = settings.scaling if isinstance(settings.scaling, Scaling) else Scaling()
        scaling.check_fits(settings.input_shape[-1])
        if settings.classes is not None:
            if len(settings.classes) != self.output_shape[-1]:
                raise TimletError(
                    f"classes has {len(settings.classes)} names, but the network has {self.output_shape[-1]} outputs"
                )
            settings = replace(settings, classes=tuple(map(str, settings.classes)))
        self._scaling_arrays[0], self._scaling_arrays[1] = scaling.mean, scaling.std
        self._settings = settings

    def checked_batch(self, x: ArrayLike, y: ArrayLike) -> tuple[NDArray[Any], NDArray[np.int32]]:
        """Samples and labels in the shapes that the network takes, or an error that says why they don't fit."""
        label_shape, x = self.label_shape(), samples.as_samples(x, self.input_shape)
        if not len(x):
            raise TimletError("there are no samples")
        return x, samples.as_labels(y, len(x), label_shape, self.output_shape[-1])

    def label_shape(self) -> Shape:
        last = self.nodes[-1]
        if not isinstance(last.layer, CostLayer):
            raise TimletError(
                f"the last layer is {last.name}, but labels need a cost layer there, such as softmax_cost"
            )
        return last.spec.kept["label"].shape

    def plan(self, capacity: int) -> "Plan":
        from timlet.network.plan import Plan  # loads LLVM, which building a network doesn't need

        return Plan(self.nodes, self.storage, self._scaling_arrays, capacity)

    @cached_property
    def _inference(self) -> "Inference":
        from timlet.network.inference import Inference

        return Inference(self.nodes, self.storage, self._scaling_arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies go through a snapshot, because compiled passes hold the addresses of these very arrays."""
        return type(self).from_snapshot, (self.snapshot(),)

    def __repr__(self) -> str:
        count = sum(view.size for view in self.storage.views.values())
        shapes = f"{shape_text(self.input_shape)} to {shape_text(self.output_shape)}"
        return f"<Network {self._settings.name!r}: {shapes}, {len(self.nodes)} layers, {count:,} parameters>"


def _layer_from(table: Any, number: int) -> Layer:
    label = (table.get("name") or table.get("type")) if isinstance(table, dict) else None
    with at(f"layer {number} ({label})" if label else f"layer {number}"):
        if isinstance(table, dict):  # level 1 notes each output's shape for readers; here it is worked out anew
            table = {key: value for key, value in table.items() if key != "output_shape"}
        return Layer.from_table(table)
