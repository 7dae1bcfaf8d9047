"""Data sets of named arrays, and NumPy's files of them. Nothing is ever unpickled."""

import contextlib
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, DataSettings, Split, listed
from timlet.codec.encoding import Schema
from timlet.datasets import cache
from timlet.datasets.naming import SPLIT_WORDS, files_in, role_of, words_of
from timlet.errors import TimletError, at, suggest
from timlet.settings import spelled
from timlet.support import mapped_files
from timlet.support.arrays import Samples
from timlet.support.mapped_files import NpyHeader
from timlet.support.messages import option, say
from timlet.support.names import as_text, some_of

_CLASS_LISTS = "classes", "class_names", "label_names", "target_names", "list_classes"
_NUMPYS_NAMES = {"arr_0": "x", "arr_1": "y"}
_LONE = ""  # stands for the name of the only input or head
_BYTES_AT_ONCE = 16 << 20
_UNREADABLE = (
    ValueError, EOFError, MemoryError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error, tokenize.TokenError,
)  # fmt: skip


_Found: TypeAlias = dict[str, dict[str, str]]  # for each split, the array of each input or of each head


def from_named_arrays(
    place: object, names: Sequence[str], read: Callable[[str], Any], options: DataSettings, schema: Schema
) -> Dataset:
    """The data set in a file or a folder that holds several arrays."""
    class_list = next(filter(None, (spelled(word, names) for word in _CLASS_LISTS)), None)
    others = [name for name in names if name != class_list]
    samples = _find(others, "samples", listed(options.samples), schema.inputs)
    labels = _find(others, "labels", listed(options.label), schema.heads)
    if not samples and len(schema.inputs) <= 1 and len(rest := _unused(others, labels)) == 1:
        samples = {next(iter(labels), "train"): {_LONE: rest[0]}}
    if not samples:
        is_lone = len(schema.inputs) <= 1
        example = "an array such as x_train or data" if is_lone else f"arrays called {some_of(schema.inputs)}"
        raise TimletError(
            f"expected samples in {example}, but it holds {some_of(names) or 'nothing'}; "
            f"name the arrays with {option('samples')} and {option('label')}"
        )
    splits = {}
    for split in samples | labels:
        x, y = samples.get(split, {}), labels.get(split, {})
        if split == "test" and x and _lacking(labels, split) is not None:
            y = labels[split] = {}
        for part, found in ("samples", samples), ("labels", {} if split == "test" else labels):
            if (key := _lacking(found, split)) is not None:
                has = some_of([*x.values(), *y.values()])
                raise TimletError(f"it has {has}, but no {key or part} for the {split} split")
        arrays = _read_all(x, read), _read_all(y, read)
        with at(" and ".join([*x.values(), *y.values()])):
            splits[split] = Split(*arrays)
    if unused := _unused(_unused(others, samples), labels):
        say(f"{place}: not used: {some_of(unused)}")
    classes = tuple(map(as_text, np.ravel(read(class_list)).tolist())) if class_list else None
    return Dataset(splits.get("train"), splits.get("validation"), splits.get("test"), classes)


def has_samples(names: Sequence[str], options: DataSettings, schema: Schema) -> bool:
    """Whether any of these arrays are named as samples are."""
    is_named = _by_usual_words(names, "samples") or any(_named_after(names, "samples", key) for key in schema.inputs)
    return bool(is_named or (names and options.samples))


def _find(names: Sequence[str], part: str, asked: Sequence[object], wanted: Collection[str]) -> _Found:
    """The arrays that hold a part: those `asked` for, or else those of the `wanted` inputs or heads."""
    is_lone = len(asked) <= 1 and len(wanted) <= 1
    if asked:
        candidates = {_key_of(str(name)): _as_asked(names, str(name)) for name in asked}
    elif is_lone:
        key = next(iter(wanted), "")
        usual, own = _by_usual_words(names, part), _named_after(names, part, key)
        is_own_name = part == "samples" and not role_of(key).part  # a head has a name even if nobody chose one
        candidates = {key: (own or usual) if is_own_name else (usual or own)}
    else:
        candidates = {key: _named_after(names, part, key) for key in wanted}
    found: _Found = {}
    for key, splits in candidates.items():
        for name, split in splits.items():
            if (first := found.setdefault(split, {}).setdefault(_LONE if is_lone else key, name)) != name:
                keyword = option("label" if part == "labels" else "samples")
                raise TimletError(f"both {first} and {name} could be the {part}; choose with {keyword}")
    return found


