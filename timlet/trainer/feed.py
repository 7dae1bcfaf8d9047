"""The data of one `fit`: found from its arguments, checked before any training, then served in shuffled batches."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlet import io, ranks
from timlet.codec.codec import Batch, Codec, HeadSettings
from timlet.codec.dataset import as_source
from timlet.codec.encoding import Encodable, Encoding, Schema
from timlet.codec.learning import prepare
from timlet.codec.routing import route
from timlet.codec.samples import ColumnNames, Input, Shape, input_shape_for
from timlet.codec.splits.pool import Sides
from timlet.codec.splits.record import HeldOut
from timlet.codec.table import Table
from timlet.codec.weights import Weighting, training_weights
from timlet.datasets import Augment, Dataset, DataSettings, Split, own
from timlet.datasets.own import Items
from timlet.datasets.sources import load_for
from timlet.errors import TimletError, at
from timlet.io.run_folder import RunFolder
from timlet.io.snapshot import Manifest
from timlet.layers.base import CostLayer
from timlet.network import Network
from timlet.network.graph import INPUT, layer_names, twin_inputs
from timlet.network.manifest import NetworkSettings, parse
from timlet.settings import checked, spelled
from timlet.support import randomness
from timlet.support.arrays import digest_of, is_frame
from timlet.support.messages import either, option, say
from timlet.support.paths import PathLike
from timlet.trainer.evidence import Survey

if TYPE_CHECKING:
    from timlet.datasets.loader import Seal

_VOID = "void-"  # put before a digest, so that no data is taken to be the same


class Feed:
    """A data set as one network trains on it.

    `settings` is the [data] table for level 1, and `logged` has the paths, which are for the run's log. `codec` stands
    in for the network's own.
    """

    def __init__(
        self,
        data: Dataset,
        network: Network,
        needs_validation: bool = False,
        augment: Augment | None = None,
        inherited: Mapping[str, HeadSettings] | None = None,
        codec: Codec | None = None,
        sample_weight: Any = None,
    ) -> None:
        from timlet.datasets.loader import Loader, SealedBatch  # loads LLVM
        from timlet.datasets.weighting import Load, MixingLoader, WeighingLoader

        codec = codec or network.codec
        prepared = prepare(codec, data, needs_validation, inherited, twin_inputs(network.nodes, network.inputs))
        self.train, self.validation, self.test = prepared.train, prepared.validation, prepared.test
        self.network_settings = network.settings.with_codec(codec := prepared.codec)
        self.sides, self._source = prepared.sides, prepared.source
        self.claims = Claims(data, prepared.sides)
        seed, alpha = network.settings.seed, augment.mixup if augment else None
        options = data.settings or DataSettings(data.source)
        loader = Loader(self.claims.seal("train", self.train, codec), codec, augment, seed, options.background)
        self._loader: Load = loader
        if loader.noises:  # they decide the steps, as the samples do
            self.claims.digests["train"] += f"+{digest_of(loader.noises.values())}"
        self.weighting: Weighting = "mixup" if alpha else "none" if sample_weight is None else "samples"
        if sample_weight is not None:
            weights = training_weights(sample_weight, self.sides.train)
            self.claims.digests["train"] += f"-{digest_of([weights])}"
        if alpha:
            weights = np.ones(self.train.size, np.float32) if sample_weight is None else weights
            self._loader = MixingLoader(self._loader, codec, weights, alpha, seed)
        elif sample_weight is not None:
            self._loader = WeighingLoader(self._loader, codec, weights)
        if self.validation:
            self.validation = SealedBatch(self.claims.seal("validation", self.validation, codec), codec)
        self.split_moments = self.claims.survey.records(codec)
        self.validation_positions, self._validation_source = np.flatnonzero(self.sides.held), self._source
        if data.validation and self.validation:  # it was not held out of the train split
            x = data.validation.x
            self._validation_source = next(iter(x.values())) if isinstance(x, dict) else x
            self.validation_positions = np.arange(self.validation.size)
        self.source, self.settings = data.source, options.without_paths()
        other_paths = {key: path for key, path in options.paths().items() if key != "source"}
        self.logged = {"data": data.source, "data_paths": other_paths}
        self._order_epoch, self._order = -1, np.empty(0, np.intp)

    @property
    def digest(self) -> str:
        return self.claims.digests["train"]

    @property
    def validation_digest(self) -> str:
        return self.claims.digests.get("validation", "")

    def rows(self, epoch: int, position: int, size: int) -> NDArray[np.intp]:
        """Which samples of the train split a batch has."""
        if epoch != self._order_epoch:
            self._order = randomness.permutation(self.train.size, self.network_settings.seed, "sample order", epoch)
            self._order_epoch = epoch
        return self._order[position : position + size]

    def in_source(self, rows: NDArray[np.intp]) -> tuple[list[int], list[str]]:
        """Their numbers before any samples were held out, and their lines or files if they have such."""
        numbers, x = np.flatnonzero(self.sides.train)[rows].tolist(), self._source
        return numbers, [x.place(number) for number in numbers] if isinstance(x, Encodable) else []

    def validation_places(self, positions: Iterable[int]) -> dict[int, str]:
        """The lines or files of the validation samples with these numbers in their source, if they have such."""
        x = self._validation_source
        return {number: x.place(number) for number in positions if number < len(x)} if isinstance(x, Encodable) else {}

    def load(self, epoch: int, position: int, size: int, into: Mapping[str, NDArray[Any]]) -> None:
        """Put a batch at the start of these arrays."""
        self._loader(self.rows(epoch, position, size), into, epoch, position)


class Claims:
    """The `digests` of the splits. A sample that is not as they found it is refused before it is used.

    Only a source of the user's own may vary. That voids its digest, and calls `on_void`.
    """

    def __init__(self, data: Dataset, sides: Sides) -> None:
        self.digests: dict[str, str] = {}
        self.survey = Survey()  # it sees the values as the digests do, so that no sample is read once more
        self.on_void: Callable[[], None] = lambda: None
        self._data, self._sides = data, sides

    def seal(self, name: str, batch: Batch, codec: Codec) -> dict[str, "Seal"]:
        """A seal for each input and each head's labels in the split of this name."""
        from timlet.datasets.loader import Seal  # loads LLVM

        seals = {}
        for key, values in batch.items():
            if key in codec.inputs:
                seals[key] = Seal(values, partial(self._changed, name, "sample"), codec.inputs[key].dtype)
            else:
                dtype = codec.heads[key].target.label_dtype
                seals[key] = Seal(values, partial(self._changed, name, "the label of sample"), dtype)
        taking = {key: self.survey.watch(key, batch.size, seal.taking()) for key, seal in seals.items()}
        self.digests[name] = codec.digest((key, chunk) for key, chunks in taking.items() for chunk in chunks)
        return seals

    def _changed(self, name: str, what: str, row: int) -> None:
        source = name if self._data.splits.get(name) else "train"
        x = self._data.splits[source].x
        if any(isinstance(each, Items) for each in (x.values() if isinstance(x, dict) else [x])):
            self._void(name)
            return
        if source == "train":
            row = np.flatnonzero(self._sides.held if name == "validation" else self._sides.train)[row]
        raise TimletError(
            f"{self._data.source or 'the data'}: {what} {row} of the {source} split has changed since training began. "
            "Nothing was learned from the change. To resume, put the data back as it was"
        )

    def _void(self, name: str) -> None:
        if not self.digests[name].startswith(_VOID):
            self.digests[name] = _VOID + self.digests[name]
            self.on_void()
            say(f"The source of the {name} split now gives other values than at first, so this run can't be resumed.")


