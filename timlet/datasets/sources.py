"""Pick the reader for a name, a file or a folder."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from numpy.typing import NDArray

from timlet.datasets import idx, numpy_files
from timlet.datasets.dataset import Dataset, Split
from timlet.datasets.named import NAMES, name_of
from timlet.datasets.settings import DataSettings
from timlet.errors import TimletError, suggest

__all__ = ["Data", "load", "load_samples", "name_of"]

Data: TypeAlias = Dataset | Split | DataSettings | str | os.PathLike[str]


def load(source: str | os.PathLike[str]) -> Dataset:
    """A data set by name, an .npz file, a folder of IDX files, or one IDX file of images with its labels beside it."""
    if name := name_of(source):
        return replace(NAMES[name](), source=name)
    path = _existing(source)
    if path.is_dir():
        data = idx.read_folder(path)
    elif path.suffix.lower() == ".npz":
        data = numpy_files.read_npz(path)
    elif path.suffix.lower() == ".npy":
        raise TimletError(f"{source}: an .npy file has no labels; save x_train and y_train together in an .npz file")
    else:
        data = Dataset(idx.read_pair(path))
    return replace(data, source=str(path.absolute()))


def load_samples(source: str | os.PathLike[str]) -> NDArray[Any]:
    """Samples to predict for: a file with one array, or the split of a data set that `Dataset.reported` gives."""
    samples = None
    if not name_of(source) and (path := _existing(source)).is_file():
        readers = {".npy": numpy_files.read_npy, ".npz": numpy_files.read_unlabelled}
        samples = readers.get(path.suffix.lower(), idx.read_array)(path)
    return load(source).reported()[1].x if samples is None else samples


def _existing(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    if not str(source) or not path.exists():
        is_word = path.name == str(source) and not path.suffix
        hint = f", and no data set has that name; {suggest(source, NAMES)}" if is_word else ""
        raise TimletError(f"{source}: no such file or folder{hint}")
    return path
