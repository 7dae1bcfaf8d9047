"""The file beside a set of masks that names their classes, as labelling tools write it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from timlet.codec.targets.masks import MOST_CLASSES, Legend
from timlet.datasets.naming import files_in
from timlet.datasets.text_files import Text
from timlet.errors import TimletError, at
from timlet.support.names import number_of_name, tidy

_FILE_NAME = re.compile(r"_?(label_?map|label_?colou?rs|class_?(dict|names)|classes)\.(txt|csv)", re.IGNORECASE)
_SPACED_NUMBERS = re.compile(r"^(\d+) (\d+) (\d+)(?: |$)|(?:^| )(\d+) (\d+) (\d+)$|^(\d+) ")
_CHANNELS = ("r", "g", "b"), ("red", "green", "blue")
_LONGEST_LINE = 256


class _Line(NamedTuple):
    number: int
    cells: list[str]

    @property
    def values(self) -> list[float]:
        """A lone cell is a name, even if it is a number."""
        found = map(number_of_name, self.cells if len(self.cells) > 1 else ())
        return [value for value in found if value is not None]

    @property
    def words(self) -> list[str]:
        return [cell for cell in self.cells if number_of_name(cell) is None]


def legend_in(folders: Sequence[Path], charset: str | None) -> Legend:
    """From the first such file in these folders. A line has a name, and a colour, a grey value or neither."""
    path = next((file for folder in folders for file in files_in(folder) if _FILE_NAME.fullmatch(file.name)), None)
    if not path:
        return Legend()
    texts = Text(path, charset).whole.splitlines()
    lines = [_Line(number, _cells(text[:_LONGEST_LINE])) for number, text in enumerate(texts, start=1)]
    lines = [line for line in lines if line.cells and line.cells[0][0] != "#" and line.cells != ["__ignore__"]]
    with at(path):
        legend = _with_values(lines) if any(line.values for line in lines) else _of_names(lines)
        if any(len(set(column)) < len(column) for column in legend):
            raise TimletError("two classes have the same name, colour or value")
    return legend


def _cells(text: str) -> list[str]:
    """Spaces part only a colour, or a number at the start, from a name, since that may be "weed 2"."""
    fields = (tidy(field) for field in re.split(r"[,;:|\t]", text.replace('"', "")))
    return [cell for field in fields for cell in _SPACED_NUMBERS.split(field) if cell]


def _of_names(lines: Sequence[_Line]) -> Legend:
    if odd := next((line for line in lines if len(line.cells) > 1), None):
        raise TimletError(f"line {odd.number}: expected a name, alone or with a grey value or a colour such as 255,0,0")
    return Legend(tuple(line.cells[0] for line in lines))


def _with_values(lines: Sequence[_Line]) -> Legend:
    """Lines before the first with a value are a title or a header, which may give the order of a colour's parts."""
    start = next((n for n, line in enumerate(lines) if line.values), 0)
    header = [cell.lower() for cell in lines[start - 1].cells] if start else []
    columns = next(([*map(header.index, names)] for names in _CHANNELS if {*names} <= {*header}), None)
    is_coloured = bool(columns) or len(lines[start].values) > 1
    names, values = [], []
    for line in lines[start:]:
        own = [number_of_name(line.cells[n]) for n in columns if n < len(line.cells)] if columns else line.values
        whole = [int(value) for value in own if value is not None and value in range(MOST_CLASSES)]
        if not line.words or not len(whole) == len(own) == (3 if is_coloured else 1):
            wanted = "a colour such as 255,0,0" if is_coloured else "a grey value from 0 to 255"
            raise TimletError(f"line {line.number}: expected a name with {wanted}")
        names.append(line.words[0])
        values.append(int.from_bytes(bytes(whole), "big"))
    if is_coloured:
        return Legend(tuple(names), colours=tuple(values))
    return Legend(tuple(name for _, name in sorted(zip(values, names, strict=True))), greys=tuple(sorted(values)))
