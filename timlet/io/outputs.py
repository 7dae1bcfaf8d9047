"""The one rule for what an output may replace, and checkpoints as such outputs.

An output replaces only an earlier one of its own kind, and never one of a higher level. `force` overrides that. Nothing
overrides it for a source: what is being read, a run's own files, or the data that a run's log names.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeAlias

from timlet.errors import DamageError, TimletError, at
from timlet.io.checkpoint import FILE_NAMES, is_checkpoint, read_tables, write_checkpoint
from timlet.io.level1 import TextWriter
from timlet.io.runs import is_logged_run, is_reserved, recorded_data
from timlet.io.snapshot import Manifest, Snapshot, file_name
from timlet.support.files import is_device
from timlet.support.messages import abridged, option
from timlet.support.paths import PathLike

Sources: TypeAlias = Iterable[PathLike | None]

_HEAD_BYTES = 1 << 16
_NAMES_SHOWN = 4


@dataclass(frozen=True)
class OutputKind:
    """What a writer makes, such as "a report".

    `is_own` tells whether the file or folder at a path is an earlier one. It is None where that can't be told.
    `level_of` gives an earlier one's level, for the kinds that are checkpoints.
    """

    name: str
    is_own: Callable[[Path], bool] | None = None
    is_folder: bool = False
    level_of: Callable[[Path], int] | None = None

    @classmethod
    def starting_with(cls, name: str, pattern: bytes) -> Self:
        """A kind of file whose first bytes match a regular expression."""

        def is_own(path: Path) -> bool:
            with path.open("rb") as file:
                return re.match(pattern, file.read(_HEAD_BYTES), re.DOTALL) is not None

        return cls(name, is_own)


def checkpoint_kind(name: str, fits: Callable[[Manifest], bool]) -> OutputKind:
    """The checkpoints whose level 1 `fits`, in a folder to which nothing has been added."""

    def is_own(folder: Path) -> bool:
        names = {entry.name for entry in folder.iterdir()}
        if file_name(1) not in names or not names <= FILE_NAMES:
            return False
        try:
            return fits(read_tables(folder))
        except DamageError:  # alone, an edited level 1 is a recipe
            return len(names) > 1 and fits({})

    return OutputKind(name, is_own, is_folder=True, level_of=_level_of)


def _level_of(folder: Path) -> int:
    return max(level for level in (1, 2, 3) if (folder / file_name(level)).exists())


def _is_dump(manifest: Manifest) -> bool:
    return "mode" in manifest.get("trace", {})


CHECKPOINT = checkpoint_kind("a saved checkpoint", lambda manifest: not _is_dump(manifest))
DUMP = checkpoint_kind("a checkpoint that `dump` wrote", _is_dump)


def save(
    snapshot: Snapshot,
    path: PathLike,
    float_format: str | None = None,
    int_format: str | None = None,
    *,
    sources: Sources = (),
    force: bool = False,
    text: str | None = None,
) -> Path:
    """Write a checkpoint as an output, whole or not at all.

    `text` is the `level1.toml` that this very snapshot was read from, to be kept as it is.
    """
    writer = TextWriter(float_format, int_format)
    target = check_output(path, _kind_of(snapshot), sources, level=snapshot.level, force=force)
    with at(path):
        write_checkpoint(snapshot, target, writer, text)
    return Path(path).expanduser()


def write(snapshot: Snapshot, path: PathLike, float_format: str | None = None, int_format: str | None = None) -> Path:
    """Write a checkpoint as a run does. Unlike `save`, it may take the names that a run keeps for itself."""
    writer = TextWriter(float_format, int_format)
    with at(path):
        target = Path(path).expanduser().resolve()
        _check_kind(target, _kind_of(snapshot), level=snapshot.level)
        write_checkpoint(snapshot, target, writer)
    return Path(path).expanduser()


def _kind_of(snapshot: Snapshot) -> OutputKind:
    return DUMP if _is_dump(snapshot.manifest) else CHECKPOINT


def check_output(path: PathLike, kind: OutputKind, sources: Sources, *, level: int = 0, force: bool = False) -> Path:
    """Refuse an output that breaks the rule, or else give the path to write, with links followed.

    `sources` are the files and folders that are read, and the runs that are involved. Call it before the long work.
    """
    with at(path):
        if is_device(Path(path)):
            raise TimletError("Windows keeps this name for a device; give another name")
        given = Path(path).expanduser().absolute()
        named, target = _real(given.parent) / given.name, _real(given)
        if not target.exists() and named.is_symlink() and not kind.is_folder:
            target = named  # a stranger's run could aim the link anywhere, so the file takes the link's place
        read = [_real(Path(source).expanduser()) for source in sources if source is not None]
        for place in (named, target):
            _check_is_no_part_of_a_run(place)
        _check_is_no_source(target, kind, read)
        _check_kind(target, kind, level=level, force=force)
        _check_is_writable(target.parent)
    return target


def _check_kind(target: Path, kind: OutputKind, *, level: int = 0, force: bool = False) -> None:
    """The part of the rule that `force` overrides. It is all that holds for a run as it writes its own files."""
    if not target.exists():
        return
    if target.is_dir():
        _check_folder_may_go(target, kind)
    elif not target.is_file():
        raise TimletError(f"this is no plain file or folder, so {kind.name} can't take its place")
    if force or _is_empty(target):
        return
    cure = f"Give another name, or {option('force', True)} to replace it"
    if target.is_dir():
        cure += f" and delete {abridged(sorted(entry.name for entry in target.iterdir()), _NAMES_SHOWN)}"
    if kind.is_own is None:
        raise TimletError(f"it exists, and timlet can't tell whether it is {kind.name}. {cure}")
    if not _is_own(target, kind):
        raise TimletError(f"it exists, and is not {kind.name}. {cure}")
    if kind.level_of and (earlier := kind.level_of(target)) > level:
        raise TimletError(f"won't replace a checkpoint of level {earlier} with one of level {level}. {cure}")


def _check_folder_may_go(folder: Path, kind: OutputKind) -> None:
    """No output holds a folder, so even by force no tree is deleted."""
    if not kind.is_folder:
        raise TimletError(f"a folder is in the way; {kind.name} is a file")
    if folder.samefile(os.curdir):
        raise TimletError(f"won't replace the current folder with {kind.name}; name a folder inside it")
    if is_logged_run(folder):
        raise TimletError(f"won't replace a run with {kind.name}; give another name")
    if inner := sorted(entry.name for entry in folder.iterdir() if entry.is_dir()):
        raise TimletError(f"won't replace this folder with {kind.name}, because it holds the folder {inner[0]!r}")


def _check_is_no_part_of_a_run(path: Path) -> None:
    for part in (path, *path.parents):
        if is_reserved(part.name) and is_logged_run(part.parent):
            raise TimletError(f"the run {_short(part.parent)} keeps {part.name} for itself; give another name")


def _check_is_no_source(target: Path, kind: OutputKind, read: list[Path]) -> None:
    runs = {folder for path in (*read, target.parent) for folder in (path, path.parent) if is_logged_run(folder)}
    sources = {path: "which is being read" for path in read if path not in runs}
    for run in runs:
        sources |= {_real(path): "which belongs to a run" for path in run.iterdir() if is_reserved(path.name)}
        sources |= {_real(path): f"which is data of the run {_short(run)}" for path in recorded_data(run)}
    # An earlier output may lie among the data, as predictions do beside their images.
    is_at_risk = target.exists() and not _is_own(target, kind)
    for source, why in sources.items():
        is_inside = target.is_relative_to(source) and source.is_dir()
        if _would_replace(target, source) or (is_inside and (is_at_risk or is_checkpoint(source))):
            what = "the checkpoint " if is_checkpoint(source) else ""
            raise TimletError(f"won't write over or inside {what}{_short(source)}, {why}; give another name")
        if is_at_risk and any(_would_replace(target, _real(link)) for link in _links_in(source)):
            raise TimletError(f"won't write over what is linked from {_short(source)}, {why}; give another name")


def _check_is_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise TimletError(f"the file {_short(nearest)} is in the way of its folder")
    if not os.access(nearest, os.W_OK):
        raise TimletError(f"the folder {_short(nearest)} can't be written to")


def _would_replace(target: Path, source: Path) -> bool:
    return source.is_relative_to(target) or (target.exists() and source.exists() and target.samefile(source))


def _links_in(source: Path) -> Iterator[Path]:
    return (path for path in source.rglob("*") if path.is_symlink())


def _is_own(path: Path, kind: OutputKind) -> bool:
    has_form = path.is_dir() if kind.is_folder else path.is_file()
    with contextlib.suppress(TimletError):
        return has_form and kind.is_own is not None and kind.is_own(path)
    return False


def _is_empty(path: Path) -> bool:
    return not any(path.iterdir()) if path.is_dir() else not path.stat().st_size


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike `resolve`, it bears a loop of links


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if Path.cwd() in path.parents else path
