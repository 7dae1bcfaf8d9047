"""Results on stdout: as text that is safe for a terminal, as tables, or as JSON."""

import json
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence

import msgspec

from timlet.support.messages import printable


def print_json(result: object) -> None:
    print(json_text(result))


def json_text(result: object) -> str:
    """msgspec knows dataclasses and writes null for NaN; json then escapes every control character."""
    return json.dumps(msgspec.json.decode(msgspec.json.encode(result, enc_hook=lambda array: array.tolist())))


def print_line(text: str = "") -> None:
    print(printable(text))


def print_wrapped(text: str, indent: str = "") -> None:
    """Print text in lines that fit the terminal. Names and paths stay in one piece, so that they can be copied."""
    wrapper = textwrap.TextWrapper(terminal_width(), indent, "  ", break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(text)))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> None:
    """Print a table whose first `text_columns` are aligned left, and the figures after them right.

    The columns move closer where that makes it fit the terminal.
    """
    from tabulate import simple_separated_format, tabulate  # slow to import

    titles, *cells = ([_cell(value) for value in row] for row in (headers, *rows))
    widths = [max(map(len, column)) for column in zip(titles, *cells, strict=True)]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= terminal_width() else " "
    alignment = ["left" if column < text_columns else "right" for column in range(len(titles))]
    lines = [titles, ["-" * width for width in widths], *cells]
    print(tabulate(lines, tablefmt=simple_separated_format(gap), disable_numparse=True, colalign=alignment))


def print_wide_table(columns: Mapping[str, Sequence[object]]) -> None:
    """Print columns, of which the first is text. Too many for the terminal come in parts, with numbered rows."""
    first, *others = columns
    numbered = {"#": range(1, len(columns[first]) + 1), **columns}
    widths = {name: max(len(_cell(value)) for value in (name, *values)) for name, values in numbered.items()}

    def fit(*names: str) -> bool:
        return sum(widths[name] + 1 for name in names) <= terminal_width() + 1

    parts = [[first] if fit(*columns) else ["#", first]]
    for name in others:
        if not fit(*parts[-1], name):
            parts.append(["#"])
        parts[-1].append(name)
    for names in parts:
        if first not in names:
            print()
        rows = zip(*(numbered[name] for name in names), strict=True)
        print_table(names, rows, text_columns=names.index(first) + 1 if first in names else 1)


def terminal_width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case float():
            return f"{value:.4g}"
        case int():
            return f"{value:,}"
    return printable(value)
