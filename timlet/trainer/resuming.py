"""Go on from a checkpoint or a run: gather the facts for `resume_rules`, act on its decision, and say what it was."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.errors import OutOfMemoryError, TimletError, at
from timlet.io.run_folder import RunFolder
from timlet.io.runs import is_run
from timlet.io.snapshot import EARLY_STOPPING, average_name, best_name
from timlet.network import Network
from timlet.support.messages import abridged, command, counted, option
from timlet.trainer.changes import apply_changes, note_changes
from timlet.trainer.data_arguments import DataChanges
from timlet.trainer.feed import Feed
from timlet.trainer.progress import Progress
from timlet.trainer.resume_rules import Asked, Decision, Saved, code_differences, decide, deciding_settings
from timlet.trainer.settings import TrainingSettings
from timlet.trainer.state import TrainingState
from timlet.version import NUMERICS

_DIFFERENCES_SHOWN = 6


@dataclass(frozen=True)
class Loaded:
    """What `Trainer.load` read. While a run has this `stamp`, it is still that run's newest sound checkpoint."""

    snapshot: io.Snapshot  # without its arrays
    stamp: object = None
    data_changes: DataChanges = field(default_factory=DataChanges)


@dataclass(frozen=True)
class Start:
    """Where a `fit` starts: `source` is the checkpoint that the state has come from.

    `saved_step` is the run's newest. That one `is_makeshift` if an error left it unfinished, or without a trace.
    """

    source: str | None
    saved_step: int
    is_makeshift: bool


def run_of(source: io.Source) -> RunFolder | None:
    return RunFolder(Path(source).expanduser()) if isinstance(source, str | os.PathLike) and is_run(source) else None


def reopen(source: io.Source, changes: Mapping[str, Any]) -> tuple[TrainingState, Loaded]:
    """The state of a checkpoint, or of a run's newest sound one, with deliberate `changes` made to its settings."""
    run = run_of(source)
    stamp = run and run.stamp()  # before the read, so that a save during it shows as a change
    saved = io.open_snapshot(source, "last")
    saved.require_level(3, "resuming")
    if run:
        run.check_resumable(saved)
    Progress.from_snapshot(saved)  # refuses a bare trace
    snapshot, data_changes = apply_changes(saved, changes) if changes else (saved, DataChanges())
    with at(f"{snapshot.place}: [training]"):
        settings = TrainingSettings.from_table(snapshot.manifest.get("training", {}))
    try:
        state = TrainingState(Network.from_snapshot(snapshot), settings)
        state.restore(snapshot)
    except OutOfMemoryError as error:
        raise OutOfMemoryError(
            f"{snapshot.place}: {error}; {command('resume')} takes that as {option('changes', {'KEY': 'VALUE'})}"
        ) from error
    if changes:
        note_changes(state, saved.manifest)
    if run and state.end_on_best_weights():
        state.mark_on_path()
    state.take_average()
    return state, Loaded(replace(saved, records={}), stamp, data_changes)


def take_up(state: TrainingState, feed: Feed, epochs: int, run: RunFolder | None, loaded: Loaded | None) -> Start:
    """Go on from the run where it is ahead of the trainer. Nothing changes until every check has passed."""
    origin, progress, steps = state.origin(), state.progress, state.stepper.steps
    if not loaded:
        _check_scores_are_of(feed, progress, epochs)
    if progress.data_digest not in ("", feed.digest) and not loaded:
        origin = state.digest()  # other data starts another path
    source = loaded.snapshot.place if loaded and loaded.snapshot.step == steps else None
    saved_step, is_makeshift = 0, False
    if run and loaded and loaded.stamp == run.stamp():
        saved = Saved(origin=loaded.snapshot.manifest["state"]["origin_digest"])
        raise_if_refused(decide(saved, Asked(origin=origin)), loaded.snapshot)
        saved_step, is_makeshift = loaded.snapshot.step, _is_makeshift(loaded.snapshot)
    elif run and (newest := run.newest()):
        _check_same_training(newest, state, feed, origin)
        saved_step, is_makeshift = newest.step, _is_makeshift(newest)
        if point := _point_to_restore(run, newest, epochs, steps):
            state.restore(point)
            return Start(point.place, saved_step, is_makeshift)
    progress.origin_digest = origin
    return Start(source, saved_step, is_makeshift)


