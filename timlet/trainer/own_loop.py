"""A user's loop of `step` calls in a run: it is resumed, saved and stopped by signals, as `fit` is."""

import contextlib
from collections.abc import Iterator

from timlet.errors import at
from timlet.io.run_folder import RunFolder
from timlet.ranks.stop_requests import StopRequests
from timlet.support.messages import say
from timlet.trainer.resume_rules import Asked, Saved, decide, deciding_settings
from timlet.trainer.resuming import Loaded, Start, is_new_trainer_for, raise_if_refused
from timlet.trainer.run_writer import Keeping, RunWriter, begin_writing, stop_for_signal
from timlet.trainer.state import TrainingState
from timlet.version import NUMERICS


def steps_until(
    state: TrainingState, total: int, run: RunFolder | None, loaded: Loaded | None, keeping: Keeping
) -> Iterator[int]:
    """Gives the number of steps taken, before each turn of the loop. It saves only between two turns.

    A turn that is left by `break` or by an error may be half done, so the run then stays at its last save.
    """
    world, stepper = state.world, state.stepper
    with contextlib.ExitStack() as stack:
        with world.sharing_errors():
            state.check_ranks_agree(steps=total)
            state.return_to_last_weights()
            state.network.settle()
            writer = _begin(stack, state, total, run, loaded, keeping) if world.leads else None
            state.follow_lead()
        stack.callback(state.mark_on_path)
        stack.callback(setattr, state, "is_in_own_loop", False)
        state.is_in_own_loop = True
        with StopRequests(world) as requests:
            while stepper.steps < total and not requests.received:
                yield stepper.steps
                with world.sharing_errors():
                    if writer and stepper.steps < total and writer.is_due(stepper.steps):
                        writer.save()
            with world.sharing_errors():
                if writer and stepper.steps >= total:
                    writer.end()
                elif writer:
                    writer.save(is_last=True)
                world.barrier("the last save")
        state.take_average()
        if requests.received:
            stop_for_signal(requests, state, writer)


def _begin(
    stack: contextlib.ExitStack,
    state: TrainingState,
    total: int,
    run: RunFolder | None,
    loaded: Loaded | None,
    keeping: Keeping,
) -> RunWriter | None:
    if run:
        stack.enter_context(run.held())
    start = _take_up(state, total, run, loaded)
    if state.stepper.steps < total:
        _adopt(state, start)
    elif start.source:
        say(f"Nothing is left to train: {start.source} has reached step {state.stepper.steps:,}.")
    return begin_writing(stack, run, state, start, keeping, {"steps": total}, is_done=state.stepper.steps >= total)


def _take_up(state: TrainingState, total: int, run: RunFolder | None, loaded: Loaded | None) -> Start:
    """As for `fit`, but there is no data to compare. Where the run is past `total`, the loop ends on that step."""
    origin, steps, start = state.origin(), state.stepper.steps, Start(None, 0, False)
    if run and (newest := run.newest()):
        theirs = newest.manifest["state"]["origin_digest"]
        origin = theirs if is_new_trainer_for(newest, state) else origin
        wanted = (run.at_step(total) if steps <= total < newest.step else None) or newest
        is_loaded = bool(loaded and loaded.stamp == run.stamp())  # then any other settings are deliberate
        with at(wanted.place):
            saved = Saved(settings={} if is_loaded else deciding_settings(wanted.manifest), origin=theirs)
        raise_if_refused(decide(saved, Asked(settings=deciding_settings(state.recipe()), origin=origin)), wanted)
        if wanted.step >= steps and not is_loaded:
            state.restore(wanted)
        start = Start(wanted.place if wanted.step >= steps else None, newest.step, False)
    state.progress.origin_digest = origin
    return start


def _adopt(state: TrainingState, start: Start) -> None:
    progress, steps = state.progress, state.stepper.steps
    saved, asked = Saved(numerics=progress.numerics, code=progress.code), Asked(numerics=NUMERICS, code=state.code)
    for change in decide(saved, asked).reasons:
        state.note_change(change)
    progress.numerics, progress.code = NUMERICS, state.code
    if start.source:
        differs = f" From here on it differs from an unbroken run: {'; '.join(state.unsaved_changes)}."
        say(f"Resuming from {start.source} at step {steps:,}.{differs if state.unsaved_changes else ''}")
