"""Decide whether a checkpoint is an earlier point of the training that `fit` was asked for."""

from timlet import io
from timlet.errors import TimletError
from timlet.io.differences import differences
from timlet.io.snapshot import Manifest
from timlet.trainer.feed import Feed, digest_of
from timlet.trainer.progress import Progress
from timlet.trainer.state import TrainingState

_DIFFERENCES_SHOWN = 6


def check_same_training(saved: io.Snapshot, state: TrainingState, feed: Feed) -> None:
    """Refuse to mix two trainings in one run. Only the number of epochs and the class names may differ."""
    saved.require_level(3, "resuming")
    progress, _ = Progress.from_snapshot(saved)
    theirs, ours = _what_decides(saved.manifest), _what_decides(state.recipe(feed.network_settings))
    found = []
    if progress.data_digest not in ("", feed.digest):
        found.append("the training data is not the same")
        ours["network"]["scaling"] = theirs["network"].get("scaling")  # learned from the data, so it adds nothing
    found += differences(theirs, ours)
    if not found and progress.start_digest != state.progress.start_digest:
        parameters = (record.values.ravel() for record in saved.records.values() if record.level == 2)
        if digest_of(parameters) != state.parameter_digest():
            found.append("it started from other weights")
    if found:
        more = f"; and {len(found) - _DIFFERENCES_SHOWN} more" if len(found) > _DIFFERENCES_SHOWN else ""
        raise TimletError(
            f"{saved.place}: the run differs from what is asked now ({'; '.join(found[:_DIFFERENCES_SHOWN])}{more}). "
            "Train into another folder, or go on with the run as it was with `timlet resume` or Trainer.load"
        )


def _what_decides(manifest: Manifest) -> Manifest:
    return {
        "network": {key: value for key, value in manifest["network"].items() if key not in ("name", "classes")},
        "training": {key: value for key, value in manifest.get("training", {}).items() if key != "epochs"},
        "layer": manifest["layer"],
    }
