"""Pick the reader for a file or a folder."""

import re
from collections.abc import Callable
from pathlib import Path

from timlet.datasets import cifar, idx, images, numpy_files, text_files
from timlet.datasets.dataset import Dataset, Split
from timlet.datasets.listing import files_in, folders_in
from timlet.datasets.roles import role_of
from timlet.datasets.settings import DataSettings, listed
from timlet.encoding import Encoding
from timlet.errors import TimletError, at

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
        return numpy_files.read_npz(path, options)
    if ending == ".npy":
        return numpy_files.read_npy(path, options)
    if images.is_image(name):
        return Dataset(Split(images.ImageFiles([str(path)], str(path), options.resize)))
    with at(path):
        start = text_files.start_of(path, 4)
    if ending in _HDF5_ENDINGS or start == b"\x89HDF":
        from timlet.datasets import hdf5_files  # loads h5py

        return hdf5_files.read(path, options)
    if name.endswith((".bin", ".tar.gz", ".tgz", ".tar")) and "idx" not in name:
        return cifar.read(path, options.label)
    if idx.is_idx(start):
        return Dataset(idx.read_pair(path))
    text = text_files.Text(path)
    if text.head and re.fullmatch(r"[^,;\t]*\.(h5|hdf5)\s*", text.head[0]):
        raise TimletError(f"{path}: it is a list of HDF5 files; name the one that holds the data, or join them first")
    if images.is_list(text.head):
        return images.read_list(path, text.whole, options)
    from timlet.datasets.tables.parsing import parse  # loads pandas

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
    if any(cifar.is_part(file.name) for file in files):
        return lambda options, _: cifar.read(folder, options.label)
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    if any(role_of(file.stem).part == "samples" for file in arrays):
        return lambda options, _: numpy_files.read_folder(folder, arrays, options)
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
