import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet import io
from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest, checked_level
from timlet.layers.base import CostLayer, Layer, Shape
from timlet.messages import shape_text
from timlet.network import samples
from timlet.network.evaluation import Evaluation
from timlet.network.graph import connect
from timlet.network.manifest import NetworkSettings, ScalingRule, describe, parse
from timlet.network.parameters import Storage
from timlet.network.scaling import Scaling

if TYPE_CHECKING:
    from timlet.network.inference import Inference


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
        self._build(NetworkSettings.from_table(table | {"classes": classes}), list(layers))
        for role in (self.storage.parameters, self.storage.statistics):
            role.initialise(self._settings.seed)

    def _build(self, settings: NetworkSettings, layers: Sequence[Layer]) -> None:
        self.nodes = connect(layers, settings.input_shape)
        self.storage = Storage(self.nodes, settings.input_shape)
        self.adopt(settings)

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
        """The live arrays of level 2, by name. To set one, write into it: `net.parameters[name][...] = values`."""
        return MappingProxyType({name: record.values for name, record in self.storage.records.items()})

    def predict(self, x: ArrayLike) -> NDArray[np.float32]:
        """The outputs of the last layer for (samples, *input_shape) values, given as the data set stores them."""
        return self._inference.predict(samples.as_samples(x, self.input_shape))

    def evaluate(self, x: ArrayLike, y: ArrayLike) -> Evaluation:
        x, labels = self.checked_batch(x, y)
        samples.check_finite(x)
        return self.evaluate_checked(x, labels)

    def evaluate_checked(self, x: NDArray[Any], labels: NDArray[np.int32]) -> Evaluation:
        """For arrays that have passed `checked_batch`. The kernels index by label, so any others are unsafe."""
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
        return io.write(self.live_snapshot(level), path, float_format, int_format)

    def snapshot(self, level: int = 2) -> io.Snapshot:
        """What `save` would write."""
        return self.live_snapshot(level).copy()

    def live_snapshot(self, level: int) -> io.Snapshot:
        """A snapshot whose arrays are the live ones, to be used before the next step."""
        if (level := checked_level(level)) == 3:
            raise TimletError("level 3 holds the state of a run, so it is the Trainer that saves it")
        return io.Snapshot(level, describe(self._settings, self.nodes), self.storage.records if level == 2 else {})

    @classmethod
    def from_manifest(cls, manifest: Manifest) -> Self:
        """An untrained network from the tables of a recipe."""
        settings, layers = parse(manifest)
        return cls(layers, **vars(settings))

    @classmethod
    def from_snapshot(cls, snapshot: io.Snapshot) -> Self:
        with at(snapshot.place):
            if snapshot.level == 1:
                return cls.from_manifest(snapshot.manifest)
            network = cls.__new__(cls)  # drawing weights only to overwrite them would take longer than all the rest
            network._build(*parse(snapshot.manifest))
        network.restore_parameters(snapshot)
        return network

    def restore_parameters(self, snapshot: io.Snapshot) -> None:
        for name, values in self.parameters.items():
            snapshot.copy_into(name, values)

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
        self.storage.scaling[0], self.storage.scaling[1] = scaling.mean, scaling.std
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

    @cached_property
    def _inference(self) -> "Inference":
        from timlet.network.inference import Inference  # loads LLVM, which building a network doesn't need

        return Inference(self.nodes, self.storage)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies go through a snapshot, because compiled passes hold the addresses of these very arrays."""
        return type(self).from_snapshot, (self.snapshot(),)

    def __repr__(self) -> str:
        count = sum(view.size for view in self.parameters.values())
        shapes = f"{shape_text(self.input_shape)} to {shape_text(self.output_shape)}"
        return f"<Network {self._settings.name!r}: {shapes}, {len(self.nodes)} layers, {count:,} parameters>"
