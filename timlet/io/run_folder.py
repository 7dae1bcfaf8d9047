"""The one writer of a run: it holds the lock, adds to the log and the metrics, and saves and prunes checkpoints."""

import contextlib
import errno
import os
import socket
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from timlet.errors import TimletError, at
from timlet.io import commit, outputs, runs
from timlet.io.checkpoint import FILE_NAMES
from timlet.io.runs import LOCK, LOCK_NOTE, METRICS, RUN_LOG, checkpoints_of, step_folder
from timlet.io.snapshot import Snapshot
from timlet.io.sources import open_snapshot
from timlet.support import system
from timlet.support.files import bytes_at, close_and_delete, is_at
from timlet.support.messages import say

SPARED_ENDS = 10  # of the latest calls of `fit`
_LEAST_ENTRIES_TO_SUM_UP = 100
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL)

T = TypeVar("T")


class RunFolder:
    """A run, which may be written while it is `held`."""

    def __init__(self, path: Path) -> None:
        self._absolute = path.absolute()
        self._files: dict[str, FileIO] = {}  # open to append, while it is held
        self._lock: RunLock | None = None
        self._unwritten_metrics: list[str] = []  # all their lines, while another program holds the file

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
            runs.check_may_hold_a_run(self.path)
            commit.make_folder(self.path)
        with RunLock(self.path) as self._lock:
            try:
                self._opened(RUN_LOG)
                yield
            finally:
                self._unwritten_metrics.clear()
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

    def newest(self) -> Snapshot | None:
        """The newest sound checkpoint, or None for a run that has saved nothing yet."""
        with at(self.path):
            if not checkpoints_of(self.path):
                return None
        snapshot = open_snapshot(self.path, "last")
        self.check_resumable(snapshot)
        return snapshot

    def check_resumable(self, snapshot: Snapshot) -> None:
        snapshot.require_level(3, "resuming")
        if snapshot.path and snapshot.step not in (-1, int(snapshot.path.name.removeprefix("step-"))):
            raise TimletError(f"{snapshot.place}: this folder holds step {snapshot.step}; move it out of the run")

    def at_step(self, step: int) -> Snapshot | None:
        """That step's checkpoint, if it is still there and sound."""
        with contextlib.suppress(TimletError):
            snapshot = open_snapshot(step_folder(self.path, step))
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
            self._start_metrics([runs.metrics_line(row) for row in (columns, *history)])
            log = self._opened(RUN_LOG)
            if (end := log.seek(0, os.SEEK_END)) and bytes_at(log.fileno(), 1, end - 1) != b"\n":
                self._append(RUN_LOG, "\n")  # a power cut tore its last line

    def add_metrics(self, epoch: Iterable[object]) -> None:
        if not self._unwritten_metrics:
            self._append(METRICS, runs.metrics_line(epoch))
            return
        self._unwritten_metrics.append(runs.metrics_line(epoch))
        with contextlib.suppress(TimletError, PermissionError):  # it is still held
            self._opened(METRICS).truncate(0)
            self._append(METRICS, "".join(self._unwritten_metrics))
            self._unwritten_metrics.clear()

    def _start_metrics(self, lines: list[str]) -> None:
        """On Windows, a spreadsheet that shows the file keeps writers out. The checkpoints hold the same figures."""
        try:
            commit.replace_file(self.path / METRICS, "".join(lines).encode())
        except PermissionError:
            self._unwritten_metrics = lines
            say(
                f"{self.path / METRICS} is open in another program. "
                "It catches up with the first epoch that ends after it is closed."
            )
        else:
            self._opened(METRICS)  # from now on, a spreadsheet can open it only to read

    def log(self, event: str, **details: Any) -> None:
        self._append(RUN_LOG, runs.log_line(event, **details))

    def logged(self, *words: str) -> Iterator[dict[str, Any]]:
        """The entries of the log that have one of these words as a key or a value, newest first."""
        with at(self.path / RUN_LOG):
            yield from runs.logged(self.path, *words)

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


