"""A checkpoint as one HDF5 file: the text of level 1, and a dataset `/<layer>/<slot>` for each array.

The library only says where an array lies. Its bytes are then read and checked as those of a folder are.
"""

import io
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.checkpoint import FileRecord, OpenFile
from timlet.io.layer_files import file_stems
from timlet.io.level1 import IndexEntry, parse_level1
from timlet.io.recipe import MAX_CHARACTERS
from timlet.io.snapshot import Record, Snapshot, manifest_of
from timlet.io.untrusted_hdf5 import check_is_inside, datasets_among, hdf5_items
from timlet.support.files import bytes_at
from timlet.support.messages import command

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LEVEL1 = "@level1"  # no layer's group can have this name


def is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def is_timlet_hdf5(path: Path) -> bool:
    with at(path):
        if not is_hdf5(path):
            return False
        with hdf5_items(path) as items:
            return _LEVEL1 in items


def open_hdf5(path: Path, up_to: int = 3) -> Snapshot:
    """Level 1 is checked, and held against the file's datasets. No array is read."""
    with at(path), hdf5_items((file := OpenFile(path)).file) as items:
        if not items[""].id.links.exists(_LEVEL1.encode()):
            raise TimletError(
                f"this HDF5 file is not a timlet checkpoint; {command('import_model')} reads other tools' models"
            )
        datasets = _own_datasets(items, file.size)
        tables, level1 = parse_level1(_text_of(file, datasets).removeprefix("\ufeff"))
        level = min(level1.checkpoint.level, up_to)
        entries = [(n, entry) for n in range(2, level + 1) for entry in level1.index(n)]
        places = _dataset_paths(entry.name for _, entry in entries)
        if sum(entry.end - entry.offset for _, entry in entries) > file.size:
            raise DamageError("its index claims more bytes than the file has")
        records = {entry.name: _record(file, datasets.get(places[entry.name]), entry, n) for n, entry in entries}
    return Snapshot(level, manifest_of(tables, level), records, path)


def level1_of_hdf5(path: Path) -> str:
    with at(path), hdf5_items((file := OpenFile(path)).file) as items:
        return _text_of(file, _own_datasets(items, file.size))


def write_hdf5(snapshot: Snapshot, level1: str, path: Path) -> None:
    """Write it whole or not at all."""
    import h5py  # slow to import

    with commit.new_file(path) as aside, _PatientFile(aside, "w+") as file:
        try:
            # The format of HDF5 1.8 has checksums on its own structures, and every reader knows it.
            with h5py.File(file, "w", libver=("v108", "v108"), track_order=True) as root:
                root[_LEVEL1] = np.array(text := level1.encode(), h5py.string_dtype("utf-8", len(text)))
                for name, place in _dataset_paths(snapshot.records).items():
                    record = snapshot.records[name]
                    dataset = root.create_dataset(
                        place, data=record.values, dtype=record.values.dtype.newbyteorder("<")
                    )
                    dataset.attrs["level"] = np.int32(record.level)
                    dataset.attrs["axes"] = np.bytes_(", ".join(record.axes).encode())
        finally:
            if file.error:
                raise file.error


class _PatientFile(io.FileIO):
    """Keeps a failed write to itself, because the HDF5 library may crash when it closes a file after one."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while len(rest) and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


def _own_datasets(items: dict[str, Any], size: int) -> dict[str, Any]:
    """Every dataset by its path. A checkpoint has only plain ones, and no link."""
    import h5py

    links: dict[str, Any] = {}
    items[""].visititems_links(links.__setitem__)
    for name, link in links.items():
        if not isinstance(link, h5py.HardLink):
            raise TimletError(f"{name!r} is an external or symbolic link, which timlet doesn't follow")
    datasets = datasets_among(items)
    for name, dataset in datasets.items():
        check_is_inside(dataset)
        if dataset.chunks:
            raise TimletError(f"{name!r} is chunked or compressed; `h5repack -f NONE -l CONTI` makes a plain copy")
        if dataset.nbytes > size:
            raise DamageError(f"{name!r} claims {dataset.nbytes:,} bytes, but the file has {size:,}")
    return datasets


def _text_of(file: OpenFile, datasets: dict[str, Any]) -> str:
    if (dataset := datasets.get(_LEVEL1)) is None or dataset.nbytes > 4 * MAX_CHARACTERS:
        raise DamageError(f"{_LEVEL1} is no dataset, or is too large")
    return bytes_at(file.file.fileno(), dataset.nbytes, _start_of(dataset, file.size)).decode()


def _record(file: OpenFile, dataset: Any, entry: IndexEntry, level: int) -> Record:
    wanted = entry.shape, entry.stored_dtype, len(entry.axes)
    if dataset is None or (dataset.shape, dataset.dtype, dataset.ndim) != wanted:
        raise DamageError(f"the array {entry.name!r} is missing, or is not as the index describes it")
    return FileRecord(file, _start_of(dataset, file.size), entry, level)


def _start_of(dataset: Any, size: int) -> int:
    start = dataset.id.get_offset() if dataset.nbytes else 0
    if start is None or start + dataset.nbytes > size:
        raise DamageError(f"the values of {dataset.name[1:]!r} are not in the file")
    return start


def _dataset_paths(names: Iterable[str]) -> dict[str, str]:
    slots = defaultdict(list)
    for name in names:
        slots[name.rpartition("/")[0]].append(name)
    paths: dict[str, str] = {}
    for layer, group in file_stems(slots).items():
        stems = file_stems(name.rpartition("/")[2] for name in slots[layer])
        paths |= {name: f"{group}/{stems[name.rpartition('/')[2]]}" for name in slots[layer]}
    return paths
