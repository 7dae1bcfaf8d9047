"""What `fit` recorded of a run, as the measurements that causes are told by. It needs no trace.

A checkpoint may lack any of the arrays, or have them in another shape. The measurement is then left out.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.dumps.graph import Head, heads_of, inputs_of
from timlet.dumps.history import Epoch
from timlet.io.snapshot import Record, Snapshot

COURSE = "trainer/weight_course"
COURSE_STEPS = "trainer/weight_course_steps"
SPLIT_MOMENTS = "split_moments"
FOLLOWED_WEIGHTS = 64  # of each array

Floats: TypeAlias = NDArray[np.float64]


def followed_arrays(records: Mapping[str, Record]) -> list[str]:
    """The arrays whose course is recorded. Biases and running statistics give no scale to go by."""
    return [name for name, record in records.items() if record.level == 2 and name.endswith("weights")]


def recorded(stored: Snapshot, name: str, *shape: int | None) -> Floats | None:
    """An array that is not empty, and has this shape, in which None stands for any extent."""
    record = stored.records.get(name)
    if record is None or len(record.shape) != len(shape) or not math.prod(record.shape):
        return None
    fits = all(wanted in (None, extent) for wanted, extent in zip(shape, record.shape, strict=True))
    return record.values.astype(np.float64) if fits else None


def number_in(table: Any, key: str, default: float = 0.0) -> float:
    value = table.get(key) if isinstance(table, dict) else None
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else default


def median(values: Floats) -> Any:
    """Along the first axis. NumPy's own imports its masked arrays, which `inspect` has no time for."""
    ordered = np.sort(values, 0)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


def rms(values: Floats) -> Any:
    """The root mean square along the last axis."""
    return np.sqrt(np.square(values).mean(-1))


@dataclass(frozen=True)
class Course:
    """Some of each layer's weights at some `steps`: where `fit` began, each power of two, and now.

    `costs` are those of the batches at the steps between. A layer's figures are shares of its weights' starting size.
    """

    arrays: list[str]
    steps: Floats
    costs: Floats
    values: Floats  # by step, array and weight

    @property
    def length(self) -> int:
        return int(self.steps[-1] - self.steps[0])

    def layer(self, array: Any) -> str:
        return self.arrays[int(array)].rpartition("/")[0]

    @cached_property
    def _scale(self) -> Floats:
        sizes = rms(self.values[0])
        return np.where(sizes > 0, sizes, sizes.max() or 1)

    @cached_property
    def _update_scale(self) -> Floats:
        """A layer that was started small on purpose soon grows, and is none the worse for it."""
        return np.maximum(self._scale, median(self._scale) / 2)

    @property
    def growth(self) -> Floats:
        return rms(self.values[-1]) / self._scale

    @property
    def movement(self) -> Floats:
        """How far each layer now is from its start."""
        return rms(self.values[-1] - self.values[0]) / self._scale

    @property
    def first_update(self) -> float:
        """The largest update-to-weight ratio of the first step, or 0 if that was not recorded."""
        is_one_step = self.steps[1] - self.steps[0] == 1
        return float((rms(self.values[1] - self.values[0]) / self._update_scale).max()) if is_one_step else 0.0

    def largest_update(self, *, are_aligned: bool) -> Floats:
        """Each layer's update-to-weight ratio, in the stretch of steps where it was highest.

        Over n steps, updates that are aligned add up to n times one of them, and unrelated ones to sqrt(n) times.
        """
        steps = np.maximum(1, np.diff(self.steps))[:, None]
        updates = rms(np.diff(self.values, axis=0)) / (steps if are_aligned else np.sqrt(steps))
        return updates.max(0) / self._update_scale


@dataclass(frozen=True)
class Moments:
    """The mean and the standard deviation, over a split's samples, of some of their values."""

    mean: Floats
    std: Floats

    @property
    def spread(self) -> float:
        return float(rms(self.std))

    @property
    def size(self) -> float:
        return math.hypot(rms(self.mean), self.spread)


@dataclass(frozen=True)
class HeadCurves:
    """A head's costs after each epoch, without its `weight`. `guessing` is the cost of the best constant answer."""

    head: Head
    table: dict[str, Any]
    weight: float
    train: Floats
    validation: Floats  # empty without that split
    labels: list[Moments]

    @cached_property
    def guessing(self) -> float | None:
        return _cost_of_guessing(self.table, self.labels[0]) if self.labels else None

    @cached_property
    def validation_guessing(self) -> float | None:
        return _cost_of_guessing(self.table, self.labels[1]) if self.labels[1:] else None