class Retention:
    """Saves and prunes checkpoints. It only ever deletes those that the log says this run wrote.

    Now and then a "kept" entry sums up all before it, so that a start reads only the end of a long log.
    """

    def __init__(self, run: RunFolder, keep_last: int | Literal["all"]) -> None:
        self._run, self._keep_last = run, keep_last
        self._written: set[int] = set()
        self._ends: set[int] = set()  # where the latest calls of `fit` ended
        self._changes: set[int] = set()  # where the run was changed
        self._stuck: set[int] = set()  # those that could not be pruned, as has been said
        entries = []
        for entry in run.logged("save", "prune", "end", "change", "kept"):
            entries.append(entry)
            if entry.get("event") == "kept":
                break
        for entry in reversed(entries):
            self._note(entry)
        self._entries_read = len(entries)
        self._written = {step for step in self._written if step_folder(run.path, step).is_dir()}

    def furthest_step(self) -> int:
        """The last step that the log knows of, whether or not its checkpoint is still there."""
        steps = (entry.get("step") for entry in self._run.logged("save", "end", "change"))
        return max((step for step in steps if type(step) is int), default=0)

    def sum_up(self) -> None:
        """Log a "kept" entry, if it is shorter than those it stands for. So the log stays linear in size."""
        if self._entries_read > max(_LEAST_ENTRIES_TO_SUM_UP, len(self._written)):
            self._run.log("kept", saved=sorted(self._written), ended=sorted(self._ends), changed=sorted(self._changes))

    def add(self, snapshot: Snapshot) -> None:
        self._run.log("save", step=snapshot.step)  # first, so that no kill leaves a checkpoint that nobody prunes
        outputs.write(snapshot, step_folder(self._run.path, snapshot.step))
        self._written.add(snapshot.step)

    def spare(self, step: int, event: Literal["end", "change"], **details: object) -> None:
        self._run.log(event, step=step, **details)
        self._note({"event": event, "step": step})

    def prune(self, also_spared: Collection[int]) -> None:
        if self._keep_last == "all":
            return
        spared = {*self._ends, *self._changes, *also_spared}
        for step in sorted(self._written)[: -self._keep_last]:
            if step not in spared and self._remove(step):
                self._written.remove(step)

    def _note(self, entry: dict[str, Any]) -> None:
        match entry:
            case {"event": "save", "step": int(step)}:
                self._written.add(step)
            case {"event": "prune", "step": int(step)}:
                self._written.discard(step)
            case {"event": "end", "step": int(step)}:
                self._ends = set(sorted({*self._ends, step})[-SPARED_ENDS:])
            case {"event": "change", "step": int(step)}:
                self._changes.add(step)
            case {"event": "kept", "saved": list(saved), "ended": list(ended), "changed": list(changed)}:
                self._written, self._ends, self._changes = (
                    {step for step in steps if type(step) is int} for steps in (saved, ended, changed)
                )

    def _remove(self, step: int) -> bool:
        """False if it should be tried again, as where Windows won't let go of a checkpoint that is being read."""
        folder = step_folder(self._run.path, step)
        try:
            if not folder.is_symlink() and {entry.name for entry in folder.iterdir()} <= FILE_NAMES:
                commit.remove_folder(folder)
                self._run.log("prune", step=step)
        except FileNotFoundError:
            pass
        except (OSError, TimletError) as error:  # no reason to stop a run that can still save
            if step not in self._stuck:
                say(f"Could not prune {folder}: {getattr(error, 'strerror', None) or error}")
            self._stuck.add(step)
            return False
        return True


class RunLock:
    """A context in which this process is the run's writer. The lock ends with its process, however that ends."""

    def __init__(self, run: Path) -> None:
        self._run, self._path, self._note = run, run.absolute() / LOCK, run.absolute() / LOCK_NOTE
        self._file: FileIO | None = None
        system.in_each_child(self, RunLock._close)  # a worker that outlived the trainer would keep the lock alive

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
                    close_and_delete(self._file, self._path)
            self._close()

    def _take(self, file: FileIO) -> None:
        from filelock import lock_descriptor  # slow to import

        try:
            # A holder that let go just now has deleted this file.
            is_ours = lock_descriptor(file.fileno(), blocking=False) and self.is_in_place()
        except PermissionError:  # how SMB says that it is taken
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
        self._note.write_text(f"pid {os.getpid()} on {socket.gethostname()}{job}, since {since}", "utf-8")

    def _holder(self) -> str:
        with contextlib.suppress(OSError), self._note.open(encoding="utf-8", errors="replace") as file:
            if text := file.read(400):
                return f": {text}"
        return ""


def open_in_run(path: Path) -> FileIO:
    """Open a file to append to it."""
    with at(path):
        if path.is_symlink():
            raise TimletError("this is a link, and a run writes only inside its own folder")
        return FileIO(path, "a+")
