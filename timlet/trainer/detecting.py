"""A new auto-encoder learns an anomaly threshold by default, wherever its data allows one."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from timlet import io
from timlet.errors import TimletError
from timlet.io.runs import is_run
from timlet.layers import Layer, MeanSquaredError
from timlet.support.messages import say
from timlet.trainer.feed import Feed
from timlet.trainer.state import TrainingState

DEFAULT_THRESHOLD = "99%"


def feed_as_detector(state: TrainingState, run_dir: Path | None, make_feed: Callable[[], Feed]) -> Feed:
    """Give the default threshold to an auto-encoder that leaves it open, and make the feed for that network.

    Data that can't give a threshold, such as images of ten classes, still trains a plain auto-encoder.
    """
    given = [node.layer for node in state.network.nodes]
    detector = [_with_threshold(layer) for layer in given]
    if state.network.codec.labelled or detector == given or state.stepper.steps:
        return make_feed()
    if state.world.broadcast("the run's threshold", state.world.leads and _began_without_threshold(run_dir)):
        return make_feed()
    state.replace_layers(detector)
    try:
        return make_feed()
    except TimletError as error:
        obstacle = str(error)
    state.replace_layers(given)
    feed = make_feed()
    say(f"No anomaly threshold is learned: {obstacle}")
    return feed


def _with_threshold(layer: Layer) -> Layer:
    if isinstance(layer, MeanSquaredError) and layer.target != "labels" and layer.threshold is None:
        return replace(layer, threshold=DEFAULT_THRESHOLD)
    return layer


def _began_without_threshold(run_dir: Path | None) -> bool:
    if run_dir and is_run(run_dir):
        with contextlib.suppress(TimletError):  # it has not saved yet, or else resuming says what is wrong with it
            layers = io.read(run_dir, 1, "last").manifest["layer"]
            return any("target" in layer and "threshold" not in layer for layer in layers)
    return False
