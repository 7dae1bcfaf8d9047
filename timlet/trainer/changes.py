"""Deliberate changes to the settings of a run or of a recipe, each as a key and its value."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from timlet import io
from timlet.datasets import DataSettings
from timlet.errors import TimletError, at
from timlet.io.snapshot import EARLY_STOPPING, Manifest, average_name
from timlet.keywords import suggest_keyword
from timlet.network.graph import connect, layer_names
from timlet.network.manifest import NetworkSettings, parse, parse_layers
from timlet.network.plan import level2_of
from timlet.settings import Settings, spelled
from timlet.support.messages import command, either, option
from timlet.trainer.data_arguments import DataChanges
from timlet.trainer.resume_rules import Asked, Saved, decide, deciding_settings
from timlet.trainer.settings import TrainingSettings
from timlet.trainer.state import TrainingState

_TRAINING_KEYS = [each.name for each in fields(TrainingSettings)]


def apply_changes(snapshot: io.Snapshot, changes: Mapping[str, Any]) -> tuple[io.Snapshot, DataChanges]:
    """The checkpoint as if it had these settings, and the changes to [data], which may name paths."""
    manifest: Manifest = copy.deepcopy(snapshot.manifest) | {"data": {}}
    for key, value in changes.items():
        with at(_place(key)):
            _set(manifest, _path(manifest, key), value)
    given = manifest["data"]
    removed = tuple(name for name in vars(DataSettings()) if given.get(spelled(name, given), 0) is None)
    with at(either(python="changes", shell=option("changes"))):
        _check_parameters_fit(manifest, snapshot)
        deciding_settings(manifest)
        data, training = DataSettings.from_table(given), TrainingSettings.from_table(manifest["training"])
    manifest |= {"data": snapshot.manifest.get("data", {}), "training": training.table(), "trace": {"samples": 0}}
    fresh_moments = {
        f"{name}_{moment}": io.Record(np.broadcast_to(np.float32(0), record.shape), 3, record.axes)
        for name, record in snapshot.records.items()
        for moment in training.optimizer.moment_names()
        if record.level == 2 and f"{name}_{moment}" not in snapshot.records
    }
    fresh_averages = {
        average_name(name): record.with_level(3)
        for name, record in snapshot.records.items()
        if training.optimizer.average and record.level == 2 and average_name(name) not in snapshot.records
    }
    records = snapshot.records | fresh_moments | fresh_averages
    return replace(snapshot, manifest=manifest, records=records), DataChanges(data, removed)


def change_recipe(recipe: Manifest, changes: Mapping[str, Any]) -> Manifest:
    """The recipe as if it were edited. A key may be one that it leaves out, and each layer has its usual name."""
    manifest, layers = copy.deepcopy(recipe), parse_layers(recipe)
    names = layer_names(layers, ())
    for table, name in zip(manifest["layer"], names, strict=True):
        table.pop(spelled("name", table), None)
        table["name"] = name
    for name in ("network", "training", "data"):
        if not isinstance(manifest.setdefault(name, {}), dict):
            raise TimletError(f"[{name}] must be a table")
    if not spelled("optimizer", manifest["training"]):
        manifest["training"]["optimizer"] = {"type": TrainingSettings().optimizer.type}
    known: Manifest = {
        "network": dict.fromkeys(each.name for each in fields(NetworkSettings) if each.name not in ("inputs", "heads")),
        "layer": [layer.table() | {"name": name} for layer, name in zip(layers, names, strict=True)],
    }
    for key, value in changes.items():
        written = {k: v for k, v in manifest["training"].items() if not spelled(k, ["start_from"])}
        with contextlib.suppress(TimletError):  # a later change may mend it, and the recipe is checked after the last
            written = TrainingSettings.from_table(written).table()
        with at(_place(key)):
            path = _path(known | {"network": known["network"] | manifest["network"], "training": written}, key)
            _set(manifest, path, _from_here(path[-1], value) if path[0] == "data" else value)
    return manifest


def _from_here(key: str, value: Any) -> Any:
    """A path in a change starts from the current folder, and not from the recipe's."""
    given = DataSettings.from_table({key: str(value) if isinstance(value, Path) else value})
    return next(iter(given.starting_from(Path.cwd()).paths().values()), value)


def _place(key: str) -> str:
    return either(python=f"changes[{key!r}]", shell=f"{option('changes')} {key}")


