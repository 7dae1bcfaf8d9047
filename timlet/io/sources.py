"""Open the checkpoint that a path means: a folder, an HDF5 file, a run's newest sound one, or its best weights."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, TypeVar, runtime_checkable

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.checkpoint import ATTEMPTS, VanishedError, is_checkpoint, open_checkpoint
from timlet.io.hdf5 import is_hdf5, open_hdf5
from timlet.io.runs import FAILED_STEP, checkpoints_of, has_run_log, is_run
from timlet.io.snapshot import Snapshot, checked_level, ended_by_early_stopping, file_name, has_average
from timlet.support.messages import command, say
from timlet.support.paths import PathLike


@runtime_checkable
class Live(Protocol):
    """A network or a trainer. As a source, it stands for the checkpoint that it would save."""

    def snapshot(self) -> Snapshot: ...


Source: TypeAlias = PathLike | Snapshot | Live
Which: TypeAlias = Literal["best", "last"] | None

T = TypeVar("T")


def read(source: Source, level: int = 3, which: Which = None) -> Snapshot:
    """Read and check a checkpoint, or a run's newest sound one. It is read only up to `level`.

    `which="best"` gives the best weights that it kept, as level 2. So does a finished run with early stopping, unless
    `which="last"`. Read up to level 2, any other run that keeps a moving average of its weights gives that.
    """
    return _open(source, checked_level(level), which, Snapshot.loaded)


def open_snapshot(source: Source, which: Which = None, *, check: bool = True) -> Snapshot:
    """What `read` gives, with the arrays left in their files. Without `check`, each is checked only as it is read."""
    snapshot = _open(source, 3, which, Snapshot.checked if check else lambda opened: opened)
    if isinstance(source, str | os.PathLike) and is_run(source):
        return replace(snapshot, run=Path(source).expanduser())
    return snapshot


def open_one(path: Path, up_to: int = 3) -> Snapshot:
    """The checkpoint at just this path, with no array read."""
    return open_hdf5(path, up_to) if path.is_file() else open_checkpoint(path, up_to)


def locate(path: PathLike) -> list[Path]:
    """The checkpoint at a path, or all those of the run there, oldest first."""
    if not isinstance(path, str | os.PathLike):
        raise TimletError(f"expected the path of a checkpoint or a run, not a {type(path).__name__}")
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
                f"{command('import_model')} makes one of a Keras or ONNX model"
            )
        found = [folder] if is_checkpoint(folder) else list(checkpoints_of(folder).values())
        if not found and (folder / FAILED_STEP).is_dir():
            raise TimletError(
                f"a step was not finite before the run's first save; {command('inspect')} shows that step"
            )
        if not found and has_run_log(folder):
            raise TimletError(
                "this run has no checkpoint yet. If it was stopped before its first save, "
                "run the command or the script that began it again"
            )
        if not found:
            raise TimletError(f"no checkpoint here: the folder has no {file_name(1)} and no step-<number> folder")
    return found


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


def _open(source: Source, level: int, which: Which, finish: Callable[[Snapshot], Snapshot]) -> Snapshot:
    """`finish` reads the arrays that are wanted. Where it finds damage in a run, an older checkpoint is tried."""
    if which not in (None, "best", "last"):
        raise TimletError(f'which must be "best" or "last", not {which!r}')
    if isinstance(source, Snapshot):
        return source.best() if which == "best" else source
    if isinstance(source, Live):
        return finish(source.snapshot().best() if which == "best" else source.snapshot().up_to(level))
    is_from_run = isinstance(source, str | os.PathLike) and is_run(source)
    may_be_best = which == "best" or (which is None and is_from_run)

    def open_wanted(path: Path) -> Snapshot:
        snapshot = open_one(path, 3 if may_be_best else level)  # the best weights lie in level 3
        is_best = which == "best" or (may_be_best and ended_by_early_stopping(snapshot.manifest))
        if may_be_best and not is_best and level == 2 and has_average(snapshot.manifest):
            return finish(snapshot.averaged())
        return finish(snapshot.best() if is_best else snapshot.up_to(level))

    if not is_from_run:
        return open_wanted(locate(source)[0])
    for _ in range(ATTEMPTS):
        with contextlib.suppress(VanishedError):  # pruned, so there is a newer one
            return _newest_sound(source, open_wanted)
    raise TimletError(f"{source}: its checkpoints are pruned faster than they can be opened")


def _newest_sound(run: PathLike, open_wanted: Callable[[Path], Snapshot]) -> Snapshot:
    skipped: list[DamageError] = []
    for folder in reversed(locate(run)):
        try:
            opened = open_wanted(folder)
        except DamageError as error:
            skipped.append(error.with_traceback(None))  # its frames would hold on to the arrays read so far
        else:
            for damage in skipped:
                say(f"Skipped a damaged checkpoint: {damage}")
            return opened
    raise DamageError(f"{run}: none of the run's checkpoints is sound. The newest: {skipped[0]}")
