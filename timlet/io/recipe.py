"""Read a level-1 file as people write it by hand."""

import os
import re
import tomllib
from pathlib import Path

from timlet.errors import TimletError, at
from timlet.io.levels import file_name
from timlet.io.snapshot import Manifest
from timlet.settings import known_keys

MAX_CHARACTERS = 32 << 20
_RECIPE_TABLES = ("network", "training", "data", "layer")
_CHECKPOINT_TABLES = ("checkpoint", "state", "trace", "arrays")


def read_toml(path: Path) -> Manifest:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        raise TimletError("this is not UTF-8 text, which TOML must be; save it as UTF-8") from error
    if len(text) > MAX_CHARACTERS:
        raise TimletError(f"larger than the limit of {MAX_CHARACTERS >> 20} MiB for a level-1 file")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        # Quoting the line shows what an editor hides, such as a no-break space.
        place = re.search(r"at line (\d+)", str(error))
        quoted = ": " + ascii(text.split("\n")[int(place[1]) - 1][:100]) if place else ""
        raise TimletError(f"not valid TOML: {error}{quoted}") from error
    except RecursionError as error:
        raise TimletError("its values are nested too deeply") from error


def read_recipe(path: str | os.PathLike[str]) -> Manifest:
    """The tables of a recipe. A checkpoint's level 1 serves too, edited or not; its state and index are left out."""
    with at(path):
        file = Path(path).expanduser()
        if (file / file_name(1)).is_file():
            file /= file_name(1)
        tables = known_keys(read_toml(file), (*_RECIPE_TABLES, *_CHECKPOINT_TABLES), "table")
    return {name: tables[name] for name in _RECIPE_TABLES if name in tables}