_SOURCES = DataSettings, str, os.PathLike


@dataclass(frozen=True)
class DataChanges:
    """Changes to [data]: the keys that are `given` a value, and those that are `removed`."""

    given: DataSettings = field(default_factory=DataSettings)
    removed: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.given.table() or self.removed)

    def applied_to(self, settings: DataSettings) -> DataSettings:
        is_stale = self.given.source and "label" in settings.paths()  # that file has the labels of other samples
        return self.given.over(settings.without([*self.removed, *(["label"] if is_stale else [])]))


def recipe_data(
    recipe: PathLike, manifest: Manifest, data: Any, start: NetworkSettings | None = None
) -> tuple[Manifest, Any]:
    """The recipe with the shapes of its inputs filled in, and its data. What `data` says overrides [data].

    `start` has the settings of the network that it is fine-tuned from.
    """
    with at(f"{recipe}: [data]"):
        written = DataSettings.from_table(manifest.get("data", {})).starting_from(Path(recipe).expanduser().parent)
    if data is None or isinstance(data, _SOURCES):
        data = DataChanges(_as_settings(data)).applied_to(written)
        if not data.source:
            raise TimletError(f"{recipe}: say what to train on: {option('data')}, or `source` in [data]")
    table = manifest.get("network", {})
    if not isinstance(table, dict) or not (open_inputs := _without_shape(table)):
        return manifest, data
    with at(recipe):
        schema = _schema_of(manifest)
    data = data if isinstance(data, Dataset) else load_for(schema, data, DataSettings())
    options, split = data.settings or DataSettings(), data.train or data.reported()[1]
    is_routed = not schema.is_plain or isinstance(split.x, dict)
    samples = route(schema, split, options)[0] if is_routed else dict.fromkeys(schema.inputs, split.x)
    loaded = start.named_inputs() if start else {}
    shapes = {
        name: _shape_for(samples[name], options, None if spelled("encoding", given) else loaded.get(name))
        for name, given in open_inputs.items()
    }
    if (key := spelled("inputs", table)) is None:
        return manifest | {"network": table | {"input_shape": shapes[INPUT]}}, data
    inputs = {name: given | {"shape": shapes[name]} for name, given in open_inputs.items()}
    return manifest | {"network": table | {key: table[key] | inputs}}, data


