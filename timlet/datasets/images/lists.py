"""Images whose paths stand in a list, or in a column of a table."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np

from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.codec.encoding import Resize
from timlet.codec.tables.table import Table
from timlet.datasets.images.files import ImageFiles, is_image
from timlet.datasets.naming import folders_in, role_of
from timlet.errors import TimletError
from timlet.support.names import number_of_name, tidy

_LONGEST_LINE = 1024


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
