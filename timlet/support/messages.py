"""Text for people: notes and progress bars, and the pieces of messages.

A message names an option or a command as Python has it, or as the command line does:

    raise TimletError(f"say which column holds the labels with {option('label')}")

Call `option` and `command` where the message is made, never as a module is imported.
"""

import atexit
import contextlib
import functools
import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TextIO, cast

from timlet.support import system
from timlet.support.threads import rank

_UNUSABLE = OSError, ValueError, AttributeError  # the last for a stream that is None: it was closed at the start


def printable(text: object) -> str:
    """Text with control characters spelled out, so that a name in a file can't drive the terminal."""
    if (shown := str(text)).isprintable():
        return shown
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in shown)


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


class _TolerantStderr:
    """Whatever `sys.stderr` is at the moment, without its errors."""

    def write(self, text: str) -> None:
        with contextlib.suppress(*_UNUSABLE):
            sys.stderr.write(text)

    def flush(self) -> None:
        with contextlib.suppress(*_UNUSABLE):
            sys.stderr.flush()

    def isatty(self) -> bool:
        with contextlib.suppress(*_UNUSABLE):
            return sys.stderr.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


STDERR = cast(TextIO, _TolerantStderr())


def flush_or_discard(stream: TextIO | None) -> OSError | None:
    """Gives the error if a stream can't take what waits for it. From then on, all that it is sent is dropped.

    Otherwise Python would try again as it exits, and put 120 in the place of the exit status.
    """
    try:
        if stream and not stream.closed:
            stream.flush()
    except OSError as error:
        with contextlib.suppress(*_UNUSABLE), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), cast(TextIO, stream).fileno())
        return error
    return None


atexit.register(lambda: flush_or_discard(sys.__stderr__))


def say(message: str, *, is_progress: bool = False) -> None:
    """Log a note as a warning, or a line of progress as information. On stderr it shows above any progress bar."""
    from timlet.support.notes import logger  # slow to import, and the commands that only read files seldom need it

    if rank() == 0:  # ranks that train together would all say the same
        log = logger(STDERR).info if is_progress else logger(STDERR).warning
        may_have_bars = "tqdm" in sys.modules
        above_bars = bar_class().external_write_mode(file=STDERR) if may_have_bars else contextlib.nullcontext()
        # A script's handler that fails reports it on stderr, which may be closed.
        with above_bars, contextlib.suppress(ValueError):
            log(printable(message), stacklevel=2)


@functools.cache
def bar_class() -> Any:
    """tqdm with a lock of its own. tqdm's is shared with forked workers, and one that is killed would hang the rest."""
    from tqdm import tqdm  # slow to import, and the commands that only read files never need it

    def renew_lock(bar: Any) -> None:
        bar.set_lock(threading.RLock())

    renew_lock(bar := type("Bar", (tqdm,), {}))
    system.in_each_child(bar, renew_lock)
    return bar


_RECIPE_TABLES: ContextVar[Mapping[str, str]] = ContextVar("recipe_tables")


class Spelling:
    """Python's way to write options and commands. The command line has a subclass."""

    def option(self, keyword: str, value: object) -> str:
        if table := _RECIPE_TABLES.get({}).get(keyword):
            key = keyword if value is ... else f"{keyword} = {json.dumps(value)}"
            return f"`{key}` in [{table}]"
        return f"{keyword}=" if value is ... else f"{keyword}={value!r}"

    def command(self, function: str, arguments: tuple[object, ...], options: Mapping[str, object]) -> str:
        words = [repr(str(argument)) for argument in arguments]
        words += [f"{keyword}=..." if value is ... else f"{keyword}={value!r}" for keyword, value in options.items()]
        return f"timlet.{function}({', '.join(words)})"

    def either(self, python: str, shell: str) -> str:
        return python


_in_use = [Spelling()]  # not a ContextVar, since threads that read and write files make messages too


def option(keyword: str, value: object = ...) -> str:
    """A keyword argument, with a value if one is advised: `label=` or `force=True` in Python."""
    return _in_use[-1].option(keyword, value)


def command(function: str, /, *arguments: object, **options: object) -> str:
    """A call of a public function, such as `timlet.resume('runs/a', epochs=9)` in Python."""
    return _in_use[-1].command(function, arguments, options)


def either(*, python: str, shell: str) -> str:
    """Words that differ by more than spelling, as where Python has no such keyword."""
    return _in_use[-1].either(python, shell)


@contextlib.contextmanager
def spelled_by(spelling: Spelling) -> Iterator[None]:
    _in_use.append(spelling)
    try:
        yield
    finally:
        _in_use.pop()


@contextlib.contextmanager
def in_recipe(tables: Mapping[str, str]) -> Iterator[None]:
    """Inside, these keywords are keys of a recipe, each in the table that it maps to."""
    token = _RECIPE_TABLES.set(tables)
    try:
        yield
    finally:
        _RECIPE_TABLES.reset(token)
