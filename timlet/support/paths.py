"""What public functions take for a file or a folder, and where timlet keeps files of its own."""

import os
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def cache_folder(name: str) -> Path:
    """A folder in the user's cache. XDG_CACHE_HOME moves that on every system."""
    import platformdirs

    home = os.environ.get("XDG_CACHE_HOME")
    return (Path(home, "timlet") if home else platformdirs.user_cache_path("timlet")) / name


def relative_if_possible(path: Path) -> str:
    """The way there from the current folder. On Windows none leads to another drive."""
    return os.path.relpath(path) if path.drive.lower() == Path.cwd().drive.lower() else os.fspath(path)