def _check_scores_are_of(feed: Feed, progress: Progress, epochs: int) -> None:
    """With no step left to take, `fit` would give the scores of the earlier data as if they were of this."""
    is_done = progress.epoch >= epochs or progress.stopped_by
    if is_done and decide(_saved(progress), _asked(feed)).outcome == "refused":
        more = "" if progress.stopped_by else f"{option('epochs')} counts from the start, so raise it, or "
        raise TimletError(
            f"this trainer has finished {counted(progress.epoch, 'epoch')} on other data, so it would learn nothing "
            f"from this; {more}make a new Trainer. For each fold of a cross-validation, make a new Network too"
        )


def _is_makeshift(saved: io.Snapshot) -> bool:
    return "unfinished" in saved.manifest["state"] or not saved.traced_samples


def check_same_data(progress: Progress, feed: Feed, loaded: Loaded | None) -> None:
    """A trainer may move on to other data only between two epochs, and not if it was loaded to resume."""
    may_change = bool(loaded.data_changes) if loaded else not progress.position
    decision = decide(_saved(progress), _asked(feed, may_change_data=may_change))
    if decision.outcome == "refused":
        if loaded and _lacks_validation(progress, feed):
            remedy = f"say where it is with {option('validation')}"
            raise TimletError(f"{loaded.snapshot.place}: the validation data is missing; {remedy}")
        owner = loaded.snapshot.place if loaded else "the epoch under way"
        raise TimletError(
            f"{feed.source or 'the data'}: this is not the data of {owner} ({'; '.join(decision.reasons)}). "
            "To train further on it, start a new run from these weights with start_from, "
            f"or use {command('resume', 'RUN', changes={'data.source': 'SRC'})}"
        )


def _lacks_validation(progress: Progress, feed: Feed) -> bool:
    """Whether the training samples are the run's, and only the validation samples are wanting."""
    return bool(progress.validation_digest) and not feed.validation and progress.data_digest == feed.digest


def _check_same_training(saved: io.Snapshot, state: TrainingState, feed: Feed, origin: str) -> None:
    """Refuse a run's checkpoint unless it lies on the trainer's path."""
    progress = Progress.from_snapshot(saved)
    with at(saved.place):
        theirs = deciding_settings(saved.manifest)
    ours = deciding_settings(state.recipe() | {"network": feed.network_settings.table()})
    if progress.origin_digest != origin and is_new_trainer_for(saved, state):
        origin = progress.origin_digest
    so_far = _saved(progress, settings=theirs, origin=progress.origin_digest)
    raise_if_refused(decide(so_far, _asked(feed, settings=ours, origin=origin)), saved)


def _saved(progress: Progress, **more: Any) -> Saved:
    return Saved(
        data=progress.data_digest, samples=progress.epoch_samples, validation=progress.validation_digest, **more
    )


def _asked(feed: Feed, **more: Any) -> Asked:
    return Asked(data=feed.digest, samples=feed.train.size, validation=feed.validation_digest, **more)


def raise_if_refused(decision: Decision, saved: io.Snapshot) -> None:
    if decision.outcome == "refused":
        reasons = abridged(list(decision.reasons), _DIFFERENCES_SHOWN, "; ")
        raise TimletError(
            f"{saved.place}: the run differs from what is asked now ({reasons}). Train into another folder, "
            f"or go on with the run with {command('resume')}, where {option('changes')} makes a deliberate change"
        )


def _point_to_restore(run: RunFolder, newest: io.Snapshot, epochs: int, steps_taken: int) -> io.Snapshot | None:
    """The checkpoint that a trainer should become, or None if it is ahead of the run.

    Where the run has gone past `epochs`, that is the end of the last epoch asked for. So a script with several calls
    of `fit` sees the same weights after each of them when it runs again.
    """
    if newest.step < steps_taken:
        return None
    history = Progress.from_snapshot(newest).history
    if len(history) >= epochs and steps_taken <= (wanted := history[epochs - 1].step) < newest.step:
        return run.at_step(wanted) or newest
    return newest


def is_new_trainer_for(saved: io.Snapshot, state: TrainingState) -> bool:
    """As when a notebook's cell runs again, on the network that it has trained."""
    parameters = state.network.parameters.items()
    return state.stepper.steps == 0 and any(
        all(_has_values(saved.records.get(named(name)), values) for name, values in parameters)
        for named in (str, best_name, average_name)
    )


def _has_values(record: io.Record | None, values: NDArray[Any]) -> bool:
    return record is not None and np.array_equal(record.values, values)


