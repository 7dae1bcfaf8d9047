"""How a message names an option or a command: as Python has it, or as the command line does.

    raise TimletError(f"say which column holds the labels with {option('label')}")

Messages use Python's names. Call these where the message is made, never as a module is imported.
"""

import contextlib
import json
from collections.abc import Iterator, Mapping
from contextvars import ContextVar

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
