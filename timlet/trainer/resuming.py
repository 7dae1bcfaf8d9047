"""Decide whether a trainer may go on with some data, and in some run. One run holds one training."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.codec.encoding import Encoding
from timlet.datasets import DataSettings
from timlet.errors import TimletError, at
from timlet.io.differences import differences
from timlet.io.run_folder import RunFolder
from timlet.io.snapshot import EARLY_STOPPING, Manifest, best_name
from timlet.network.graph import connect
from timlet.network.manifest import describe, parse
from timlet.support.messages import abridged, counted
from timlet.trainer.feed import Feed
from timlet.trainer.progress import Progress
from timlet.trainer.settings import TrainingSettings
from timlet.trainer.state import TrainingState
from timlet.version import NUMERICS

_DIFFERENCES_SHOWN = 6
_OTHER_START = "it started from other weights, or they have been changed outside fit, as step does"


@dataclass(frozen=True)
class DataChanges:
    """Changes to [data]: the keys that are `given` a value, and those that are `removed`."""

    given: DataSettings = field(default_factory=DataSettings)
    removed: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.given.table() or self.removed)

    def applied_to(self, settings: DataSettings) -> DataSettings:
        is_stale = self.given.source and "label" in settings.paths()  # that file has the labels of other samples
        return self.given.over(settings.without([*self.removed, *(["label"] if is_stale else [])]))


@dataclass(frozen=True)
class Loaded:
    """What `Trainer.load` read. While a run has this `stamp`, it is still that run's newest sound checkpoint."""

    snapshot: io.Snapshot  # without its arrays
    stamp: object = None
    data_changes: DataChanges = field(default_factory=DataChanges)


@dataclass(frozen=True)
class Start:
    """`source` is the checkpoint that the state has come from, and `saved_step` the run's newest.

    That one `is_makeshift` if an error left it unfinished, or without a trace.
    """

    source: str | None
    saved_step: int
    is_makeshift: bool


def take_up(state: TrainingState, feed: Feed, epochs: int, run: RunFolder | None, loaded: Loaded | None) -> Start:
    """Go on from the run where it is ahead of the trainer. Nothing changes until every check has passed."""
    origin, progress, steps = state.origin(), state.progress, state.stepper.steps
    if progress.data_digest not in ("", feed.digest) and not loaded:
        origin = state.digest()  # other data starts another path
    source = loaded.snapshot.place if loaded and loaded.snapshot.step == steps else None
    saved_step, is_makeshift = 0, False
    if run and loaded and loaded.stamp == run.stamp():
        if origin != loaded.snapshot.manifest["state"]["origin_digest"]:
            raise _refusal(loaded.snapshot, [_OTHER_START])
        saved_step, is_makeshift = loaded.snapshot.step, _is_makeshift(loaded.snapshot)
    elif run and (newest := run.newest()):
        _check_same_training(newest, state, feed, origin)
        saved_step, is_makeshift = newest.step, _is_makeshift(newest)
        if point := _point_to_restore(run, newest, epochs, steps):
            state.restore(point)
            return Start(point.place, saved_step, is_makeshift)
    progress.origin_digest = origin
    return Start(source, saved_step, is_makeshift)


def _is_makeshift(saved: io.Snapshot) -> bool:
    return "unfinished" in saved.manifest["state"] or not saved.traced_samples


def check_same_data(progress: Progress, feed: Feed, loaded: Loaded | None) -> None:
    """A trainer may move on to other data only between two epochs, and not if it was loaded to resume."""
    if loaded and loaded.data_changes:
        return
    if (found := data_differences(progress, feed)) and (loaded or progress.position):
        if loaded and (problem := _lack_of_validation(progress, feed)):
            raise TimletError(f"{loaded.snapshot.place}: {problem}")
        raise TimletError(
            f"{feed.source or 'the data'}: this is not the data of "
            f"{loaded.snapshot.place if loaded else 'the epoch under way'} ({'; '.join(found)}). To train further on "
            "it, start a new run from these weights with start_from, or use `timlet resume --set data.source=SRC`"
        )


def _lack_of_validation(progress: Progress, feed: Feed) -> str | None:
    """Where the training samples seem to be the run's, and differ only because the validation samples are wanting."""
    held = (feed.network_settings.encoding or Encoding()).held_out
    would_lose_samples = held is not None and held.samples == progress.epoch_samples
    if not would_lose_samples and (feed.validation or progress.data_digest != feed.digest):
        return None
    if progress.validation_digest:
        return "the validation data is missing; say where it is with --validation, or validation= of fit"
    return (
        f"it trained on all {progress.epoch_samples:,} samples, so none is left to validate on. "
        "Give others with --validation, or hold some out from here on with --set data.hold_out=0.2"
    )


def data_differences(progress: Progress, feed: Feed) -> list[str]:
    """A run may gain validation samples, since no score so far depends on them."""
    found = []
    if progress.data_digest not in ("", feed.digest):
        before, now = progress.epoch_samples, feed.train.size
        sizes = f", with {before:,} samples against {now:,}" if before not in (0, now) else ""
        found.append(f"the training data is not the same{sizes}")
    if progress.validation_digest not in ("", feed.validation_digest):
        found.append(f"the validation data is {'not the same' if feed.validation_digest else 'missing'}")
    return found


def _check_same_training(saved: io.Snapshot, state: TrainingState, feed: Feed, origin: str) -> None:
    """Refuse a run's checkpoint unless it lies on the trainer's path."""
    progress = Progress.from_snapshot(saved)
    with at(saved.place):
        theirs = what_decides(saved.manifest)
    ours = what_decides(state.recipe() | {"network": feed.network_settings.table()})
    if found := data_differences(progress, feed):
        ours["network"] |= {key: value for key, value in theirs["network"].items() if key.endswith("scaling")}
    found += differences(theirs, ours)
    if not found and progress.origin_digest != origin and not _is_new_trainer_for(saved, state):
        found.append(_OTHER_START)
    if found:
        raise _refusal(saved, found)


