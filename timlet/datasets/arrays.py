"""Data sets of named arrays, and NumPy's files of them. Nothing is ever unpickled."""

import contextlib
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, Split
from timlet.codec.options import DataSettings
from timlet.datasets import cache
from timlet.datasets.naming import SPLIT_WORDS, files_in, role_of
from timlet.errors import TimletError, at, suggest
from timlet.settings import spelled
from timlet.support import mapped_files
from timlet.support.arrays import Samples
from timlet.support.mapped_files import NpyHeader
from timlet.support.messages import say
from timlet.support.names import as_text, some_of

_CLASS_LISTS = "classes", "class_names", "label_names", "target_names", "list_classes"
_NUMPYS_NAMES = {"arr_0": "x", "arr_1": "y"}
_BYTES_AT_ONCE = 16 << 20
_UNREADABLE = (
    ValueError, EOFError, MemoryError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError,
)  # fmt: skip


def from_named_arrays(
    place: object, names: Sequence[str], read: Callable[[str], Any], options: DataSettings
) -> Dataset:
    """The data set in a file or a folder that holds several arrays."""
    class_list = next(filter(None, (spelled(word, names) for word in _CLASS_LISTS)), None)
    others = [name for name in names if name != class_list]
    samples = _by_split(others, "samples", options.samples)
    labels = _by_split(others, "labels", None if options.label is None else str(options.label))
    if not samples and len(rest := [name for name in others if name not in labels.values()]) == 1:
        samples = {next(iter(labels), "train"): rest[0]}
    if not samples:
        raise TimletError(
            f"expected samples in an array such as x_train or data, but it holds {some_of(names) or 'nothing'}; "
            "name the arrays with --samples and --label"
        )
    splits = {}
    for split in samples | labels:
        x, y = samples.get(split), labels.get(split)
        if x is None or (y is None and labels and split != "test"):
            raise TimletError(f"it has {x or y}, but no {'labels' if x else 'samples'} for the {split} split")
        arrays = read(x), None if y is None else read(y)
        with at(f"{x} and {y}" if y else x):
            splits[split] = Split(*arrays)
    if unused := [name for name in others if name not in (*samples.values(), *labels.values())]:
        say(f"{place}: not used: {some_of(unused)}")
    classes = tuple(map(as_text, np.ravel(read(class_list)).tolist())) if class_list else None
    return Dataset(splits.get("train"), splits.get("validation"), splits.get("test"), classes)


def _by_split(names: Sequence[str], part: str, asked: str | None) -> dict[str, str]:
    """The array that holds this part of each split. The name that is `asked` for may leave out the split."""
    roles = {name: role_of(_NUMPYS_NAMES.get(name, name)) for name in names}
    if asked is None:
        found = [name for name, role in roles.items() if role.part == part]
        found = [name for name in found if not roles[name].rest] or found
    else:
        found = [name for name in names if _without_split(name) == _without_split(asked)]
        if not found:
            raise TimletError(f"it has no array {asked!r}; {suggest(asked, names)}")
    chosen: dict[str, str] = {}
    for name in found:
        if (first := chosen.setdefault(roles[name].split or "train", name)) != name:
            option = "--label" if part == "labels" else "--samples"
            raise TimletError(f"both {first} and {name} could be the {part}; choose with {option}")
    return chosen


def _without_split(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", name.lower()) if word not in SPLIT_WORDS]


def read_npz(path: Path, options: DataSettings) -> Dataset:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return from_named_arrays(path, archive.files, archive.__getitem__, options)


def read_npy(path: Path, options: DataSettings) -> Dataset:
    """Samples, with the labels in the file that `label` names, or in the one beside it: y_train.npy for x_train.npy."""
    x, role = _array(path), role_of(path.stem)
    if "label" in options.paths():
        beside = [Path(str(options.label)).expanduser()]
    elif options.label is not None:
        raise TimletError(f"{path}: an .npy file holds one array, so --label must name another .npy file")
    else:
        wanted = role._replace(part="labels") if role.part != "labels" else None
        beside = [file for file in files_in(path.parent, ".npy") if role_of(file.stem) == wanted and role.part]
    if len(beside) > 1:
        raise TimletError(
            f"{path}: both {beside[0].name} and {beside[1].name} could be its labels; choose with --label"
        )
    y = _array(beside[0]) if beside else None
    with at(f"{path} and {beside[0].name}" if beside else path):
        return Dataset(Split(x, y))


def read_folder(folder: Path, files: Sequence[Path], options: DataSettings) -> Dataset:
    by_name = {file.stem: file for file in files}
    with at(folder):
        return from_named_arrays(folder, list(by_name), lambda name: _array(by_name[name]), options)


def _array(path: Path) -> Samples:
    """The array in an .npy file. A large one in Fortran order, as pandas gives them, is put in row order once."""
    with _reading(path), path.open("rb") as file:
        shape, is_fortran, dtype, _ = header = NpyHeader.of(file)
        if not is_fortran or prod(shape) * dtype.itemsize <= mapped_files.BYTES_IN_MEMORY or dtype.kind not in "buif":
            return header.values(file, path)
        opened, whole_path = mapped_files.OpenBytes(file, path), path.resolve()
        state = cache.state_of([whole_path])
        return cache.cached(str(whole_path), state, shape, dtype, lambda: _from_columns(opened, header))


def _from_columns(file: mapped_files.OpenBytes, header: NpyHeader) -> Iterator[NDArray[Any]]:
    (count, *sample), size = header.shape, header.dtype.itemsize
    columns = header.start + np.arange(prod(sample)) * count * size
    rows = max(1, _BYTES_AT_ONCE // (len(columns) * size))
    for first in range(0, count, rows):
        part = np.empty((len(columns), min(rows, count - first)), header.dtype)
        yield file.read(columns + first * size, part).reshape(*sample[::-1], -1).T


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    with at(path):
        try:
            yield
        except _UNREADABLE as error:
            if "pickle" in str(error) or "Python objects" in str(error):
                raise TimletError("it holds Python objects, which timlet never unpickles; save plain arrays") from error
            raise TimletError(f"not a readable {path.suffix.lower()} file ({error})") from error
