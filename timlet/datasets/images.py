"""Image files as samples, found in a folder for each class or in a list."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import prod
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.codec.encoding import Encodable, Encoding, ImageForm, Resize
from timlet.codec.table import Table
from timlet.datasets import cache
from timlet.datasets.naming import entries_of, folders_in, role_of, splits_among
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.messages import counted, say, shape_text
from timlet.support.names import in_order, number_of_name, some_of, tidy
from timlet.support.threads import thread_count

_ENDINGS = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
_MODES: dict[int, Literal["L", "LA", "RGB", "RGBA"]] = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
_DECODER_VERSION = 1  # raise it when `decode` gives other bytes, so that no cache is trusted
_IMAGES_TO_JUDGE_BY = 100
_FEW_IMAGES = 16  # these are quicker to decode than to cache
_BYTES_AT_ONCE = 16 << 20
_LONGEST_LINE = 1024
_DEEPEST = 16


def is_image(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


@dataclass(frozen=True, repr=False, eq=False)
class ImageFiles(Encodable):
    """Images from the folder or the list `origin`. They are decoded once a network says what size it takes."""

    paths: Sequence[str]
    origin: str
    resize: Resize | None = None

    are_pixels = True

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, chosen: Any) -> "ImageFiles":
        positions = np.atleast_1d(np.arange(len(self))[chosen])
        return replace(self, paths=[self.paths[position] for position in positions], origin=f"part of {self.origin}")

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'image')} in {self.origin}>"

    def place(self, row: int) -> str:
        return self.paths[row]

    def input_shape(self) -> tuple[int, ...]:
        raise TimletError(
            f"{self.origin}: images are fitted to the network, so give it an input_shape, such as [32, 32, 3]"
        )

    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        resize = self.resize or (known.image.resize if known.image else "stretch")
        height, width, channels = self._extents(known.image, input_shape)
        deep = known.image.deep if known.image else (rows is not None and self._are_deep()) or None
        return replace(known, image=ImageForm(height, width, _MODES[channels], resize, deep))

    def _are_deep(self) -> bool:
        from timlet.datasets.image_decoding import is_deep  # loads Pillow

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")
            return any(map(is_deep, self.paths[:: 1 + len(self) // _IMAGES_TO_JUDGE_BY]))

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        import PIL

        form = self.learn(encoding, input_shape).image
        assert form
        if len(self) <= _FEW_IMAGES:
            return np.concatenate(list(self._decoded(form)))
        identity = f"{os.path.abspath(self.origin)} {form}"  # noqa: PTH100
        state = f"{cache.state_of(map(os.path.abspath, self.paths))}-{PIL.__version__}-{_DECODER_VERSION}"
        shape = len(self), form.height, form.width, len(form.mode)
        return cache.cached(identity, state, shape, np.float32 if form.deep else np.uint8, lambda: self._decoded(form))

    def _extents(self, known: ImageForm | None, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """Height, width and channels. A flat input says too little, so there the first image must fit as it is."""
        from timlet.datasets.image_decoding import upright_size  # loads Pillow

        extents: tuple[int, ...]
        if len(input_shape) == 1:
            height, width = (known.height, known.width) if known else upright_size(self.paths[0])
            extents = (height, width, input_shape[0] // (height * width))
        else:
            extents = (*input_shape, 1)[:3]
        if extents[2] not in _MODES or prod(extents) != prod(input_shape):
            first = f"{self.paths[0]}: at {shape_text(extents[:2])} pixels, " if len(input_shape) == 1 else ""
            raise TimletError(
                f"{first}images can't be fitted to the input_shape {shape_text(input_shape)}; to resize them, "
                "it must be [height, width, channels], with 1 to 4 channels"
            )
        return extents

    def _decoded(self, form: ImageForm) -> Iterator[NDArray[Any]]:
        from timlet.datasets.image_decoding import decode  # loads Pillow

        def decode_all(paths: Sequence[str]) -> NDArray[Any]:
            return np.stack([decode(path, form) for path in paths])

        threads = thread_count()
        size = max(1, min(16, _BYTES_AT_ONCE // (threads * form.height * form.width * len(form.mode))))
        tasks = [self.paths[start : start + size] for start in range(0, len(self), size)]
        with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
            warnings.filterwarnings("ignore", module="PIL")  # about odd metadata, and large photographs
            with cache.progress_bar(len(self), "Decoding", "image") as bar:
                for start in range(0, len(tasks), 4 * threads):  # a few at a time, to bound the memory
                    for images in pool.map(decode_all, tasks[start : start + 4 * threads]):
                        yield images
                        bar.update(len(images))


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


def is_list(lines: list[str]) -> bool:
    """Whether a file's first lines are a list, and not a table that happens to name images."""
    first = next(_without_header(_entries(line[:_LONGEST_LINE] for line in lines)), None)
    return (
        first is not None
        and is_image(first[1])
        and not re.search("[,;\t]", first[2])
        and not re.search("[,;\t](?! )", first[1])
    )