def what_decides(manifest: Manifest) -> Manifest:
    """The settings that fix the steps. They are parsed anew, so a key that an older timlet lacked has its default."""
    network, layers = parse(manifest)
    with at("[training]"):
        training = TrainingSettings.from_table(manifest.get("training", {}))
    tables = describe(network, connect(layers, network.named_inputs(), network.heads or ()))
    for key in ("name", "classes", "encoding"):  # the data's digest covers what of these matters
        tables["network"].pop(key, None)
    for key in ("frozen", "imported"):  # [training] says what is frozen in this run
        tables["network"].pop(key, None)
    return tables | {"training": replace(training, epochs=None, trace=None).table()}


def _refusal(saved: io.Snapshot, found: list[str]) -> TimletError:
    return TimletError(
        f"{saved.place}: the run differs from what is asked now ({abridged(found, _DIFFERENCES_SHOWN, '; ')}). "
        "Train into another folder, or go on with the run with `timlet resume`, where --set makes a deliberate change"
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


def _is_new_trainer_for(saved: io.Snapshot, state: TrainingState) -> bool:
    """As when a notebook's cell runs again, on the network that it has trained."""
    parameters = state.network.parameters.items()
    return state.stepper.steps == 0 and any(
        all(_has_values(saved.records.get(named(name)), values) for name, values in parameters)
        for named in (str, best_name)
    )


def _has_values(record: io.Record | None, values: NDArray[Any]) -> bool:
    return record is not None and np.array_equal(record.values, values)


# JOINED Fit the state to what `fit` is asked now, and say whether going on is exact.


def adopt_data(state: TrainingState, feed: Feed, is_deliberate: bool, is_done: bool) -> None:
    progress, network = state.progress, state.network
    for difference in data_differences(progress, feed) if is_deliberate else ():
        state.note_change(difference)
    if progress.validation_digest != feed.validation_digest:
        progress.forget_scores()
        state.confusion = None
    network.adopt(replace(feed.network_settings, classes=feed.network_settings.classes or network.settings.classes))
    progress.validation_digest = feed.validation_digest
    if is_done and not is_deliberate and progress.data_digest not in ("", feed.digest):
        return  # no step will be taken on this data, so no checkpoint may name it
    state.data, progress.epoch_samples = feed.settings, feed.train.size
    digests = feed.claims.digests  # a hook that held the feed would keep it, and the data, alive in a cycle

    def claim() -> None:
        progress.data_digest, progress.validation_digest = digests["train"], digests.get("validation", "")

    claim()
    feed.claims.on_void = claim


def going_on(state: TrainingState, epochs: int, start: Start) -> list[str]:
    """Note what differs from the run so far, and give the lines that say so."""
    progress, steps = state.progress, state.stepper.steps
    schedule_notes = _adopt_epochs(state, epochs)
    if progress.numerics != NUMERICS:
        state.note_change(f"this timlet rounds differently, with numerics version {NUMERICS} for {progress.numerics}")
        progress.numerics = NUMERICS
    if progress.unfinished and progress.unfinished.is_torn:
        state.note_change("an error cut short the callbacks, and what they had done to their state could not be undone")
        progress.unfinished.is_torn = False
    if not steps:
        return _long_warmup(state, epochs)
    source = f" from {start.source}" if start.source else ""
    line = f"Resuming{source} at step {steps:,}, in epoch {progress.epoch + 1} of {epochs}."
    if state.unsaved_changes:
        changes = [f"  {change}" for change in state.unsaved_changes]
        return [f"{line} From here on it differs from an unbroken run:", *changes, *schedule_notes]
    return [f"{line} The resume is exact." if start.source else line, *schedule_notes]


def nothing_left(state: TrainingState, start: Start) -> list[str]:
    progress, steps = state.progress, state.stepper.steps
    done = counted(progress.epoch, "epoch") + (" and part of another" if progress.position else "")
    source = f" from {start.source}" if start.source else ""
    outcome = f"was stopped early, after {done}" if progress.stopped_by else f"has finished {done}"
    lines = [f"Nothing is left to train: step {steps:,}{source} {outcome}."]
    if start.saved_step > steps:
        lines.append(f"The run itself has gone on to step {start.saved_step:,}.")
    elif state.unsaved_changes and start.saved_step == steps:
        how = "" if progress.stopped_by else ", as with more --epochs"
        lines.append(f"So the change is not made. It takes effect only with steps to train{how}.")
    if progress.stopped_by == EARLY_STOPPING:
        lines.append("To go on, give `timlet resume` --set early_stopping.patience=N, or --set early_stopping=none.")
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
    if not schedule or before in (None, epochs) or not (state.progress.epoch or state.progress.position):
        state.settings = replace(state.settings, epochs=epochs)
        return []
    old_rate = state.next_rate(state.curve())
    state.settings = replace(state.settings, epochs=epochs)
    rate = state.next_rate(state.curve())
    if not schedule.stretches:
        idle = " Nothing is learned at that rate; --set changes the schedule." if rate == 0 else ""
        return [f"The {schedule.type} schedule keeps its course, and the learning rate is now {rate:.3g}.{idle}"]
    state.note_change(f"the {schedule.type} schedule now ends at epoch {epochs}, not {before}")
    return [f"So the learning rate goes from {old_rate:.3g} to {rate:.3g}. A schedule with a `length` stays as it is."]
