"""Read whatever a path means, or open it without loading its arrays: a folder, an HDF5 file or a run."""

from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from timlet.errors import DamageError, at
from timlet.io.best import best_name, best_of, best_step
from timlet.io.checkpoint import open_checkpoint, read_checkpoint
from timlet.io.hdf5 import open_hdf5
from timlet.io.level1 import manifest_of
from timlet.io.levels import check_index, file_name
from timlet.io.snapshot import Snapshot, checked_level
from timlet.io.sources import Source, Which, choose, is_run, means_best
from timlet.io.stored import Extent, OpenFile, Stored

Openable: TypeAlias = Source | Stored


def read(source: Source, level: int = 3, which: Which = None) -> Snapshot:
    """Read and check a checkpoint, or a run's newest sound one, up to `level`.

    `which="best"` gives the best weights that it kept, as level 2. So does a run that early stopping ended, unless
    `which="last"`.
    """
    if isinstance(source, Snapshot):
        return best_of(source) if means_best(source, source.manifest, which) else source
    level = checked_level(level)

    def read_one(path: Path) -> Snapshot:
        if which == "best" or (which != "last" and is_run(source)):  # only level 3's tables can tell what is meant
            stored = open_one(path)
            if means_best(source, stored.manifest, which):
                return _best_of(stored).snapshot()
        return open_hdf5(path, level).snapshot() if path.is_file() else read_checkpoint(path, level)

    means_best(source, {}, which)  # refuses an unknown `which`
    return choose(source, read_one)


def open_stored(source: Openable, which: Which = None, *, check: bool = True) -> Stored:
    """The checkpoint that `io.read` would give. Without `check`, an array is checked only when it is read."""
    if isinstance(source, Stored):
        return source
    if isinstance(source, Snapshot):
        stored = Stored.of(source)
    else:
        stored = choose(source, lambda path: open_one(path).checked() if check else open_one(path))
        stored.run = Path(source).expanduser() if is_run(source) else None
    return _best_of(stored) if means_best(source, stored.manifest, which) and stored.best_step is None else stored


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


def _best_of(stored: Stored) -> Stored:
    best = Stored(2, manifest_of(stored.manifest, 2), stored.path, best_step(stored.manifest, stored.place))
    best.run = stored.run
    for name in (name for name, array in stored.arrays.items() if array.level == 2):
        if best_name(name) not in stored.arrays:
            raise DamageError(f"{stored.place}: there is no array {best_name(name)!r}")
        best.arrays[name] = replace(stored.arrays[best_name(name)], name=name, level=2)
    return best
