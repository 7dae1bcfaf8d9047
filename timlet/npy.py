"""The header of NumPy's .npy files."""

import os
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from timlet.errors import TimletError
from timlet.file_arrays import array_in
from timlet.rows import Samples


class NpyHeader(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    start: int

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        """Checked against the file's size. One that makes no sense raises as it does in NumPy."""
        npy = np.lib.format
        # Version 3 differs from 2 only in the spelling of fields' names, and an array of numbers has none.
        read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        header = cls(*read(file), file.tell())
        if header.dtype.hasobject:
            raise TimletError("it holds Python objects, which timlet never unpickles; save plain arrays")
        if min(header.shape, default=0) < 0 or not header.dtype.itemsize:
            raise ValueError("its shape or its type is impossible")
        if header.start + prod(header.shape) * header.dtype.itemsize > os.fstat(file.fileno()).st_size:
            raise TimletError("it is cut short: its header promises more values than follow")
        return header

    def values(self, file: BinaryIO, path: Path) -> Samples:
        """As `array_in`. In Fortran order no sample lies in one piece, so those are all read at once."""
        if self.is_fortran and self.shape:
            return array_in(file, path, self.start, self.shape[::-1], self.dtype)[:].T
        return array_in(file, path, self.start, self.shape, self.dtype)
