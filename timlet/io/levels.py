"""The binary files of levels 2 and 3: arrays back to back, and the index that describes them."""

import os
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, cast

import msgspec
import numpy as np
import xxhash

from timlet.errors import DamageError
from timlet.io.commit import write_synced
from timlet.io.snapshot import Record

_Dtype: TypeAlias = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"
]
_Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=1 << 48)]


class IndexEntry(msgspec.Struct, frozen=True):
    name: str
    dtype: _Dtype
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=16)]
    axes: tuple[str, ...]
    offset: _Size
    checksum: str

    @property
    def stored_dtype(self) -> np.dtype[np.generic]:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.stored_dtype.itemsize


def file_name(level: int) -> str:
    return "level1.toml" if level == 1 else f"level{level}.bin"


def write_arrays(path: Path, records: dict[str, Record]) -> list[IndexEntry]:
    index: list[IndexEntry] = []

    def chunks() -> Iterator[memoryview]:
        for name, record in records.items():
            values = record.values
            stored = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
            dtype = cast(_Dtype, values.dtype.name)
            offset, checksum = index[-1].end if index else 0, xxhash.xxh3_64_hexdigest(stored)
            index.append(IndexEntry(name, dtype, values.shape, record.axes, offset, checksum))
            yield stored

    write_synced(path, chunks())
    return index


def read_arrays(path: Path, index: list[IndexEntry], level: int) -> Iterator[tuple[str, Record]]:
    """Each array in turn, checked. The index is held against the file's size before anything is allocated."""
    if not path.is_file():
        raise DamageError("the file is missing")
    with path.open("rb") as file:
        expected = 0
        for entry in index:
            if entry.offset != expected or len(entry.axes) != len(entry.shape):
                raise DamageError(f"the index entry of {entry.name!r} is not consistent")
            expected = entry.end
        if (size := os.fstat(file.fileno()).st_size) != expected:
            raise DamageError(f"it has {size:,} bytes, but should have {expected:,}")
        for entry in index:
            stored = np.empty(entry.end - entry.offset, np.uint8)
            if file.readinto(stored.data) != len(stored) or xxhash.xxh3_64_hexdigest(stored.data) != entry.checksum:
                raise DamageError(f"the array {entry.name!r} fails its checksum")
            yield entry.name, Record(stored.view(entry.stored_dtype).reshape(entry.shape), level, entry.axes)
