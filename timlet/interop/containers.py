"""HDF5 and zip files from elsewhere, read without leaving the file or unpacking far more than it holds."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from timlet.errors import TimletError
from timlet.interop.building.steps import Array
from timlet.io.untrusted_hdf5 import check_is_inside, hdf5_items

_ALWAYS_ALLOWED = 256 << 20
_MOST_PACKING = 100  # trained weights hardly compress at all


class Allowance:
    """How many bytes a model's files may unpack to."""

    def __init__(self, path: Path) -> None:
        self._sizes: dict[Path, int] = {}
        self._spent = 0
        self.count(path)

    def count(self, path: Path) -> None:
        self._sizes[path] = path.stat().st_size

    def spend(self, size: int) -> None:
        limit = max(_ALWAYS_ALLOWED, _MOST_PACKING * sum(self._sizes.values()))
        if self._spent + size > limit:
            raise TimletError(f"the file unpacks to more than the limit for its size, {limit >> 20:,} MiB")
        self._spent += size


class Hdf5:
    """`items` holds the groups and data sets by path. Links to other files are not followed."""

    def __init__(self, items: dict[str, Any], allowance: Allowance) -> None:
        self.items = {name.replace("\\", "/"): item for name, item in items.items()}
        self._allowance = allowance

    def array(self, path: str) -> Array:
        dataset: Any = self.items.get(path)
        if not hasattr(dataset, "dtype"):
            raise TimletError(f"the array {path!r} is not in the file")
        check_is_inside(dataset)
        if dataset.dtype.kind not in "fiu":
            raise TimletError(f"the array {path!r} holds {dataset.dtype}, not numbers")
        self._allowance.spend(dataset.nbytes)
        return dataset[...]


@contextlib.contextmanager
def open_hdf5(path: Path, content: bytes | None = None) -> Iterator[Hdf5]:
    """The file at `path`, or `content` that was unpacked from it."""
    with hdf5_items(path if content is None else io.BytesIO(content)) as items:
        yield Hdf5(items, Allowance(path))


@contextlib.contextmanager
def open_zip(path: Path) -> Iterator[zipfile.ZipFile]:
    """zipfile stops reading a member at its stated size, so those sizes are what to check."""
    try:
        with zipfile.ZipFile(path) as archive:
            Allowance(path).spend(sum(member.file_size for member in archive.infolist()))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise TimletError(f"the zip file is cut short or damaged: {error}") from error
