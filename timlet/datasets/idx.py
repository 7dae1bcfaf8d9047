"""IDX files, plain or gzipped, as MNIST and its relatives use them."""

import io
import re
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, Split
from timlet.datasets.naming import SPLIT_WORDS, files_in
from timlet.datasets.text_files import read_up_to, unpacked
from timlet.errors import TimletError, at
from timlet.support.messages import shape_text

MAGIC = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x09]")  # two zeros, the type, and the number of axes
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def split_in_name(file: Path) -> str | None:
    """The split whose images a file holds, if it is named as an IDX file."""
    match = re.search(f"({'|'.join(SPLIT_WORDS)})[a-z]* images$", _words(file))
    return SPLIT_WORDS[match[1]] if match else None


def read_pair(images: Path) -> Split:
    """The samples in a file, with the labels in any file beside it that has "labels" for "images" in its name."""
    x, wanted = read_array(images), _words(images).replace("images", "labels")
    labels = [file for file in _files(images.parent) if _words(file) == wanted != _words(images)]
    if not labels:
        return Split(x)
    y = read_array(labels[0])
    with at(f"{images} and {labels[0].name}"):
        return Split(x, y)


def read_folder(folder: Path) -> Dataset:
    """A data set with a pair of files for each split, such as train-images-idx3-ubyte and train-labels-idx1-ubyte."""
    found: dict[str, Path] = {}
    for file in _files(folder):
        if (split := split_in_name(file)) and _words(first := found.setdefault(split, file)) != _words(file):
            raise TimletError(f"{folder}: it holds more than one data set: {first.name} and {file.name}")
    splits = {split: read_pair(file) for split, file in found.items()}
    if bare := [found[name] for name, split in splits.items() if split.y is None]:
        raise TimletError(
            f'{bare[0]}: its labels are missing: no file beside it has the same name with "labels" for "images"'
        )
    return Dataset(splits.get("train"), splits.get("validation"), splits.get("test"))


def _files(folder: Path) -> list[Path]:
    """A folder's files, each plain one before its gzipped twin."""
    return sorted(files_in(folder), key=lambda file: file.suffix.lower() == ".gz")


def _words(file: Path) -> str:
    """A file's name without what unpacking tools and mirrors change: case, separators and endings."""
    return " ".join(re.split(r"[-_. ]+", re.sub(r"([-_.]idx.*|\.gz)$", "", file.name.lower())))


def read_array(path: Path) -> NDArray[Any]:
    with at(path), unpacked(path) as file:
        return _parse(file)


def _parse(file: io.BufferedIOBase) -> NDArray[Any]:
    magic = file.read(4)
    if not MAGIC.match(magic):
        raise TimletError("it doesn't start as an IDX file does")
    extents = file.read(4 * magic[3])
    shape = [int.from_bytes(extents[start : start + 4]) for start in range(0, 4 * magic[3], 4)]
    dtype = np.dtype(_DTYPES[magic[2]])
    size = prod(shape) * dtype.itemsize
    content = read_up_to(file, size + 1)
    if len(content) != size or len(extents) < 4 * magic[3]:
        found = f"only {len(content):,}" if len(content) <= size else "more"
        raise TimletError(f"its header promises {shape_text(shape)} values in {size:,} bytes, but {found} follow")
    return np.frombuffer(content, dtype).astype(dtype.newbyteorder("="), copy=False).reshape(shape)