def _without_shape(network: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The tables of a recipe's inputs that leave their shape to the data."""
    if spelled("input_shape", network):
        return {}
    inputs = network[key] if (key := spelled("inputs", network)) else {INPUT: network}
    named = inputs.items() if isinstance(inputs, dict) else ()
    return {name: given for name, given in named if isinstance(given, dict) and not spelled("shape", given)}


def _schema_of(manifest: Manifest) -> Schema:
    """What a recipe expects of its data. No network can be built from it yet, since it lacks shapes."""
    table = manifest.get("network", {})
    inputs = {}
    for name, given in (table[key] if (key := spelled("inputs", table)) else {INPUT: {}}).items():
        columns = given.get("columns") if isinstance(given, dict) else None
        inputs[name] = checked(f"[network]: inputs: {name}: columns", columns or (), ColumnNames)
    heads = table[key] if (key := spelled("heads", table)) else None
    settings, layers = parse(manifest | {"network": {"input_shape": (1,), "heads": heads}})
    named = settings.heads or {}
    costs = {
        name: layer
        for name, layer in zip(layer_names(layers, list(inputs)), layers, strict=True)
        if isinstance(layer, CostLayer)
    }
    labelled = [name for name, layer in costs.items() if layer.target_for((2,)).needs_labels]
    columns = {name: named.get(name, HeadSettings()).columns or () for name in labelled}
    is_plain = len(inputs) == 1 and len({*costs, *named}) <= 1 and not any([*inputs.values(), *columns.values()])
    return Schema(inputs, columns, {}, is_plain)


def _shape_for(x: Any, options: DataSettings, loaded: Input | None) -> Shape:
    """An input's shape. A table with the columns that loaded weights know is read as theirs was."""
    if loaded and loaded.encoding and loaded.encoding.columns and isinstance(x, Table):
        with contextlib.suppress(TimletError):
            x.check_has_inputs(loaded.encoding.columns)
            return loaded.shape
    return input_shape_for(x, options.channels_first)


def feed_for(
    network: Network,
    data: Any,
    y: Any = None,
    validation: Any = None,
    *,
    needs_validation: bool = False,
    augment: Augment | None = None,
    inherited: Mapping[str, HeadSettings] | None = None,
    sample_weight: Any = None,
    recorded: DataSettings,
    changes: DataChanges,
    run_dir: Path | None,
    loaded_from: Path | None,
) -> Feed:
    """The feed for the arguments of `fit`. What they leave open comes from `recorded`, and from the run's log."""
    known, recorded = network.codec.known, changes.applied_to(recorded)
    if y is None and (data is None or isinstance(data, _SOURCES)):
        settings = _as_settings(data)
        if isinstance(validation, str | os.PathLike):
            settings, validation = replace(settings, validation=_as_settings(validation).source), None
        if loaded_from or not settings.source:
            settings = _with_earlier(settings.over(recorded), changes, run_dir, loaded_from)
        dataset = load_for(known, settings, DataSettings())
    else:
        dataset = _in_memory(data, y, network)
    if validation is not None:
        dataset = _with_validation(dataset, validation, known)
    if loaded_from and not (dataset.settings and dataset.settings.source):  # part them as the run did
        parting = DataSettings(hold_out=recorded.hold_out, split_seed=recorded.split_seed, split_by=recorded.split_by)
        dataset = replace(dataset, settings=(dataset.settings or DataSettings()).over(parting))
    codec = network.codec
    if loaded_from:
        dataset = replace(dataset, may_hold_out=bool(codec.held_out and codec.held_out.count))
    elif (before := _held_out_by(run_dir)) and before.is_by_position:  # no rule of today's would find those again
        codec = replace(codec, held_out=before)
    return Feed(dataset, network, needs_validation, augment, inherited, codec, sample_weight)


def _held_out_by(run_dir: Path | None) -> HeldOut | None:
    """What the run's newest checkpoint records. Only the first rank reads a run."""
    if run_dir is None:
        return None
    world, found = ranks.world(), None
    if world.leads:
        with contextlib.suppress(TimletError):  # it is new, or else `fit` says what is wrong with it
            table = io.open_snapshot(run_dir, "last", check=False).manifest.get("network")
            found = (NetworkSettings.from_table(table).encoding or Encoding()).held_out
    return world.broadcast("the run's split", found)


def _as_settings(source: DataSettings | PathLike | None) -> DataSettings:
    if isinstance(source, os.PathLike):
        return DataSettings(as_source(source))
    return source if isinstance(source, DataSettings) else DataSettings(source)


def _with_earlier(
    settings: DataSettings, changes: DataChanges, run_dir: Path | None, loaded_from: Path | None
) -> DataSettings:
    """With the paths that the run was last started with."""
    for run in filter(None, [run_dir, loaded_from and loaded_from.parent]):
        if source := RunFolder(run).last_logged("data", str):
            with at(run):
                earlier = DataSettings.from_table(
                    (RunFolder(run).last_logged("data_paths", dict) or {}) | {"source": source}
                )
            earlier = changes.applied_to(earlier)
            for key, path in earlier.paths().items():
                if getattr(settings, key) is None and not Path(path).exists():
                    keyword = option("data" if key == "source" else key)
                    raise TimletError(f"{run}: its data is no longer at {path}; say where it is now with {keyword}")
            return settings.over(earlier)
    if settings.source:
        return settings
    place = f"{loaded_from}: it doesn't record where its data is, so " if loaded_from else ""
    raise TimletError(
        f"{place}say what to train on: {either(python='the first argument of fit', shell=option('data'))}"
    )


def _in_memory(data: Any, y: Any, network: Network) -> Dataset:
    is_own = y is None and own.is_own_source(data)
    is_whole = is_own or isinstance(data, (Dataset, Split, *_SOURCES))
    if data is None or (is_whole and y is not None) or (not is_whole and y is None and bool(network.codec.labelled)):
        frames = '; for a data frame, fit(timlet.datasets.load(frame, label="..."))' if is_frame(data) else ""
        raise TimletError(
            f"fit takes a data set, as in fit(data, epochs=5), or two arrays: fit(x, y, epochs=5){frames}"
        )
    with at("the train data"):
        if isinstance(data, Dataset):
            return data
        return Dataset(
            own.split_of(data, DataSettings(), network.codec.known) if is_own else data if is_whole else Split(data, y)
        )


def _with_validation(data: Dataset, validation: Any, known: Schema) -> Dataset:
    """It is then no longer the data that its source names."""
    options = replace(data.settings or DataSettings(), source=None, validation=None, test=None)
    with at("validation"):
        if isinstance(validation, (Dataset, *_SOURCES)) or is_frame(validation):
            data = data.with_split("validation", load_for(known, validation, options))
        elif own.is_own_source(validation):
            data = replace(data, validation=own.split_of(validation, options, known))
        else:
            is_bare = hasattr(validation, "__array__") or isinstance(validation, Encodable | Mapping)
            data = replace(data, validation=Split(validation) if is_bare else Split.of(validation))
    return replace(data, source=None, settings=options)
