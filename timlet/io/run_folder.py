"""One writer to a run. The lock ends with its process, however that ends."""

import contextlib
import errno
import fcntl
import json
import os
import re
import socket
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

from timlet import io
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.checkpoint import STEP_NAME, is_checkpoint
from timlet.io.opening import open_stored
from timlet.io.run_log import RUN_LOG, logged
from timlet.io.sources import belongs_to_a_run, checkpoints_of, step_folder
from timlet.support import forks
from timlet.support.messages import say

# On an SMB share, a locked file can't be read or written through any other descriptor. So this one holds nothing.
LOCK = ".lock"
_NOTE = ".writer"  # says who holds the lock. It locks nothing itself, so a stale one does no harm.
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)


def open_in_run(path: Path) -> FileIO:
    """Open a file to append to it."""
    with at(path):
        if path.is_symlink():
            raise TimletError("this is a link, and a run writes only inside its own folder")
        return FileIO(path, "a+")


def is_at(file: FileIO, path: Path) -> bool:
    """Whether an open file still has this name."""
    return path.exists() and os.path.samestat(path.stat(), os.fstat(file.fileno()))


class RunLock:
    """A context in which this process is the run's writer."""

    def __init__(self, run: Path) -> None:
        self._run, self._path, self._note = run, run.absolute() / LOCK, run.absolute() / _NOTE
        self._file: FileIO | None = None
        forks.in_each_child(self, RunLock._close)  # a worker that outlived the trainer would keep the lock alive

    @property
    def is_held(self) -> bool:
        """False in a forked child."""
        return self._file is not None

    def is_in_place(self) -> bool:
        return self._file is not None and is_at(self._file, self._path)

    def __enter__(self) -> Self:
        self._file = open_in_run(self._run / LOCK)
        try:
            with at(self._run):
                self._take(self._file)
        except BaseException:
            self._close()
            raise
        with contextlib.suppress(OSError):  # it only makes a message better
            self._write_note()
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            with contextlib.suppress(OSError):
                if self.is_in_place():
                    self._note.unlink(missing_ok=True)
                    self._path.unlink()
            self._close()

    def _take(self, file: FileIO) -> None:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = self.is_in_place()  # a holder that let go just now has deleted this file
        except (BlockingIOError, PermissionError):  # the second is how SMB says it
            is_ours = False
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            self._take_over()
            return
        if not is_ours:
            raise TimletError(f"another process is training this run{self._holder()}")

    def _take_over(self) -> None:
        """Without locks, a live holder looks like a dead one. A new file makes a live one stop before its next save."""
        say(
            f"{self._run}: this file system can't lock files, so nothing keeps a second process out of the run. "
            "If one starts on it, the first stops at its next save."
        )
        self._close()
        self._path.unlink(missing_ok=True)
        self._file = open_in_run(self._path)

    def _close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None

    def _write_note(self) -> None:
        since = datetime.now(UTC).isoformat(timespec="seconds")
        job = f", Slurm job {number}" if (number := os.environ.get("SLURM_JOB_ID")) else ""
        self._note.unlink(missing_ok=True)  # it may be a link
        self._note.write_text(f"pid {os.getpid()} on {socket.gethostname()}{job}, since {since}")

    def _holder(self) -> str:
        with contextlib.suppress(OSError), self._note.open(errors="replace") as file:
            if text := file.read(400):
                return f": {text}"
        return ""


# JOINED The folder of a run: its `step-<number>` checkpoints, `metrics.csv` and `log.jsonl`.


