"""When a run saves, and which of its checkpoints it keeps."""

import contextlib
import math
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self, TypeAlias

from msgspec import Meta

from timlet import io
from timlet.errors import TimletError
from timlet.io import commit
from timlet.io.checkpoint import FILE_NAMES
from timlet.io.run_folder import RunFolder
from timlet.io.sources import step_folder
from timlet.settings import Count, checked
from timlet.support.messages import say
from timlet.trainer.progress import Epoch
from timlet.trainer.resuming import Start
from timlet.trainer.state import TrainingState
from timlet.trainer.tensorboard import EpochBoard, tensorboard_x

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


# JOINED All that `fit` writes into its run.


@dataclass(frozen=True)
class Keeping:
    """How a run is written. None of it changes a result."""

    save_every: int | None = None
    keep_last: int | str | None = None
    tensorboard: bool = False

    def __post_init__(self) -> None:
        vars(self)["save_every"] = checked("save_every", self.save_every, Count | None)
        vars(self)["keep_last"] = checked("keep_last", self.keep_last, KeepLast | None)
        if self.tensorboard:
            tensorboard_x()  # a missing extra is refused before the run's folder is made


class RunWriter:
    """Writes the checkpoints, metrics and log of a run that is held."""

    def __init__(self, run: RunFolder, state: TrainingState, start: Start, keeping: Keeping) -> None:
        self.run, self._state, self._saved_step = run, state, start.saved_step
        keep_last = keeping.keep_last or run.last_logged("keep_last", object) or DEFAULT_KEEP_LAST
        self._keep_last = checked("keep_last", keep_last, KeepLast)
        self._shelf, self._cadence = Shelf(run, self._keep_last), Cadence(keeping.save_every)
        self._has_board = keeping.tensorboard
        self._board: EpochBoard | None = None
        self._is_makeshift = start.is_makeshift  # then it is written again, as an unbroken run would have it
        self._disk_has_failed = False

    @contextlib.contextmanager
    def begun(self, **asked: object) -> Iterator[Self]:
        state, step = self._state, self._state.stepper.steps
        if not step and (reached := self._shelf.furthest_step()):
            say(f"{self.run.path} had reached step {reached:,}, but has no checkpoint. It starts anew.")
        self.run.tidy(self._saved_step, Epoch._fields, state.progress.history)
        self.log("resume" if step else "start", **asked, keep_last=self._keep_last)
        self._shelf.sum_up()
        with (
            EpochBoard(self.run.path, state.progress.history) if self._has_board else contextlib.nullcontext() as board
        ):
            self._board = board
            yield self

    def note_changes(self) -> None:
        """The checkpoint from before them stays, as a way back."""
        self._shelf.spare(self._state.stepper.steps, "change", changes=self._state.unsaved_changes)

    def add_epoch(self, epoch: Epoch, seconds: float) -> None:
        self.run.add_metrics(epoch)
        self.log("epoch", epoch=epoch.epoch, seconds=round(seconds, 4))
        if self._board:
            self._board.add(epoch)

    def is_due(self, step: int) -> bool:
        """A change is saved with its first step, so that a plain resume goes on with it."""
        return self._cadence.is_due(step) or bool(self._state.unsaved_changes)

    def save(self, *, is_last: bool = False) -> None:
        """Unless this step is saved already, or its trace shows that the next one is about to fail."""
        state, started = self._state, time.monotonic()
        # A change leaves the checkpoint from before it alone, as a way back, unless no later step is to come.
        writes_again = self._is_makeshift and (is_last or not state.unsaved_changes)
        if state.stepper.steps <= self._saved_step and not writes_again:
            return
        snapshot = self._snapshot()
        if not is_last and not math.isfinite(state.stepper.totals[0]):
            return
        self._write(snapshot)
        self._prune()
        self._cadence.note_save(time.monotonic() - started)

    def save_after(self, error: BaseException) -> None:
        """Save the last step before an error is raised. Nothing is pruned, since that step may be the error's cause."""
        stepper = self._state.stepper
        if stepper.steps <= self._saved_step or self._disk_has_failed or not self.run.is_held:
            return
        try:
            try:
                snapshot = self._snapshot()
            except Exception:  # a trace runs the layers, and the error may have come from one
                stepper.samples = 0
                snapshot = self._snapshot()
            self._write(snapshot)
        except Exception as failure:
            if str(failure) != str(error):
                say(f"Step {stepper.steps:,} could not be saved: {failure}")
            return
        say(f"Stopped by an error after step {stepper.steps:,}, and saved in {self.run.path}.")
        with contextlib.suppress(TimletError):
            self.log("stop", error=type(error).__name__)

    def end(self) -> None:
        """Where a call of `fit` ended is spared, so that a script with several calls can repeat each."""
        self.save(is_last=True)
        self._shelf.spare(self._saved_step, "end")
        self._prune()

    def log(self, event: str, **details: object) -> None:
        self.run.log(event, step=self._state.stepper.steps, **details)

    def _snapshot(self) -> io.Snapshot:
        self.run.check_still_held()  # the trace passes through a temporary file in the run
        with self._saying_what_is_whole():
            return self._state.run_snapshot(self.run.path)

    def _write(self, snapshot: io.Snapshot) -> None:
        self._disk_has_failed = True  # until it is seen to work
        self.run.check_still_held()
        with self._saying_what_is_whole():
            self._shelf.add(snapshot)
        self._saved_step, self._state.unsaved_changes = snapshot.step, []
        self._is_makeshift = self._disk_has_failed = False

    @contextlib.contextmanager
    def _saying_what_is_whole(self) -> Iterator[None]:
        try:
            yield
        except TimletError as error:
            whole = f"The run is whole up to step {self._saved_step:,}, and resumes from there"
            error.args = (f"{error}. {whole if self._saved_step else 'The run has no checkpoint yet'}",)
            raise

    def _prune(self) -> None:
        best = self._state.progress.best
        self._shelf.prune([best.step] if best else [])
