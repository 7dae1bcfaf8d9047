"""What a codec learns from training data, which samples are held out of that, and how they are found again."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from timlet.codec.classes import Classes
from timlet.codec.codec import Batch, Codec, HeadSettings
from timlet.codec.columns import inputs_among, like_twins
from timlet.codec.dataset import SPLITS, Dataset
from timlet.codec.encoder import Encoder
from timlet.codec.encoding import HeldOut
from timlet.codec.routing import say_columns
from timlet.codec.table import Table
from timlet.errors import TimletError
from timlet.support import randomness
from timlet.support.arrays import select_rows
from timlet.support.messages import counted, say
from timlet.support.names import positions_in, some_of

DEFAULT_SHARE = 0.2
MOST_BY_DEFAULT = 10_000


@dataclass(frozen=True)
class Prepared:
    """A data set's splits, encoded and checked, and the codec with all that it left open filled in.

    `source` has the first input's samples as the data's train split has them, and `held` marks those not in `train`.
    """

    train: Batch
    validation: Batch | None
    test: Batch | None
    codec: Codec
    source: Any
    held: NDArray[np.bool_]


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
    encoder = _learn_labels(Encoder(codec, data), inherited)
    labels, source = encoder.labels("train", checks_names=True), encoder.routed("train").first
    has_test = bool(data.test) and encoder.routed("test").is_labelled
    if data.test and not has_test:
        say(f"{data.source or 'the data'}: the test split has no labels, so it is not scored")

    count, seed = _count_to_hold(encoder, len(source), has_test, needs_validation), encoder.options.split_seed or 0
    held = _held_rows(encoder.codec, labels, len(source), count, seed)
    if needs_validation and not data.validation and not held.any():
        raise TimletError("early stopping and the plateau rule need validation data, but no samples are held out")
    encoder = _like_twins(_learn_samples(encoder, np.flatnonzero(~held)), twins or {})
    _check_twins(encoder.codec, twins or {})
    train, validation = _divide(Batch(encoder.samples("train") | labels), held)
    record = HeldOut(len(source), count, seed, encoder.codec.digest(validation.items())) if validation else None
    if data.validation:
        validation = encoder.batch("validation")
    test = encoder.batch("test") if has_test else None
    codec = _learn_scalings(replace(encoder.codec, held_out=record), train, inherited, twins or {})
    return Prepared(train, validation, test, codec, source, held)


def _learn_labels(encoder: Encoder, inherited: Mapping[str, HeadSettings]) -> Encoder:
    heads = dict(encoder.codec.heads)
    for name, split in encoder.routed("train").labels.items():
        target = heads[name].target
        with encoder.placing("train", split.x, name):
            theirs = inherited[name].applied_to(target) if name in inherited else None
            heads[name] = replace(heads[name], target=target.learn(encoder.given_labels(split, target), theirs))
        if isinstance(split.x, Table) and split.x.labels and not encoder.codec.is_plain:
            heads[name] = replace(heads[name], columns=split.x.labels)
    return encoder.with_codec(heads=heads)


def _learn_samples(encoder: Encoder, rows: NDArray[np.intp]) -> Encoder:
    samples, channels_first = encoder.routed("train").samples, encoder.options.channels_first
    inputs = {name: each.learn(samples[name], rows, channels_first) for name, each in encoder.codec.inputs.items()}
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
        targets[name] = head.target.learn_scaling(name, train, is_inherited)
    inputs = dict(codec.inputs)
    for name, each in codec.inputs.items():
        if name in twins and each.scaling == "standardize":
            inputs[name] = replace(each, scaling=inputs[twins[name]].scaling)
        else:
            inputs[name] = each.learn_scaling(train[name])
    return replace(codec.with_targets(targets), inputs=inputs)


def _count_to_hold(encoder: Encoder, samples: int, has_test: bool, needs_validation: bool) -> int:
    data, share = encoder.data, encoder.options.hold_out
    if data.validation:
        if share:
            say(f"{data.source or 'the data'}: it has a validation split, so no samples are held out")
        return 0
    before = encoder.codec.held_out  # samples that a run has held out stay so, also once no rule needs them
    was_divided = before is not None and before.samples == samples
    if share is None and not needs_validation and not (data.may_hold_out and (was_divided or not has_test)):
        return 0
    count = min(round(samples * DEFAULT_SHARE), MOST_BY_DEFAULT) if share is None else round(samples * share)
    return min(max(count, 1 if share else 0), samples - 1)


def _held_rows(codec: Codec, labels: Batch, samples: int, count: int, seed: int) -> NDArray[np.bool_]:
    if not count:
        return np.zeros(samples, bool)
    strata = (codec.heads[name].target.strata(y) for name, y in labels.items())
    return held_out(samples, count, seed, next((each for each in strata if each is not None), None))


def held_out(samples: int, count: int, seed: int, classes: NDArray[Any] | None) -> NDArray[np.bool_]:
    """Which samples are held out: `count` of them, with each class in its proportion.

    A class keeps at least one sample for training, even if fewer are then held out.
    """
    order = randomness.permutation(samples, seed, "held-out samples", 0)
    if classes is not None:
        order = order[np.argsort(classes[order], kind="stable")]
    chosen = order[(2 * np.arange(count) + 1) * samples // (2 * max(count, 1))]  # evenly along the classes
    held = np.zeros(samples, bool)
    held[chosen] = True
    if classes is not None:
        present, first = np.unique(classes[chosen], return_index=True)
        held[chosen[first[~np.isin(present, classes[~held])]]] = False
    return held


def _divide(whole: Batch, held: NDArray[np.bool_]) -> tuple[Batch, Batch | None]:
    """The samples for training, and those held out."""
    if not held.any():
        return whole, None
    train, validation = (
        Batch({name: select_rows(values, rows) for name, values in whole.items()})
        for rows in (np.flatnonzero(~held), np.flatnonzero(held))
    )
    return train, validation


@dataclass(frozen=True)
class Selection:
    """One split, encoded. Its values may stream from a file. `description` says in words which samples these are."""

    split: str
    description: str
    batch: Batch
    is_scored: bool  # whether the network has a cost, and the batch all the labels for it


def select(
    codec: Codec,
    data: Dataset,
    split: str | None = None,
    *,
    labels: Literal["required", "optional", "unused"] = "optional",
    prefer: Literal["test", "train"] = "test",
) -> Selection:
    """A trained network's samples. With no split named: the first there is of test, validation, train, or the reverse.

    Where the data is what the network was trained on, the samples that were held out are its validation split.
    """
    encoder = Encoder(codec, data)
    samples_of = cache(lambda name: encoder.samples(name, may_be_single=data.splits[name].y is None))
    wanted = [split] if split else list(SPLITS if prefer == "train" else SPLITS[::-1])
    if labels == "required":
        codec.check_is_scored()
        unlabelled = [name for name in data.splits if not encoder.routed(name).is_labelled]
        if not split and len(unlabelled) < len(data.splits):
            wanted = [name for name in wanted if name not in unlabelled]
    is_scored = bool(codec.scored) and labels != "unused"
    for name in wanted:
        if name != "test" and not data.validation and (found := _as_in_training(encoder, name, samples_of)):
            samples = Batch({key: found.batch[key] for key in codec.inputs})
            return found if is_scored else replace(found, batch=samples, is_scored=False)
        if not data.splits.get(name):
            continue
        batch = samples_of(name)
        if is_scored := is_scored and (labels == "required" or encoder.routed(name).is_labelled):
            batch = Batch(batch | _with_names_in_order(encoder, name).labels(name, checks_names=True))
        if split or len(data.splits) > 1:
            return Selection(name, f"the {name} split", batch, is_scored)
        return Selection("only", f"all of {data.source or 'the data'}", batch, is_scored)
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


def _as_in_training(encoder: Encoder, name: str, samples_of: Any) -> Selection | None:
    """The train or the validation split as `fit` divided them, if this is the very data that it divided."""
    record = encoder.codec.held_out
    if not record or not encoder.data.train:
        return None
    with contextlib.suppress(TimletError):  # then it is other data, and a caller that needs it meets the error again
        if len(encoder.routed("train").first) != record.samples:
            return None
        labels, count = encoder.labels("train"), int(np.clip(record.count, 0, record.samples))
        held = _held_rows(encoder.codec, labels, record.samples, count, record.seed)
        train, validation = _divide(Batch(samples_of("train") | labels), held)
        if validation and encoder.codec.digest(validation.items()) == record.digest:
            whole = counted(record.samples, "sample")
            if name == "train":
                return Selection(name, f"the train split, which is what was not held out of the {whole}", train, True)
            return Selection(name, f"the validation split, which training held out of the {whole}", validation, True)
    return None
