"""Decide whether a trainer may go on with some data, and in some run. One run holds one training."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from timlet import io
from timlet.errors import TimletError, at
from timlet.io.differences import differences
from timlet.io.snapshot import Manifest
from timlet.network.graph import connect
from timlet.network.manifest import describe, parse
from timlet.trainer.feed import Feed
from timlet.trainer.progress import Progress
from timlet.trainer.run_folder import RunFolder
from timlet.trainer.state import TrainingSettings, TrainingState

_DIFFERENCES_SHOWN = 6


def check_same_data(state: TrainingState, feed: Feed, loaded_from: Path | None) -> None:
    """A trainer may move on to other data only between two epochs, and not if it was loaded to resume."""
    progress = state.progress
    if progress.saw_other_data_than(feed.digest) and (loaded_from or progress.position):
        raise TimletError(
            f"{feed.source or 'the data'}: these are not the training samples of "
            f"{loaded_from or 'the epoch under way'}. To train further on other data, give the network to a new Trainer"
        )


def check_same_training(saved: io.Snapshot, state: TrainingState, feed: Feed, origin: str) -> None:
    """Refuse a run's checkpoint unless it lies on the trainer's path."""
    progress, _ = Progress.from_snapshot(saved)
    with at(saved.place):
        theirs = _what_decides(saved.manifest)
    ours = _what_decides(state.recipe() | {"network": feed.network_settings.table()})
    found = []
    if progress.saw_other_data_than(feed.digest):
        found.append("the training data is not the same")
        ours["network"]["scaling"] = theirs["network"]["scaling"]  # learned from the data, so it adds nothing
    found += differences(theirs, ours)
    if not found and progress.origin_digest != origin and not _is_new_trainer_for(saved, state):
        found.append("it started from other weights, or they have been changed outside fit, as step does")
    if found:
        more = f"; and {len(found) - _DIFFERENCES_SHOWN} more" if len(found) > _DIFFERENCES_SHOWN else ""
        raise TimletError(
            f"{saved.place}: the run differs from what is asked now ({'; '.join(found[:_DIFFERENCES_SHOWN])}{more}). "
            "Train into another folder, or go on with the run as it was with `timlet resume` or Trainer.load"
        )


def point_to_restore(run: RunFolder, newest: io.Snapshot, epochs: int, steps_taken: int) -> io.Snapshot | None:
    """The checkpoint that a trainer should become, or None if it is ahead of the run.

    Where the run has gone past `epochs`, that is the end of the last epoch asked for. So a script with several calls
    of `fit` sees the same weights after each of them when it runs again.
    """
    progress, step = Progress.from_snapshot(newest)
    if step < steps_taken:
        return None
    if progress.epoch >= epochs and steps_taken <= (wanted := progress.history[epochs - 1].step) < step:
        return run.at_step(wanted) or newest
    return newest


def _is_new_trainer_for(saved: io.Snapshot, state: TrainingState) -> bool:
    """As when a notebook's cell runs again, on the network that it has trained."""
    return state.stepper.steps == 0 and all(
        np.array_equal(values, saved.arrays.get(name, ())) for name, values in state.network.parameters.items()
    )


def _what_decides(manifest: Manifest) -> Manifest:
    """The settings that fix the steps. They are parsed anew, so a key that an older timlet lacked has its default."""
    network, layers = parse(manifest)
    training = TrainingSettings.from_table(manifest.get("training", {}))
    tables = describe(replace(network, name="any", classes=None), connect(layers, network.input_shape))
    return tables | {"training": replace(training, epochs=None).table()}
