"""Write a checkpoint as a folder, whole or not at all, and only in the place of an earlier one."""

from collections.abc import Callable
from pathlib import Path

from timlet.errors import DamageError, at
from timlet.io.checkpoint import FILE_NAMES, open_checkpoint, write_checkpoint
from timlet.io.level1 import TextWriter
from timlet.io.levels import file_name
from timlet.io.outputs import OutputKind, Sources, check_kind, check_output
from timlet.io.snapshot import Manifest, Snapshot
from timlet.support.paths import PathLike


def checkpoint_kind(name: str, fits: Callable[[Manifest], bool]) -> OutputKind:
    """The checkpoints whose level 1 `fits`, in a folder to which nothing has been added."""

    def is_own(folder: Path) -> bool:
        names = {entry.name for entry in folder.iterdir()}
        if file_name(1) not in names or not names <= FILE_NAMES:
            return False
        try:
            with open_checkpoint(folder, up_to=1) as opened:
                return fits(opened.tables)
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
    """Write a checkpoint as an output, under the rule of `timlet.io.outputs`.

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
        check_kind(target, _kind_of(snapshot), level=snapshot.level)
        write_checkpoint(snapshot, target, writer)
    return Path(path).expanduser()


def _kind_of(snapshot: Snapshot) -> OutputKind:
    return DUMP if _is_dump(snapshot.manifest) else CHECKPOINT
