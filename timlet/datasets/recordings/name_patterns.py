"""What the names of recordings say about their labels and groups."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from timlet.errors import TimletError
from timlet.support.messages import option
from timlet.support.names import tidy

_MOST_WILDCARDS = 8
_MOST_FILES_AS_CLASSES = 100
_WILDCARDS = {"{label}": "(?P<label>[^/]+?)", "{group}": "(?P<group>[^/]+?)", "*": "[^/]*?", "?": "[^/]"}


class Named(NamedTuple):
    label: str | None = None
    group: str | None = None


class NamePattern:
    """Such as "{label}_{group}_*.wav". With slashes, it also covers the folders that a file is in."""

    def __init__(self, text: str) -> None:
        parts = re.split(r"(\{[^{}]*\}|\*|\?)", text.replace("\\", "/"))
        parts[1::2] = wildcards = [part.lower().replace(" ", "") for part in parts[1::2]]
        is_repeated = wildcards.count("{label}") > 1 or wildcards.count("{group}") > 1
        if is_repeated or not set(wildcards) <= set(_WILDCARDS) or re.search("[{}]", "".join(parts[::2])):
            raise TimletError(
                f"{option('names')} may hold {{label}} and {{group}} once each, and * for anything else, "
                f"as in '{{label}}_{{group}}_*.wav', but it is {text!r}"
            )
        if len(wildcards) > _MOST_WILDCARDS:
            raise TimletError(f"{option('names')} has {len(wildcards)} wildcards, and the limit is {_MOST_WILDCARDS}")
        pieces = (_WILDCARDS[part] if position % 2 else re.escape(part) for position, part in enumerate(parts))
        self._regex = re.compile("".join(pieces), re.IGNORECASE)
        self._depth = text.replace("\\", "/").count("/") + 1

    def match(self, path: Sequence[str]) -> Named | None:
        """For the parts of a path. The pattern may leave out the file's ending."""
        name = "/".join(path[-self._depth :])
        found = self._regex.fullmatch(name.removesuffix(PurePosixPath(name).suffix)) or self._regex.fullmatch(name)
        return Named(**{key: tidy(value) for key, value in found.groupdict().items()}) if found else None


def labels_in(names: Sequence[str]) -> list[str] | None:
    """What the names of a folder's loose files plainly say: walk.csv beside run.csv, or walk.1.csv and run.1.csv."""
    parts = [name.lower().removesuffix(".gz").count(".") for name in names]
    labels = [tidy(name.partition(".")[0]) for name in names]
    different = len(set(labels))
    if min(parts) > 1 and 1 < different < len(labels):
        return labels
    are_numbered = len({re.sub(r"\d+", "", label) for label in labels}) < len(labels)
    return labels if 1 < len(labels) <= _MOST_FILES_AS_CLASSES and not are_numbered else None
