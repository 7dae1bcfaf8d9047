"""Find the checkpoint that a path means: the path itself, or the newest sound one of a run, or its best weights."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.best import best_name, best_of, best_step, ended_by_early_stopping
from timlet.io.checkpoint import ATTEMPTS, STEP_NAME, VanishedError, is_checkpoint, open_checkpoint, read_checkpoint
from timlet.io.hdf5 import is_hdf5, open_hdf5
from timlet.io.level1 import manifest_of
from timlet.io.levels import check_index, file_name
from timlet.io.run_log import has_run_log
from timlet.io.snapshot import Manifest, Snapshot, checked_level
from timlet.io.stored import Extent, OpenFile, Stored
from timlet.support.messages import say
from timlet.support.paths import PathLike

FAILED_STEP = "failed-step"  # in a run. Only the latest is kept, as a loop of one's own may skip many batches.
Source: TypeAlias = PathLike | Snapshot
Which: TypeAlias = Literal["best", "last"] | None
T = TypeVar("T")


def step_folder(run: Path, step: int) -> Path:
    return run / f"step-{step:08d}"


def checkpoints_of(run: Path) -> dict[int, Path]:
    """A run's checkpoints by step, oldest first."""
    with os.scandir(run) as entries:
        found = [STEP_NAME.fullmatch(entry.name) for entry in entries if entry.is_dir()]
    return dict(sorted((int(match[1]), run / match[0]) for match in found if match))


def is_run(path: PathLike) -> bool:
    folder = Path(path).expanduser()
    with at(path):
        return folder.is_dir() and not is_checkpoint(folder) and bool(checkpoints_of(folder))


def belongs_to_a_run(folder: Path) -> bool:
    """Whether a run has begun in this folder, even if it has saved nothing yet or has lost its log."""
    return has_run_log(folder) or (folder.is_dir() and any(map(is_checkpoint, checkpoints_of(folder).values())))


def or_failed_step(source: T) -> T | Path:
    """The failed step of a run that has no checkpoint. Any other source is given back."""
    if isinstance(source, str | os.PathLike):
        with at(source):
            if (failed := Path(source).expanduser() / FAILED_STEP).is_dir() and not checkpoints_of(failed.parent):
                return failed
    return source


def is_recipe(path: PathLike) -> bool:
    file = Path(path).expanduser()
    with at(path):
        return not is_hdf5(file) if file.is_file() else file.suffix == ".toml" and not file.exists()


def locate(path: PathLike) -> list[Path]:
    """The checkpoint at a path, or all those of the run there, oldest first."""
    with at(path):
        folder = commit.committed(Path(path).expanduser())
        if not folder.exists():
            raise TimletError("no such checkpoint or run")
        if not folder.is_dir():
            if is_hdf5(folder):
                return [folder]
            if folder.suffix == ".toml" and folder.name != file_name(1):
                raise TimletError("this is a recipe (a bare level 1, with no weights), not a checkpoint or a run")
            raise TimletError(
                "this is a file, but a checkpoint is a folder or an HDF5 file; "
                "`timlet import` makes one of a Keras or ONNX model"
            )
        found = [folder] if is_checkpoint(folder) else list(checkpoints_of(folder).values())
        if not found and (folder / FAILED_STEP).is_dir():
            raise TimletError("a step was not finite before the run's first save; `timlet inspect` shows that step")
        if not found and has_run_log(folder):
            raise TimletError(
                "this run has no checkpoint yet. If it was stopped before its first save, "
                "run the `timlet train` command or the script that began it again"
            )
        if not found:
            raise TimletError(f"no checkpoint here: the folder has no {file_name(1)} and no step-<number> folder")
    return found


def choose(path: PathLike, open_one: Callable[[Path], T]) -> T:
    """What `open_one` makes of the checkpoint at a path, or of the newest in the run there that it finds sound."""
    if not is_run(path):
        return open_one(locate(path)[0])
    for _ in range(ATTEMPTS):
        with contextlib.suppress(VanishedError):  # pruned, so there is a newer one
            return _newest_sound(path, open_one)
    raise TimletError(f"{path}: its checkpoints are pruned faster than they can be opened")


def means_best(source: Source, manifest: Manifest, which: Which) -> bool:
    """Whether the best weights are meant, given the manifest of the checkpoint that `choose` found."""
    if which not in (None, "best", "last"):
        raise TimletError(f'which must be "best" or "last", not {which!r}')
    if which is None and not isinstance(source, Snapshot):
        return ended_by_early_stopping(manifest) and is_run(source)
    return which == "best"


def read(source: Source, level: int = 3, which: Which = None) -> Snapshot:
    """Read and check a checkpoint, or a run's newest sound one. It is read only up to `level`.

    `which="best"` gives the best weights that it kept, as level 2. So does a run that early stopping ended, unless
    `which="last"`.
    """
    if isinstance(source, Snapshot):
        snapshot = source
    elif which == "best" or (checked_level(level) < 3 and which is None and is_run(source)):
        return choose(source, lambda path: _read_weights(source, open_one(path), level, which))
    else:
        snapshot = choose(source, lambda path: _read_one(path, level))
    return best_of(snapshot) if means_best(source, snapshot.manifest, which) else snapshot


def open_one(path: Path) -> Stored:
    if path.is_file():
        return open_hdf5(path)
    with open_checkpoint(path) as opened:
        level = opened.level1.checkpoint.level
        stored = Stored(level, manifest_of(opened.tables, level), path)
        for number, handle in opened.files.items():
            with at(place := path / file_name(number)):
                file = OpenFile(place, handle.fileno())
                check_index(opened.level1.index(number), file.size)
            for entry in opened.level1.index(number):
                stored.add(number, Extent(file, entry.offset, entry))
    return stored


def stored_best_of(stored: Stored) -> Stored:
    """As `best_of`, with no array read."""
    best = Stored(2, manifest_of(stored.manifest, 2), stored.path, best_step(stored.manifest, stored.place))
    best.run = stored.run
    for name in (name for name, array in stored.arrays.items() if array.level == 2):
        if best_name(name) not in stored.arrays:
            raise DamageError(f"{stored.place}: there is no array {best_name(name)!r}")
        best.arrays[name] = replace(stored.arrays[best_name(name)], name=name, level=2)
    return best


def _read_weights(source: Source, stored: Stored, level: int, which: Which) -> Snapshot:
    """The best weights lie in level 3, of which nothing else is read."""
    if means_best(source, stored.manifest, which):
        return stored_best_of(stored).snapshot()
    level = min(level, stored.level)
    snapshot = stored.snapshot(lambda array: array.level <= level)
    return replace(snapshot, level=level, manifest=manifest_of(stored.manifest, level))


def _read_one(path: Path, up_to: int) -> Snapshot:
    return open_hdf5(path, up_to).snapshot() if path.is_file() else read_checkpoint(path, up_to)


def _newest_sound(run: PathLike, open_one: Callable[[Path], T]) -> T:
    skipped: list[DamageError] = []
    for folder in reversed(locate(run)):
        try:
            opened = open_one(folder)
        except DamageError as error:
            skipped.append(error.with_traceback(None))  # its frames would hold on to the arrays read so far
        else:
            for damage in skipped:
                say(f"Skipped a damaged checkpoint: {damage}")
            return opened
    raise DamageError(f"{run}: none of the run's checkpoints is sound. The newest: {skipped[0]}")
