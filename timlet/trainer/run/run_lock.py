"""One writer to a run. The lock ends with its process, however that ends."""

import contextlib
import errno
import fcntl
import os
import socket
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Self

from timlet import forks
from timlet.errors import TimletError, at
from timlet.messages import say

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
