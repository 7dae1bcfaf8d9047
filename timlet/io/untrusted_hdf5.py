"""Open an HDF5 file that anyone may have made, without being led to any other file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from timlet.errors import DamageError, TimletError

_LIBRARY_ERRORS = OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError


@contextlib.contextmanager
def hdf5_items(file: Path | BinaryIO) -> Iterator[dict[str, Any]]:
    """The file's h5py groups and datasets by path, with the root as "". No external or symbolic link is followed.

    No lock is taken. Call `check_is_inside` on a dataset before its values are read.
    """
    import h5py  # slow to import

    try:
        with h5py.File(file, "r", locking=False) as root:
            items = {"": root}
            root.visititems(items.__setitem__)
            yield items
    except _LIBRARY_ERRORS as error:
        raise DamageError(f"the HDF5 file is cut short or damaged: {error}") from error


def datasets_among(items: dict[str, Any]) -> dict[str, Any]:
    import h5py

    return {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}


def check_is_inside(dataset: Any) -> None:
    if dataset.external or dataset.is_virtual:
        raise TimletError(
            f"the array {dataset.name[1:]!r} is not in the file, but in external storage, which timlet doesn't read; "
            "copy its values into this file"
        )
