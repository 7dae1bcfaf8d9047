"""The binary files of levels 2 and 3: arrays back to back, and the index that describes them."""

import os
from collections.abc import Iterator
from io import BufferedReader
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, get_args

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.errors import DamageError, TimletError
from timlet.io.commit import write_unsynced
from timlet.io.snapshot import Record

_LARGEST = 1 << 48
_ALIGNMENT = 64
_PIECE_BYTES = 1 << 19
_Dtype: TypeAlias = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"
]
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in get_args(_Dtype)}
_DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=_LARGEST)]


class IndexEntry(msgspec.Struct, frozen=True):
    name: str
    dtype: _Dtype
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=16)]
    axes: tuple[str, ...]
    offset: _Size
    checksum: str

    @property
    def stored_dtype(self) -> np.dtype[np.generic]:
        return _DTYPES[self.dtype]

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.stored_dtype.itemsize


def file_name(level: int) -> str:
    return "level1.toml" if level == 1 else f"level{level}.bin"


def write_arrays(path: Path, records: dict[str, Record]) -> list[IndexEntry]:
    index: list[IndexEntry] = []

    def chunks() -> Iterator[memoryview]:
        for name, record in records.items():
            checksum = xxhash.xxh3_64()
            if (dtype := _DTYPE_NAMES.get(stored := record.dtype.newbyteorder("<"))) is None:
                raise TimletError(f"the array {name!r} is of type {record.dtype}, which a checkpoint can't hold")
            for values in record.pieces():
                for piece in _pieces(np.ascontiguousarray(values, stored)):
                    checksum.update(piece)
                    yield piece
            offset = index[-1].end if index else 0
            index.append(IndexEntry(name, dtype, record.shape, record.axes, offset, checksum.hexdigest()))

    write_unsynced(path, chunks())
    return index


def check_index(index: list[IndexEntry], size: int) -> None:
    """Hold an index against the size of its file, before anything is allocated."""
    expected = 0
    for entry in index:
        is_possible = prod(filter(None, entry.shape)) <= _LARGEST  # even with no values, NumPy limits the extents
        if entry.offset != expected or len(entry.axes) != len(entry.shape) or not is_possible:
            raise DamageError(f"the index entry of {entry.name!r} is not consistent")
        expected = entry.end
    if size != expected:
        cut = next((f", so the array {entry.name!r} is cut short" for entry in index if entry.end > size), "")
        raise DamageError(f"it has {size:,} bytes, but should have {expected:,}{cut}")


def read_arrays(file: BufferedReader, index: list[IndexEntry], level: int) -> Iterator[tuple[str, Record]]:
    """Each array in turn, checked."""
    check_index(index, os.fstat(file.fileno()).st_size)
    sizes = [entry.end - entry.offset for entry in index]
    starts = list(accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0))
    try:
        block = np.empty(starts[-1], np.uint8)  # one large allocation takes far fewer page faults than many
    except MemoryError as error:
        raise TimletError("its arrays don't fit in memory") from error
    for entry, start, size in zip(index, starts, sizes, strict=False):
        values = block[start : start + size].view(entry.stored_dtype).reshape(entry.shape)
        checksum = xxhash.xxh3_64()
        for piece in _pieces(values):
            checksum.update(piece[: file.readinto(piece)])
        if checksum.hexdigest() != entry.checksum:
            raise DamageError(f"the array {entry.name!r} fails its checksum")
        yield entry.name, Record(values, level, entry.axes)


def _pieces(values: NDArray[Any]) -> Iterator[memoryview]:
    """An array's bytes, in parts that stay in the cache between the checksum and the copy."""
    content = values.reshape(-1).view(np.uint8).data
    return (content[start : start + _PIECE_BYTES] for start in range(0, len(content), _PIECE_BYTES))
