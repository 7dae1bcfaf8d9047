"""What a codec learns from training data, which samples are held out of that, and how they are found again."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from timlet.codec.anomalies import anomalies_in
from timlet.codec.codec import Batch, Codec, HeadSettings
from timlet.codec.dataset import SPLITS, Dataset, Split
from timlet.codec.encoder import Encoder
from timlet.codec.encoding import Encoding, Scaling
from timlet.codec.routing import say_columns
from timlet.codec.splits.finding import Finder
from timlet.codec.splits.holding_out import part, say_what_is_shared, sides_in_training
from timlet.codec.splits.pool import Sides
from timlet.codec.splits.rules import by_position
from timlet.codec.tables.columns import inputs_among, like_twins
from timlet.codec.tables.table import Table
from timlet.codec.targets import Numbers, are_far_apart
from timlet.codec.targets.classes import Classes
from timlet.codec.targets.masks import Masks
from timlet.errors import TimletError
from timlet.support.arrays import select_rows
from timlet.support.messages import counted, option, say
from timlet.support.names import positions_in, some_of

_FEWEST_STEPS = 32  # of float32, between a target's least and greatest value
_ROUNDING = 1e-12  # what differs by no greater share is one value


@dataclass(frozen=True)
class Prepared:
    """A data set's splits, encoded and checked, and the codec with all that it left open filled in.

    `source` has the first input's samples as the data's train split has them, and `sides` says where each went.
    """

    train: Batch
    validation: Batch | None
    test: Batch | None
    codec: Codec
    source: Any
    sides: Sides


def prepare(
    codec: Codec,
    data: Dataset,
    needs_validation: bool = False,
    inherited: Mapping[str, HeadSettings] | None = None,
    twins: Mapping[str, str] | None = None,
) -> Prepared:
    """Learn from a data set. `inherited` has the settings that came with the loaded weights of some heads.

    `twins` names, for some inputs, an earlier one whose scaling they take.
    """
    if not data.train:
        hint = "; to train on its test images, name that file" if data.test and data.source else ""
        raise TimletError(f"{data.source or 'the data'}: there are no training samples{hint}")
    inherited = inherited or {}
    if not codec.is_plain and not codec.known.learned and isinstance(data.train.x, Table):
        say_columns(codec.known, data.train.x)
    finder = finder_for(codec, data, inherited)
    encoder, source = finder.encoder, finder.encoder.routed("train").first
    has_test = bool(data.test) and encoder.routed("test").is_labelled
    if data.test and not has_test:
        say(f"{data.source or 'the data'}: the test split has no labels, so it is not scored")

    tables = [name for name, x in encoder.routed("train").samples.items() if isinstance(x, Table)]
    labels = [name for name in finder.encoded if name not in codec.inputs]
    sides, record, note = part(finder, has_test, needs_validation)
    if needs_validation and not data.validation and not record.count:
        raise TimletError("early stopping, metrics and the like need validation data, but no samples are held out")
    if (codec.detectors or encoder.options.normal_labels) and not codec.labelled:
        sides, encoder = _without_anomalies(encoder, sides), _with_normal_labels(encoder)
    encoder = _like_twins(_learn_samples(encoder, tables, np.flatnonzero(sides.train)), twins or {})
    _check_twins(encoder.codec, twins or {})
    encoded = {**finder.encoded, **encoder.samples("train", only=tables)}
    train, validation = _divide(Batch({name: encoded[name] for name in (*codec.inputs, *labels)}), sides)
    if note:
        say(note)
    if record.is_by_position and validation:
        record = structs.replace(record, digest=encoder.codec.digest(validation.items()))
    if data.validation:
        validation = encoder.batch("validation")
        say_what_is_shared(finder, Finder(encoder, "validation", validation))
    if test := encoder.batch("test") if has_test else None:
        say_what_is_shared(finder, Finder(encoder, "test", test))
    codec = _learn_scalings(replace(encoder.codec, held_out=record), train, inherited, twins or {})
    return Prepared(train, validation, test, codec, source, sides)


def _with_normal_labels(encoder: Encoder) -> Encoder:
    """The first input keeps them, so that they go with the weights into an int8 checkpoint or an export."""
    name, first = next(iter(encoder.codec.inputs.items()))
    encoding = replace(first.encoding or Encoding(), normal=encoder.options.normal_labels or None)
    first = replace(first, encoding=None if encoding == Encoding() else encoding)
    return encoder.with_codec(inputs={**encoder.codec.inputs, name: first})


def _without_anomalies(encoder: Encoder, sides: Sides) -> Sides:
    """A detector learns its weights and its threshold from normal samples alone."""
    normal = encoder.options.normal_labels
    if encoder.data.validation:
        with encoder.placing("validation", None):
            if np.any(anomalies_in(encoder.routed("validation").whole, normal)):
                raise TimletError(f"a threshold needs normal samples alone; give anomalies with {option('test')}")
    with encoder.placing("train", None):
        if (is_anomaly := anomalies_in(encoder.routed("train").whole, normal)) is None or not is_anomaly.any():
            return sides
        kept = Sides(*(side & ~is_anomaly for side in sides))
        if not kept.train.any() or kept.held.any() != sides.held.any():
            raise TimletError(
                f"too few samples are normal to train and validate on; {option('normal')} names their label"
            )
    say(f"Left out {counted(int(is_anomaly.sum()), 'sample')} whose label is not normal.")
    return kept


def finder_for(codec: Codec, data: Dataset, inherited: Mapping[str, HeadSettings] | None = None) -> Finder:
    """What a split of the training data goes by. All is learned and encoded that doesn't depend on the split."""
    encoder = _learn_labels(Encoder(codec, data), inherited or {})
    labels, routed = encoder.labels("train", checks_names=True), encoder.routed("train")
    others = [name for name in codec.inputs if not isinstance(routed.samples[name], Table)]
    encoder = _learn_samples(encoder, others, np.arange(len(routed.first)))  # they learn only their form
    return Finder(encoder, "train", encoder.samples("train", only=others) | labels)


