"""The runs in a folder side by side: each one's best scores, and the settings in which they differ."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from timlet.dumps.history import Epoch, epochs_of, final_test
from timlet.errors import TimletError, at
from timlet.io.checkpoint import is_checkpoint
from timlet.io.runs import FAILED_STEP, belongs_to_a_run, checkpoints_of, logged, read_metrics
from timlet.io.snapshot import Snapshot
from timlet.io.sources import open_snapshot, or_failed_step
from timlet.support.messages import abridged, say
from timlet.support.paths import PathLike

if TYPE_CHECKING:
    import pandas as pd

Key: TypeAlias = tuple[str, ...]  # a setting's path through the tables of level 1
MAX_DEPTH = 4
_OF_THE_NETWORK = "name", "seed", "input_shape"  # most of its other keys are learned from the data
_OF_THE_PROGRESS = "best_epoch", "epochs", "status"
_LAYERS_NAMED = 4
_IDLE_COLUMNS = {("status", "finished"), ("best_epoch", None)}


@dataclass(frozen=True)
class Run:
    """One run. `scores` are those of its best epoch, or of its last if it has no validation, and of its final test."""

    name: str
    path: Path
    status: str
    epochs: list[Epoch] = field(default_factory=list, repr=False)
    best_epoch: int | None = None
    scores: dict[str, float] = field(default_factory=dict)
    settings: dict[Key, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class RunTable:
    """`scores` names the scores that any run has. `settings` has a value for each run, for those that differ."""

    runs: list[Run]
    scores: list[str]
    settings: dict[str, list[Any]]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"run": run.name, "status": run.status, "epochs": len(run.epochs), "best_epoch": run.best_epoch}
            | {name: run.scores.get(name) for name in self.scores}
            | {name: values[number] for name, values in self.settings.items()}
            for number, run in enumerate(self.runs)
        ]

    def columns(self) -> dict[str, list[Any]]:
        """The table as people read it: with settings in full, and without the columns that say nothing."""
        rows = self.rows()
        columns = {name: [row[name] for row in rows] for name in ("run", *self.scores, *_OF_THE_PROGRESS)}
        columns |= {name: [None if x is None else str(x) for x in values] for name, values in self.settings.items()}
        return {name: values for name, values in columns.items() if (name, *set(values)) not in _IDLE_COLUMNS}


def runs(folder: PathLike = "runs") -> "pd.DataFrame":
    """A data frame with a row for each run in the folder: its best scores, and only the settings that differ."""
    import pandas as pd  # slow to import, and the command has no need of it

    return pd.DataFrame(tabulate_runs(folder).rows()).astype({"best_epoch": "Int64"}).set_index("run")


def tabulate_runs(folder: PathLike) -> RunTable:
    root = Path(folder).expanduser()
    with at(folder):
        if not root.is_dir():
            raise TimletError("no such folder")
        paths = list(find_runs(root))
        if not paths:
            raise TimletError(f"there is no run in this folder, or up to {MAX_DEPTH} folders below it")
    found = [_read(path, root.resolve().name if path == root else path.relative_to(root).as_posix()) for path in paths]
    scores = dict.fromkeys(name for run in found for name in run.scores)
    by_split = sorted(scores, key=lambda name: ["validation", "train", "test"].index(name.partition("_")[0]))
    return RunTable(found, by_split, _differing_settings(found))


def holds_runs(path: PathLike) -> bool:
    """Whether this is a folder with runs in it, and not itself a run."""
    folder = Path(path).expanduser()
    with at(path):
        return folder.is_dir() and next(find_runs(folder), folder) != folder


def find_runs(folder: Path, depth: int = MAX_DEPTH) -> Iterator[Path]:
    """The runs at or below a folder, in the order of their names, with 9 before 10."""
    if belongs_to_a_run(folder):
        yield folder
    elif depth and not is_checkpoint(folder):
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
        for name in sorted(names, key=lambda name: (_pad_numbers(name), name)):
            try:
                yield from find_runs(folder / name, depth - 1)
            except PermissionError as error:
                say(f"Passed over {folder / name}: {error.strerror}")


def _pad_numbers(name: str) -> str:
    return re.sub(r"[0-9]+(\.[0-9]+)?(e-[0-9]+)?", lambda number: f"{float(number[0]):040.20f}", name)


def _read(path: Path, name: str) -> Run:
    """Only level 1 and the logs are read. A run that can't be read gets a row all the same."""
    try:
        if not checkpoints_of(path) and not (path / FAILED_STEP).is_dir():
            return Run(name, path, "not saved", read_metrics(path))
        stored = open_snapshot(or_failed_step(path), "last", check=False)
        epochs = read_metrics(path) or epochs_of(stored)
        number = stored.manifest.get("state", {}).get("best", {}).get("epoch")
        best = next((epoch for epoch in epochs if epoch.get("epoch") == number), None)
        scores = _scores(best or (epochs[-1] if epochs else {}), final_test(stored))
        return Run(name, path, _status(path, stored), epochs, number, scores, _settings(path, stored))
    except (TimletError, OSError) as error:
        say(str(error))
        return Run(name, path, "damaged", read_metrics(path))


