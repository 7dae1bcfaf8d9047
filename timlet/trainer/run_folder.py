"""The folder of a run: its `step-<number>` checkpoints, `metrics.csv` and `log.jsonl`."""

import contextlib
import fcntl
import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from timlet import io
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.checkpoint import is_checkpoint
from timlet.io.sources import checkpoints_of, step_folder
from timlet.messages import say
from timlet.trainer.progress import Epoch

_LOG, _METRICS = "log.jsonl", "metrics.csv"
T = TypeVar("T")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Be the run's one writer. The lock ends with the process, however that ends."""
        with at(self.path):
            self._check_usable()
            self.path.mkdir(parents=True, exist_ok=True)
            log = (self.path / _LOG).open("a")
        with log:
            with at(self.path):
                try:
                    fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError as error:
                    raise TimletError("another process is training this run") from error
            try:
                yield
            finally:
                fcntl.flock(log, fcntl.LOCK_UN)  # closing is not enough: a forked child may still have it open

    def newest(self) -> io.Snapshot | None:
        """The newest sound checkpoint, or None for a run that has saved nothing yet."""
        if not (folders := checkpoints_of(self.path)):
            return None
        snapshot = io.read(self.path)
        snapshot.require_level(3, "resuming")
        if folders.get(snapshot.step) != snapshot.path:
            raise TimletError(f"{snapshot.place}: this folder holds step {snapshot.step}; move it out of the run")
        return snapshot

    def at_step(self, step: int) -> io.Snapshot | None:
        """That step's checkpoint, if it is still there and sound."""
        with contextlib.suppress(TimletError):
            snapshot = io.read(step_folder(self.path, step))
            if snapshot.step == step:
                return snapshot
        return None

    def tidy(self, saved_step: int, history: Iterable[Epoch]) -> None:
        """Put the folder in order for going on from `history`. Checkpoints after `saved_step` are damaged ones."""
        with at(self.path):
            commit.remove_unfinished(self.path)
            for step, folder in checkpoints_of(self.path).items():
                if step > saved_step:
                    names = (folder.with_name(f"{folder.name}.damaged{n or ''}") for n in count())
                    aside = folder.rename(next(name for name in names if not name.exists()))
                    say(f"Kept the damaged checkpoint as {aside}")
            commit.replace_file(self.path / _METRICS, "".join(map(_csv_line, [Epoch._fields, *history])).encode())

    def save(self, snapshot: io.Snapshot, step: int) -> None:
        io.write(snapshot, step_folder(self.path, step))

    def add_metrics(self, epoch: Epoch) -> None:
        self._append(_METRICS, _csv_line(epoch))

    def log(self, event: str, **details: Any) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "event": event, **details}
        self._append(_LOG, json.dumps(entry) + "\n")

    def last_logged(self, key: str, kind: type[T]) -> T | None:
        """What the run was last started with, such as its "data" or its "epochs"."""
        found = None
        with contextlib.suppress(OSError), (self.path / _LOG).open("rb") as log:
            for line in log:
                with contextlib.suppress(ValueError, KeyError, TypeError):  # a line may be torn
                    found = json.loads(line)[key]
        return found if isinstance(found, kind) else None

    def _append(self, name: str, line: str) -> None:
        with at(self.path / name), (self.path / name).open("a") as file:
            file.write(line)

    def _check_usable(self) -> None:
        if self.path.is_file():
            raise TimletError("a file is in the way; a run is a folder")
        if is_checkpoint(self.path):
            raise TimletError("this is a checkpoint; a run needs a folder of its own")
        if (self.path / _METRICS).exists() and not (self.path / _LOG).exists() and not checkpoints_of(self.path):
            raise TimletError(f"this is not a run, and a run here would overwrite its {_METRICS}")


def _csv_line(values: Iterable[object]) -> str:
    return ",".join("" if value is None else str(value) for value in values) + "\n"
