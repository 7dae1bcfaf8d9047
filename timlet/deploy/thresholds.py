"""Carry the thresholds that validation chose over to an int8 network, whose scores have rounding noise in them."""

from math import prod

import numpy as np

from timlet.codec.codec import Batch
from timlet.network import Network
from timlet.network.editor import Array
from timlet.support import randomness
from timlet.support.messages import say

_MOST_SAMPLES, _MOST_VALUES = 4096, 1 << 24


def carry_thresholds(before: Network, after: Network, samples: Batch) -> None:
    """Move each one that flags another share of the samples than it did, so that it flags as many."""
    if not before.codec.threshold_rules:
        return
    shapes = before.map_shapes()
    fitting = _MOST_VALUES // sum(prod(shapes[name]) for name in (*before.inputs, *before.heads))
    rows = randomness.permutation(samples.size, 0, "thresholds", 0)[: np.clip(fitting, 1, _MOST_SAMPLES)]
    x = Batch({name: samples[name] for name in before.inputs}).take(np.sort(rows))
    for head in before.codec.threshold_rules:
        old, scores = before.storage.threshold(head).item(), _scores(after, head, x)
        was, now = _count_flagged(_scores(before, head, x), old), _count_flagged(scores, old)
        if abs(now - was) <= 2 * np.sqrt(min(was, scores.size - was) + 1):  # as between two draws of samples
            continue
        candidates, counts = np.unique(scores, return_counts=True)
        new = float(candidates[np.abs(scores.size - counts.cumsum() - was).argmin()])
        if abs(_count_flagged(scores, new) - was) < abs(now - was):
            after.storage.threshold(head)[0] = new
            say(
                f"In int8, the threshold of {head} would flag {now / scores.size:.1%} of the training samples, and "
                f"not {was / scores.size:.1%}. So it moves from {old:.4g} to {new:.4g}."
            )


def _count_flagged(scores: Array, threshold: float) -> int:
    return int(np.count_nonzero(scores > threshold))


def _scores(network: Network, head: str, x: Batch) -> Array:
    found = network.score_batch(x) if head in network.codec.detectors else network.run_batch(x, [head])
    return found[head].ravel()
