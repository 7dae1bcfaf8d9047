"""When a run saves, and which of its checkpoints it keeps."""

import time
from collections.abc import Collection
from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta

from timlet import io
from timlet.errors import TimletError
from timlet.io import commit
from timlet.io.checkpoint import FILE_NAMES
from timlet.io.sources import step_folder
from timlet.messages import say
from timlet.settings import Count
from timlet.trainer.run.run_folder import RunFolder

KeepLast: TypeAlias = Annotated[Count | Literal["all"], Meta(description='a whole number from 1, or "all"')]
DEFAULT_KEEP_LAST = 3
SPARED_ENDS = 10  # of the latest calls of `fit`
_LEAST_ENTRIES_TO_SUM_UP = 100
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 60.0  # seconds
_WAIT_PER_SECOND_OF_SAVING = 100


class Cadence:
    """Every so many steps or, by default, after 1, 2, 4... seconds and then each minute.

    By time, it also waits so long that saving takes about 1% of the run, however large the network or slow the disk.
    """

    def __init__(self, every: int | None) -> None:
        self._every = every
        self._started = time.monotonic()
        self._next = self._started + _SHORTEST_WAIT
        self._last_cost = 0.0

    def is_due(self, step: int) -> bool:
        return step % self._every == 0 if self._every else time.monotonic() >= self._next

    def note_save(self, seconds: float) -> None:
        now = time.monotonic()
        cost, self._last_cost = min(seconds, self._last_cost), seconds  # one slow save, as the first is, says little
        wait = min(max(now - self._started, _SHORTEST_WAIT), _LONGEST_WAIT)
        self._next = now + max(wait, cost * _WAIT_PER_SECOND_OF_SAVING)


class Shelf:
    """The checkpoints that the log says this run wrote. No other is ever deleted.

    Now and then a "kept" entry sums up all before it, so that a start reads only the end of a long log.
    """

    def __init__(self, run: RunFolder, keep_last: KeepLast) -> None:
        self._run, self._keep_last = run, keep_last
        self._written: set[int] = set()
        self._ends: set[int] = set()  # where the latest calls of `fit` ended
        self._changes: set[int] = set()  # where the run was changed
        entries = []
        for entry in run.logged("save", "prune", "end", "change", "kept"):
            entries.append(entry)
            if entry.get("event") == "kept":
                break
        for entry in reversed(entries):
            self._note(entry)
        self._entries_read = len(entries)
        self._written = {step for step in self._written if step_folder(run.path, step).is_dir()}

    def furthest_step(self) -> int:
        """That the log knows of, whether or not its checkpoint is still there."""
        steps = (entry.get("step") for entry in self._run.logged("save", "end", "change"))
        return max((step for step in steps if type(step) is int), default=0)

    def sum_up(self) -> None:
        """Only once that is shorter than the entries it stands for, so that the log stays linear in size."""
        if self._entries_read > max(_LEAST_ENTRIES_TO_SUM_UP, len(self._written)):
            self._run.log("kept", saved=sorted(self._written), ended=sorted(self._ends), changed=sorted(self._changes))

    def add(self, snapshot: io.Snapshot) -> None:
        self._run.log("save", step=snapshot.step)  # first, so that no kill leaves a checkpoint that nobody prunes
        io.write(snapshot, step_folder(self._run.path, snapshot.step))
        self._written.add(snapshot.step)

    def spare(self, step: int, event: Literal["end", "change"], **details: object) -> None:
        self._run.log(event, step=step, **details)
        self._note({"event": event, "step": step})

    def prune(self, also_spared: Collection[int]) -> None:
        if self._keep_last == "all":
            return
        spared = {*self._ends, *self._changes, *also_spared}
        for step in sorted(self._written)[: -self._keep_last]:
            if step not in spared:
                self._written.remove(step)
                self._remove(step)

    def _note(self, entry: dict[str, Any]) -> None:
        match entry:
            case {"event": "save", "step": int(step)}:
                self._written.add(step)
            case {"event": "prune", "step": int(step)}:
                self._written.discard(step)
            case {"event": "end", "step": int(step)}:
                self._ends = set(sorted({*self._ends, step})[-SPARED_ENDS:])
            case {"event": "change", "step": int(step)}:
                self._changes.add(step)
            case {"event": "kept", "saved": list(saved), "ended": list(ended), "changed": list(changed)}:
                self._written, self._ends, self._changes = (
                    {step for step in steps if type(step) is int} for steps in (saved, ended, changed)
                )

    def _remove(self, step: int) -> None:
        folder = step_folder(self._run.path, step)
        try:
            if not folder.is_symlink() and {entry.name for entry in folder.iterdir()} <= FILE_NAMES:
                commit.remove_folder(folder)
                self._run.log("prune", step=step)
        except FileNotFoundError:
            pass
        except (OSError, TimletError) as error:  # no reason to stop a run that can still save
            say(f"Could not prune {folder}: {getattr(error, 'strerror', None) or error}")
