"""Read a level-1 file as people write it by hand."""

import os
import tomllib
from pathlib import Path

from timlet.errors import TimletError, at
from timlet.io.snapshot import Manifest
from timlet.settings import known_keys

MAX_TEXT_BYTES = 32 << 20
_RECIPE_TABLES = ("network", "training", "data", "layer")
_CHECKPOINT_TABLES = ("checkpoint", "state", "trace", "arrays")


def read_toml(path: Path) -> Manifest:
    with path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise TimletError(f"larger than the limit of {MAX_TEXT_BYTES >> 20} MiB for a level-1 file")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise TimletError(f"line {line} is not UTF-8 text, which TOML must be") from error
    except ValueError as error:
        raise TimletError(f"not valid TOML: {error}") from error
    except RecursionError as error:
        raise TimletError("its values are nested too deeply") from error


def read_recipe(path: str | os.PathLike[str]) -> Manifest:
    """The tables of a recipe. A checkpoint's level 1 serves too, edited or not; its state and index are left out."""
    with at(path):
        file = Path(path) / "level1.toml" if Path(path, "level1.toml").is_file() else Path(path)
        tables = known_keys(read_toml(file), (*_RECIPE_TABLES, *_CHECKPOINT_TABLES), "table")
    return {name: tables[name] for name in _RECIPE_TABLES if name in tables}
