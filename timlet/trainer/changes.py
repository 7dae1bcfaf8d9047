"""Deliberate changes to a run's settings: `resume --set KEY=VALUE`."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from timlet import io
from timlet.datasets import DataSettings
from timlet.errors import OutOfMemoryError, TimletError, at, suggest
from timlet.io.differences import differences
from timlet.io.recipe import parse_toml
from timlet.io.run_folder import RunFolder
from timlet.io.runs import is_run
from timlet.io.snapshot import EARLY_STOPPING, Manifest
from timlet.network import Network
from timlet.network.graph import connect
from timlet.network.manifest import parse
from timlet.network.parameters import level2_of
from timlet.settings import Settings, spelled
from timlet.trainer.progress import Progress
from timlet.trainer.resuming import DataChanges, Loaded, what_decides
from timlet.trainer.settings import TrainingSettings
from timlet.trainer.state import TrainingState

_TRAINING_KEYS = [field.name for field in fields(TrainingSettings)]


def parse_change(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, with the value as in a recipe. Text needs no quotes, and `none` takes the key away."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise TimletError(f"--set takes KEY=VALUE, such as learning_rate=0.001, not {text!r}")
    with contextlib.suppress(TimletError):
        return key, parse_toml(f"value = {value}")["value"]
    return key, {"none": None, "true": True, "false": False}.get(value.lower(), value)


def changed(snapshot: io.Snapshot, changes: Mapping[str, Any]) -> tuple[io.Snapshot, DataChanges]:
    """The checkpoint as if it had these settings, and the changes to [data], which may name paths."""
    manifest: Manifest = copy.deepcopy(snapshot.manifest) | {"data": {}}
    for key, value in changes.items():
        with at(f"--set {key}"):
            _set(manifest, _path(manifest, key), value.table() if isinstance(value, Settings) else value)
    removed = tuple(
        name for name in vars(DataSettings()) if manifest["data"].get(spelled(name, manifest["data"]), 0) is None
    )
    with at("--set"):
        what_decides(manifest)
        _check_parameters_fit(manifest, snapshot)
        data, training = DataSettings.from_table(manifest["data"]), TrainingSettings.from_table(manifest["training"])
    manifest |= {"data": snapshot.manifest.get("data", {}), "training": training.table(), "trace": {"samples": 0}}
    fresh_moments = {
        f"{name}_{moment}": io.Record(np.broadcast_to(np.float32(0), record.shape), 3, record.axes)
        for name, record in snapshot.records.items()
        for moment in training.optimizer.moment_names()
        if record.level == 2 and f"{name}_{moment}" not in snapshot.records
    }
    return replace(snapshot, manifest=manifest, records=snapshot.records | fresh_moments), DataChanges(data, removed)


def note_changes(state: TrainingState, before: Manifest) -> None:
    """Record how the state's settings differ from those it was saved with, and drop what no longer follows."""
    old, new, progress = what_decides(before), what_decides(state.recipe()), state.progress
    for difference in differences(old, new):
        state.note_change(difference.replace(" against ", " becomes ", 1))
    differing = {key for key in _TRAINING_KEYS if old["training"].get(key) != new["training"].get(key)}
    if "monitor" in differing:
        progress.forget_scores()
    if old["training"]["optimizer"]["learning_rate"] != new["training"]["optimizer"]["learning_rate"]:
        progress.rate_scale = 1.0  # a rate that is asked for is not one to be cut by earlier plateaus
    rule, wait = state.settings.early_stopping, progress.early_stopping
    if not rule:
        progress.early_stopping = None
    if progress.stopped_by == EARLY_STOPPING:
        progress.stopped_by = EARLY_STOPPING if rule and wait and rule.is_due(wait) else ""
    elif "callbacks" in differing:
        progress.stopped_by = ""


