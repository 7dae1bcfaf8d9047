"""What a run's folder, or a checkpoint, says of the epochs so far."""

import contextlib
import csv
from pathlib import Path
from typing import Any, TypeAlias

from timlet.errors import DamageError, at
from timlet.io.run_log import logged
from timlet.io.stored import Stored

Epoch: TypeAlias = dict[str, float]  # by column; an empty cell is left out
_EMPTY = -1


def epochs_of(stored: Stored) -> list[Epoch]:
    """A run's metrics.csv may be ahead of its checkpoints, so it comes first. A damaged one is passed over."""
    if run := stored.run:
        unreadable = OSError, ValueError, KeyError, TypeError, csv.Error
        with contextlib.suppress(*unreadable), (run / "metrics.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(line for line in file if line.endswith("\n"))  # the last may be half written
            epochs = [{column: float(cell) for column, cell in row.items() if cell} for row in rows]
            if epochs and all(epoch["epoch"] == number for number, epoch in enumerate(epochs, start=1)):
                return epochs
    history, columns = stored.arrays.get("trainer/history"), stored.manifest.get("state", {}).get("metrics")
    if history is None or not isinstance(columns, list):
        return []
    if history.shape[1:] != (len(columns),):
        with at(stored.place):
            raise DamageError("trainer/history doesn't have the columns that [state] names")
    return [
        {str(column): value for column, value in zip(columns, row, strict=True) if value != _EMPTY}
        for row in history.read().tolist()
    ]


def events_of(run: Path | None, kind: str) -> list[dict[str, Any]]:
    """The entries of one kind in a run's log, each with its step."""
    with contextlib.suppress(OSError):
        entries = [entry for entry in logged(run, kind) if entry.get("event") == kind] if run else []
        return [entry for entry in reversed(entries) if isinstance(entry.get("step"), int)]
    return []


def final_test(stored: Stored) -> dict[str, Any]:
    """The test split's figures, if the run's log has them for this step."""
    tests = [event for event in events_of(stored.run, "test") if event["step"] == stored.step]
    return tests[-1] if tests else {}