def _learn_labels(encoder: Encoder, inherited: Mapping[str, HeadSettings]) -> Encoder:
    heads = dict(encoder.codec.heads)
    for name, split in encoder.routed("train").labels.items():
        target = heads[name].target
        masks = split.y.fitted(encoder.codec.input, target) if isinstance(split.y, Masks) else None
        with encoder.placing("train", split.x, name):
            if isinstance(target, Numbers):
                _check_keeps_digits(split.y)
            theirs = inherited[name].applied_to(target) if name in inherited else None
            target = masks.learn(target, theirs) if masks else target.learn(encoder.given_labels(split, target), theirs)
        heads[name] = replace(heads[name], target=target)
        if isinstance(split.x, Table) and split.x.labels and not encoder.codec.is_plain:
            heads[name] = replace(heads[name], columns=split.x.labels)
    return encoder.with_codec(heads=heads)


def _check_keeps_digits(labels: Any) -> None:
    """Refuse targets that float32 would round to a few values. The scores would be of those, and look good."""
    if not isinstance(labels, np.ndarray) or labels.ndim > 2 or labels.dtype.kind not in "if" or labels.itemsize < 8:
        return
    low, high = np.atleast_1d(labels.min(0).astype(float), labels.max(0).astype(float))
    with np.errstate(invalid="ignore", over="ignore"):  # labels that are not finite have a message of their own
        is_lost = (high - low > _ROUNDING * abs(low)) & (high - low < _FEWEST_STEPS * 2.0**-23 * abs(low))
    if is_lost.any():
        first = is_lost.argmax()
        raise TimletError(
            f"the labels run from {low[first]} to {high[first]}, which float32 can hardly tell apart; "
            "take their mean off them, and add it to the predictions"
        )


def _learn_samples(encoder: Encoder, names: list[str], rows: NDArray[np.intp]) -> Encoder:
    samples, inputs = encoder.routed("train").samples, dict(encoder.codec.inputs)
    for name in names:
        inputs[name] = inputs[name].learn(samples[name], rows, encoder.options.channels_first)
    return encoder.with_codec(inputs=inputs)


