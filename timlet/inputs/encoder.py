"""Bring the splits of a data set into the form that a network's settings record."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from timlet.codec.columns import check_labels_are_no_inputs
from timlet.codec.encoding import Encodable, Encoding
from timlet.codec.labelling import in_known_order, labelled, with_label_columns
from timlet.codec.samples import SampleError, as_samples, channels_last, check_finite, fits, proves_channels_first
from timlet.codec.table import Table
from timlet.datasets import Dataset, DataSettings, Split
from timlet.datasets.images import ImageFiles
from timlet.errors import TimletError
from timlet.inputs.classes import check_order_is_clear
from timlet.network import Network, Scaling
from timlet.network.label_codec import LabelCodec, Labels
from timlet.network.labels import checked_labels
from timlet.network.manifest import NetworkSettings, ScalingRule
from timlet.support.arrays import Samples
from timlet.support.mapped_files import unmapped
from timlet.support.messages import say
from timlet.support.names import some_of

_TO_RECONSTRUCT = '. To make this an auto-encoder, give its cost target = "input", or import with --cost reconstruction'


@dataclass(frozen=True)
class Encoder:
    """`settings` are the network's, or those that it is about to get."""

    network: Network
    settings: NetworkSettings
    data: Dataset

    @property
    def encoding(self) -> Encoding:
        return self.settings.encoding or Encoding()

    @property
    def options(self) -> DataSettings:
        return self.data.settings or DataSettings()

    @property
    def codec(self) -> LabelCodec:
        return LabelCodec(self.network.cost, self.network.output_shape, self.settings)

    def split(self, name: str) -> Split:
        """As it is in the data. A table that was loaded without labels gets those of the training table."""
        split = self.data.splits[name]
        if split.y is None and isinstance(split.x, Table) and not split.x.labels:
            split = labelled(with_label_columns(split.x, self.encoding, needed=False))
        return in_known_order(split, self.encoding, tuple(map(str, self.settings.classes or ())))

    def labels_of(self, split: Split) -> Labels:
        """Where each output has a column of labels, the columns name the outputs."""
        if split.y is None:
            network = self.network
            may_reconstruct = network.cost.labels == "numbers" and network.output_shape == network.input_shape
            raise TimletError(_why_no_labels(split) + (_TO_RECONSTRUCT if may_reconstruct else ""))
        if isinstance(split.x, Table) and self.encoding.columns:
            check_labels_are_no_inputs(split.x, self.encoding.columns)
        if isinstance(split.x, ImageFiles) and split.names and self.settings.imported and not self.settings.classes:
            check_order_is_clear(split.names, self.codec.count)
        columns = split.x.labels if isinstance(split.x, Table) else ()
        name_outputs = len(columns) == self.network.output_shape[-1] and self.network.cost.labels != "flags"
        classes = columns if name_outputs or len(columns) > 1 else self.data.classes
        return Labels(np.asarray(split.y) if split.names else self._with_channels_last(split), split.names, classes)

    def _with_channels_last(self, split: Split) -> Samples:
        """Images as targets, and one-hot masks. Where their shape can't tell, they are stored as the samples are."""
        y, shape = unmapped(split.y), self.network.output_shape
        if len(shape) < 2 or y.shape[1:] != (shape[-1], *shape[:-1]):
            return y
        like_samples = not isinstance(split.x, Encodable) and self._is_planar(split.x.shape[1:])
        return channels_last(y, shape) if like_samples or proves_channels_first(y.shape[1:], shape) else y

    def labels(self, name: str, split: Split) -> Samples:
        with self.placing(name, split):
            labels = self.labels_of(split)
            y = self.codec.encoded(labels)
            return checked_labels(y, len(split), self.network.cost, self.network.output_shape)

    def check_class_names(self, name: str, split: Split) -> None:
        """Once for a data set, since its splits share their names."""
        with self.placing(name, split):
            self.codec.check_other_classes(self.labels_of(split))

    def samples(self, name: str, split: Split, may_be_single: bool = False) -> Samples:
        x, shape = unmapped(split.x), self.settings.input_shape
        if isinstance(x, ImageFiles) and not self.encoding.image and _is_for_unit_range(self.settings.scaling):
            say(f"{x.origin}: pixels run from 0 to 255, but the network's input scaling is for values up to about 1")
        if isinstance(x, Encodable):
            x = x.encoded(self.encoding, shape)
        with self.placing(name, split):
            if may_be_single and not isinstance(split.x, Encodable) and self._is_planar(x.shape):
                x = x[:][None]
            is_planar = self._is_planar(x.shape[1:]) and self.can_be_planar(split)
            x = as_samples(channels_last(x, shape) if is_planar else x, shape, may_be_single)
            if not isinstance(split.x, Encodable):  # those have checked their own values
                check_finite(x)
        return x

    @staticmethod
    def can_be_planar(split: Split) -> bool:
        return isinstance(split.x, Table) or not isinstance(split.x, Encodable)

    def _is_planar(self, given: tuple[int, ...]) -> bool:
        shape = self.settings.input_shape
        if self.options.channels_first is not None:
            return self.options.channels_first and fits(given, (shape[-1], *shape[:-1]))
        return given == self.encoding.channels_first or proves_channels_first(given, shape)

    @contextlib.contextmanager
    def placing(self, name: str, split: Split) -> Iterator[None]:
        """Put the file before an error's message, and the row or the image in place of a sample's number."""
        source, x = self.data.source, split.x
        is_one_of_several = len(self.data.splits) > 1
        place = (f"{source}, {name} split" if is_one_of_several else source) if source else f"the {name} data"
        try:
            yield
        except TimletError as error:
            if isinstance(error, SampleError) and isinstance(x, Encodable):
                raise TimletError(f"{x.origin}: {x.place(error.row)} {error.problem}") from error
            raise TimletError(f"{x.origin if isinstance(x, Encodable) else place}: {error}") from error


def _is_for_unit_range(scaling: ScalingRule) -> bool:
    """As it is after training on arrays that were divided by 255. A std of 1 says nothing: it scales nothing."""
    return isinstance(scaling, Scaling) and bool(np.max(scaling.std) < 1 and np.max(np.abs(scaling.mean)) <= 1)


def _why_no_labels(split: Split) -> str:
    x = split.x
    if isinstance(x, Table) and x.labels:
        return f"the label column {some_of(x.labels)} is empty"
    if isinstance(x, Table):
        choices = f"one of {some_of(list(x.columns))}" if x.has_header else "its position, from 0, or -1 for the last"
        return f"say which column holds the labels: --label and {choices}"
    if isinstance(x, Encodable):
        return "the images have no labels; put those of each class in a folder of their own"
    return (
        "the samples have no labels, which only an auto-encoder can do without; --label names their array or .npy file"
    )
