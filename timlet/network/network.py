from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet import io, ranks
from timlet.codec import samples
from timlet.codec.encoding import Encoding
from timlet.codec.scaling import Scaling
from timlet.codec.scores import Evaluation, tally_for
from timlet.errors import TimletError, at, suggest
from timlet.io.snapshot import Manifest, checked_level
from timlet.layers import blocks
from timlet.layers.base import CostLayer, Shape
from timlet.network.graph import INPUT, Node, connect
from timlet.network.label_codec import LabelCodec
from timlet.network.labels import checked_labels
from timlet.network.manifest import NetworkSettings, ScalingRule, check_fit, describe, parse
from timlet.network.parameters import Storage, level2_of
from timlet.network.summary import Summary, summarise
from timlet.support.arrays import Samples, reshaped
from timlet.support.messages import shape_text
from timlet.support.paths import PathLike

if TYPE_CHECKING:
    from timlet.network.inference import Inference


class Network:
    """Layers, their parameters, and how the input is scaled.

    With the default `scaling`, the first `fit` standardises the input from its training samples. `None` leaves the
    input as it is. `classes` names the outputs; the first `fit` takes them from a data set that has names.
    A network that gives numbers learns its `target_scaling` in the same way, unless one is given.
    `import_model` sets `frozen`, the layers that a trainer leaves alone by default, and `imported`.
    """

    def __init__(
        self,
        layers: Iterable[blocks.Path],
        input_shape: Sequence[int],
        seed: int = 0,
        *,
        name: str = "network",
        scaling: ScalingRule | None = "standardize",
        classes: Sequence[str | int] | None = None,
        target_scaling: Scaling | Literal["none"] | None = None,
        encoding: Encoding | None = None,
        frozen: Sequence[str] | None = None,
        imported: bool | None = None,
    ) -> None:
        table = {"input_shape": input_shape, "name": name, "seed": seed, "scaling": scaling or "none"}
        learned = {"classes": classes, "target_scaling": target_scaling, "encoding": encoding}
        settings = NetworkSettings.from_table(table | learned | {"frozen": frozen or None, "imported": imported})
        self._build(settings, connect(layers, settings.input_shape))
        self.storage.initialise()

    def _build(self, settings: NetworkSettings, nodes: tuple[Node, ...]) -> None:
        self.nodes = nodes
        self.storage = Storage(self.nodes, settings.input_shape, settings.seed)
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
        """The outputs of the last layer for (samples, *input_shape) values, given as the data set stores them.

        `x` may also be a table's rows or image files, as `timlet.datasets` gives them.
        """
        return self._inference.predict(samples.as_input(x, self._settings))

    def feature_maps(self, x: ArrayLike, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """The outputs of these layers, as `predict` computes them. By default, the scaled input and every layer."""
        known = [INPUT, *(node.name for node in self.nodes)]
        names = known if names is None else [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in known:
                raise TimletError(f"there is no layer called {name!r}; {suggest(name, known)}")
        maps = self._inference.feature_maps(samples.as_input(x, self._settings), names)
        return dict(zip(names, maps, strict=True))

    def evaluate(self, x: ArrayLike, y: ArrayLike | None = None) -> Evaluation:
        x, labels = self.encoded_batch(x, y)
        samples.check_finite(x)
        return self.evaluate_checked(x, labels)

    def evaluate_checked(self, x: Samples, labels: Samples, team: ranks.Team | None = None) -> Evaluation:
        """For arrays that have passed `checked_batch`. The kernels index by label, so any others are unsafe."""
        return self._inference.evaluate(x, labels, tally_for(self.cost, self.classes), team or ranks.Team())

    def summary(self) -> Summary:
        """Each layer's output shape, parameters, multiply-adds and activation bytes. Print it for a table."""
        return summarise(self._settings.name, self.input_shape, self.nodes)

    def save(
        self,
        path: PathLike,
        level: int = 2,
        *,
        float_format: str | None = None,
        int_format: str | None = None,
        force: bool = False,
    ) -> Path:
        """Write a checkpoint of level 1 or 2. The formats are C's, such as "%.4f", and never cost a value."""
        ranks.by_lead(lambda: io.save(self.live_snapshot(level), path, float_format, int_format, force=force))
        return Path(path).expanduser()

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
        return cls(layers, **vars(replace(settings, frozen=None, imported=None)))

    @classmethod
    def from_snapshot(cls, snapshot: io.Snapshot) -> Self:
        with at(snapshot.place):
            if snapshot.level == 1:
                return cls.from_manifest(snapshot.manifest)
            network = cls.__new__(cls)  # drawing weights only to overwrite them would take longer than all the rest
            settings, layers = parse(snapshot.manifest)
            nodes = connect(layers, settings.input_shape)
        for name, declared in level2_of(nodes).items():  # a small file must not make us allocate what it lacks
            snapshot.record(name, declared.shape)
        with at(snapshot.place):
            network._build(settings, nodes)
        network.restore_parameters(snapshot)
        return network

    def restore_parameters(self, snapshot: io.Snapshot) -> None:
        for name, values in self.parameters.items():
            snapshot.copy_into(name, values)

    def adopt(self, settings: NetworkSettings) -> None:
        """Take on the scaling and the class names that were learned from the data."""
        check_fit(settings, self.nodes)
        scaling = settings.applied_scaling
        if settings.classes is not None:
            settings = replace(settings, classes=tuple(map(str, settings.classes)))
        self._adopt_target_scaling(settings, scaling)
        self.storage.scaling[0], self.storage.scaling[1] = scaling.mean, scaling.std
        self._settings = settings

    def _adopt_target_scaling(self, settings: NetworkSettings, input_scaling: Scaling) -> None:
        labels = getattr(self.nodes[-1].layer, "labels", None)
        if labels not in ("numbers", "none"):
            return
        scaling = settings.target_scaling or (input_scaling if labels == "none" else "none")
        scaling = Scaling() if scaling == "none" else scaling
        shape = settings.input_shape if labels == "none" else self.output_shape
        mean, std = self.storage.target_scaling.reshape(2, *shape)
        mean[...], std[...] = scaling.mean, scaling.std

    def keep_scaling(self) -> None:
        """Learn no scaling from now on: the weights have been trained without it."""
        if (settings := self.settled_settings()) is not self._settings:
            self.adopt(settings)

    def settled_settings(self) -> NetworkSettings:
        """The settings, with each scaling that is still to be learned fixed as it is now."""
        settings, labels = self._settings, getattr(self.nodes[-1].layer, "labels", None)
        if settings.scaling == "standardize":
            settings = replace(settings, scaling="none")
        if settings.target_scaling is None and labels in ("numbers", "none"):
            shared = settings.scaling if labels == "none" else None
            settings = replace(settings, target_scaling=shared if isinstance(shared, Scaling) else "none")
        return settings

    @cached_property
    def cost(self) -> CostLayer:
        last = self.nodes[-1]
        if not isinstance(last.layer, CostLayer):
            raise TimletError(
                f"the last layer is {last.name}, but labels need a cost layer there, such as softmax_cost; "
                "end the network with one, or import the model with --cost softmax_cost"
            )
        return last.layer

    def encoded_batch(self, x: ArrayLike, y: ArrayLike | None) -> tuple[Samples, Samples]:
        """As `checked_batch`, for the user's own forms: a table's rows, image files, and labels by name or value."""
        if y is not None and self.cost.labels != "none":
            codec = LabelCodec(self.cost, self.output_shape, self._settings)
            y = codec.encoded(codec.given(y))
        return self.checked_batch(samples.as_input(x, self._settings), y)

    def checked_batch(self, x: ArrayLike, y: ArrayLike | None) -> tuple[Samples, Samples]:
        """Samples and labels in the shapes that the network takes, or an error that says why they don't fit.

        An auto-encoder's labels are its samples, whatever `y` is.
        """
        cost, batch = self.cost, samples.as_samples(x, self.input_shape)
        if not len(batch):
            raise TimletError("there are no samples")
        if cost.labels == "none":
            return batch, reshaped(batch, self.output_shape)
        return batch, checked_labels(y, len(batch), cost, self.output_shape)

    def map_shapes(self) -> dict[str, Shape]:
        """Of one sample: the input's, and each layer's output's."""
        return {INPUT: self.input_shape} | {node.name: node.spec.output for node in self.nodes}

    def label_shape(self) -> Shape:
        return self.output_shape[:-1] if self.cost.labels == "classes" else self.output_shape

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