def _like_twins(encoder: Encoder, twins: Mapping[str, str]) -> Encoder:
    """Inputs that share weights must give one value for one cell, so the later takes the earlier's fill values."""
    inputs = dict(encoder.codec.inputs)
    for name, twin in twins.items():
        ours, theirs = inputs[name].encoding, inputs[twin].encoding
        if ours and theirs and ours.columns and theirs.columns:
            inputs[name] = replace(
                inputs[name], encoding=replace(ours, columns=like_twins(ours.columns, theirs.columns))
            )
    return encoder.with_codec(inputs=inputs)


def _check_twins(codec: Codec, twins: Mapping[str, str]) -> None:
    """One weight can't stand for a category on one side, and for another on the other."""
    for pair in twins.items():
        encodings = (codec.inputs[name].encoding for name in pair)
        ours, theirs = (inputs_among(each.columns or ()) if each else () for each in encodings)
        for own, other in zip(ours, theirs, strict=False):
            mine, others = own.categories or (), other.categories or ()
            if positions_in(others, mine).tolist() != list(range(len(others))):
                raise TimletError(
                    f"the columns {other.name} and {own.name} enter the same weights, so they need the same "
                    f"categories, but have [{some_of(others)}] and [{some_of(mine)}]; give them as columns of 0 and 1"
                )


def _learn_scalings(
    codec: Codec, train: Batch, inherited: Mapping[str, HeadSettings], twins: Mapping[str, str]
) -> Codec:
    """The targets come first, since an auto-encoder's asks whether the user chose its input's scaling."""
    targets = {}
    for name, head in codec.heads.items():
        is_inherited = name in inherited and inherited[name].target_scaling is not None
        targets[name] = head.target.learn_scaling(name, train, is_inherited).learn_weights(name, train)
    inputs = dict(codec.inputs)
    for name, each in codec.inputs.items():
        if name in twins and each.scaling == "standardize":
            inputs[name] = replace(each, scaling=inputs[twins[name]].scaling)
        elif each.scaling == "standardize" and codec.is_flat_signal(name):
            inputs[name] = replace(each, scaling=Scaling.standardizing(train[name], 1))
        else:
            inputs[name] = each.learn_scaling(train[name])
    return replace(codec.with_targets(targets), inputs=inputs)


def check_needs_no_scaling(unsettled: Codec, train: Batch) -> None:
    """Refuse data that needs a scaling which this codec would have learned, had a step not come first."""
    inputs, heads = unsettled.inputs.items(), unsettled.heads.items()
    open_inputs = [each.learn_scaling(train[name]) for name, each in inputs if each.scaling == "standardize"]
    open_targets = [head.target.learn_scaling(name, train) for name, head in heads if head.target.scaling is None]
    for key, learned in ("scaling", open_inputs), ("target_scaling", open_targets):
        if any(isinstance(each.scaling, Scaling) and are_far_apart(Scaling(), each.scaling) for each in learned):
            raise TimletError(
                f"this data is far from unit scale, but the network took a step before it had learned its {key}, "
                f'so it has none. Make a new network for fit, or build this one with a {key} or with {key}="none"'
            )


def _divide(whole: Batch, sides: Sides) -> tuple[Batch, Batch | None]:
    """The samples for training, and those held out."""
    if sides.train.all():
        return whole, None
    train, validation = (
        Batch({name: select_rows(values, np.flatnonzero(side)) for name, values in whole.items()}) for side in sides
    )
    return train, validation


@dataclass(frozen=True)
class Selection:
    """One split, encoded. Its values may stream from a file. `description` says in words which samples these are."""

    split: str
    description: str
    batch: Batch
    is_scored: bool  # whether the network has a cost, and the batch all the labels for it
    source: Split  # that the samples are of, with any labels that no head needs
    rows: NDArray[np.bool_] | slice  # which of its samples they are