_METRICS = "metrics.csv"
_ENTRY_START = b'{"time": "'
T = TypeVar("T")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self._absolute = path.absolute()
        self._files: dict[str, FileIO] = {}  # open to append, while it is held
        self._lock: RunLock | None = None

    @property
    def path(self) -> Path:
        """As short as the current folder allows. It stays the same run if that changes."""
        with contextlib.suppress(OSError, ValueError):
            return self._absolute.relative_to(Path.cwd())
        return self._absolute

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Be the run's one writer."""
        with at(self.path):
            self._check_usable()
            commit.make_folder(self.path)
        with RunLock(self.path) as self._lock:
            try:
                self._opened(RUN_LOG)
                yield
            finally:
                while self._files:
                    self._files.popitem()[1].close()

    @property
    def is_held(self) -> bool:
        return self._lock is not None and self._lock.is_held

    def check_still_held(self) -> None:
        """The lock is on a file, so it doesn't guard a new folder that has taken this one's name."""
        with contextlib.suppress(OSError):  # the save that follows reports a failing disk
            if not is_at(self._files[RUN_LOG], self.path / RUN_LOG):
                raise TimletError(f"{self.path}: the run or its {RUN_LOG} was moved, deleted or replaced as it trained")
            if not (self._lock and self._lock.is_in_place()):
                raise TimletError(f"{self.path}: another process has taken the run over, or its {LOCK} was deleted")

    def newest(self) -> io.Snapshot | None:
        """The newest sound checkpoint, or None for a run that has saved nothing yet."""
        with at(self.path):
            if not checkpoints_of(self.path):
                return None
        snapshot = open_stored(self.path, "last").streamed()
        self.check_resumable(snapshot)
        return snapshot

    def check_resumable(self, snapshot: io.Snapshot) -> None:
        snapshot.require_level(3, "resuming")
        if snapshot.path and snapshot.step not in (-1, int(snapshot.path.name.removeprefix("step-"))):
            raise TimletError(f"{snapshot.place}: this folder holds step {snapshot.step}; move it out of the run")

    def at_step(self, step: int) -> io.Snapshot | None:
        """That step's checkpoint, if it is still there and sound."""
        with contextlib.suppress(TimletError):
            snapshot = open_stored(step_folder(self.path, step)).streamed()
            if snapshot.step == step:
                return snapshot
        return None

    def stamp(self) -> object:
        """Something that differs once a checkpoint has been added or replaced."""
        with contextlib.suppress(OSError, ValueError):
            step, folder = max(checkpoints_of(self.path).items())
            status = folder.stat()
            return step, status.st_dev, status.st_ino, status.st_ctime_ns
        return object()

    def tidy(self, saved_step: int, columns: Sequence[str], history: Iterable[Iterable[object]]) -> None:
        """Put the folder in order for going on from `history`. Checkpoints after `saved_step` are damaged ones."""
        with at(self.path):
            commit.remove_unfinished(self.path)
            for step, folder in checkpoints_of(self.path).items():
                if step > saved_step:
                    names = (folder.with_name(f"{folder.name}.damaged{n or ''}") for n in count())
                    aside = folder.rename(next(name for name in names if not name.exists()))
                    say(f"Kept the damaged checkpoint as {aside}")
            commit.replace_file(self.path / _METRICS, "".join(map(_csv_line, [columns, *history])).encode())
            log = self._opened(RUN_LOG)
            if (end := log.seek(0, os.SEEK_END)) and os.pread(log.fileno(), 1, end - 1) != b"\n":
                self._append(RUN_LOG, "\n")  # a power cut tore its last line

    def add_metrics(self, epoch: Iterable[object]) -> None:
        self._append(_METRICS, _csv_line(epoch))

    def log(self, event: str, **details: Any) -> None:
        entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "event": event, **details}
        self._append(RUN_LOG, json.dumps(entry) + "\n")

    def logged(self, *words: str) -> Iterator[dict[str, Any]]:
        """The entries of the log that have one of these words as a key or a value, newest first."""
        with at(self.path / RUN_LOG):
            yield from logged(self.path, *words)

    def last_logged(self, key: str, kind: type[T]) -> T | None:
        """What the run was last started with, such as its "data" or its "epochs"."""
        found = next((entry[key] for entry in self.logged(key) if key in entry), None)
        return found if isinstance(found, kind) else None

    def _opened(self, name: str) -> FileIO:
        if name not in self._files:
            self._files[name] = open_in_run(self.path / name)
        return self._files[name]

    def _append(self, name: str, line: str) -> None:
        """In one write, so that no kill can tear it. A full disk can, and then the part is taken back."""
        file, content = self._opened(name), line.encode()
        rest = content
        try:
            while rest:
                rest = rest[os.write(file.fileno(), rest) :]
        except OSError:
            with at(self.path / name):
                file.truncate(file.seek(0, os.SEEK_END) - (len(content) - len(rest)))
                raise

    def _check_usable(self) -> None:
        if self.path.is_file():
            raise TimletError("a file is in the way; a run is a folder")
        if is_checkpoint(self.path):
            raise TimletError("this is a checkpoint; a run needs a folder of its own")
        for folder in (real := self.path.resolve(), *real.parents):
            if (
                STEP_NAME.fullmatch(folder.name)
                and (folder.parent / RUN_LOG).exists()
                and belongs_to_a_run(folder.parent)
            ):
                raise TimletError(f"the run {folder.parent} keeps {folder.name} for a checkpoint; name another folder")
        if belongs_to_a_run(self.path):
            return
        # A run that was cut off before its first entry has at most a header, and a line that is torn.
        if not re.fullmatch(rb"(epoch,step,train_cost,[^\n]*\n)?", _head(self.path / _METRICS)):
            raise TimletError(f"this is not a run, and a run here would overwrite its {_METRICS}")
        log = _head(self.path / RUN_LOG).rstrip(b"\0")
        if log.endswith((b"}", b"}\n", b"}\r\n")) or not _ENTRY_START.startswith(log[: len(_ENTRY_START)]):
            raise TimletError(f"this is not a run, and a run here would add to its {RUN_LOG}")


def _head(path: Path) -> bytes:
    """A file's first two lines, or nothing if it is absent."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return file.readline(1 << 16) + file.readline(1 << 16)
    return b""


def _csv_line(values: Iterable[object]) -> str:
    return ",".join("" if value is None else str(value) for value in values) + "\n"