def _check_parameters_fit(manifest: Manifest, snapshot: io.Snapshot) -> None:
    network, layers = parse(manifest)
    needed = {
        name: declared.shape
        for name, declared in level2_of(connect(layers, network.named_inputs(), network.heads or ())).items()
    }
    saved = {name: record.shape for name, record in snapshot.records.items() if record.level == 2}
    if misfits := [name for name in needed | saved if needed.get(name) != saved.get(name)]:
        raise TimletError(
            f"that would add, drop or reshape the array {misfits[0]}. To carry the other layers over into such a "
            "network, change the recipe, and give `timlet train` --start-from"
        )


def _path(manifest: Manifest, key: str) -> list[str]:
    """The whole of a key that may be given by its end alone. A layer's name may itself hold dots."""
    layer_key = key.removeprefix("layer.").rpartition(".")
    if layer_key[0] in [layer["name"] for layer in manifest["layer"]]:
        return ["layer", layer_key[0], layer_key[2]]
    parts = key.split(".")
    if table := spelled(parts[0], ["training", "network", "data"]):
        if len(parts) == 1:
            raise TimletError(f"name a key of the table, as in {table}.KEY")
        return [table, *parts[1:]]
    if spelled(parts[0], _TRAINING_KEYS):
        return ["training", *parts]
    known = [path for name in ("training", "network") for path in _paths(manifest.get(name, {}), [name])]
    known += [["layer", layer["name"], name] for layer in manifest["layer"] for name in layer]
    matches = [path for path in known if spelled(key, [".".join(path[-len(parts) :])])]
    if len(matches) > 1:
        raise TimletError(f"that could be {' or '.join('.'.join(path) for path in matches[:4])}")
    if not matches:
        raise TimletError(
            f"there is no such key; {suggest(key, dict.fromkeys(p[-1] for p in known if p[0] != 'layer'))}"
        )
    return matches[0]


def _paths(table: Mapping[str, Any], start: list[str]) -> Iterator[list[str]]:
    for key, value in table.items():
        yield [*start, key]
        if isinstance(value, dict):
            yield from _paths(value, [*start, key])


def _set(manifest: Manifest, path: list[str], value: Any) -> None:
    table: Any = manifest | {"layer": {layer["name"]: layer for layer in manifest["layer"]}}
    for part in path[:-1]:
        table = table.setdefault(spelled(part, table) if part not in table and spelled(part, table) else part, {})
        if not isinstance(table, dict):
            raise TimletError(f"{part} is not a table, so give its whole value")
    key = spelled(path[-1], table) or path[-1]
    if key == "type" and path[0] == "training" and not spelled(value, [table.get(key)]):  # another type has other keys
        for other in set(table) - {"learning_rate", "warmup", "unit"}:
            del table[other]
    if value is None and path[0] != "data":  # there None stays, since the key may be in the run's log
        table.pop(key, None)
    else:
        table[key] = value


# JOINED From a level-3 checkpoint back to a live state.


def run_of(source: io.Source) -> RunFolder | None:
    return RunFolder(Path(source).expanduser()) if not isinstance(source, io.Snapshot) and is_run(source) else None


def reopen(source: io.Source, changes: Mapping[str, Any]) -> tuple[TrainingState, Loaded]:
    """The state of a checkpoint, or of a run's newest sound one, with deliberate `changes` made to its settings."""
    run = run_of(source)
    stamp = run and run.stamp()  # before the read, so that a save during it shows as a change
    saved = io.open_snapshot(source, "last")
    saved.require_level(3, "resuming")
    if run:
        run.check_resumable(saved)
    Progress.from_snapshot(saved)  # refuses a bare trace
    snapshot, data_changes = changed(saved, changes) if changes else (saved, DataChanges())
    with at(f"{snapshot.place}: [training]"):
        settings = TrainingSettings.from_table(snapshot.manifest.get("training", {}))
    try:
        state = TrainingState(Network.from_snapshot(snapshot), settings)
        state.restore(snapshot)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{snapshot.place}: {error}; `timlet resume` takes that as --set KEY=VALUE") from error
    if changes:
        note_changes(state, saved.manifest)
    if run and state.end_on_best_weights():
        state.mark_on_path()
    return state, Loaded(replace(saved, records={}), stamp, data_changes)
