"""What `fit` records so that findings can name a cause: the course of some weights, and each split's statistics.

Both are small, and follow from the step and the data alone, so equal runs give equal files.
"""

from collections.abc import Iterable, Iterator, Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.codec.targets import Target
from timlet.dumps.evidence import COURSE, COURSE_STEPS, FOLLOWED_WEIGHTS, SPLIT_MOMENTS, followed_arrays
from timlet.io import Record, Snapshot
from timlet.support import randomness

_MOST_POSITIONS = 64  # in a sample
_MOST_VALUES = 1 << 14  # of one input or one head's labels, in one split
_LARGEST = float(np.finfo(np.float32).max)


def _some_of(count: int, most: int) -> NDArray[np.intp]:
    """Up to `most` numbers below `count`, in order. They are drawn, since even steps could fall in with a pattern."""
    if count <= most:
        return np.arange(count)
    return np.sort(randomness.random_bits(most, 0, "evidence") % np.uint64(count)).astype(np.intp)


class WeightCourse:
    """A few values of each array of weights: where `fit` began, and after the steps 1, 2, 4, 8 and so on."""

    def __init__(self, level2: Mapping[str, Record]) -> None:
        self._arrays = [level2[name].values.reshape(-1) for name in followed_arrays(level2)]
        drawn = randomness.random_bits(FOLLOWED_WEIGHTS, 0, "evidence")
        self._positions = [(drawn % np.uint64(values.size)).astype(np.intp) for values in self._arrays]
        self._steps: list[tuple[float, float]] = []  # each with its batch's cost
        self._values: list[NDArray[np.float32]] = []

    def begin(self, step: int) -> None:
        if not self._steps:
            self.note(step, 0.0)

    def note(self, step: int, cost: float) -> None:
        self._values, self._steps = [*self._values, self._now()], [*self._steps, (step, cost)]

    def records(self, step: int) -> dict[str, Record]:
        """The last row is of the weights as they are now."""
        if not self._steps:
            return {}
        return {
            COURSE: Record(np.array([*self._values, self._now()]), 3, ("steps", "arrays", "values")),
            COURSE_STEPS: Record(np.array([*self._steps, (step, 0.0)], np.float64), 3, ("steps", "figures")),
        }

    def restore(self, snapshot: Snapshot) -> None:
        self._steps, self._values = [], []
        if (kept := snapshot.records.get(COURSE)) and kept.shape[1:] == (len(self._arrays), FOLLOWED_WEIGHTS):
            self._values = list(kept.values[:-1].astype(np.float32))
            self._steps = snapshot.array(COURSE_STEPS, (kept.shape[0], 2))[:-1].tolist()

    def _now(self) -> NDArray[np.float32]:
        rows = [values[positions] for values, positions in zip(self._arrays, self._positions, strict=True)]
        return np.array(rows, np.float32).reshape(len(rows), FOLLOWED_WEIGHTS)


class SplitMoments:
    """Takes some values of each split as `fit` first reads it, for their means and standard deviations."""

    def __init__(self) -> None:
        self._taken: dict[str, list[NDArray[Any]]] = {}  # by input or head: the train split's, then the validation's

    def watch(self, name: str, samples: int, chunks: Iterable[NDArray[Any]]) -> Iterator[NDArray[Any]]:
        """Pass on the chunks of one input's samples, or of one head's labels."""
        taken, first = [], 0
        for chunk in chunks:
            if not first:
                positions = _some_of(prod(chunk.shape[1:]), _MOST_POSITIONS)
                rows = _some_of(samples, _MOST_VALUES // len(positions))
            start, stop = rows.searchsorted((first, first + len(chunk)))
            if start < stop:
                taken.append(chunk.reshape(len(chunk), -1)[rows[start:stop, None] - first, positions])
            first += len(chunk)
            yield chunk
        self._taken.setdefault(name, []).append(np.concatenate(taken))

    def records(self, codec: Codec) -> dict[str, Record]:
        """The moments of each input as the first layer gets it, and of each head's labels as its cost does."""
        moments = {}
        for name, each in codec.inputs.items():
            if each.dtype == "float32":
                scaling = np.empty((2, each.shape[-1]))
                scaling[0], scaling[1] = each.applied_scaling.mean, each.applied_scaling.std
                moments[name] = [_moments(values, prod(each.shape), scaling) for values in self._taken[name]]
        for name, head in codec.scored.items():
            splits = self._taken.get(head.target.reconstructs or name, [])
            moments[name] = [_label_moments(values, head.target) for values in splits]
        axes = "splits", "moments", "values"
        return {
            f"{name}/{SPLIT_MOMENTS}": Record(np.clip(splits, -_LARGEST, _LARGEST).astype(np.float32), 3, axes)
            for name, splits in moments.items()
            if splits
        }


def restored_moments(snapshot: Snapshot, codec: Codec) -> dict[str, Record]:
    return copied_records(snapshot, (f"{name}/{SPLIT_MOMENTS}" for name in (*codec.inputs, *codec.scored)))


def copied_records(snapshot: Snapshot, names: Iterable[str]) -> dict[str, Record]:
    """Those of these records that the snapshot has, in memory."""
    kept = {name: snapshot.records[name] for name in names if name in snapshot.records}
    return {name: Record(record.values.copy(), 3, record.axes) for name, record in kept.items()}


def _label_moments(labels: NDArray[Any], target: Target) -> NDArray[np.float64]:
    if labels.dtype.kind == "f":
        return _moments(labels, prod(target.label_shape), target.scaling_arrays().reshape(2, -1))
    counted = labels.ravel() if target.ignored is None else labels[labels != target.ignored]
    shares = np.bincount(counted, minlength=target.shape[-1]) / max(1, counted.size)  # the means of one-hot labels
    return np.array([shares, np.sqrt(shares * (1 - shares))])


def _moments(values: NDArray[Any], size: int, scaling: NDArray[Any]) -> NDArray[np.float64]:
    """`scaling` has a mean and a std, which repeat along a sample of this `size`."""
    mean = np.cumsum(values, 0, np.float64)[-1] / len(values)  # unlike `sum`, in one order everywhere
    std = np.sqrt(np.cumsum(np.square(values - mean), 0)[-1] / len(values))
    shift, scale = scaling[:, _some_of(size, _MOST_POSITIONS) % scaling.shape[1]]
    return np.array([(mean - shift) / scale, std / scale])
