"""A network: layers in a graph, their parameters, and its inputs and heads."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from timlet import io, ranks
from timlet.codec.codec import Batch, Codec, Head
from timlet.codec.encoding import Encoding, Scaling, ScalingRule
from timlet.codec.samples import Input, check_finite
from timlet.codec.targets.metrics import Metric, as_metrics
from timlet.codec.targets.scores import Evaluation
from timlet.errors import TimletError, at, suggest
from timlet.io.snapshot import Manifest, checked_level
from timlet.keywords import explains_keywords
from timlet.layers import blocks
from timlet.layers.base import CostLayer, Shape
from timlet.network.graph import Node
from timlet.network.manifest import NetworkSettings, build, codec_of, describe, parse
from timlet.network.plan import Storage, level2_of
from timlet.network.summary import Summary, summarise
from timlet.support.messages import shape_text
from timlet.support.paths import PathLike

if TYPE_CHECKING:
    from timlet.network.inference import ChunkHook, Inference


class Network:
    """Layers, their parameters, and how the input is scaled.

    Give `input_shape`, or `inputs` by name, each a shape or an `Input`. Every cost layer is a head, and so are the last
    layer and those in `heads`. Where there are several inputs or heads, samples, labels and outputs go by name.

    With the default `scaling`, the first `fit` standardises the input from its training samples. `None` leaves the
    input as it is. `classes` names the outputs; the first `fit` takes them from a data set that has names.
    A network that gives numbers learns its `target_scaling` in the same way, unless one is given.
    Recordings are brought to the `sample_rate`, in Hz, which the first `fit` on sound learns if it is left out.
    `import_model` sets `frozen`, the layers that a trainer leaves alone by default, and `imported`.
    """

    unsettled: Codec | None = None  # as it was before a step fixed its scaling, until `fit` has checked its data

    @explains_keywords
    def __init__(
        self,
        layers: Iterable[blocks.Path],
        input_shape: Sequence[int] | None = None,
        seed: int = 0,
        *,
        inputs: Mapping[str, Sequence[int] | Input] | None = None,
        heads: Mapping[str, Any] | Sequence[str] | None = None,
        name: str = "network",
        scaling: ScalingRule | None = "standardize",
        classes: Sequence[str | int] | None = None,
        target_scaling: Scaling | Literal["none"] | None = None,
        encoding: Encoding | None = None,
        sample_rate: float | None = None,
        frozen: Sequence[str] | None = None,
        imported: bool | None = None,
    ) -> None:
        table: dict[str, Any] = {"input_shape": input_shape, "name": name, "seed": seed, "scaling": scaling or "none"}
        learned = {
            "classes": classes,
            "target_scaling": target_scaling,
            "encoding": encoding,
            "sample_rate": sample_rate,
        }
        table |= {"inputs": inputs, "heads": heads, "frozen": frozen or None, "imported": imported}
        settings = NetworkSettings.from_table(table | learned)
        self._build(settings, *build(settings, layers))
        self.storage.initialise()

    def __setattr__(self, name: str, value: object) -> None:
        if name in NetworkSettings.__annotations__ and not hasattr(type(self), name):
            raise TimletError(f"a network's {name} can't be assigned; give it to Network when you build one")
        super().__setattr__(name, value)

    def _build(self, settings: NetworkSettings, nodes: tuple[Node, ...], codec: Codec) -> None:
        self.nodes, self.storage = nodes, Storage(nodes, codec, settings.seed)
        self._settings = settings.with_codec(codec)

    @property
    def settings(self) -> NetworkSettings:
        return self._settings

    @property
    def codec(self) -> Codec:
        return self.storage.codec

    @property
    def inputs(self) -> Mapping[str, Input]:
        return self.codec.inputs

    @property
    def heads(self) -> Mapping[str, Head]:
        return self.codec.heads

    @property
    def input_shape(self) -> Shape:
        return self.codec.input.shape

    @property
    def output_shape(self) -> Shape:
        return self.codec.head.target.shape

    @property
    def scaling(self) -> ScalingRule:
        return self.codec.input.scaling

    @property
    def classes(self) -> list[str]:
        """The name of each output channel: its number, where it has no other."""
        return self.codec.head.target.names

    @property
    def parameters(self) -> Mapping[str, NDArray[np.float32]]:
        """The live arrays of level 2, by name. To set one, write into it: `net.parameters[name][...] = values`."""
        return MappingProxyType({name: record.values for name, record in self.storage.records.items()})

    def predict(self, x: Any) -> Any:
        """The float32 outputs for (samples, *input_shape) values, given as the data set stores them.

        `x` may also be a data frame, or a table's rows or image files as `timlet.datasets` gives them. Several inputs
        are given, and several heads come back, as a dictionary.
        """
        codec = self.storage.codec
        if type(x) is np.ndarray and codec.is_plain:
            return self._inference.output(codec.input.encode_given(x))
        outputs = self._inference.outputs(codec.samples(x))
        return outputs[0] if len(outputs) == 1 else dict(zip(codec.heads, outputs, strict=True))

    def feature_maps(self, x: Any, names: Iterable[str] | None = None) -> dict[str, NDArray[Any]]:
        """The outputs of these layers, as `predict` computes them. By default, the scaled inputs and every layer."""
        known = list(self.map_shapes())
        names = known if names is None else [names] if isinstance(names, str) else list(names)
        for name in names:
            if name not in known:
                raise TimletError(f"there is no layer called {name!r}; {suggest(name, known)}")
        return self.run_batch(self.codec.samples(x), names)

    def gradients(self, x: Any, output: Any = None, *, head: str | None = None) -> Any:
        """Saliency: how much an output rises for each unit of each input value, as `predict` computes it.

        `output` is a channel's name or position, or one for each sample; by default it is each sample's largest.
        A class counts by its logit, a number in the labels' units, and pixels by their sum. Several inputs give
        a dictionary.
        """
        from timlet.network.saliency import input_gradients  # loads LLVM

        found = input_gradients(self.nodes, self.storage, self.codec.samples(x), output, head)
        return found if len(self.inputs) > 1 else next(iter(found.values()))

    def run_batch(self, batch: Batch, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """As `feature_maps`, for samples that the codec has encoded."""
        return dict(zip(names, self._inference.feature_maps(batch, names), strict=True))

    def anomaly_scores(self, x: Any) -> Any:
        """An auto-encoder's cost for each sample, which is high for one unlike those that it was trained on.

        Of several heads, each that reconstructs an input has its scores in a dictionary.
        """
        scores = self.score_batch(self.codec.samples(x))
        if not scores:
            raise TimletError('only an auto-encoder gives anomaly scores: its cost layer has target = "input"')
        return scores if len(self.heads) > 1 else next(iter(scores.values()))

    def score_batch(self, batch: Batch) -> dict[str, NDArray[np.float32]]:
        """As `anomaly_scores`, by head, for samples that the codec has encoded."""
        heads = [name for name, head in self.heads.items() if head.target.reconstructs]
        return dict(zip(heads, self._inference.costs(batch, heads), strict=True)) if heads else {}

    def evaluate(self, x: Any, y: Any = None, metrics: Any = ()) -> Evaluation:
        """The cost and the scores on labelled samples. `metrics` are names or functions, as for a `Trainer`."""
        batch = self.codec.batch(x, y)
        for name in self.inputs:
            with self.codec.naming(name):
                check_finite(batch[name])
        return self.evaluate_batch(batch, metrics=as_metrics(metrics))

    def evaluate_batch(
        self,
        batch: Batch,
        world: ranks.Communicator | None = None,
        metrics: Sequence[Metric] = (),
        chooses_thresholds: bool = False,
        watch: "ChunkHook | None" = None,
    ) -> Evaluation:
        """For a batch that the codec has made. The kernels index by label, so any other is unsafe."""
        return self._inference.evaluate(batch, world or ranks.Communicator(), metrics, chooses_thresholds, watch)

    def summary(self) -> Summary:
        """Each layer's output shape, parameters, multiply-adds and activation bytes. Print it for a table."""
        return summarise(self._settings.name, self.inputs, self.nodes)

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
        ranks.run_on_lead(lambda: io.save(self.live_snapshot(level), path, float_format, int_format, force=force))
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
        # New weights have seen no data.
        encoding = settings.encoding and replace(settings.encoding, held_out=None, class_counts=None)
        return cls(layers, **vars(replace(settings, encoding=encoding, frozen=None, imported=None)))

    @classmethod
    def from_snapshot(cls, snapshot: io.Snapshot) -> Self:
        with at(snapshot.place):
            if snapshot.level == 1:
                return cls.from_manifest(snapshot.manifest)
            network = cls.__new__(cls)  # drawing weights only to overwrite them would take longer than all the rest
            settings, layers = parse(snapshot.manifest)
            nodes, codec = build(settings, layers)
        for name, declared in level2_of(nodes).items():  # a small file must not make us allocate what it lacks
            snapshot.record(name, declared.shape)
        with at(snapshot.place):
            network._build(settings, nodes, codec)
        network.restore_parameters(snapshot)
        return network

    def restore_parameters(self, snapshot: io.Snapshot) -> None:
        for name, values in self.parameters.items():
            snapshot.copy_into(name, values)

    def adopt(self, settings: NetworkSettings) -> None:
        """Take on settings of the same inputs and heads, such as the scaling and the class names that were learned."""
        self.storage.adopt(codec_of(settings, self.nodes))
        self._settings = settings.with_codec(self.codec)
        vars(self).pop("_settled", None)

    def replace_layers(self, layers: blocks.Path) -> None:
        """Become the network of these layers, which differ from its own only in settings. Weights stay as they are."""
        before = self.parameters
        self._build(self._settings, *build(self._settings, layers))
        self.storage.initialise()
        for name in before.keys() & self.parameters.keys():
            self.parameters[name][...] = before[name]
        for cached in ("_inference", "_settled"):
            vars(self).pop(cached, None)

    def settle(self) -> None:
        """Learn no scaling from now on: the weights have been trained without it."""
        if self._settled is not self._settings:
            self.unsettled = self.codec
            self.adopt(self._settled)

    def settled_settings(self) -> NetworkSettings:
        """The settings, with each scaling that is still to be learned fixed as it is now."""
        return self._settled

    @cached_property
    def _settled(self) -> NetworkSettings:
        settled = self._settings.with_codec(self.codec.settled())
        return self._settings if settled == self._settings else settled

    @property
    def cost(self) -> CostLayer:
        """The cost layer of its one head."""
        self.codec.check_is_scored()
        _ = self.codec.head
        return next(node.layer for node in self.nodes if isinstance(node.layer, CostLayer))

    def map_shapes(self) -> dict[str, Shape]:
        """Of one sample: each input's, and each layer's output's."""
        return {name: each.shape for name, each in self.inputs.items()} | {n.name: n.spec.output for n in self.nodes}

    @cached_property
    def _inference(self) -> "Inference":
        from timlet.network.inference import Inference  # loads LLVM, which building a network doesn't need

        return Inference(self.nodes, self.storage)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies go through a snapshot, because compiled passes hold the addresses of these very arrays."""
        return type(self).from_snapshot, (self.snapshot(),)

    def __repr__(self) -> str:
        count = sum(view.size for view in self.parameters.values())
        known = self.map_shapes()
        shapes = " to ".join(" and ".join(shape_text(known[n]) for n in names) for names in (self.inputs, self.heads))
        return f"<Network {self._settings.name!r}: {shapes}, {len(self.nodes)} layers, {count:,} parameters>"