def _as_asked(names: Sequence[str], asked: str) -> dict[str, str]:
    """The arrays that an option means, each with its split. The option may leave out the split's word."""
    found = [name for name in names if _without_split(name) == _without_split(asked)]
    if not found:
        raise TimletError(f"it has no array {asked!r}; {suggest(asked, names)}")
    return {name: role_of(name).split or "train" for name in found}


def _by_usual_words(names: Sequence[str], part: str) -> dict[str, str]:
    """The arrays such as x_train or labels, each with its split. Names with further words come second."""
    roles = {name: role for name in names if (role := role_of(_NUMPYS_NAMES.get(name, name))).part == part}
    plain = {name: role for name, role in roles.items() if not role.rest}
    return {name: role.split or "train" for name, role in (plain or roles).items()}


def _named_after(names: Sequence[str], part: str, key: str) -> dict[str, str]:
    """The arrays of an input or a head, each with its split: such as imu_test for "imu", or else x_imu_test."""
    words = set(words_of(key))
    roles = {name: role_of(name, apart_from=key) for name in names if words and words <= set(words_of(name))}
    for said in None, part:
        if found := {name: role.split or "train" for name, role in roles.items() if role[1:] == (said, ())}:
            return found
    return {}


def _lacking(found: _Found, split: str) -> str | None:
    """An input or a head that has an array in some other split, but not in this one."""
    return next((key for arrays in found.values() for key in arrays if key not in found.get(split, {})), None)


def _unused(names: Sequence[str], found: _Found) -> list[str]:
    return [name for name in names if not any(name in arrays.values() for arrays in found.values())]


def _read_all(arrays: Mapping[str, str], read: Callable[[str], Any]) -> Any:
    if _LONE in arrays:
        return read(arrays[_LONE])
    return {key: read(name) for key, name in arrays.items()} or None


def _key_of(asked: str) -> str:
    return "_".join(_without_split(asked)) if role_of(asked).split else asked


def _without_split(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", name.lower()) if word not in SPLIT_WORDS]


def read_npz(path: Path, options: DataSettings, schema: Schema) -> Dataset:
    with _reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return from_named_arrays(path, archive.files, archive.__getitem__, options, schema)


def read_npy(path: Path, options: DataSettings) -> Dataset:
    """Samples, with the labels in the file that `label` names, or in the one beside it: y_train.npy for x_train.npy."""
    x, role = _array(path), role_of(path.stem)
    if "label" in options.paths():
        beside = [Path(str(options.label)).expanduser()]
    elif options.label is not None:
        raise TimletError(f"{path}: an .npy file holds one array, so {option('label')} must name another .npy file")
    else:
        wanted = role._replace(part="labels") if role.part != "labels" else None
        beside = [file for file in files_in(path.parent, ".npy") if role_of(file.stem) == wanted and role.part]
    if len(beside) > 1:
        raise TimletError(
            f"{path}: both {beside[0].name} and {beside[1].name} could be its labels; choose with {option('label')}"
        )
    y = _array(beside[0]) if beside else None
    with at(f"{path} and {beside[0].name}" if beside else path):
        return Dataset(Split(x, y))


def read_folder(folder: Path, files: Sequence[Path], options: DataSettings, schema: Schema) -> Dataset:
    by_name = {file.stem: file for file in files}
    with at(folder):
        return from_named_arrays(folder, list(by_name), lambda name: _array(by_name[name]), options, schema)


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
