"""Find the data of one `fit` from its arguments, and where they leave it open, from what the run recorded."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from timlet import io, ranks
from timlet.codec.codec import HeadSettings
from timlet.codec.dataset import as_source
from timlet.codec.encoding import Encodable, Encoding, Schema
from timlet.codec.splits.record import HeldOut
from timlet.datasets import Augment, Dataset, DataSettings, Split, own
from timlet.datasets.sources import load_for
from timlet.errors import TimletError, at
from timlet.io.run_folder import RunFolder
from timlet.network import Network
from timlet.network.manifest import NetworkSettings
from timlet.support.arrays import is_frame
from timlet.support.messages import either, option
from timlet.support.paths import PathLike
from timlet.trainer.feed import Feed

SOURCES = DataSettings, str, os.PathLike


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
    if y is None and (data is None or isinstance(data, SOURCES)):
        settings = as_settings(data)
        if isinstance(validation, str | os.PathLike):
            settings, validation = replace(settings, validation=as_settings(validation).source), None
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


def as_settings(source: DataSettings | PathLike | None) -> DataSettings:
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
    is_whole = is_own or isinstance(data, (Dataset, Split, *SOURCES))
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
        if isinstance(validation, (Dataset, *SOURCES)) or is_frame(validation):
            data = data.with_split("validation", load_for(known, validation, options))
        elif own.is_own_source(validation):
            data = replace(data, validation=own.split_of(validation, options, known))
        else:
            is_bare = hasattr(validation, "__array__") or isinstance(validation, Encodable | Mapping)
            data = replace(data, validation=Split(validation) if is_bare else Split.of(validation))
    return replace(data, source=None, settings=options)
