"""Read TOML within limits, and a recipe: a level-1 file as people write it by hand."""

import re
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO

import tomli  # the standard library's parser, but compiled. Parsing is most of the time that a small checkpoint takes.

from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest, file_name
from timlet.settings import known_keys
from timlet.support.paths import PathLike

MAX_CHARACTERS = 32 << 20
MAX_NESTING = 32
_MAX_BITS = 128
_PIECE = 1 << 16
# The parser takes quadratic time and memory over the parts of a dotted key.
_DEEP_KEY = re.compile(r"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){128}""")
_RECIPE_TABLES = ("network", "training", "data", "layer")
_CHECKPOINT_TABLES = ("checkpoint", "state", "trace", "arrays")


def read_text(file: BinaryIO) -> str:
    """A level-1 file as text, with its line ends made plain."""
    try:
        with TextIOWrapper(file, encoding="utf-8-sig") as text:
            return "".join(islice(iter(lambda: text.read(_PIECE), ""), MAX_CHARACTERS // _PIECE + 1))
    except UnicodeDecodeError as error:
        raise TimletError("this is not UTF-8 text, which TOML must be; save it as UTF-8") from error


def parse_toml(text: str) -> Manifest:
    too_deep = TimletError(f"its values are nested too deeply; the limit is {MAX_NESTING} levels")
    if len(text) > MAX_CHARACTERS:
        raise TimletError(f"larger than the limit of {MAX_CHARACTERS >> 20} MiB for a level-1 file")
    if _DEEP_KEY.search(text):
        raise too_deep
    try:
        tables = tomli.loads(text)
    except ValueError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"\(at line (\d+), column \d+\)$", str(error))
        quoted = ": " + ascii(text.split("\n")[int(place[1]) - 1][:100]) if place else ""
        raise TimletError(f"not valid TOML: {error}{quoted}") from error
    except RecursionError as error:
        raise too_deep from error
    values: list[Any] = [tables]
    for _ in range(MAX_NESTING):
        if any(type(value) is int and value.bit_length() > _MAX_BITS for value in values):
            raise TimletError(f"it holds a whole number of more than {_MAX_BITS} bits")
        nested = [value.values() if type(value) is dict else value for value in values if type(value) in (dict, list)]
        values = list(chain.from_iterable(nested))
    if values:
        raise too_deep
    return tables


def read_recipe(path: PathLike) -> Manifest:
    """The tables of a recipe. A checkpoint's level 1 serves too, edited or not; its state and index are left out."""
    with at(path):
        file = Path(path).expanduser()
        if (file / file_name(1)).is_file():
            file /= file_name(1)
        with file.open("rb") as content:
            tables = parse_toml(read_text(content))
        tables = known_keys(tables, (*_RECIPE_TABLES, *_CHECKPOINT_TABLES), "table")
    return {name: tables[name] for name in _RECIPE_TABLES if name in tables}
