"""The best weights so far, which a run's checkpoints keep in level 3 beside the latest ones."""

from dataclasses import replace

from timlet.errors import TimletError
from timlet.io.level1 import manifest_of
from timlet.io.snapshot import Manifest, Snapshot

EARLY_STOPPING = "early_stopping"  # as `stopped_by` in [state]


def best_name(name: str) -> str:
    """What level 3 calls the best value of an array of level 2."""
    return f"{name}_best"


def ended_by_early_stopping(manifest: Manifest) -> bool:
    state = manifest.get("state", {})
    return state.get("stopped_by") == EARLY_STOPPING and "best" in state


def best_step(manifest: Manifest, place: object) -> int:
    if "best" not in manifest.get("state", {}):
        raise TimletError(
            f"{place}: it holds no best weights. A run keeps them, in level 3, "
            "once it has finished an epoch with validation samples"
        )
    return manifest["state"]["best"]["step"]


def best_of(snapshot: Snapshot) -> Snapshot:
    """Level 2 as it was after the best epoch."""
    if snapshot.best_step is not None:
        return snapshot
    step = best_step(snapshot.manifest, snapshot.place)
    records = {
        name: replace(record, values=snapshot.array(best_name(name), record.values.shape))
        for name, record in snapshot.records.items()
        if record.level == 2
    }
    return Snapshot(2, manifest_of(snapshot.manifest, 2), records, snapshot.path, step)
