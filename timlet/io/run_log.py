"""Read a run's `log.jsonl`, and tell it from another program's."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

RUN_LOG = "log.jsonl"
_BLOCK_BYTES = 1 << 16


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