def note_changes(state: TrainingState, before: Manifest) -> None:
    """Record how the state's settings differ from those it was saved with, and drop what no longer follows."""
    old, new, progress = deciding_settings(before), deciding_settings(state.recipe()), state.progress
    for change in decide(Saved(settings=old), Asked(settings=new, may_change_settings=True)).reasons:
        state.note_change(change)
    differing = {key for key in _TRAINING_KEYS if old["training"].get(key) != new["training"].get(key)}
    if "monitor" in differing:
        progress.forget_scores()
    if old["training"]["optimizer"]["learning_rate"] != new["training"]["optimizer"]["learning_rate"]:
        progress.rate_scale = 1.0  # a rate that is asked for is not one to be cut by earlier plateaus
    rule, wait = state.settings.early_stopping, progress.early_stopping
    if not rule:
        progress.early_stopping = progress.ends_on_best = None
    if progress.stopped_by == EARLY_STOPPING:
        progress.stopped_by = EARLY_STOPPING if rule and wait and rule.is_due(wait) else ""
    elif "callbacks" in differing:
        progress.stopped_by = ""


def _check_parameters_fit(manifest: Manifest, snapshot: io.Snapshot) -> None:
    network, layers = parse(manifest)
    nodes = connect(layers, network.named_inputs(), network.heads or ())
    needed = {name: declared.shape for name, declared in level2_of(nodes).items()}
    saved = {name: record.shape for name, record in snapshot.records.items() if record.level == 2}
    if misfits := [name for name in needed | saved if needed.get(name) != saved.get(name)]:
        raise TimletError(
            f"that would add, drop or reshape the array {misfits[0]}. To carry the other layers over into such a "
            f"network, change the recipe, and give {command('train')} {option('start_from')}"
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
        if table == "network":
            _check_is_not_replaced(manifest["network"], parts[1])
        return [table, *parts[1:]]
    if spelled(parts[0], _TRAINING_KEYS):
        return ["training", *parts]
    known = [path for name in ("training", "network") for path in _paths(manifest.get(name, {}), [name])]
    known += [["layer", layer["name"], name] for layer in manifest["layer"] for name in layer]
    matches = [path for path in known if spelled(key, [".".join(path[-len(parts) :])])]
    if len(matches) > 1:
        raise TimletError(f"that could be {' or '.join('.'.join(path) for path in matches[:4])}")
    if not matches and spelled(key, vars(DataSettings())):
        return ["data", key]
    if not matches:
        choices = dict.fromkeys(path[-1] for path in known if path[0] != "layer")
        raise TimletError(f"there is no such key; {suggest_keyword(key, choices)}")
    return matches[0]


def _check_is_not_replaced(network: Manifest, key: str) -> None:
    """Where the inputs or the heads are named, each has its own scaling, and the network's would be passed over."""
    for named, own in (("inputs", "scaling"), ("heads", "target_scaling")):
        if named in network and spelled(key, [own]):
            raise TimletError(f"name one of the {named}, as in network.{named}.{next(iter(network[named]))}.{own}")


def _paths(table: Mapping[str, Any], start: list[str]) -> Iterator[list[str]]:
    for key, value in table.items():
        yield [*start, key]
        if isinstance(value, dict) and key != "held_out":  # a record of what was done, and no setting
            yield from _paths(value, [*start, key])


def _set(manifest: Manifest, path: list[str], value: Any) -> None:
    table: Any = manifest | {"layer": {layer["name"]: layer for layer in manifest["layer"]}}
    for part in path[:-1]:
        name = part if part in table else spelled(part, table) or part
        if path[0] == "training" and name in ("optimizer", "schedule") and isinstance(table.get(name), str):
            table[name] = {"type": table[name]}  # a recipe may give the type alone
        elif table.get(name) is True:  # or just switch a rule on
            table[name] = {}
        table = table.setdefault(name, {})
        if not isinstance(table, dict):
            raise TimletError(f"{part} is not a table, so give its whole value")
    key = spelled(path[-1], table) or path[-1]
    if key == "type" and path[0] == "training" and not spelled(value, [table.get(key)]):  # another type has other keys
        for other in set(table) - {"learning_rate", "groups", "average", "warmup", "unit"}:
            del table[other]
    if value is None and path[0] != "data":  # there None stays, since the key may be in the run's log
        table.pop(key, None)
    else:
        table[key] = value.table() if isinstance(value, Settings) else value
