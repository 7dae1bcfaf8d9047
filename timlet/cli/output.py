"""Results on stdout, as text that can't drive the terminal or as JSON."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from timlet import io
from timlet.messages import printable, say


def read_and_announce(path: str, level: int = 3) -> io.Snapshot:
    snapshot = io.read(path, level)
    if snapshot.path != Path(path).expanduser():
        say(f"Using {snapshot.place}")
    return snapshot


def print_json(result: object) -> None:
    """msgspec knows dataclasses and writes null for NaN; json then escapes every control character."""
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(result, enc_hook=lambda array: array.tolist()))))


def print_line(text: str = "") -> None:
    print(printable(text))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> None:
    """The first `text_columns` are aligned left, and the figures after them right."""
    from tabulate import tabulate  # slow to import

    cells = [[_cell(value) for value in row] for row in rows]
    alignment = ["left" if column < text_columns else "right" for column in range(len(headers))]
    print(tabulate(cells, headers, disable_numparse=True, colalign=alignment if cells else None))


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case float():
            return f"{value:.4g}"
        case int():
            return f"{value:,}"
    return printable(value)
