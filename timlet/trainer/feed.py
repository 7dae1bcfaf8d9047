"""The data of one `fit`: checked against the network before any training, then served in shuffled batches."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import randomness
from timlet.arrays import digest_of
from timlet.datasets import Dataset, Split
from timlet.errors import TimletError, at
from timlet.messages import say
from timlet.network import Network, Scaling
from timlet.network.manifest import NetworkSettings
from timlet.network.samples import check_finite
from timlet.network.target_scaling import with_target_scaling


def checked_split(network: Network, data: Dataset, split: Split, name: str) -> Split:
    """The split as the network takes it. Where the data has the network's classes in another order, names decide."""
    with at(f"{data.source}, {name} split" if data.source else f"the {name} data"):
        x, labels = network.checked_batch(split.x, split.y)
        check_finite(x)
    ours = network.settings.classes
    if (
        network.cost.labels == "classes"
        and ours
        and data.classes
        and set(data.classes) <= set(ours)
        and len(set(ours)) == len(ours)
    ):
        numbers = np.arange(len(ours), dtype=np.int32)
        numbers[: len(data.classes)] = [ours.index(name) for name in data.classes[: len(ours)]]
        labels = np.where(
            labels == getattr(network.cost, "ignore_label", None), labels, numbers.take(labels, mode="clip")
        )
    return Split(x, labels)


def note_other_classes(network: Network, data: Dataset) -> None:
    ours = network.settings.classes
    if ours and (unknown := [name for name in data.classes or () if name not in ours]):
        say(f"The network has no class called {unknown[0]!r}, so labels match its outputs by number and not by name.")


class Feed:
    def __init__(self, data: Dataset, network: Network) -> None:
        if not data.train:
            hint = "; to train on its test images, name that file" if data.test and data.source else ""
            raise TimletError(f"{data.source or 'the data'}: there are no training samples{hint}")
        self.source = data.source
        self.train = checked_split(network, data, data.train, "train")
        self.validation = data.validation and checked_split(network, data, data.validation, "validation")
        self.test = data.test and checked_split(network, data, data.test, "test")
        note_other_classes(network, data)
        self.digest = digest_of(self.train)
        self.validation_digest = digest_of(self.validation) if self.validation else ""
        self.network_settings = self._learn(network, data.classes)
        self._order_epoch, self._order = -1, np.empty(0, np.intp)

    def batch(self, epoch: int, position: int, size: int) -> tuple[NDArray[Any], NDArray[np.int32]]:
        if epoch != self._order_epoch:
            self._order = randomness.permutation(len(self.train), self.network_settings.seed, "sample order", epoch)
            self._order_epoch = epoch
        chosen = self._order[position : position + size]
        return self.train.x[chosen], self.train.y[chosen]

    def _learn(self, network: Network, classes: tuple[str, ...] | None) -> NetworkSettings:
        """The network's settings, with what they leave open filled in from the data."""
        settings, outputs = network.settings, network.output_shape[-1]
        if settings.scaling == "standardize":
            settings = replace(settings, scaling=Scaling.standardizing(self.train.x, network.input_shape[-1]))
        if settings.classes is None and classes:
            settings = replace(settings, classes=(*classes, *network.classes[len(classes) :])[:outputs])
        return with_target_scaling(network, settings, *self.train)