def adopt(state: TrainingState, feed: Feed, epochs: int, start: Start, *, is_loaded: bool, is_done: bool) -> list[str]:
    """Fit the state to what `fit` is asked now, and note what then differs. Gives the lines that say so."""
    progress, schedule = state.progress, state.settings.schedule
    saved = _saved(
        progress,
        epochs=state.settings.epochs,
        stretching_schedule=schedule.type if schedule and schedule.stretches and _has_begun(progress) else "",
        numerics=progress.numerics,
        code=progress.code,
        is_torn=bool(progress.unfinished and progress.unfinished.is_torn),
    )
    if not is_loaded:  # then other data starts another path, and is no change to this one
        saved = replace(saved, data="", validation="")
    asked = _asked(
        feed, epochs=epochs, numerics=NUMERICS, code=state.code, has_steps_left=not is_done, may_change_data=True
    )
    for change in decide(saved, asked).reasons:
        state.note_change(change)
    _adopt_data(state, feed)
    if is_done:
        return _nothing_left(state, start)
    progress.numerics, progress.code = NUMERICS, state.code
    if progress.unfinished:
        progress.unfinished.is_torn = False
    schedule_notes = _adopt_epochs(state, epochs)
    return [*_going_on(state, epochs, start), *schedule_notes] if state.stepper.steps else _long_warmup(state, epochs)


def _has_begun(progress: Progress) -> bool:
    return bool(progress.epoch or progress.position)


def _adopt_data(state: TrainingState, feed: Feed) -> None:
    progress, network = state.progress, state.network
    if progress.validation_digest != feed.validation_digest:
        progress.forget_scores()
        state.confusion = None
    network.adopt(replace(feed.network_settings, classes=feed.network_settings.classes or network.settings.classes))
    progress.validation_digest = feed.validation_digest
    state.data, progress.epoch_samples = feed.settings, feed.train.size
    digests = feed.claims.digests  # a hook that held the feed would keep it, and the data, alive in a cycle

    def claim() -> None:
        progress.data_digest, progress.validation_digest = digests["train"], digests.get("validation", "")

    claim()
    feed.claims.on_void = claim


def _going_on(state: TrainingState, epochs: int, start: Start) -> list[str]:
    progress, steps = state.progress, state.stepper.steps
    source = f" from {start.source}" if start.source else ""
    line = f"Resuming{source} at step {steps:,}, in epoch {progress.epoch + 1} of {epochs}."
    if state.unsaved_changes:
        changes = [f"  {change}" for change in state.unsaved_changes]
        return [f"{line} From here on it differs from an unbroken run:", *changes]
    return [f"{line} The resume is exact." if start.source else line]


def _nothing_left(state: TrainingState, start: Start) -> list[str]:
    progress, steps = state.progress, state.stepper.steps
    done = counted(progress.epoch, "epoch") + (" and part of another" if progress.position else "")
    source = f" from {start.source}" if start.source else ""
    outcome = f"was stopped early, after {done}" if progress.stopped_by else f"has finished {done}"
    lines = [f"Nothing is left to train: step {steps:,}{source} {outcome}."]
    lines += [f"Since then, {change}." for change in code_differences(progress.code, state.code)]
    if start.saved_step > steps:
        lines.append(f"The run itself has gone on to step {start.saved_step:,}.")
    elif state.unsaved_changes and start.saved_step == steps:
        how = "" if progress.stopped_by else f", as with more {option('epochs')}"
        lines.append(f"So the change is not made. It takes effect only with steps to train{how}.")
    if progress.stopped_by == EARLY_STOPPING:
        lines.append(
            f"To go on, give {command('resume')} {option('changes', {'early_stopping.patience': 'N'})}, "
            f"or {option('changes', {'early_stopping': None})}."
        )
    return lines


def _long_warmup(state: TrainingState, epochs: int) -> list[str]:
    schedule = state.settings.schedule
    if not schedule or schedule.unit != "epochs" or schedule.warmup <= epochs:
        return []
    return [
        f"The warm-up of {schedule.warmup:g} epochs outlasts the run's {epochs}, so the rate stays low. "
        'To count steps, give the schedule unit = "steps".'
    ]


def _adopt_epochs(state: TrainingState, epochs: int) -> list[str]:
    schedule, before = state.settings.schedule, state.settings.epochs
    if not schedule or before in (None, epochs) or not _has_begun(state.progress):
        state.settings = replace(state.settings, epochs=epochs)
        return []
    old_rate = state.next_rate(state.curve())
    state.settings = replace(state.settings, epochs=epochs)
    rate = state.next_rate(state.curve())
    if not schedule.stretches:
        idle = f" Nothing is learned at that rate; {option('changes')} changes the schedule." if rate == 0 else ""
        return [f"The {schedule.type} schedule keeps its course, and the learning rate is now {rate:.3g}.{idle}"]
    return [f"So the learning rate goes from {old_rate:.3g} to {rate:.3g}. A schedule with a `length` stays as it is."]
