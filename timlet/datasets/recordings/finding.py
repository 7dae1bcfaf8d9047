"""Find the recordings in a folder, with their splits and their labels."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from timlet.datasets.images import is_image
from timlet.datasets.naming import SPLIT_WORDS, entries_of, splits_among
from timlet.datasets.recordings import edge_impulse
from timlet.datasets.recordings.name_patterns import labels_in
from timlet.datasets.recordings.sound_files import is_sound
from timlet.datasets.tables import formats
from timlet.datasets.text_files import Text
from timlet.errors import TimletError
from timlet.support.messages import counted, say
from timlet.support.names import some_of, tidy

_TABLE_ENDINGS, _TEXT_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz"), (".txt", ".log", ".dat", ".txt.gz")
_ABOUT_THE_DATA = re.compile(r"(read_?me|licen[cs]e|copying|changelog|notice)\b.*|info\.labels|.*\.md", re.IGNORECASE)
_LISTS_OF_SPLITS = {"validation": "validation_list.txt", "test": "testing_list.txt"}  # as Speech Commands has them
_BACKGROUND = "_background_noise_"
_DEEPEST = 16


class Found(NamedTuple):
    """A recording's file. `inside` has the parts of its path below the source, or below its split's folder."""

    path: str
    inside: tuple[str, ...]
    label: str | None = None
    group: str | None = None
    spans: edge_impulse.Label | None = None


def find(folder: Path, are_expected: bool) -> list[Found]:
    """The sound files under a folder, or else its logs. Unless such `are_expected`, an image means there are none."""
    files = []
    for file in _files_under(str(folder), ()):
        if not are_expected and is_image(file.path):
            return []
        files.append(file)
    kinds: list[Callable[[str], bool]] = [
        is_sound,
        lambda name: name.endswith(_TABLE_ENDINGS),
        lambda name: name.endswith(formats.ENDINGS),
        lambda name: name.endswith(_TEXT_ENDINGS),
        lambda name: name.endswith(edge_impulse.LOG_ENDINGS),
    ]
    for is_of_kind in kinds:
        if found := [file for file in files if is_of_kind(file.path.lower())]:
            if others := [file.path for file in files if not is_of_kind(file.path.lower())]:
                say(f"{folder}: left out {counted(len(others), 'file')} of another kind, such as {others[0]}")
            return found
    return []


def _files_under(folder: str, inside: tuple[str, ...]) -> Iterator[Found]:
    if len(inside) > _DEEPEST:
        raise TimletError(f"{folder}: folders are nested more than {_DEEPEST} deep; does a link lead in a circle?")
    for entry in entries_of(folder):
        if entry.is_dir():
            yield from () if entry.name == _BACKGROUND else _files_under(entry.path, (*inside, entry.name))
        elif entry.is_file() and not (_ABOUT_THE_DATA.fullmatch(entry.name) or entry.name in _LISTS_OF_SPLITS.values()):
            yield Found(entry.path, (*inside, entry.name))


def sort_into_splits(folder: Path, files: list[Found]) -> dict[str, list[Found]]:
    """The files of each split: as a list in the folder says, or else by folders such as train and test."""
    return _listed(folder) or _by_split(folder, _inside_wrappers(files))


def _inside_wrappers(files: list[Found]) -> list[Found]:
    """Without the folders that hold nothing but another, as unpacking an archive leaves them."""
    while len({file.inside[0] for file in files}) == 1 and any(len(file.inside) > 2 for file in files):
        if files[0].inside[0].lower() in SPLIT_WORDS:
            break
        files = [file._replace(inside=file.inside[1:]) for file in files]
    return files


def has_lists_of_splits(folder: Path) -> bool:
    return all((folder / name).is_file() for name in _LISTS_OF_SPLITS.values())


def _by_lists(folder: Path, files: list[Found]) -> dict[str, list[Found]]:
    """The files that no list names are for training."""
    split_of = {
        line.strip(): split
        for split, name in _LISTS_OF_SPLITS.items()
        for line in Text(folder / name).whole.split("\n")
    }
    by_split: dict[str, list[Found]] = {}
    for file in files:
        by_split.setdefault(split_of.get("/".join(file.inside), "train"), []).append(file)
    return by_split


def _by_split(folder: Path, files: list[Found]) -> dict[str, list[Found]]:
    if has_lists_of_splits(folder):
        return _by_lists(folder, files)
    inner = sorted({Path(file.inside[0]) for file in files if len(file.inside) > 1})
    splits = {child.name: str(split) for child, split in splits_among(inner).items()}
    has_classes = any(len(file.inside) > 2 and file.inside[0] in splits for file in files)
    if not splits or (len(splits) < len(inner) and not has_classes):  # then "train" is a class, beside "bus"
        return {"train": files}
    if len(set(splits.values())) < len(splits):
        raise TimletError(f"{folder}: two of these folders stand for one split: {some_of(splits)}")
    if others := dict.fromkeys(file.inside[0] for file in files if file.inside[0] not in splits):
        say(f"{folder}: not used: {some_of(others)}")
    return {
        split: [file._replace(inside=file.inside[1:]) for file in files if file.inside[0] == name]
        for name, split in splits.items()
    }


def _listed(folder: Path) -> dict[str, list[Found]]:
    """The files of an export from Edge Impulse. Its list is at the top, or else in each split's folder."""
    lists = [top] if (top := folder / edge_impulse.LIST).is_file() else sorted(folder.glob(f"*/{edge_impulse.LIST}"))
    by_split: dict[str, list[Found]] = {}
    for path in lists:
        for entry in edge_impulse.read_list(path):
            file = Found(str(path.parent / entry.path), (), entry.label.label, spans=entry.label)
            by_split.setdefault(SPLIT_WORDS.get(entry.category, "train"), []).append(file)
    return by_split


def with_labels(folder: Path, files: Sequence[Found]) -> list[Found]:
    """The files with their labels. One that has none yet gets its folder's name, or else what its own name says."""
    if all(not file.label and len(file.inside) == 1 for file in files):
        labels = labels_in([file.inside[0] for file in files]) or [""] * len(files)
        return [file._replace(label=label) for file, label in zip(files, labels, strict=True)]
    files = [
        file._replace(label=tidy(file.inside[0])) if not file.label and len(file.inside) > 1 else file for file in files
    ]
    labelled = [file for file in files if file.label or (file.spans and file.spans.labels)]
    if labelled and len(labelled) < len(files):
        first = next(file.path for file in files if not file.label)
        say(f"{folder}: left out {counted(len(files) - len(labelled), 'recording')} of no class, such as {first}")
    return labelled or files