def select(
    codec: Codec,
    data: Dataset,
    split: str | None = None,
    *,
    labels: Literal["required", "optional", "unused"] = "optional",
    prefer: Literal["test", "train"] = "test",
) -> Selection:
    """A trained network's samples. With no split named: the first there is of test, validation, train, or the reverse.

    Where the data has what the network was trained on, the side that is held out is its validation split. The split
    "all" is the one that the data would report, with no regard to that.
    """
    encoder = Encoder(codec, data)
    samples_of = cache(lambda name: encoder.samples(name, may_be_single=data.splits[name].y is None))
    is_whole, split = split == "all", None if split == "all" else split
    wanted = [split] if split else list(SPLITS if prefer == "train" else SPLITS[::-1])
    if labels == "required":
        codec.check_is_scored()
        unlabelled = [name for name in data.splits if not encoder.routed(name).is_labelled]
        if not split and len(unlabelled) < len(data.splits):
            wanted = [name for name in wanted if name not in unlabelled]
    is_scored = bool(codec.scored) and labels != "unused"
    sides_of = cache(lambda: _sides_in_training(encoder, samples_of) if data.train and not is_whole else None)
    for name in wanted:
        sides = sides_of() if name != "test" and not data.validation else None
        if sides and sides.held.any():
            batch = samples_of("train")
            if is_scored := is_scored and (labels == "required" or encoder.routed("train").is_labelled):
                batch = Batch(batch | encoder.labels("train", checks_names=True))
            train, validation = _divide(batch, sides)
            whole, source = counted(len(sides.held), "sample"), encoder.routed("train").whole
            if name == "train" or not validation:
                return Selection(
                    name,
                    f"the train split, which is what was not held out of the {whole}",
                    train,
                    is_scored,
                    source,
                    sides.train,
                )
            return Selection(
                name,
                f"the validation split, which training held out of the {whole}",
                validation,
                is_scored,
                source,
                sides.held,
            )
        if not data.splits.get(name):
            continue
        batch, source = samples_of(name), encoder.routed(name).whole
        if is_scored := is_scored and (labels == "required" or encoder.routed(name).is_labelled):
            batch = Batch(batch | _with_names_in_order(encoder, name).labels(name, checks_names=True))
        if split or len(data.splits) > 1:
            return Selection(name, f"the {name} split", batch, is_scored, source, slice(None))
        seen = ", which the network was trained on" if sides else ""
        return Selection("only", f"all of {data.source or 'the data'}{seen}", batch, is_scored, source, slice(None))
    raise TimletError(f"{data.source or 'the data'}: there are no {f'{split} ' if split else ''}samples")


def _with_names_in_order(encoder: Encoder, name: str) -> Encoder:
    """A network from elsewhere may not name its classes. Other tools number them in alphabetical order."""
    targets = {}
    for head, split in encoder.routed(name).labels.items():
        target, names = encoder.codec.heads[head].target, split.names or ()
        is_unnamed = isinstance(target, Classes) and not target.classes and len(names) == target.count
        if is_unnamed and not (positions_in(target.names, names) >= 0).all():
            with encoder.placing(name, split.x, head):
                encoder.given_labels(split, target)  # refuses an order that is not clear
            say(f"The network doesn't name its classes, so they are taken to be, in order: {some_of(names)}")
            targets[head] = replace(target, classes=names)
    return replace(encoder, codec=encoder.codec.with_targets(targets))


def _sides_in_training(encoder: Encoder, samples_of: Callable[[str], Batch]) -> Sides | None:
    """The sides of the train split as `fit` made them, if the network was trained on this data."""
    if not (record := encoder.codec.held_out):
        return None
    samples, labels = samples_of("train"), Batch()
    with contextlib.suppress(TimletError):  # a caller that needs the labels meets the error again
        labels = encoder.labels("train")
    finder = Finder(encoder, "train", samples | labels)
    if not record.is_by_position:
        return sides_in_training(finder)
    if samples.size != record.samples:
        return None
    sides = by_position(min(record.count, record.samples), record.seed, record.samples, finder.classes)
    validation = _divide(Batch(samples | labels), sides)[1]
    return sides if validation and encoder.codec.digest(validation.items()) == record.digest else None
