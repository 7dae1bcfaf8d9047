"""Load a data set from a name, a file, a folder or an object."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from timlet.codec.dataset import Dataset, Split
from timlet.codec.encoding import Encoding
from timlet.codec.labelling import labelled, like_training, with_label_columns
from timlet.codec.options import DataSettings, as_source, listed, name_of
from timlet.codec.table import Table
from timlet.datasets import arrays, cifar, idx, images, named, own, text_files
from timlet.datasets.naming import files_in, folders_in, role_of
from timlet.errors import TimletError, at, suggest
from timlet.support.arrays import Samples, is_frame
from timlet.support.messages import say
from timlet.support.names import number_of_name
from timlet.support.paths import PathLike

Data: TypeAlias = Dataset | Split | DataSettings | PathLike


def load(source: Any, **options: Any) -> Dataset:
    """A data set by name, from a file or a folder, from a pandas data frame, or from a source of one's own.

    The options are the keys of [data], such as `label="species"`.
    """
    data = load_for(Encoding(), source, DataSettings.from_table(options))
    if data.train and isinstance(table := data.train.x, Table):
        if table.labels and data.train.y is None:
            raise TimletError(f"{table.origin}: the label column {table.labels[0]} is empty")
        table.input_shape()  # refuses a bad cell now, and not at the first fit
    return data


def load_samples(source: Any, **options: Any) -> Samples:
    """Samples to predict for: each row of a table, each image under a folder, or a data set's test split."""
    return samples_for(Encoding(), source, DataSettings.from_table(options))


def load_for(known: Encoding, source: Any, options: DataSettings) -> Dataset:
    """As `load`, for a network that may already know its columns."""
    source, options = _apart(source, options)
    data = _read(source, options, known)
    for split in ("validation", "test"):
        if other := getattr(options, split):
            if 0 < (number_of_name(other) or 0) < 1 and not Path(other).exists():
                raise TimletError(f"--{split} takes a file or a folder; to validate on a share, use --hold-out {other}")
            beside = replace(options, label=None) if "label" in options.paths() else options
            data = data.with_split(split, _read(other, beside, known))
    tables = {name: split.x for name, split in data.splits.items() if isinstance(split.x, Table)}
    splits: dict[str, Any] = {}
    for name, table in tables.items():
        needed = name != "test"
        alike = like_training(table, tables.get("train", table), needed)
        splits[name] = labelled(with_label_columns(alike, known, needed))
    if unused := _unused(options, data):
        say(f"{options.source or 'the data'}: these options don't apply to such data: {', '.join(unused)}")
    options = options.starting_from(Path.cwd())
    return replace(data, **splits, source=options.source, settings=options, may_hold_out=True)


def samples_for(known: Encoding, source: Any, options: DataSettings) -> Samples:
    source, options = _apart(source, options)
    is_folder = options.source and not name_of(source) and (path := _existing(source)).is_dir()
    if is_folder and not reader_of_files(path):
        return images.all_under(path)
    x = _read(source, options, known).reported()[1].x
    return with_label_columns(x, known, needed=True) if isinstance(x, Table) else x


def paths_of(*sources: Any) -> list[str]:
    """The files and folders that these data sources name. Named sets and arrays have none."""
    paths: list[str] = []
    for source in sources:
        if isinstance(source, Dataset):
            source = source.settings
        elif isinstance(source, str | os.PathLike):
            source = _apart(source, DataSettings())[1]
        if isinstance(source, DataSettings):
            paths += source.paths().values()
    return paths


def _unused(options: DataSettings, data: Dataset) -> list[str]:
    """The options that were given, but are for other kinds of data."""
    kinds = {type(split.x) for split in data.splits.values()}
    keys = [] if Table in kinds else ["header", "decimal", "ignore", "keep", "text"]
    keys += [] if images.ImageFiles in kinds else ["resize"]
    keys += ["samples"] if kinds <= {Table, images.ImageFiles} else []
    keys += ["label"] if kinds == {images.ImageFiles} else []
    return [key for key in keys if getattr(options, key) is not None]


def _apart(source: Any, options: DataSettings) -> tuple[Any, DataSettings]:
    """The source, and the options with its name or its path, if it has one."""
    if isinstance(source, DataSettings):
        options = options.over(source)
        if (source := options.source) is None:
            raise TimletError("say where the data is: --data, or `source`")
    if not isinstance(source, str | os.PathLike):
        return source, options
    return source, replace(options, source=name_of(source) or as_source(source))


def _read(source: Any, options: DataSettings, known: Encoding) -> Dataset:
    if name := name_of(source):
        return named.read(name, options.label)
    if isinstance(source, str | os.PathLike):
        if not (path := _existing(source)).is_dir():
            return read_file(path, options, known)
        reader = reader_of_files(path)
        return reader(options, known) if reader else images.read_folder(path, options)
    if is_frame(source):
        from timlet.codec.frames import from_frame

        return Dataset(Split(from_frame(source, options)))
    if isinstance(source, Dataset):
        return source
    with at("the data"):
        if isinstance(source, Split | tuple):
            return Dataset(Split.of(source))
        return Dataset(own.split_of(source) if own.is_own_source(source) else Split(source))


