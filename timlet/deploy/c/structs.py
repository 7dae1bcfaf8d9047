"""A struct's initialiser as text. C++ has no designated ones, so comments name the fields, as the kernels have them."""

import functools
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from timlet.deploy import c_text
from timlet.deploy.c import library


class _Declaration(NamedTuple):
    """A line of a struct, such as `int32_t low, high;`."""

    type: str
    names: list[str]


def initialiser(kind: str, values: Sequence[Any]) -> str:
    """For a struct of the kernels. A value is a number, a C expression, or a tuple for a struct within it."""
    declarations = _declarations_of(kind)
    assert len(values) == sum(len(each.names) for each in declarations), f"{kind} has other fields than {values}"
    remaining, lines = iter(values), []
    for declared in declarations:
        given = [next(remaining) for _ in declared.names]
        if isinstance(given[0], tuple):
            for name, value in zip(declared.names, given, strict=True):
                lines.append(f"/* {name} */ {initialiser(declared.type, value)},")
        else:
            lines.append(f"/* {', '.join(declared.names)} */ {', '.join(map(_expression, given))},")
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def count_fields(values: Sequence[Any]) -> int:
    """With those of the structs within it."""
    return sum(count_fields(value) if isinstance(value, tuple) else 1 for value in values)


def _expression(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return c_text.literal(value)
    return value if isinstance(value, str) else str(int(value))


@functools.cache
def _declarations_of(kind: str) -> list[_Declaration]:
    source = re.sub(r"/\*.*?\*/", "", "\n".join(piece.text for piece in library.all_pieces().values()), flags=re.DOTALL)
    found = re.search(rf"typedef struct {{([^}}]*)}} {kind};|struct {kind} {{([^}}]*)}};", source)
    assert found, kind
    lines = (found[1] or found[2]).split(";")[:-1]
    return [_Declaration(line.split()[0], _names_in(line)) for line in lines]


def _names_in(declaration: str) -> list[str]:
    function_pointers = re.findall(r"\(\*(\w+)\)", declaration)
    return function_pointers or re.findall(r"(\w+)(?:,|$)", declaration)
