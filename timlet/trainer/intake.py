"""Turn what `fit`, `train` and `resume` were given into the data to train on."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from timlet import datasets
from timlet.datasets import Augment, Data, Dataset, DataSettings, Split
from timlet.datasets.named import name_of
from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest
from timlet.network import Network
from timlet.trainer.feed import Feed
from timlet.trainer.run_folder import RunFolder


def recipe_data(recipe: str | os.PathLike[str], manifest: Manifest, data: Data | None) -> tuple[Manifest, Data]:
    """The recipe with its input_shape filled in, and its data. What `data` says overrides [data]."""
    with at(recipe):
        with at("[data]"):
            written = DataSettings.from_table(manifest.get("data", {})).starting_from(Path(recipe).parent)
        if data is None or isinstance(data, DataSettings):
            data = (data or DataSettings()).over(written).source
        if data is None:
            raise TimletError("say what to train on: --data, or `source` in [data]")
    return manifest, data


def feed_for(
    network: Network,
    data: Any,
    y: Any = None,
    validation: Any = None,
    *,
    needs_validation: bool = False,
    augment: Augment | None = None,
    recorded: DataSettings,
    run_dir: Path | None,
    loaded_from: Path | None,
) -> Feed:
    """The feed for the arguments of `fit`. What they leave open comes from `recorded`, and from the run's log."""
    data = data.source if isinstance(data, DataSettings) else data
    is_source = isinstance(data, Dataset | Split | str | os.PathLike)
    if data is not None and is_source == (y is not None):
        raise TimletError("fit takes a data set, as in fit(data, epochs=5), or two arrays: fit(x, y, epochs=5)")
    if data is None:
        data = recorded.source or _logged_source(run_dir, loaded_from)
    if isinstance(data, str | os.PathLike):
        data = datasets.load(data)
    elif not isinstance(data, Dataset):
        with at("the train data"):
            data = Dataset(data if is_source else Split.of((data, y)))
    if validation is not None:
        with at("validation"):
            data = replace(data, validation=Split.of(validation), source=None)  # no longer what it names
    feed = Feed(data, network)
    vars(feed).update(settings=DataSettings(name_of(feed.source)), logged={"data": feed.source})
    return feed


def _logged_source(run_dir: Path | None, loaded_from: Path | None) -> str:
    for run in filter(None, [run_dir, loaded_from and loaded_from.parent]):
        if source := RunFolder(run).last_logged("data", str):
            if not name_of(source) and not Path(source).exists():
                raise TimletError(f"{run}: its data is no longer at {source}; say where it is now with --data")
            return source
    place = f"{loaded_from}: it doesn't record where its data is, so " if loaded_from else ""
    raise TimletError(f"{place}say what to train on: --data, or the first argument of fit")
