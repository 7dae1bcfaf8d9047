"""Class names as `--classes` takes them: a list with commas, or a text file with one on each line."""

import re
from pathlib import Path

from timlet.errors import TimletError, at
from timlet.support.messages import say

_NUMBERED = re.compile(r"(?P<number>\d{1,9})(?:(?P<mark> *[:,;=\t)]|\.\s| +- )|\s)\s*(?P<name>\S.*)")


def class_names(text: str) -> list[str]:
    if "," in text or not (Path(text).expanduser().is_file() or text.lower().endswith(".txt")):
        return _stripped(text.split(","))
    with at(text):
        try:
            lines = _stripped(Path(text).expanduser().read_text(encoding="utf-8-sig").splitlines())
        except UnicodeDecodeError as error:
            raise TimletError("this is not UTF-8 text; save it as UTF-8") from error
        if len(lines) == 1:
            return _stripped(lines[0].split(","))
        names = _without_numbers(lines)
    if names != lines:
        say(f"{text}: the number that starts each line is the class's place, so the first class is {names[0]!r}.")
    return names


def _stripped(parts: list[str]) -> list[str]:
    return [part.strip() for part in parts if part.strip()]


def _without_numbers(lines: list[str]) -> list[str]:
    """Lines such as "0 cat" or "1: dog" count the classes. In "30 km/h" or "1 euro", the number is part of the name."""
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    if not lines or len(matches) < len(lines):
        return lines
    matches.sort(key=lambda match: int(match["number"]))
    numbers, names = [int(match["number"]) for match in matches], [match["name"] for match in matches]
    is_count = numbers in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    if all(match["mark"] and not match["name"][0].isdigit() for match in matches):
        if not is_count:
            raise TimletError("its lines are numbered, but the numbers don't count up from 0 or 1 with none left out")
        return names
    are_distinct = len(set(names)) > 0.9 * len(names)  # ImageNet has two cranes
    return names if is_count and are_distinct else lines
