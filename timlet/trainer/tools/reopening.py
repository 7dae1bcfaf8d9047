"""From a level-3 checkpoint back to a live state."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from timlet import io
from timlet.errors import OutOfMemoryError, at
from timlet.io.opening import open_stored
from timlet.io.sources import is_run
from timlet.network import Network
from timlet.trainer.progress import Progress
from timlet.trainer.run.changes import changed, note_changes
from timlet.trainer.run.resuming import DataChanges, Loaded
from timlet.trainer.run.run_folder import RunFolder
from timlet.trainer.state import TrainingState
from timlet.trainer.training_settings import TrainingSettings


def run_of(source: io.Source) -> RunFolder | None:
    return RunFolder(Path(source).expanduser()) if not isinstance(source, io.Snapshot) and is_run(source) else None


def reopen(source: io.Source, changes: Mapping[str, Any]) -> tuple[TrainingState, Loaded]:
    """The state of a checkpoint, or of a run's newest sound one, with deliberate `changes` made to its settings."""
    run = run_of(source)
    stamp = run and run.stamp()  # before the read, so that a save during it shows as a change
    saved = open_stored(source, "last").streamed()
    saved.require_level(3, "resuming")
    if run:
        run.check_resumable(saved)
    Progress.from_snapshot(saved)  # refuses a bare trace
    snapshot, data_changes = changed(saved, changes) if changes else (saved, DataChanges())
    with at(f"{snapshot.place}: [training]"):
        settings = TrainingSettings.from_table(snapshot.manifest.get("training", {}))
    try:
        state = TrainingState(Network.from_snapshot(snapshot), settings)
        state.restore(snapshot)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(f"{snapshot.place}: {error}; `timlet resume` takes that as --set KEY=VALUE") from error
    if changes:
        note_changes(state, saved.manifest)
    if run and state.end_on_best_weights():
        state.mark_on_path()
    return state, Loaded(replace(saved, records={}), stamp, data_changes)
