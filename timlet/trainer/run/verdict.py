"""Fit the state to what `fit` is asked now, and say whether going on is exact."""

from dataclasses import replace

from timlet.io.best import EARLY_STOPPING
from timlet.messages import counted
from timlet.trainer.fit.feed import Feed
from timlet.trainer.run.resuming import Start, data_differences
from timlet.trainer.state import TrainingState
from timlet.version import NUMERICS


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
    state.data, progress.epoch_samples = feed.settings, len(feed.train)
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
