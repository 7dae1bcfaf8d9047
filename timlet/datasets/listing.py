"""The contents of a folder, without what operating systems and archivers leave there."""

import os
from pathlib import Path

from timlet.errors import at

_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "icon\r"}


def entries_of(folder: str | Path) -> list[os.DirEntry[str]]:
    """In order of name, whatever the file system's own order."""
    with at(folder), os.scandir(str(folder)) as entries:
        shown = [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _LITTER]
    return sorted(shown, key=lambda entry: entry.name)


def files_in(folder: Path, ending: str = "") -> list[Path]:
    return [Path(entry) for entry in entries_of(folder) if entry.name.lower().endswith(ending) and entry.is_file()]


def folders_in(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries_of(folder) if entry.is_dir()]
