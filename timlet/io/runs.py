"""The format of a run's folder: the names in it, the lines of its log and of its metrics, and how to tell one.

`RunFolder` is its one writer.
"""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from timlet.errors import TimletError, at
from timlet.io.checkpoint import FILE_NAMES, is_checkpoint
from timlet.support.paths import PathLike

RUN_LOG = "log.jsonl"
METRICS = "metrics.csv"
FAILED_STEP = "failed-step"  # only the latest is kept, as a loop of one's own may skip many batches
TENSORBOARD = "tensorboard"
# On an SMB share, a locked file can't be read or written through any other descriptor. So this one holds nothing.
LOCK = ".lock"
LOCK_NOTE = ".writer"  # says who holds the lock. It locks nothing itself, so a stale one does no harm.

_STEP_NAME = re.compile(r"step-([0-9]+)")
_ENTRY_START = b'{"time": "'
_BLOCK_BYTES = 1 << 16


def step_folder(run: Path, step: int) -> Path:
    return run / f"step-{step:08d}"


def checkpoints_of(run: Path) -> dict[int, Path]:
    """A run's checkpoints by step, oldest first."""
    with os.scandir(run) as entries:
        found = [_STEP_NAME.fullmatch(entry.name) for entry in entries if entry.is_dir()]
    return dict(sorted((int(match[1]), run / match[0]) for match in found if match))


def is_run(path: PathLike) -> bool:
    """Whether this is a run that has a checkpoint to read."""
    folder = Path(path).expanduser()
    with at(path):
        return folder.is_dir() and not is_checkpoint(folder) and bool(checkpoints_of(folder))


def belongs_to_a_run(folder: Path) -> bool:
    """Whether a run has begun in this folder, even if it has saved nothing yet or has lost its log."""
    return has_run_log(folder) or (folder.is_dir() and any(map(is_checkpoint, checkpoints_of(folder).values())))


def is_logged_run(folder: Path) -> bool:
    """Whether `fit` writes here. Checkpoints that a loop of one's own has named by step have no log."""
    return (folder / RUN_LOG).exists() and belongs_to_a_run(folder)


def is_reserved(name: str) -> bool:
    """Whether a run keeps this name for itself. With a level's file, it would pass for a checkpoint."""
    name = name.lower()  # Windows and macOS ignore letter case, and a run may move there
    return name in {RUN_LOG, METRICS, FAILED_STEP, TENSORBOARD, *FILE_NAMES} or bool(_STEP_NAME.fullmatch(name))


def check_may_hold_a_run(path: Path) -> None:
    """Refuse a folder in which a run would harm what is there."""
    if path.is_file():
        raise TimletError("a file is in the way; a run is a folder")
    if is_checkpoint(path):
        raise TimletError("this is a checkpoint; a run needs a folder of its own")
    for folder in (real := path.resolve(), *real.parents):
        if _STEP_NAME.fullmatch(folder.name) and is_logged_run(folder.parent):
            raise TimletError(f"the run {folder.parent} keeps {folder.name} for a checkpoint; name another folder")
    if belongs_to_a_run(path):
        return
    # A run that was cut off before its first entry has at most a header, and a line that is torn.
    if not re.fullmatch(rb"(epoch,step,train_cost,[^\n]*\n)?", _head(path / METRICS)):
        raise TimletError(f"this is not a run, and a run here would overwrite its {METRICS}")
    log = _head(path / RUN_LOG).rstrip(b"\0")
    if log.endswith((b"}", b"}\n", b"}\r\n")) or not _ENTRY_START.startswith(log[: len(_ENTRY_START)]):
        raise TimletError(f"this is not a run, and a run here would add to its {RUN_LOG}")


def metrics_line(values: Iterable[object]) -> str:
    return ",".join("" if value is None else str(value) for value in values) + "\n"


def read_metrics(run: Path) -> list[dict[str, float]]:
    """Each epoch's figures by column, without the empty cells. A missing or damaged file gives no epochs."""
    unreadable = OSError, ValueError, KeyError, TypeError, csv.Error
    with contextlib.suppress(*unreadable), (run / METRICS).open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(line for line in file if line.endswith("\n"))  # the last may be half written
        epochs = [{column: float(cell) for column, cell in row.items() if cell} for row in rows]
        if all(epoch["epoch"] == number for number, epoch in enumerate(epochs, start=1)):
            return epochs
    return []


def log_line(event: str, **details: Any) -> str:
    return json.dumps({"time": datetime.now(UTC).isoformat(timespec="seconds"), "event": event, **details}) + "\n"


def has_run_log(folder: Path) -> bool:
    """Whether the folder's log begins with the entry that `fit` writes when it starts."""
    if not (folder / RUN_LOG).is_file():
        return False
    with (folder / RUN_LOG).open("rb") as log:
        entries = _entries(log.read(_BLOCK_BYTES).splitlines())
    return any(entry.get("event") in ("start", "resume") and "numerics" in entry for entry in entries)


def logged(run: Path, *words: str) -> Iterator[dict[str, Any]]:
    """The entries that have one of these words as a key or a value, newest first. Only as much is read as is used."""
    quoted = [json.dumps(word).encode() for word in words]
    if (run / RUN_LOG).is_file():
        yield from _entries(line for line in _lines_backwards(run / RUN_LOG) if any(word in line for word in quoted))


def events_of(run: Path | None, kind: str) -> list[dict[str, Any]]:
    """The log's entries of one kind, oldest first, each with its step. A log that can't be read has none."""
    with contextlib.suppress(OSError):
        entries = [entry for entry in logged(run, kind) if entry.get("event") == kind] if run else []
        return [entry for entry in reversed(entries) if isinstance(entry.get("step"), int)]
    return []


def recorded_data(run: Path) -> Iterator[Path]:
    """The data that the run was ever started with. The log gives files by absolute path, and named sets by name."""
    for entry in logged(run, "data"):
        with contextlib.suppress(AttributeError):  # the entry may have been edited
            for path in (entry.get("data"), *entry.get("data_paths", {}).values()):
                if isinstance(path, str) and Path(path).is_absolute() and os.path.exists(path):  # noqa: PTH110
                    yield Path(path)


def _entries(lines: Iterable[bytes]) -> Iterator[dict[str, Any]]:
    for line in lines:
        with contextlib.suppress(ValueError, RecursionError):  # a line may be torn
            if isinstance(entry := json.loads(line), dict):
                yield entry


def _lines_backwards(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        end, rest = file.seek(0, os.SEEK_END), b""
        while end:
            start = file.seek(max(0, end - max(_BLOCK_BYTES, len(rest))))  # the block doubles within a long line
            rest, *lines = (file.read(end - start) + rest).split(b"\n")
            yield from reversed(lines)
            end = start
        yield rest


def _head(path: Path) -> bytes:
    """A file's first two lines, or nothing if it is absent."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return file.readline(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)
    return b""
