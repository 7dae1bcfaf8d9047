"""Choose the samples that are held out of the training data, for validation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.support import randomness

DEFAULT_SHARE = 0.2
MOST_BY_DEFAULT = 10_000


def count_to_hold(samples: int, share: float | None) -> int:
    count = min(round(samples * DEFAULT_SHARE), MOST_BY_DEFAULT) if share is None else round(samples * share)
    return min(max(count, 1 if share else 0), samples - 1)


def held_out(samples: int, count: int, seed: int, classes: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Which samples are held out: `count` of them, with each class in its proportion.

    A class keeps at least one sample for training, even if fewer are then held out.
    """
    order = randomness.permutation(samples, seed, "held-out samples", 0)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    chosen = order[(2 * np.arange(count) + 1) * samples // (2 * max(count, 1))]  # evenly along the classes
    held = np.zeros(samples, bool)
    held[chosen] = True
    if classes is not None:
        present, first = np.unique(classes[chosen], return_index=True)
        held[chosen[first[~np.isin(present, classes[~held])]]] = False
    return held
