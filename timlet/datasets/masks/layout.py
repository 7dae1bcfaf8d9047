"""Which images in a folder are masks, whose they are, and to which split they belong."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from timlet.datasets.naming import SPLIT_WORDS, files_in, folders_in, role_of, words_of
from timlet.datasets.text_files import Text
from timlet.errors import TimletError
from timlet.support.names import tidy

_MASK_WORDS = {
    "mask", "masks", "label", "labels", "annotation", "annotations", "ann", "annot", "seg", "segmentation",
    "segmentations", "gt", "groundtruth", "truth", "trimap", "trimaps", "target", "targets",
}  # fmt: skip
_ANY_MASK_WORD = re.compile("|".join(_MASK_WORDS), re.IGNORECASE)
_IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages", "photo", "photos", "input", "inputs", "sat", "rgb"}
_FILLERS = {"ground", "class", "dir", "png", "jpg", "jpeg", "bmp", "tif", "tiff"}
_NOT_CLASSES = re.compile(r"segmentation(object|class.+)", re.IGNORECASE)  # Pascal VOC's other folders


class Entry(NamedTuple):
    """An image file. `key` and `place` are what is left of its name and its folders without the words for roles."""

    path: str
    is_mask: bool
    split: str | None
    place: tuple[str, ...]
    key: tuple[str, ...]

    @property
    def stem(self) -> str:
        return tidy(Path(self.path).stem).casefold()


def may_be_mask(path: str) -> bool:
    """A quick test, which spares a large set of plain images the slow one."""
    return _ANY_MASK_WORD.search(path) is not None


def entries_among(paths: Sequence[str]) -> list[Entry]:
    """The innermost folder whose name tells decides what a file is, or else the file's own name."""
    root, entries = os.path.commonpath([Path(path).parent for path in paths]), []
    for path in paths:
        *folders, name = Path(path).relative_to(root).parts
        if any(map(_NOT_CLASSES.fullmatch, folders)):
            continue
        words = [words_of(folder) for folder in folders]
        told = [each for each in words if {*each} & (_MASK_WORDS | _IMAGE_WORDS)]
        own = _words_in_name(name)
        says_mask = bool(_MASK_WORDS & {*own[:1], *own[-1:]})
        is_mask = bool({*told[-1]} & _MASK_WORDS) if told else says_mask
        split = next((found for folder in folders if (found := role_of(folder).split)), None)
        place = _without_roles([word for each in words for word in each if word not in SPLIT_WORDS])
        entries.append(Entry(path, is_mask, split, place, _without_roles(own)))
    if not any(entry.is_mask for entry in entries):  # they may lie among the images, in a folder called so
        named = [entry._replace(is_mask=_words_in_name(entry.path)[-1] in _MASK_WORDS) for entry in entries]
        keys = {entry.key for entry in named if not entry.is_mask}
        return named if all(entry.key in keys for entry in named) else entries
    return entries


def _words_in_name(path: str) -> list[str]:
    return [part for word in words_of(tidy(Path(path).stem)) for part in re.findall(r"\d+|\D+", word)] or [""]


def _without_roles(words: Sequence[str]) -> tuple[str, ...]:
    return tuple(word for word in words if word not in _MASK_WORDS | _IMAGE_WORDS | _FILLERS)


def masks_by_image(entries: Sequence[Entry]) -> dict[Entry, Entry]:
    """Each mask belongs to the image of its name. Among several of that name, the split and the folders decide."""
    images = defaultdict(list)
    for entry in entries:
        if not entry.is_mask:
            images[entry.key].append(entry)
    masks: dict[Entry, Entry] = {}
    for mask in (entry for entry in entries if entry.is_mask):
        found = images.get(mask.key) or images.get(mask.key[:-1] if mask.key[-1:] == ("l",) else mask.key, [])
        found = [image for image in found if mask.split in (None, image.split) or image.split is None]
        found = [image for image in found if image.place == mask.place] or found
        found = [image for image in found if image.stem == mask.stem] or found
        if not found:
            continue
        if len(found) > 1:
            raise TimletError(f"{mask.path}: this could be the mask of {found[0].path} or of {found[1].path}")
        if (other := masks.setdefault(found[0], mask)) != mask:
            raise TimletError(f"{found[0].path}: both {other.path} and {mask.path} could be its mask")
    return masks


def listed_splits(root: Path, charset: str | None) -> dict[str, str]:
    """The split of each image's stem, as Pascal VOC lists them in ImageSets/Segmentation."""
    folders = [inner for outer in folders_in(root) if outer.name.lower() == "imagesets" for inner in folders_in(outer)]
    lists = [file for folder in folders if folder.name.lower() == "segmentation" for file in files_in(folder, ".txt")]
    return {
        tidy(line).casefold(): SPLIT_WORDS[file.stem.lower()]
        for file in lists
        if file.stem.lower() in SPLIT_WORDS
        for line in Text(file, charset).whole.splitlines()
    }
