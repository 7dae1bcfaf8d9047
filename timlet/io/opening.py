"""Open whatever a path means without loading its arrays: a folder, an HDF5 file or a run."""

from pathlib import Path
from typing import TypeAlias

from timlet.io.snapshot import Snapshot
from timlet.io.sources import Source, Which, choose, is_run, means_best, open_one, stored_best_of
from timlet.io.stored import Stored

Openable: TypeAlias = Source | Stored


def open_stored(source: Openable, which: Which = None, *, check: bool = True) -> Stored:
    """The checkpoint that `io.read` would give. Without `check`, an array is checked only when it is read."""
    if isinstance(source, Stored):
        return source
    if isinstance(source, Snapshot):
        stored = Stored.of(source)
    else:
        stored = choose(source, lambda path: open_one(path).checked() if check else open_one(path))
        stored.run = Path(source).expanduser() if is_run(source) else None
    return stored_best_of(stored) if means_best(source, stored.manifest, which) and stored.best_step is None else stored
