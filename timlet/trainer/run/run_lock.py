"""One writer to a run. The lock ends with its process, however that ends."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Iterator
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path

from timlet.errors import TimletError, at

_NOTE = ".writer"  # says who holds the lock. It locks nothing itself, so a stale one does no harm.
_held: set[FileIO] = set()


def _let_go_in_child() -> None:
    """A forked worker that outlived the trainer would keep the lock alive."""
    while _held:
        _held.pop().close()


os.register_at_fork(after_in_child=_let_go_in_child)


@contextlib.contextmanager
def locked(file: FileIO, run: Path) -> Iterator[None]:
    note = run.absolute() / _NOTE
    with at(run):
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise TimletError(f"another process is training this run{_holder(note)}") from error
    _held.add(file)
    try:
        with at(run):
            since = datetime.now(UTC).isoformat(timespec="seconds")
            job = f", Slurm job {number}" if (number := os.environ.get("SLURM_JOB_ID")) else ""
            note.unlink(missing_ok=True)  # it may be a link
            note.write_text(f"pid {os.getpid()} on {socket.gethostname()}{job}, since {since}")
        yield
    finally:
        if file in _held:
            _held.remove(file)
            with contextlib.suppress(OSError):
                note.unlink()
            fcntl.flock(file, fcntl.LOCK_UN)


def _holder(note: Path) -> str:
    with contextlib.suppress(OSError), note.open(errors="replace") as file:
        if text := file.read(400):
            return f": {text}"
    return ""
