"""Choose the samples to calibrate on: some of every class, and no wild readings."""

from math import prod
from typing import NamedTuple

import numpy as np

from timlet.codec.codec import Batch
from timlet.codec.targets import Target
from timlet.codec.targets.classes import Classes
from timlet.deploy.values import even_batches
from timlet.network import Network
from timlet.network.editor import Array, scaling_of
from timlet.support import randomness

_MOST_VALUES = 1 << 25  # in one feature map of all the samples
_MOST_SEARCHED = 1 << 35  # multiply-adds, to find the classes of samples without labels
_USUAL = 0.05  # the share of a class, at each end, that its usual range leaves out
_WILD = 8  # how many widths of the usual range a wild reading lies beyond it


class SampleBudget(NamedTuple):
    """As many samples as have so many `values` in all their feature maps: a multiple of `least`, up to `most`."""

    values: int
    least: int
    most: int

    def take(self, x: Batch, network: Network) -> Batch:
        """The first samples."""
        count = self.values // sum(map(prod, network.map_shapes().values()))
        return x.take(slice(min(max(count - count % self.least, self.least), self.most)))


def calibration_samples(network: Network, batch: Batch, wanted: int) -> Batch:
    """A seeded choice of samples, without their labels. Half of the places are shared evenly among the classes."""
    count = min(wanted, max(1, _MOST_VALUES // max(map(prod, network.map_shapes().values()))))
    x = Batch({name: batch[name] for name in network.inputs})
    order = randomness.permutation(batch.size, network.settings.seed, "calibration", 0)
    if count < batch.size:
        classes = _labelled_classes(network, batch)
        if classes is None:
            work = sum(node.spec.multiply_adds + 16 * prod(node.spec.output) for node in network.nodes)
            order = order[: max(count, _MOST_SEARCHED // work)]
            classes = np.zeros(batch.size, int)
            classes[np.sort(order)] = predicted_classes(network, x, np.sort(order))
        classes = classes[order]
        is_assured = _ranks_in_class(classes) < max(1, count // (2 * len(np.unique(classes))))
        order = order[np.argsort(~is_assured, kind="stable")]
    return x.take(np.sort(order[:count]))


def without_wild_samples(folded: Network, x: Batch) -> Batch:
    """The samples but for those with a reading far beyond all that is usual, such as a sensor's error code.

    What is usual in any class is not wild, however rare the class.
    """
    extremes = np.concatenate([_extremes(folded, name, values) for name, values in x.items()], axis=2)
    if not _are_wild(extremes, np.zeros(x.size)).any():
        return x
    is_wild = _are_wild(extremes, predicted_classes(folded, x, np.arange(x.size)))
    return x.take(np.flatnonzero(~is_wild)) if 0 < is_wild.mean() <= 2 * _USUAL else x


def chooses_a_class(target: Target) -> bool:
    return target.shape[-1] > 1 and (isinstance(target, Classes) or not target.is_scored)


def predicted_classes(network: Network, x: Batch, rows: Array) -> Array:
    """A number for each of these samples, which is the same where every classifying head makes the same choice."""
    shapes, types = network.map_shapes(), {node.name: node.layer.type for node in network.nodes}
    yes_or_no = [name for name in network.heads if types[name] in ("sigmoid", "sigmoid_cost")]
    choosing = [name for name, head in network.heads.items() if chooses_a_class(head.target)]
    heads = [name for name in dict.fromkeys(yes_or_no + choosing) if len(shapes[name]) == 1]
    if not heads:
        return np.zeros(len(rows), int)
    choices = []
    for chunk in even_batches(len(rows), sum(prod(shapes[name]) for name in (*network.inputs, *heads))):
        outputs = network.run_batch(x.take(rows[chunk]), heads)
        choices.append(np.column_stack([y > 0.5 if name in yes_or_no else y.argmax(1) for name, y in outputs.items()]))
    return _numbered(np.concatenate(choices))


def _labelled_classes(network: Network, batch: Batch) -> Array | None:
    heads = [name for name, head in network.heads.items() if head.target.kind in ("classes", "multi_label")]
    labels = [batch[name][:] for name in heads if name in batch and len(network.heads[name].target.shape) == 1]
    return _numbered(np.column_stack(labels).round()) if labels else None


def _numbered(choices: Array) -> Array:
    return np.unique(choices, axis=0, return_inverse=True)[1].ravel()


def _ranks_in_class(classes: Array) -> Array:
    """For each sample, how many of its class come before it."""
    order = np.argsort(classes, kind="stable")
    ranks = np.empty(len(classes), int)
    ranks[order] = np.arange(len(classes)) - np.searchsorted(classes[order], classes[order])
    return ranks


def _extremes(network: Network, name: str, values: Array) -> Array:
    """The least and the greatest scaled value of each sample's channels, as (2, samples, channels)."""
    mean, std = scaling_of(network.inputs[name])
    low = high = values
    while low.ndim > 2:  # an axis at a time is far quicker than all at once
        low, high = low.min(1), high.max(1)
    return (np.array([low, high]) - mean) / std


def _are_wild(extremes: Array, classes: Array) -> Array:
    lows, highs = extremes
    members = [classes == each for each in np.unique(classes)]
    low = np.min([np.quantile(lows[rows], _USUAL, 0, method="lower") for rows in members], 0)
    high = np.max([np.quantile(highs[rows], 1 - _USUAL, 0, method="higher") for rows in members], 0)
    width = np.where(high > low, high - low, np.maximum((high - low).max(), 4) * 4)  # a rare category is no error
    return ((lows < low - _WILD * width) | (highs > high + _WILD * width)).any(1)
