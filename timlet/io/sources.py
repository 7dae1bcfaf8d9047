"""Find the checkpoint that a path means: the path itself, or the newest sound one of a run."""

import os
from pathlib import Path
from typing import TypeAlias

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.checkpoint import STEP_NAME, is_checkpoint, read_checkpoint
from timlet.io.levels import file_name
from timlet.io.snapshot import Snapshot, checked_level
from timlet.messages import say

Source: TypeAlias = str | os.PathLike[str] | Snapshot


def step_folder(run: Path, step: int) -> Path:
    return run / f"step-{step:08d}"


def checkpoints_of(run: Path) -> dict[int, Path]:
    """A run's checkpoints by step, oldest first."""
    found = (STEP_NAME.fullmatch(entry.name) for entry in run.iterdir() if entry.is_dir())
    return dict(sorted((int(match[1]), run / match[0]) for match in found if match))


def is_run(path: str | os.PathLike[str]) -> bool:
    folder = Path(path).expanduser()
    return folder.is_dir() and not is_checkpoint(folder) and bool(checkpoints_of(folder))


def locate(path: str | os.PathLike[str]) -> list[Path]:
    """The checkpoint at a path, or all those of the run there, oldest first."""
    with at(path):
        folder = commit.committed(Path(path).expanduser())
        if not folder.exists():
            raise TimletError("no such checkpoint or run")
        if not folder.is_dir():
            if folder.suffix == ".toml" and folder.name != file_name(1):
                raise TimletError("this is a recipe (a bare level 1, with no weights), not a checkpoint or a run")
            raise TimletError("this is a file, but a checkpoint or a run is a folder")
        found = [folder] if is_checkpoint(folder) else list(checkpoints_of(folder).values())
        if not found:
            raise TimletError(f"no checkpoint here: the folder has no {file_name(1)} and no step-<number> folder")
    return found


def read(source: Source, level: int = 3) -> Snapshot:
    """Read and check a checkpoint, or a run's newest sound one. A lone checkpoint is read only up to `level`."""
    if isinstance(source, Snapshot):
        return source
    folders = locate(source)
    if not is_run(source):
        return read_checkpoint(folders[0], checked_level(level))
    skipped: list[DamageError] = []
    for folder in reversed(folders):
        try:
            snapshot = read_checkpoint(folder)
        except DamageError as error:
            skipped.append(error)
        else:
            for damage in skipped:
                say(f"Skipped a damaged checkpoint: {damage}")
            return snapshot
    raise DamageError(f"{source}: none of the run's checkpoints is sound. The newest: {skipped[0]}")
