"""Text for people: notes on stderr, and pieces of messages and of spreadsheets."""

from collections.abc import Iterable, Sequence

from timlet.support.streams import STDERR
from timlet.support.threads import rank


def printable(text: object) -> str:
    """Text with control characters spelled out, so that a name in a file can't drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))


def say(message: str) -> None:
    from timlet.support.bars import Bar  # slow to import, and the commands that only read files never need it

    if rank() == 0:  # ranks that train together would all say the same
        Bar.write(printable(message), file=STDERR)


def shape_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def abridged(items: Iterable[str], most: int, separator: str = ", ") -> str:
    """The start of a list, and how many more it has."""
    items = list(items)
    more = f"{separator.replace(',', '')}and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def inert_cell(text: str) -> str:
    """Text that a spreadsheet shows rather than evaluates, and that can't drive a terminal."""
    shown = printable(text)
    return f"'{shown}" if shown.lstrip().startswith(("=", "+", "-", "@")) else shown