def read_list(path: Path, text: str, options: DataSettings) -> Dataset:
    """The images in a list of `path label` lines, as Caffe has them."""
    entries = list(_without_header(_entries(text.split("\n"))))
    labelled = entries[0][2] != ""
    root = _root_of(path, entries[0][1])
    for line, image, label in entries:
        if not is_image(image) or bool(label) != labelled:
            raise TimletError(
                f"{path}: line {line}: expected an image's path {'and a' if labelled else 'with no'} label"
            )
        if not (root / image).is_file():
            raise TimletError(f"{path}: line {line}: there is no file {root / image}")
    images = ImageFiles([str(root / image) for _, image, _ in entries], str(path), options.resize)
    labels = [label for _, _, label in entries]
    numbers = [number_of_name(label) for label in labels]
    return Dataset(Split(images, (labels if None in numbers else np.array(numbers)) if labelled else None))


def in_column(table: Table, name: str, resize: Resize | None) -> ImageFiles | None:
    """The images whose paths a table's column holds, if it holds such. A data frame's start from the working folder."""
    cells = table.columns[name]
    paths = [word.strip().replace("\\", "/") for word in cells.words or ()]
    if not any(map(is_image, paths)):
        return None
    if (others := ~np.array([*map(is_image, paths), False])[cells.values]).any():
        raise TimletError(f"{table.place_in(name)(int(others.argmax()))}: expected an image's path")
    root = _root_of(Path(table.origin), paths[cells.values[0]])
    return ImageFiles([str(root / paths[position]) for position in cells.values], f"{table.origin}, {name}", resize)


def _root_of(path: Path, first_image: str) -> Path:
    """Where a list's paths start: its folder, or else the one for its split, as train/ is for train.csv."""
    if (split := role_of(path.name).split) and not (path.parent / first_image).is_file():
        for folder in folders_in(path.parent):
            if role_of(folder.name).split == split and (folder / first_image).is_file():
                return folder
    return path.parent


def _without_header(entries: Iterator[tuple[int, str, str]]) -> Iterator[tuple[int, str, str]]:
    """The entries after any header, such as "file,label", which has no digit and no extension."""
    first = list(islice(entries, 1))
    return entries if first and not re.search(r"[\d.]", first[0][1]) else chain(first, entries)


def _entries(lines: Iterable[str]) -> Iterator[tuple[int, str, str]]:
    """Each line's number, path and label. Both may hold spaces, so the path ends with an image's extension."""
    for number, line in enumerate(lines, start=1):
        if (line := line.strip().replace("\\", "/").replace('"', "")) and not line.startswith("#"):
            gaps = (gap for gap in re.finditer(r"[\s,;]+|$", line) if is_image(line[: gap.start()]))
            gap = next(gaps, None)
            yield (number, line[: gap.start()], tidy(line[gap.end() :])) if gap else (number, line, "")
