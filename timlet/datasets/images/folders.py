"""Images in a folder for each class."""

from pathlib import Path

import numpy as np

from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.datasets.images.files import ImageFiles, is_image
from timlet.datasets.naming import entries_of, folders_in, splits_among
from timlet.errors import TimletError
from timlet.support.messages import counted, say
from timlet.support.names import in_order, some_of, tidy

_DEEPEST = 16


def read_folder(folder: Path, options: DataSettings) -> Dataset:
    """The images in folders of classes, perhaps under train, val and test. Loose images have no labels."""
    folder = _inside_wrappers(folder)
    inner = folders_in(folder)
    splits = splits_among(inner)
    are_classes = len(splits) < len(inner) and not any(map(folders_in, splits))  # as "train" is, beside "bus"
    if not splits or are_classes:
        return Dataset(_classes_in(folder, options))
    if len(set(splits.values())) < len(splits):
        raise TimletError(f"{folder}: two of these folders stand for one split: {some_of([c.name for c in splits])}")
    if others := [child.name for child in inner if child not in splits]:
        say(f"{folder}: not used: {some_of(others)}")
    found = {split: _classes_in(_inside_wrappers(child), options) for child, split in splits.items()}
    return Dataset(found.get("train"), found.get("validation"), found.get("test"))


def all_under(folder: Path) -> ImageFiles:
    """Every image in a folder, at any depth."""
    others: list[str] = []
    images = images_under(str(folder), others)
    _check_found(folder, images, others)
    return ImageFiles(images, f"{folder}/**")


def _inside_wrappers(folder: Path) -> Path:
    """The real folder, inside any that hold nothing else, as unpacking an archive leaves them."""
    for _ in range(_DEEPEST):
        inner = folders_in(folder)
        if len(inner) != 1 or _has_images(folder) or _has_images(inner[0]) or not folders_in(inner[0]):
            break
        folder = inner[0]
    return folder


def _has_images(folder: Path) -> bool:
    return any(is_image(entry.name) for entry in entries_of(folder))


def _classes_in(folder: Path, options: DataSettings) -> Split:
    others: list[str] = []
    by_class: dict[str, list[str]] = {}
    for child in folders_in(folder):
        by_class.setdefault(tidy(child.name), []).extend(images_under(str(child), others))
    loose = [entry.path for entry in entries_of(folder) if is_image(entry.name) and not entry.is_dir()]
    names = in_order(name for name, images in by_class.items() if images)
    images = [image for name in names for image in by_class[name]] or loose
    _check_found(folder, images, others)
    files = ImageFiles(images, str(folder), options.resize)
    if not names:
        return Split(files)
    if loose:
        say(f"{folder}: left out {counted(len(loose), 'image')} in no class's folder, such as {loose[0]}")
    if empty := [name for name in by_class if name not in names]:
        say(f"{folder}: these folders hold no images, so they are not classes: {some_of(empty)}")
    counts = [len(by_class[name]) for name in names]
    return Split(files, np.repeat(np.arange(len(names), dtype=np.int32), counts), names)


def images_under(folder: str, others: list[str], depth: int = 0) -> list[str]:
    if depth > _DEEPEST:
        raise TimletError(f"{folder}: folders are nested more than {_DEEPEST} deep; does a link lead in a circle?")
    images = []
    for entry in entries_of(folder):
        if entry.is_dir():
            images += images_under(entry.path, others, depth + 1)
        else:
            (images if is_image(entry.name) else others).append(entry.path)
    return images


def _check_found(folder: Path, images: list[str], others: list[str]) -> None:
    if not images:
        raise TimletError(
            f"{folder}: no data here: expected images, logs, sound, IDX or .npy files, or such as train.csv"
        )
    if others:
        say(f"{folder}: left out {counted(len(others), 'file')} of no known image format, such as {others[0]}")
