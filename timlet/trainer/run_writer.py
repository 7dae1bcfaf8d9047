"""What `fit` writes into its run, and when."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, NoReturn, Self, TypeAlias

from msgspec import Meta

from timlet import io
from timlet.errors import TimletError
from timlet.io.run_folder import Retention, RunFolder
from timlet.ranks.stop_requests import StopRequests
from timlet.settings import Count, checked
from timlet.support.messages import say
from timlet.support.threads import thread_count
from timlet.trainer.progress import Epoch
from timlet.trainer.resuming import Start
from timlet.trainer.state import TrainingState
from timlet.trainer.tensorboard import EpochBoard, tensorboard_x
from timlet.version import NUMERICS, __version__

KeepLast: TypeAlias = Annotated[Count | Literal["all"], Meta(description='a whole number from 1, or "all"')]
DEFAULT_KEEP_LAST = 3
_SHORTEST_WAIT, _LONGEST_WAIT = 1.0, 60.0  # seconds
_WAIT_PER_SECOND_OF_SAVING = 100


class Cadence:
    """When to save: every so many steps or, by default, after 1, 2, 4... seconds and then each minute.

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
        self._retention, self._cadence = Retention(run, self._keep_last), Cadence(keeping.save_every)
        self._has_board = keeping.tensorboard
        self._board: EpochBoard | None = None
        self._is_makeshift = start.is_makeshift  # then it is written again, as an unbroken run would have it
        self._disk_has_failed = False

    @contextlib.contextmanager
    def begin(self, **asked: object) -> Iterator[Self]:
        """Tidy the run folder and log the start. TensorBoard's file is open while the context lasts."""
        state, step = self._state, self._state.stepper.steps
        if not step and (reached := self._retention.furthest_step()):
            say(f"{self.run.path} had reached step {reached:,}, but has no checkpoint. It starts anew.")
        self.run.tidy(self._saved_step, state.columns, state.progress.history)
        self.log("resume" if step else "start", **asked, keep_last=self._keep_last)
        self._retention.sum_up()
        with (
            EpochBoard(self.run.path, state.progress.history) if self._has_board else contextlib.nullcontext() as board
        ):
            self._board = board
            yield self

    def note_changes(self) -> None:
        """Log the changes to the run. The checkpoint from before them stays, as a way back."""
        self._retention.spare(self._state.stepper.steps, "change", changes=self._state.unsaved_changes)

    def add_epoch(self, epoch: Epoch, seconds: float) -> None:
        self.run.add_metrics(epoch)
        self.log("epoch", epoch=epoch.epoch, seconds=round(seconds, 4))
        if self._board:
            self._board.add(epoch)

    def is_due(self, step: int) -> bool:
        """A change is saved with its first step, so that a plain resume goes on with it."""
        return self._cadence.is_due(step) or bool(self._state.unsaved_changes)

    def save(self, *, is_last: bool = False) -> None:
        """Save this step, unless it is saved already, or its trace shows that the next one is about to fail."""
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
        """Save the end of a call of `fit`. It is spared, so that a script with several calls can repeat each."""
        self.save(is_last=True)
        self._retention.spare(self._saved_step, "end")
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
            self._retention.add(snapshot)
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
        self._retention.prune([best.step] if best else [])


def begin_writing(
    stack: contextlib.ExitStack,
    run: RunFolder | None,
    state: TrainingState,
    start: Start,
    keeping: Keeping,
    asked: Mapping[str, object],
    is_done: bool,
) -> RunWriter | None:
    """The run's writer, open until `stack` closes. A look back at an earlier step gets none."""
    if not run or state.stepper.steps < start.saved_step:
        state.unsaved_changes = []
        return None
    writer = RunWriter(run, state, start, keeping)
    machine = {"threads": thread_count(), "ranks": state.world.size, "version": __version__, "numerics": NUMERICS}
    source = {"start_from": state.started_from} if state.started_from else {}
    stack.enter_context(writer.begin(**asked, **source, **machine))
    if state.unsaved_changes and not is_done:
        writer.note_changes()
    return writer


def stop_for_signal(requests: StopRequests, state: TrainingState, writer: RunWriter | None) -> NoReturn:
    """Log and say where the run has stopped, and raise what the signal would have."""
    if writer:
        writer.log("stop", signal=requests.received)
    saved = f", and saved in {writer.run.path}" if writer and state.stepper.steps else ""
    say(f"Stopped at step {state.stepper.steps:,}{saved}.")
    if writer and state.unsaved_changes:
        say("No step was taken with the change, so the run doesn't have it yet: ask for it again.")
    requests.stop()
