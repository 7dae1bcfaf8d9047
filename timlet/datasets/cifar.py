"""CIFAR-10 and CIFAR-100 in their binary form: a folder, its .tar.gz, or one .bin file."""

import re
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from timlet.codec.dataset import Dataset, Split
from timlet.datasets.naming import files_in
from timlet.errors import TimletError, at
from timlet.support.messages import option
from timlet.support.names import as_text

_PIXELS = 3 * 32 * 32
_SPLIT_FILES = {"train": r"data_batch_\d\.bin|train\.bin", "test": r"test_batch\.bin|test\.bin"}
_NAME_FILES = {None: "batches.meta.txt", "coarse": "coarse_label_names.txt", "fine": "fine_label_names.txt"}
_CLASSES = {None: 10, "coarse": 20, "fine": 100}
_LARGEST_ARCHIVE = 1 << 30
_PICKLED = "this is CIFAR's Python version, which timlet never unpickles; use the binary version, or the name cifar10"


def is_split_file(name: str) -> bool:
    return any(re.fullmatch(pattern, name.lower()) for pattern in _SPLIT_FILES.values())


def check_not_pickled(name: str) -> None:
    if name in ("data_batch_1", "batches.meta", "file.txt~"):
        raise TimletError(_PICKLED)


def read(path: Path, label: object) -> Dataset:
    """The data set at `path`. `label` chooses between CIFAR-100's fine and coarse classes."""
    with at(path):
        if path.is_dir():
            files = {file.name.lower(): file.read_bytes() for file in files_in(path) if _is_wanted(file.name)}
        elif path.suffix.lower() == ".bin":
            names = [file for file in files_in(path.parent, ".txt") if _is_wanted(file.name)]
            files = {file.name.lower(): file.read_bytes() for file in names} | {"": path.read_bytes()}
        else:
            files = _unpacked(path)
        return _dataset(files, label)


def _is_wanted(name: str) -> bool:
    return is_split_file(name) or name.lower() in _NAME_FILES.values()


def _unpacked(archive: Path) -> dict[str, bytes]:
    files, size = {}, 0
    try:
        with tarfile.open(archive, "r|*") as members:
            for member in members:
                name, size = PurePosixPath(member.name).name.lower(), size + member.size
                check_not_pickled(name)
                if size > _LARGEST_ARCHIVE:
                    raise TimletError("it unpacks to over 1 GiB, so it is not CIFAR; unpack it, and name the folder")
                if member.isfile() and _is_wanted(name) and (file := members.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise TimletError(f"the archive is cut short or damaged ({error})") from error
    if not any(map(is_split_file, files)):
        raise TimletError("it holds no CIFAR files; unpack it, and name the folder")
    return files


def _dataset(files: Mapping[str, bytes], label: object) -> Dataset:
    """The data set in these files, by name. A lone file has the empty name."""
    parts = {
        split: [name for name in sorted(files) if re.fullmatch(pattern, name) or (split, name) == ("train", "")]
        for split, pattern in _SPLIT_FILES.items()
    }
    first = next(name for names in parts.values() for name in names)
    has_two_labels = "batch" not in first if first else len(files[first]) % (_PIXELS + 2) == 0
    kind = str(label or "fine").lower() if has_two_labels else None
    if kind not in _CLASSES or (kind is None and label is not None):
        raise TimletError(f"{option('label')} can't be {label!r}: only CIFAR-100 has a choice, of fine or coarse")
    train, test = (_split({name: files[name] for name in names}, kind) if names else None for names in parts.values())
    classes = tuple(map(as_text, files.get(_NAME_FILES[kind], b"").split()))
    return Dataset(train, None, test, classes or None)


def _split(files: Mapping[str, bytes], kind: str | None) -> Split:
    """The records of these files. Each is one label, or a coarse and a fine one, and then three colour planes."""
    size, x, y = _PIXELS + (2 if kind else 1), [], []
    for name, content in files.items():
        place = f"{name}: " if name else ""
        if not content or len(content) % size:
            raise TimletError(f"{place}its {len(content):,} bytes are not whole CIFAR records of {size:,} bytes")
        records = np.frombuffer(content, np.uint8).reshape(-1, size)
        labels = records[:, int(kind == "fine")]
        if labels.max() >= _CLASSES[kind]:
            raise TimletError(f"{place}record {labels.argmax()} has the label {labels.max()}, which CIFAR doesn't")
        x.append(records[:, -_PIXELS:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
        y.append(labels)
    images = np.empty((sum(map(len, y)), 32, 32, 3), np.uint8)
    return Split(np.concatenate(x, out=images), np.concatenate(y))
