"""NumPy's own files. Nothing in them is ever unpickled."""

import contextlib
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.dataset import Dataset, Split
from timlet.errors import TimletError, at
from timlet.messages import say
from timlet.settings import spelled

_ENDINGS = {"train": ["train"], "validation": ["validation", "valid", "val"], "test": ["test"]}
_UNREADABLE = ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError


def read_npz(path: Path) -> Dataset:
    """`x_train` and `y_train`; optionally `x_val` and `y_val`, `x_test` and `y_test`, and the names in `classes`."""
    with _archive(path) as archive:
        unread = list(archive.files)
        splits = {split: _split(archive, unread, endings) for split, endings in _ENDINGS.items()}
        if not any(splits.values()):
            holds = ", ".join(archive.files) or "nothing"
            raise TimletError(f"expected samples in the arrays x_train and y_train, but it holds {holds}")
        classes = None
        if key := _take(unread, "classes"):
            classes = tuple(n.decode() if isinstance(n, bytes) else n for n in archive[key].ravel().tolist())
    if unread:
        say(f"{path}: not used: {', '.join(unread)}")
    return Dataset(splits["train"], splits["validation"], splits["test"], classes)


def read_unlabelled(path: Path) -> NDArray[Any] | None:
    """The array of an .npz file that holds only one."""
    with _archive(path) as archive:
        return archive[archive.files[0]] if len(archive.files) == 1 else None


def read_npy(path: Path) -> NDArray[Any]:
    with _reading(path):
        return np.lib.format.open_memmap(path, mode="r")


def _take(unread: list[str], name: str) -> str | None:
    if key := spelled(name, unread):
        unread.remove(key)
    return key


def _split(archive: Any, unread: list[str], endings: list[str]) -> Split | None:
    for ending in endings:
        x, y = (_take(unread, f"{axis}_{ending}") or _take(unread, f"{ending}_{axis}") for axis in "xy")
        if x and y:
            with at(f"{x} and {y}"):
                return Split(archive[x], archive[y])
        if x or y:
            raise TimletError(f"it has {x or y}, but no {'y' if x else 'x'}_{ending}")
    return None


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[Any]:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        yield archive


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    with at(path):
        try:
            yield
        except _UNREADABLE as error:
            if "pickle" in str(error) or "Python objects" in str(error):
                raise TimletError("it holds Python objects, which timlet never unpickles; save plain arrays") from error
            raise TimletError(f"not a readable {path.suffix.lower()} file ({error})") from error