def _status(path: Path, stored: Snapshot) -> str:
    state = stored.manifest.get("state", {})
    last = next(logged(path, "start", "resume", "end"), {})
    if state.get("stopped_by"):
        return "stopped early"
    if last.get("event") == "end" or state.get("epoch", 0) == last.get("epochs", _planned_epochs(stored)):
        return "finished"
    if (path / FAILED_STEP).is_dir() and open_snapshot(path / FAILED_STEP, check=False).step >= stored.step:
        return "diverged"
    return "unfinished"


def _planned_epochs(stored: Snapshot) -> int | None:
    return stored.manifest.get("training", {}).get("epochs")


def _scores(epoch: Epoch, test: Mapping[str, Any]) -> dict[str, float]:
    split = "validation_" if "validation_cost" in epoch else "train_"
    scores: dict[str, Any] = {column: value for column, value in epoch.items() if column.startswith(split)}
    metrics = test["metrics"] if isinstance(test.get("metrics"), dict) else {}
    scores |= {f"test_{name}": test.get(name) for name in ("cost", "accuracy")}
    scores |= {f"test_{name}": value for name, value in metrics.items()}
    return {name: value for name, value in scores.items() if isinstance(value, float)}


def _settings(path: Path, stored: Snapshot) -> dict[Key, Any]:
    manifest = stored.manifest
    network = {key: manifest["network"].get(key) for key in _OF_THE_NETWORK}
    training = {key: value for key, value in manifest.get("training", {}).items() if key != "epochs"}
    training["start_from"] = next(logged(path, "start"), {}).get("start_from")
    source = next((entry["data"] for entry in logged(path, "data") if "data" in entry), None)
    tables = {"training": training, "network": network, "data": manifest.get("data", {}) | {"source": source}}
    tables["layer"] = {layer["name"]: layer for layer in manifest["layer"]}
    settings = dict(_flatten(tables, ()))
    return {key: value for key, value in settings.items() if key[::2] != ("layer", "output_shape")}


def _flatten(table: Mapping[str, Any], start: Key) -> Iterator[tuple[Key, Any]]:
    """Each value under its path. A table stands under its own too, as its type or else as True."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield (*start, name), value.get("type", True)
            yield from _flatten({key: each for key, each in value.items() if key != "type"}, (*start, name))
        else:
            yield (*start, name), value


def _differing_settings(found: Sequence[Run]) -> dict[str, list[Any]]:
    readable = [run.settings for run in found if run.settings]
    keys = [key for key in dict.fromkeys(key for settings in readable for key in settings) if _differs(key, readable)]
    odd_layers = [key for key in keys if key[:-1] == ("layer",) and not all(key in each for each in readable)]
    if odd_layers:  # what each layer reads then differs too, and says nothing more
        keys = [key for key in keys if key not in odd_layers and key[::2] != ("layer", "inputs")]
    names = _name_columns(keys)
    columns = {names[key]: [_cell(run.settings.get(key)) for run in found] for key in keys}
    if odd_layers:
        own = ([key[1] for key in odd_layers if key in run.settings] for run in found)
        columns["extra_layers"] = [abridged(layers, _LAYERS_NAMED) or None for layers in own]
    return columns


def _differs(key: Key, all_settings: Sequence[Mapping[Key, Any]]) -> bool:
    """A key that is absent only because its table is, or is of another type, such as SGD's beta1, is no difference."""
    having = [settings for settings in all_settings if key in settings]
    owners = [settings.get(key[:-1]) for settings in having]
    could_have = [settings for settings in all_settings if settings.get(key[:-1]) in owners]
    return any(settings.get(key) != having[0][key] for settings in could_have)


def _name_columns(keys: Sequence[Key]) -> dict[Key, str]:
    """Short names, in the form that `train` takes for a change. Where two would be the same, each has its path."""

    def shorten(key: Key) -> str:
        if key[0] == "data" or key == ("network", "name"):
            return ".".join(key)
        if key[0] == "layer" and len(key) == 2:
            return f"{key[1]}.type"
        return ".".join(key[2:] if key[:2] == ("training", "optimizer") and key[2:] else key[1:])

    counts = Counter(map(shorten, keys))
    return {key: shorten(key) if counts[shorten(key)] == 1 else ".".join(key) for key in keys}


def _cell(value: Any) -> Any:
    """A list becomes text, by which a data frame can sort and group."""
    if isinstance(value, dict):
        return "(" + ", ".join(f"{key}={_cell(each)}" for key, each in value.items()) + ")"
    if isinstance(value, list):
        return "[" + ", ".join(str(_cell(each)) for each in value) + "]"
    return value
