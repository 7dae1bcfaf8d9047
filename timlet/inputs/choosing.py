"""A trained network's samples from any source, encoded as its level 1 records."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np

from timlet.codec.dataset import SPLITS
from timlet.codec.encoding import Encoding
from timlet.datasets import Dataset, DataSettings, Split
from timlet.datasets.sources import load_for
from timlet.errors import TimletError
from timlet.inputs.encoder import Encoder
from timlet.inputs.learning import digest_of_split, held_rows, parted, with_targets
from timlet.layers.base import CostLayer
from timlet.network import Network
from timlet.support.arrays import Samples
from timlet.support.messages import counted, say
from timlet.support.names import positions_in, some_of


@dataclass(frozen=True)
class Inputs:
    """`x` and `y` may stream from a file: take a slice or an array of positions, or `np.asarray` for all.

    `y` is as the cost layer takes it, or None. `description` says in words which samples these are.
    """

    split: str
    description: str
    x: Samples
    y: Samples


def inputs_for(
    network: Network,
    data: Any,
    split: str | None = None,
    *,
    labels: Literal["required", "optional", "unused"] = "optional",
    prefer: Literal["test", "train"] = "test",
) -> Inputs:
    """One split of the data. With none named: the first there is of test, validation and train, or the reverse.

    Where the data is what the network was trained on, the samples that were held out are its validation split.
    """
    known = network.settings.encoding or Encoding()
    dataset = data if isinstance(data, Dataset) else load_for(known, data, DataSettings())
    encoder = Encoder(network, network.settings, dataset)

    @cache  # encoding takes time, and prints notes
    def samples_of(name: str) -> Samples:
        stored = encoder.split(name)
        return encoder.samples(name, stored, may_be_single=stored.y is None)

    wanted = [split] if split else list(SPLITS if prefer == "train" else SPLITS[::-1])
    if labels == "required" and not split and network.cost.labels != "none":
        unlabelled = [name for name in dataset.splits if encoder.split(name).y is None]
        wanted = wanted if len(unlabelled) == len(dataset.splits) else [n for n in wanted if n not in unlabelled]
    for name in wanted:
        if name != "test" and not dataset.validation and (found := _as_in_training(encoder, name, samples_of)):
            return replace(found, y=None) if labels == "unused" else found
        if dataset.splits.get(name):
            x = samples_of(name)
            y = _targets(encoder, name, x, labels)
            if split or len(dataset.splits) > 1:
                return Inputs(name, f"the {name} split", x, y)
            return Inputs("only", f"all of {dataset.source or 'the data'}", x, y)
    raise TimletError(f"{dataset.source or 'the data'}: there are no {f'{split} ' if split else ''}samples")


def _targets(encoder: Encoder, name: str, x: Samples, labels: str) -> Samples:
    network, split = encoder.network, encoder.split(name)
    is_scored = isinstance(network.nodes[-1].layer, CostLayer) and labels != "unused"
    if is_scored and network.cost.labels == "none":
        return with_targets(network, x, None).y
    if labels == "required" or (is_scored and split.y is not None):
        y = _with_names_in_order(encoder, split).labels(name, split)
        encoder.check_class_names(name, split)
        return y
    return None


def _with_names_in_order(encoder: Encoder, split: Split) -> Encoder:
    """A network from elsewhere may not name its classes. Other tools number them in alphabetical order."""
    network, names = encoder.network, split.names
    if not names or network.settings.classes or len(names) != network.output_shape[-1]:
        return encoder
    if network.cost.labels != "classes" or (positions_in(network.classes, names) >= 0).all():
        return encoder
    say(f"The network doesn't name its classes, so they are taken to be, in order: {some_of(names)}")
    return replace(encoder, settings=replace(encoder.settings, classes=names))


def _as_in_training(encoder: Encoder, name: str, samples_of: Callable[[str], Samples]) -> Inputs | None:
    """The train or the validation split as `fit` parted them, if this is the very data that it parted."""
    network, record = encoder.network, encoder.encoding.held_out
    if not record or not encoder.data.train or len(split := encoder.split("train")) != record.samples:
        return None
    with contextlib.suppress(TimletError):  # then it is other data, and a caller that needs it meets the error again
        y = None if network.cost.labels == "none" else encoder.labels("train", split)
        held = held_rows(network, y, record.samples, int(np.clip(record.count, 0, record.samples)), record.seed)
        train, validation = parted(with_targets(network, samples_of("train"), y), held)
        if validation and digest_of_split(network, validation) == record.digest:
            whole = counted(record.samples, "sample")
            if name == "train":
                return Inputs(name, f"the train split, which is what was not held out of the {whole}", *train)
            return Inputs(name, f"the validation split, which training held out of the {whole}", *validation)
    return None