def _existing(source: PathLike) -> Path:
    path = Path(source).expanduser()
    with at(source):
        if not str(source) or not path.exists():
            is_word = path.name == str(source) and not path.suffix
            hint = f", and no data set has that name; {suggest(source, named.NAMES)}" if is_word else ""
            raise TimletError(f"no such file or folder{hint}")
    return path


# JOINED Pick the reader for a file or a folder.


_HDF5_ENDINGS = ".h5", ".hdf5", ".hdf"
_SPLIT_FILE_ENDINGS = ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".txt", ".npz", *_HDF5_ENDINGS
_ADVICE = {
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".feather", ".json", ".jsonl"], "save it as CSV"),
    **dict.fromkeys([".zip", ".7z", ".rar", ".bz2", ".xz", ".zst"], "unpack it, and name what was inside"),
    **dict.fromkeys([".pkl", ".pickle", ".pt", ".pth", ".joblib"], "it never unpickles, so save plain arrays as .npz"),
    **dict.fromkeys([".heic", ".heif", ".avif", ".svg"], "save the image as PNG or JPEG"),
}


def read_file(path: Path, options: DataSettings, known: Encoding) -> Dataset:
    """A table comes with no labels taken out yet. `known` helps to tell its header from its rows."""
    name, ending = path.name.lower(), path.suffix.lower()
    if ending in _ADVICE:
        raise TimletError(f"{path}: timlet doesn't read {ending} files; {_ADVICE[ending]}")
    if not path.is_file():
        raise TimletError(f"{path}: data must be in a plain file, so that it can be read again for a resume")
    if ending == ".npz":
        return arrays.read_npz(path, options)
    if ending == ".npy":
        return arrays.read_npy(path, options)
    if images.is_image(name):
        return Dataset(Split(images.ImageFiles([str(path)], str(path), options.resize)))
    with at(path), text_files.unpacked(path) as file:
        start = file.read(4)
    if ending in _HDF5_ENDINGS or start == b"\x89HDF":
        from timlet.datasets import hdf5  # loads h5py

        return hdf5.read(path, options)
    if name.endswith((".bin", ".tar.gz", ".tgz", ".tar")) and "idx" not in name:
        return cifar.read(path, options.label)
    if idx.MAGIC.match(start):
        return Dataset(idx.read_pair(path))
    text = text_files.Text(path)
    if text.head and re.fullmatch(r"[^,;\t]*\.(h5|hdf5)\s*", text.head[0]):
        raise TimletError(f"{path}: it is a list of HDF5 files; name the one that holds the data, or join them first")
    if images.is_list(text.head):
        return images.read_list(path, text.whole, options)
    from timlet.datasets.tables import parse  # loads pandas

    names = [column.name for column in known.columns or () if column.role == "input"] or listed(options.label)
    expected = [name for name in names if isinstance(name, str) and not name.removeprefix("-").isdecimal()]
    return Dataset(Split(parse(text, options, expected)))


def reader_of_files(folder: Path) -> Callable[[DataSettings, Encoding], Dataset] | None:
    """How to read a folder, unless it is one of images."""
    files = files_in(folder)
    with at(folder):
        for file in files:
            cifar.check_not_pickled(file.name)
    if any(map(idx.split_in_name, files)):
        return lambda *_: idx.read_folder(folder)
    if any(cifar.is_split_file(file.name) for file in files):
        return lambda options, _: cifar.read(folder, options.label)
    npy_files = [file for file in files if file.suffix.lower() == ".npy"]
    if any(role_of(file.stem).part == "samples" for file in npy_files):
        return lambda options, _: arrays.read_folder(folder, npy_files, options)
    splits = [file for file in files if file.name.lower().endswith(_SPLIT_FILE_ENDINGS) and role_of(file.name).split]
    if splits and not any(folders_in(inner) for inner in folders_in(folder) if role_of(inner.name).split):
        return lambda options, known: _read_split_files(folder, splits, options, known)
    return None


def _read_split_files(folder: Path, files: list[Path], options: DataSettings, known: Encoding) -> Dataset:
    """Such as train.csv and test.csv."""
    by_split: dict[str | None, Path] = {}
    for file in files:
        if (first := by_split.setdefault(split := role_of(file.name).split, file)) != file:
            raise TimletError(f"{folder}: both {first.name} and {file.name} could be the {split} split; name one file")
    data = Dataset(None)
    for split, file in by_split.items():
        data = data.with_split(str(split), read_file(file, options, known))
    return data
