"""Which entries of a folder count as data, and what the name of a file, a folder or an array says about it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from timlet.errors import at

SPLIT_WORDS = {
    **dict.fromkeys(["training", "train"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["testing", "test", "t10k"], "test"),
}
_PART_WORDS = {
    **dict.fromkeys(["x", "data", "image", "images", "input", "inputs", "features", "samples"], "samples"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets", "mask", "masks"], "labels"),
}
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}


class Role(NamedTuple):
    """What a name says: a split, and a `part`, which is "samples" or "labels". `rest` holds its other words."""

    split: str | None
    part: str | None
    rest: tuple[str, ...]


def words_of(name: str) -> list[str]:
    """The words of a name in lower case, also where they are written as one, as in trainX or xtest."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    splits = "|".join(SPLIT_WORDS)
    return re.findall(r"[^\W_]+", re.sub(rf"\b([xy]?)({splits})([xy]|set|\d*)\b", r"\1 \2 \3", spaced))


def role_of(name: str, apart_from: str = "") -> Role:
    """What a name says, apart from the words of another. X_train, trainX and train/images all say the same."""
    words = words_of(name)
    for word in words_of(apart_from):
        if word in words:
            words.remove(word)
    split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
    part = next((_PART_WORDS[word] for word in reversed(words) if word in _PART_WORDS), None)
    return Role(split, part, tuple(word for word in words if word not in (*SPLIT_WORDS, *_PART_WORDS, "set")))


def splits_among(folders: list[Path]) -> dict[Path, str | None]:
    """The folders that are splits: seg_train beside seg_test, but not "bullet train" beside "test tube"."""
    roles = {folder: role for folder in folders if (role := role_of(folder.name)).split}
    of_training = {role.rest for role in roles.values() if role.split == "train"}
    shared = {role.rest for role in roles.values() if role.split != "train"} & of_training
    return {folder: role.split for folder, role in roles.items() if not role.rest or role.rest in shared}


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries in order of name, without what operating systems and archivers leave there."""
    with at(folder), os.scandir(str(folder)) as entries:
        shown = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _LITTER]
    return sorted(shown, key=lambda entry: entry.name)


def files_in(folder: Path, ending: str = "") -> list[Path]:
    return [Path(entry) for entry in entries_of(folder) if entry.name.lower().endswith(ending) and entry.is_file()]


def folders_in(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries_of(folder) if entry.is_dir()]
