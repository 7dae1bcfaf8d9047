"""Encode the splits of a data set for a codec, with messages that say where in the user's files a fault is."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from timlet.codec.codec import Batch, Codec
from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.codec.encoding import Encodable
from timlet.codec.recordings.logs import as_recordings
from timlet.codec.recordings.recordings import Recordings
from timlet.codec.recordings.windows import Windows
from timlet.codec.routing import route
from timlet.codec.samples import SampleError, channels_last, check_finite, is_channels_first
from timlet.codec.tables.table import Table
from timlet.codec.targets import Labels, MultiLabel, Numbers, Target
from timlet.codec.targets.classes import Choice, check_order_is_clear
from timlet.codec.targets.masks import Masks
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.mapped_files import guard_mapping
from timlet.support.messages import option
from timlet.support.names import number_of_name, positions_in

_TO_RECONSTRUCT = '. To make this an auto-encoder, give its cost target = "input", or import with {}'


@dataclass(frozen=True)
class Routed:
    """A split, not yet encoded: each input's `samples`, and for each head that needs them a split with its `labels`.

    `whole` has the samples with any labels that they came with, also where no head needs them.
    """

    samples: dict[str, Any]
    labels: dict[str, Split]
    whole: Split

    @property
    def first(self) -> Any:
        return next(iter(self.samples.values()))

    @property
    def is_labelled(self) -> bool:
        return all(split.y is not None for split in self.labels.values())


@dataclass(frozen=True)
class Encoder:
    """A data set as a codec reads it. The methods take a split's name."""

    codec: Codec
    data: Dataset
    _routed: dict[str, Routed] = field(default_factory=dict)

    @property
    def options(self) -> DataSettings:
        return self.data.settings or DataSettings()

    def routed(self, name: str) -> Routed:
        if name not in self._routed:  # it takes time, and prints notes
            self._routed[name] = self._route(name, self.cut(name))
        return self._routed[name]

    def cut(self, name: str) -> Split:
        """A split with any recordings cut into windows, each with its label. Other samples stay as they are."""
        split, network_input = self.data.splits[name], next(iter(self.codec.inputs.values()))
        if not isinstance(x := as_recordings(split.x, network_input.encoding), Recordings):
            return split
        if len(self.codec.inputs) > 1:
            raise TimletError(f"{x.origin}: recordings can feed only one input, but the network has several")
        is_learned = network_input.encoding and network_input.encoding.recording
        if not is_learned and name != "train" and self.data.train and isinstance(first := self.cut("train").x, Windows):
            network_input = network_input.learn(first, np.arange(len(first)), None)
        are_numbers = any(head.target.kind == "numbers" for head in self.codec.labelled.values())
        windows, labels = x.cut(network_input.wanted("numbers" if are_numbers else "classes"))
        if labels is not None or split.y is None or x is not split.x:
            return Split(windows, labels)
        if isinstance(split.y, dict):
            return Split(windows, {head: each[windows.recordings] for head, each in split.y.items()})
        numbers = [number_of_name(each) for each in split.names or ()]
        labels = np.array(numbers)[split.y] if are_numbers and numbers and None not in numbers else split.y
        return Split(windows, labels[windows.recordings])

    def cut_data(self) -> Dataset:
        """The data with every split `cut`."""
        splits: dict[str, Any] = {name: self.cut(name) for name in self.data.splits}
        return replace(self.data, **splits)

    def _route(self, name: str, split: Split) -> Routed:
        codec, x = self.codec, split.x
        if not codec.is_plain or isinstance(x, dict) or isinstance(split.y, dict):
            with contextlib.nullcontext() if isinstance(x, Table) else self.placing(name, None):
                return Routed(*route(codec.known, split, self.options), split)
        if split.y is None and isinstance(x, Table) and not x.labels:  # then they are those of the training table
            split = Split.of_table(x.with_label_columns(codec.known.encoding, needed=False))
        split = _in_order_of_outputs(split, codec.head.target.classes, codec.known.encoding.label_columns)
        files = split.x.files_for(codec.input.encoding, codec.input.shape) if isinstance(split.x, Table) else None
        return Routed(dict.fromkeys(codec.inputs, files or split.x), dict.fromkeys(codec.labelled, split), split)

    def samples(self, name: str, may_be_single: bool = False, only: Sequence[str] | None = None) -> Batch:
        """Of every input, or of `only` these."""
        batch, samples = Batch(), self.routed(name).samples
        for input_name in samples if only is None else only:
            x, network_input = samples[input_name], self.codec.inputs[input_name]
            values = network_input.as_numbers(x)
            with self.placing(name, x), self.codec.naming(input_name):
                batch[input_name] = network_input.shaped(x, values, self.options.channels_first, may_be_single)
                if not isinstance(x, Encodable):  # those have checked their own values
                    check_finite(batch[input_name])
        return batch

    def labels(self, name: str, checks_names: bool = False) -> Batch:
        """`checks_names` is needed once for a data set, since its splits share their class names."""
        batch = Batch()
        for head, split in self.routed(name).labels.items():
            target = self.codec.heads[head].target
            if isinstance(split.y, Masks):  # whose messages name their files
                batch[head] = split.y.fitted(self.codec.input, target).encode(target, len(split))
                continue
            with self.placing(name, split.x, head):
                labels = self.given_labels(split, target)
                batch[head] = target.encode(labels, len(split))
                if checks_names:
                    target.check_names(labels)
        return batch

    def batch(self, name: str) -> Batch:
        labels = self.labels(name)
        return Batch(self.samples(name) | labels)

    def given_labels(self, split: Split, target: Target) -> Labels:
        """A head's labels as the data has them. Where each output has a column, the columns name the outputs."""
        x, codec = split.x, self.codec
        if split.y is None:
            may_reconstruct = isinstance(target, Numbers) and codec.is_plain and target.shape == codec.input.shape
            advice = _TO_RECONSTRUCT.format(option("cost", "reconstruction")) if may_reconstruct else ""
            raise TimletError(_why_no_labels(x) + advice)
        if isinstance(x, Table) and (learned := codec.known.encoding.columns):
            x.check_has_inputs(learned)
        is_from_folders = isinstance(x, Encodable) and x.are_pixels and split.names
        if is_from_folders and codec.imported and isinstance(target, Choice) and not target.classes:
            check_order_is_clear(split.names or (), target.count)
        columns = x.labels if isinstance(x, Table) else ()
        name_outputs = len(columns) == target.shape[-1] and not isinstance(target, MultiLabel)
        is_only = len(codec.labelled) == 1 or (target.has_accuracy and codec.classifier is not None)
        shared = self.data.classes if is_only else None  # one list of names can't be for several classifiers
        classes = columns if name_outputs or len(columns) > 1 else shared
        y = np.asarray(split.y) if split.names else self._with_channels_last(split, target)
        return Labels(y, split.names, classes)

    def _with_channels_last(self, split: Split, target: Target) -> Samples:
        """Images as targets, and one-hot masks. Where their shape can't tell, they are stored as the samples are."""
        y, shape, first = guard_mapping(split.y), target.shape, next(iter(self.codec.inputs.values()))
        if len(shape) < 2 or y.shape[1:] != (shape[-1], *shape[:-1]):
            return y
        is_array = not isinstance(split.x, Encodable)
        like_samples = is_array and first.is_channels_first(split.x.shape[1:], self.options.channels_first)
        return channels_last(y, shape) if like_samples or is_channels_first(y.shape[1:], shape) else y

    def with_codec(self, **changes: Any) -> "Encoder":
        return replace(self, codec=replace(self.codec, **changes))

    @contextlib.contextmanager
    def placing(self, name: str, x: Any, head: str | None = None) -> Iterator[None]:
        """Put the file before an error's message, and the row or the image in place of a sample's number."""
        source = self.data.source
        is_one_of_several = len(self.data.splits) > 1
        place = (f"{source}, {name} split" if is_one_of_several else source) if source else f"the {name} data"
        try:
            yield
        except TimletError as error:
            for_head = f"{head}: " if head and len(self.codec.heads) > 1 else ""
            if isinstance(error, SampleError) and isinstance(x, Encodable):
                raise TimletError(f"{x.origin}: {for_head}{x.place(error.row)} {error.problem}") from error
            raise TimletError(f"{x.origin if isinstance(x, Encodable) else place}: {for_head}{error}") from error


def _in_order_of_outputs(split: Split, classes: Sequence[str], trained_on: Sequence[str]) -> Split:
    """Each output gets the label column of its name, or else the one that it was trained on, wherever that is now."""
    table = split.x
    if not isinstance(table, Table) or split.y is None or len(table.labels) < 2:
        return split
    for names in classes, trained_on:
        order = positions_in(table.labels, names)
        if sorted(order) == list(range(len(table.labels))):
            return Split(replace(table, labels=tuple(table.labels[n] for n in order)), split.y[:, order])
    return split


def _why_no_labels(x: Any) -> str:
    if isinstance(x, Table):
        return x.why_no_labels()
    if isinstance(x, Windows) and x.signal.targets is not None:
        return "no window has a label; a log needs its label in every row, and not only where that changes"
    if isinstance(x, Windows):
        return (
            "the recordings have no labels; put those of each class in a folder of their own, or say where the labels "
            f"are: {option('names', '{label}_*')} for the files' names, or {option('label')} for a log's column"
        )
    if isinstance(x, Encodable):
        return "the images have no labels; put those of each class in a folder of their own"
    return (
        "the samples have no labels, which only an auto-encoder can do without; "
        f"{option('label')} names their array or .npy file"
    )
