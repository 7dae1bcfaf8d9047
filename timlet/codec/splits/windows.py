"""Find the recordings behind windows that are given as an array, in any order. A sample's first axis is its time,
once `with_time_first` has turned those that are laid out as in PyTorch.
"""

from collections import Counter
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from timlet.codec.splits.hashing import hash_samples
from timlet.codec.splits.pool import Hashes, Mask, Origins
from timlet.support.arrays import Samples, chunks, map_rows

_PROBES = 32
_VALUES_IN_START = 8  # by which a window is looked up
_FEWEST_VALUES = 4  # in an overlap
_MOST_SEARCHED, _MOST_READ = 1 << 18, 1 << 23  # samples, and values that are not in memory
_MOST_TRIED = 4


def with_time_first(x: Samples) -> Samples:
    """Windows of (channels, steps) as (steps, channels)."""
    return x.swapaxes(1, 2) if isinstance(x, np.ndarray) else map_rows(x, lambda batch: batch.swapaxes(1, 2))


def find_hop(x: Samples) -> int:
    """The steady number of steps after which one window goes on as another, or 0.

    A few windows are probed. Among few different values, some fit by chance, but then they do so backwards too.
    """
    steps, width = x.shape[1], prod(x.shape[2:])
    length = min(max(2, -(-_VALUES_IN_START // width)), steps - 1)
    if length < 2 or length * width < _FEWEST_VALUES:
        return 0
    x = x[: _MOST_SEARCHED if isinstance(x, np.ndarray) else max(2, _MOST_READ // (steps * width))]
    starts = hash_samples(x[:, :length])
    order = np.argsort(starts, kind="stable")
    starts = starts[order]

    def hops_after(probe: NDArray[Any]) -> list[int]:
        pieces = np.moveaxis(sliding_window_view(probe[1:], length, axis=0), -1, 1)
        hashes = hash_samples(pieces)
        first, end = np.searchsorted(starts, hashes), np.searchsorted(starts, hashes, "right")
        found = []
        for piece in np.flatnonzero((first < end) & _vary(pieces))[:_MOST_TRIED].tolist():
            rest, others = probe[piece + 1 :], order[first[piece] : end[piece]][:_MOST_TRIED]
            if _vary(rest[None])[0] and any(np.array_equal(rest, x[other, : len(rest)]) for other in others):
                found.append(piece + 1)
        return found

    probes = x[np.unique(np.linspace(0, len(x) - 1, _PROBES).astype(np.intp))]
    votes = Counter(hop for probe in probes for hop in hops_after(probe))
    steady = [hop for hop, count in votes.items() if count >= max(3, len(probes) / 4, max(votes.values()) / 2)]
    if not steady:
        return 0
    by_chance = Counter(hop for probe in probes for hop in hops_after(probe[::-1]))
    return min((hop for hop in steady if votes[hop] > 3 * by_chance[hop]), default=0)


def _vary(pieces: NDArray[Any]) -> Mask:
    """Whether most of each one's steps differ from the step before, which those of a blank border don't."""
    differs = (pieces[:, 1:] != pieces[:, :-1]).reshape(len(pieces), pieces.shape[1] - 1, -1).any(axis=2)
    return 2 * differs.sum(axis=1) >= differs.shape[1]


def recordings_of(x: Samples, hop: int, content: Hashes) -> Origins:
    """A window follows the one whose end is its start. Each chain of them is a group, called after its first window."""
    parts = [(hash_samples(c[:, :-hop]), hash_samples(c[:, hop:]), _changes(c[:, hop:])) for _, c in chunks(x)]
    heads, tails, changes = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((content, ~changes, tails))
    found = order[np.searchsorted(tails[order], heads).clip(max=len(x) - 1)]
    follows = (tails[found] == heads) & changes[found]
    earliest = np.where(follows, found, np.arange(len(x)))
    places, least = follows.astype(np.int64), content
    for _ in range(len(x).bit_length()):  # each round doubles the distance that is looked back
        places, least, earliest = places + places[earliest], np.minimum(least, least[earliest]), earliest[earliest]
    is_loop = follows[earliest]  # a signal that repeats exactly has no first window
    groups, times = np.where(is_loop, least[earliest], content[earliest]), np.where(is_loop, 0, places)
    return Origins(groups, times, (x.shape[1] - 1) // hop, "run of overlapping windows", hop=hop)


def _changes(pieces: NDArray[Any]) -> Mask:
    return (pieces != pieces[:, :1]).reshape(len(pieces), -1).any(axis=1)