class Evidence:
    """The measurements of one run. `has_diverged` says that its next step is not finite.

    `has_symptoms` says that its trace has dead or saturated units. That is harm, whatever the curves say.
    """

    def __init__(self, stored: Snapshot, epochs: Sequence[Epoch], has_diverged: bool = False) -> None:
        self.stored, self.epochs, self.has_diverged = stored, epochs, has_diverged
        self.has_symptoms = False
        self.training: dict[str, Any] = stored.manifest.get("training", {})
        self.layers: dict[str, dict[str, Any]] = {table["name"]: table for table in stored.manifest["layer"]}
        self.course = _course_of(stored)
        self.inputs = {name: self._moments(name) or self._traced(name) for name in self._float_inputs()}
        self.heads = [curves for head in heads_of(stored) if (curves := self._curves(head)).weight > 0]

    def optimizer(self, key: str) -> float:
        return number_in(self.training.get("optimizer"), key)

    @cached_property
    def first_cost(self) -> float | None:
        """That of the starting weights, on the first batch."""
        course = self.course
        return float(course.costs[0]) if course and len(course.costs) and course.steps[1] == 1 else None

    @cached_property
    def guessing(self) -> float | None:
        """The network's cost if it ignored its input. For a cost of another kind, the starting weights' must serve."""
        if not self.heads or not all(head.guessing for head in self.heads):
            return self.first_cost or None
        return sum(head.weight * (head.guessing or 0) for head in self.heads) or None

    @cached_property
    def costs(self) -> Floats:
        return self.column("train_cost")

    @property
    def unlearned(self) -> float:
        """The last epoch's training cost, as a share of guessing's. It is 0 where that is not known."""
        return float(self.costs[-1] / self.guessing) if self.guessing and len(self.costs) else 0.0

    def column(self, name: str) -> Floats:
        """A column of the history, from the epoch since which it has no gap."""
        first = max((n for n, epoch in enumerate(self.epochs, start=1) if name not in epoch), default=0)
        return np.array([epoch[name] for epoch in self.epochs[first:]], np.float64)

    def _float_inputs(self) -> list[str]:
        tables = inputs_of(self.stored.manifest["network"])
        return [name for name, table in tables.items() if table.get("dtype", "float32") == "float32"]

    def _moments(self, name: str) -> list[Moments]:
        """The train split's, and then any validation split's."""
        splits = recorded(self.stored, f"{name}/{SPLIT_MOMENTS}", None, 2, None)
        return [] if splits is None or not np.isfinite(splits).all() else [Moments(*split) for split in splits[:2]]

    def _traced(self, name: str) -> list[Moments]:
        """A loop of one's own records no splits, but its failed step has the batch."""
        array = self.stored.views.get(f"{name}/feature_map")
        if not self.has_diverged or array is None or not array.shape or not math.prod(array.real_shape):
            return []
        values = array.view().reshape(array.real_shape[0], -1)
        values = values[:, :: -(-values.shape[1] // 1024)].astype(np.float64)
        return [Moments(values.mean(0), values.std(0))] if np.isfinite(values).all() else []

    def _curves(self, head: Head) -> HeadCurves:
        table, labels = self.layers[head.name], self._moments(head.name)
        weight = number_in(table, "weight", 1)
        scale = (weight or 1) if head.is_alone else 1  # a lone head has only the weighted cost
        train, validation = (self.column(head.column(split, "cost")) / scale for split in ("train", "validation"))
        return HeadCurves(head, table, weight, train, validation, labels)


def _course_of(stored: Snapshot) -> Course | None:
    arrays = followed_arrays(stored.records)
    values = recorded(stored, COURSE, None, len(arrays), FOLLOWED_WEIGHTS)
    if values is None or len(values) < 2 or not np.isfinite(values).all():
        return None
    steps = recorded(stored, COURSE_STEPS, len(values), 2)
    if steps is None or not np.isfinite(steps).all() or np.abs(steps[:, 0]).max() > 2**53:
        return None
    return Course(arrays, steps[:, 0], steps[1:-1, 1], values)


def _cost_of_guessing(table: dict[str, Any], labels: Moments) -> float | None:
    if any(table.get(key) for key in ("focal", "dice", "temperature", "soft_labels")):  # another formula
        return None
    if table["type"] == "mean_squared_error":
        return labels.spread**2
    if table["type"] in ("mean_absolute_error", "huber"):
        return _absolute_cost(labels.std, number_in(table, "delta"))
    if table.get("class_weights") == "balanced" and (table["type"] == "softmax_cost" or len(labels.mean) == 1):
        return math.log(max(2, int(np.count_nonzero(labels.mean))))  # as if the classes were equally common
    if table["type"] == "sigmoid_cost" and not table.get("class_weights"):
        return float((_surprise(labels.mean) + _surprise(1 - labels.mean)).mean())
    if table["type"] != "softmax_cost":
        return None
    shares, weights = labels.mean, table.get("class_weights")
    if isinstance(weights, list | tuple) and len(weights) == len(shares):
        shares = shares * [weight if isinstance(weight, int | float) else 1 for weight in weights]
    elif weights:
        return None
    smoothing = number_in(table, "label_smoothing")
    return float(_surprise((1 - smoothing) * shares / (shares.sum() or 1) + smoothing / len(shares)).sum())


def _absolute_cost(std: Floats, delta: float) -> float:
    """The mean absolute error of labels that are taken to be normal, or with a `delta` their Huber cost."""
    steps = np.linspace(0.02, 4.98, 125)  # in standard deviations
    errors = std[:, None] * steps
    costs = np.minimum(errors, delta) * (errors - np.minimum(errors, delta) / 2) if delta else errors
    return float(np.average(costs.mean(0), weights=np.exp(-(steps**2) / 2)))


def _surprise(shares: Floats) -> Floats:
    return -shares * np.log(np.maximum(shares, 1e-30))
