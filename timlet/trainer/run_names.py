"""Names for new runs: the next number in a folder, or a recipe's name with the changes that are tried on it."""

import contextlib
import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import xxhash

from timlet import ranks
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.runs import belongs_to_a_run, check_may_hold_a_run
from timlet.support.paths import PathLike

_NUMBERED = re.compile(r"run-([0-9]+)")
_LONGEST_NAME = 80


def new_run(folder: PathLike = "runs") -> Path:
    """Make an empty folder for a fresh run, with the next number: `folder`/run-001, then run-002 and so on.

    Processes that ask at the same time get different ones, and ranks that train together get the same.
    """
    parent, world, made = Path(folder).expanduser(), ranks.world(), []
    with at(folder):
        world.run_on_lead(lambda: made.append(_make_next(parent)))
    return parent / world.broadcast("the new run", made[0] if made else "")


def _make_next(parent: Path) -> str:
    check_may_hold_a_run(parent)
    if belongs_to_a_run(parent):
        raise TimletError("this is a run itself; name a folder that holds runs, or a new one")
    commit.make_folder(parent)
    taken = [int(match[1]) for entry in parent.iterdir() if (match := _NUMBERED.fullmatch(entry.name))]
    numbers = count(max(taken, default=0) + 1)
    while True:
        name = f"run-{next(numbers):03d}"
        with contextlib.suppress(FileExistsError):  # another process was quicker
            (parent / name).mkdir()
            return name


def default_run(recipe: PathLike, changes: Mapping[str, Any] | None, ending: str = "") -> Path:
    """runs/ and the recipe's name. Each set of changes has a name of its own, so that the same call resumes it."""
    exact = "".join(f"-{key}={value}" for key, value in sorted((changes or {}).items()))
    words = re.sub(r"[^A-Za-z0-9_.=+-]+", "_", exact)[:_LONGEST_NAME].rstrip(".")
    if words != exact:
        words += f"-{xxhash.xxh32_hexdigest(exact.encode(errors='backslashreplace'))}"
    return Path("runs", f"{Path(recipe).stem}{words}{ending}")
