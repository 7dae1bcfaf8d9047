"""What a run's folder, or a checkpoint, says of the epochs so far."""

from typing import Any, TypeAlias

from timlet.errors import DamageError, at
from timlet.io.runs import events_of, read_metrics
from timlet.io.snapshot import Snapshot

Epoch: TypeAlias = dict[str, float]  # by column; an empty cell is left out
_EMPTY = -1


def epochs_of(stored: Snapshot) -> list[Epoch]:
    """A run's metrics.csv may be ahead of its checkpoints, so it comes first. A damaged one is passed over."""
    if stored.run and (epochs := read_metrics(stored.run)):
        return epochs
    state = stored.manifest.get("state", {})
    history, columns, empty = stored.views.get("trainer/history"), state.get("metrics"), state.get("empty_cell", _EMPTY)
    if history is None or not isinstance(columns, list):
        return []
    if history.shape[1:] != (len(columns),):
        with at(stored.place):
            raise DamageError("trainer/history doesn't have the columns that [state] names")
    return [
        {str(column): value for column, value in zip(columns, row, strict=True) if value != empty}
        for row in history.read().tolist()
    ]


def final_test(stored: Snapshot) -> dict[str, Any]:
    """The test split's figures, if the run's log has them for this step."""
    tests = [event for event in events_of(stored.run, "test") if event["step"] == stored.step]
    return tests[-1] if tests else {}
