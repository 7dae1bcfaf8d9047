"""What a network learns from its training data besides weights, and which samples it may not learn from."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from numpy.typing import NDArray

from timlet.codec import splits as holding
from timlet.codec.encoding import Encodable, Encoding, HeldOut
from timlet.codec.samples import proves_channels_first
from timlet.datasets import Dataset, Split
from timlet.errors import TimletError
from timlet.inputs.classes import with_classes
from timlet.inputs.encoder import Encoder
from timlet.network import Network, Scaling
from timlet.network.manifest import NetworkSettings
from timlet.network.target_scaling import rescaled_if_far, with_target_scaling
from timlet.support.arrays import Samples, digest_of, reshaped, taken
from timlet.support.messages import say


@dataclass(frozen=True)
class Prepared:
    """Checked splits as the network takes them, and its settings with all that they left open filled in.

    `held` marks the samples of the source's train split that are not in `train`.
    """

    train: Split
    validation: Split | None
    test: Split | None
    settings: NetworkSettings
    held: NDArray[np.bool_]


def prepare(
    network: Network, data: Dataset, needs_validation: bool = False, head: NetworkSettings | None = None
) -> Prepared:
    """`head` has the settings of the network that the last layer was loaded from, if it was."""
    if not data.train:
        hint = "; to train on its test images, name that file" if data.test and data.source else ""
        raise TimletError(f"{data.source or 'the data'}: there are no training samples{hint}")
    encoder, has_labels = Encoder(network, network.settings, data), network.cost.labels != "none"
    whole, y = encoder.split("train"), None
    if has_labels:
        with encoder.placing("train", whole):
            encoder = replace(encoder, settings=with_classes(encoder.codec, encoder.labels_of(whole), head))
        y = encoder.labels("train", whole)
        encoder.check_class_names("train", whole)
    has_test = bool(data.test) and (not has_labels or encoder.split("test").y is not None)
    if data.test and not has_test:
        say(f"{data.source or 'the data'}: the test split has no labels, so it is not scored")

    count, seed = _count_to_hold(encoder, len(whole), has_test, needs_validation), encoder.options.split_seed or 0
    held = held_rows(network, y, len(whole), count, seed)
    if needs_validation and not data.validation and not held.any():
        raise TimletError("early stopping and the plateau rule need validation data, but no samples are held out")
    encoder = _learn_samples(encoder, whole, np.flatnonzero(~held))
    train, validation = parted(with_targets(network, encoder.samples("train", whole), y), held)
    record = validation and HeldOut(len(whole), count, seed, digest_of_split(network, validation))
    if data.validation:
        validation = _checked(encoder, "validation")
    test = _checked(encoder, "test") if has_test else None

    encoding = replace(encoder.encoding, held_out=record or None)
    settings = replace(encoder.settings, encoding=None if encoding == Encoding() else encoding)
    if settings.scaling == "standardize":
        settings = replace(settings, scaling=Scaling.standardizing(train.x, network.input_shape[-1]))
    if has_labels and head and head.target_scaling:
        settings = rescaled_if_far(network, settings, *train)
    return Prepared(train, validation, test, with_target_scaling(network, settings, *train), held)


def held_rows(network: Network, y: Samples, samples: int, count: int, seed: int) -> NDArray[np.bool_]:
    if not count:
        return np.zeros(samples, bool)
    has_one_class = y is not None and network.cost.has_accuracy and y.size == samples
    classes = np.rint(y[:]).reshape(samples) if has_one_class else None
    return holding.held_out(samples, count, seed, classes)


def parted(whole: Split, held: NDArray[np.bool_]) -> tuple[Split, Split | None]:
    """The samples for training, and those held out."""
    if not held.any():
        return whole, None
    train, validation = (
        Split(taken(whole.x, rows), taken(whole.y, rows)) for rows in map(np.flatnonzero, (~held, held))
    )
    return train, validation


def with_targets(network: Network, x: Samples, y: Samples) -> Split:
    return Split(x, reshaped(x, network.output_shape) if network.cost.labels == "none" else y)


def digest_of_split(network: Network, split: Split) -> str:
    return digest_of([split.x] if network.cost.labels == "none" else split)


def _count_to_hold(encoder: Encoder, samples: int, has_test: bool, needs_validation: bool) -> int:
    data, share = encoder.data, encoder.options.hold_out
    if data.validation:
        if share:
            say(f"{data.source or 'the data'}: it has a validation split, so no samples are held out")
        return 0
    before = encoder.encoding.held_out  # samples that a run has held out stay so, also once no rule needs them
    was_parted = before is not None and before.samples == samples
    is_wanted = share is not None or needs_validation or (data.may_hold_out and (was_parted or not has_test))
    return holding.count_to_hold(samples, share) if is_wanted else 0


def _learn_samples(encoder: Encoder, whole: Split, training_rows: NDArray[np.intp]) -> Encoder:
    encoding, shape, x = encoder.encoding, encoder.settings.input_shape, whole.x
    if isinstance(x, Encodable):
        encoding = x.learn(encoding, shape, training_rows)
    if encoder.can_be_planar(whole):
        stored, asked = (prod(shape),) if isinstance(x, Encodable) else x.shape[1:], encoder.options.channels_first
        if asked or (asked is None and proves_channels_first(stored, shape)):
            encoding = replace(encoding, channels_first=stored)
    return replace(encoder, settings=replace(encoder.settings, encoding=encoding))


def _checked(encoder: Encoder, name: str) -> Split:
    split = encoder.split(name)
    y = None if encoder.network.cost.labels == "none" else encoder.labels(name, split)
    return with_targets(encoder.network, encoder.samples(name, split), y)
