"""What the name of an array, a file or a folder says about its part in a data set."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from timlet.codec.dataset import Dataset, Split
from timlet.errors import TimletError, at, suggest
from timlet.settings import spelled
from timlet.support.messages import say
from timlet.support.names import as_text, some_of

if TYPE_CHECKING:
    from timlet.codec.options import DataSettings

SPLIT_WORDS = {
    **dict.fromkeys(["training", "train"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["testing", "test", "t10k"], "test"),
}
_PART_WORDS = {
    **dict.fromkeys(["x", "data", "image", "images", "input", "inputs", "features", "samples"], "samples"),
    **dict.fromkeys(["y", "label", "labels", "target", "targets", "mask", "masks"], "labels"),
}
_CLASS_LISTS = "classes", "class_names", "label_names", "target_names", "list_classes"
_NUMPYS_NAMES = {"arr_0": "x", "arr_1": "y"}


class Role(NamedTuple):
    """`part` is "samples" or "labels", and `rest` holds the other words of the name."""

    split: str | None
    part: str | None
    rest: tuple[str, ...]


def role_of(name: str) -> Role:
    """X_train, trainX, train/images and mnist-train-data are all the training samples."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    splits = "|".join(SPLIT_WORDS)
    words = re.findall(r"[^\W_]+", re.sub(rf"\b([xy]?)({splits})([xy]|set|\d*)\b", r"\1 \2 \3", spaced))
    split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), None)
    part = next((_PART_WORDS[word] for word in reversed(words) if word in _PART_WORDS), None)
    return Role(split, part, tuple(word for word in words if word not in (*SPLIT_WORDS, *_PART_WORDS, "set")))


def from_named_arrays(
    place: object, names: Sequence[str], read: Callable[[str], Any], options: "DataSettings"
) -> Dataset:
    """The data set in a file or a folder that holds several arrays."""
    class_list = next(filter(None, (spelled(word, names) for word in _CLASS_LISTS)), None)
    others = [name for name in names if name != class_list]
    samples = _by_split(others, "samples", options.samples)
    labels = _by_split(others, "labels", None if options.label is None else str(options.label))
    if not samples and len(rest := [name for name in others if name not in labels.values()]) == 1:
        samples = {next(iter(labels), "train"): rest[0]}
    if not samples:
        raise TimletError(
            f"expected samples in an array such as x_train or data, but it holds {some_of(names) or 'nothing'}; "
            "name the arrays with --samples and --label"
        )
    splits = {}
    for split in samples | labels:
        x, y = samples.get(split), labels.get(split)
        if x is None or (y is None and labels and split != "test"):
            raise TimletError(f"it has {x or y}, but no {'labels' if x else 'samples'} for the {split} split")
        arrays = read(x), None if y is None else read(y)
        with at(f"{x} and {y}" if y else x):
            splits[split] = Split(*arrays)
    if unused := [name for name in others if name not in (*samples.values(), *labels.values())]:
        say(f"{place}: not used: {some_of(unused)}")
    classes = tuple(map(as_text, np.ravel(read(class_list)).tolist())) if class_list else None
    return Dataset(splits.get("train"), splits.get("validation"), splits.get("test"), classes)


def _by_split(names: Sequence[str], part: str, asked: str | None) -> dict[str, str]:
    """The array that holds this part of each split. The name that is `asked` for may leave out the split."""
    roles = {name: role_of(_NUMPYS_NAMES.get(name, name)) for name in names}
    if asked is None:
        found = [name for name, role in roles.items() if role.part == part]
        found = [name for name in found if not roles[name].rest] or found
    else:
        found = [name for name in names if _without_split(name) == _without_split(asked)]
        if not found:
            raise TimletError(f"it has no array {asked!r}; {suggest(asked, names)}")
    chosen: dict[str, str] = {}
    for name in found:
        if (first := chosen.setdefault(roles[name].split or "train", name)) != name:
            option = "--label" if part == "labels" else "--samples"
            raise TimletError(f"both {first} and {name} could be the {part}; choose with {option}")
    return chosen


def _without_split(name: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", name.lower()) if word not in SPLIT_WORDS]
