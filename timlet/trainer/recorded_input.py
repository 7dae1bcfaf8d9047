"""A script that runs again reads its data as its run did, even where this version would choose otherwise."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from timlet import io
from timlet.codec.encoding import Encoding
from timlet.codec.tables.table import Table
from timlet.datasets import Dataset, DataSettings
from timlet.datasets.sources import load_for
from timlet.errors import TimletError
from timlet.io.runs import is_run
from timlet.io.snapshot import Manifest
from timlet.network import Network
from timlet.network.manifest import NetworkSettings
from timlet.settings import spelled
from timlet.support.messages import say, shape_text
from timlet.support.paths import PathLike
from timlet.trainer.state import TrainingState


@contextlib.contextmanager
def as_recorded(state: TrainingState, run_dir: Path | None, data: Any) -> Iterator[Any]:
    """Give a new network the columns or the image depth of its run, and yield the data as that run read it.

    An input of another width is made anew. If the run then refuses the network before a step, that is undone.
    """
    network = state.network
    recorded = _recorded(network, run_dir)
    if recorded is None:
        yield data
        return
    before, shape = dict(vars(network)), network.input_shape
    settings = replace(network.settings, input_shape=recorded.input_shape, encoding=recorded.encoding)
    try:
        if settings.input_shape == shape:
            network.adopt(settings)
        else:
            anew = Network.from_manifest(network.snapshot(1).manifest | {"network": settings.table()})
            _become(state, vars(anew))
            say(f"The run keeps its own columns, so the input_shape is {shape_text(network.input_shape)}.")
        yield _read_again(network, data)
    except TimletError:
        if network.settings.encoding == settings.encoding and network.settings.scaling == settings.scaling:
            _become(state, before)
            network.adopt(network.settings)
        raise


def with_recorded_shape(recipe: Manifest, run_dir: PathLike) -> Manifest:
    """A recipe that leaves its shape to a table takes that of its run of 0.2.0. Today's rules may refuse the table."""
    table = recipe.get("network", {})
    is_open = isinstance(table, dict) and not any(spelled(key, table) for key in ("input_shape", "inputs"))
    theirs = _settings_of(run_dir) if is_open else None
    if theirs and theirs.encoding and theirs.encoding.has_first_reading:
        return recipe | {"network": table | {"input_shape": theirs.input_shape}}
    return recipe


def _settings_of(run_dir: PathLike | None) -> NetworkSettings | None:
    if not run_dir or not is_run(run_dir):
        return None
    try:
        return NetworkSettings.from_table(io.read(run_dir, 1, "last").manifest["network"])
    except TimletError:  # resuming says what is wrong with it
        return None


def _become(state: TrainingState, attributes: dict[str, Any]) -> None:
    """The script goes on to use its own object, so that one must change."""
    if attributes["storage"] is not state.network.storage:
        vars(state).pop("stepper", None)
    vars(state.network).clear()
    vars(state.network).update(attributes)


def _recorded(network: Network, run_dir: Path | None) -> NetworkSettings | None:
    """The run's settings, if they are from before today's rules and the network has learned nothing itself."""
    ours = network.settings
    if not ours.input_shape or ours.encoding or not (theirs := _settings_of(run_dir)):
        return None
    known = theirs.encoding or Encoding()
    if known.has_first_reading and theirs.input_shape:
        is_flat = len(ours.input_shape) == len(theirs.input_shape) == 1
        encoding = Encoding(known.columns)
        return replace(theirs, encoding=encoding) if is_flat or ours.input_shape == theirs.input_shape else None
    if known.image and not known.image.deep and ours.input_shape == theirs.input_shape:
        return replace(theirs, encoding=Encoding(image=known.image))
    return None


def _read_again(network: Network, data: Any) -> Any:
    tables = [split.x for split in data.splits.values()] if isinstance(data, Dataset) and data.source else []
    if all(table.is_as_first_read for table in tables if isinstance(table, Table)):
        return data
    return load_for(network.codec.known, data.settings, DataSettings())
