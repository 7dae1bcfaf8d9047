"""Learn the class names, and the label that stands for each class, from the training labels."""

from dataclasses import replace

import numpy as np

from timlet.codec.encoding import Encoding
from timlet.errors import TimletError
from timlet.network.label_codec import LabelCodec, Labels
from timlet.network.labels import are_class_numbers, ignored_by
from timlet.network.manifest import NetworkSettings
from timlet.support.arrays import Samples, chunks
from timlet.support.messages import counted, say
from timlet.support.names import name_of_number, number_of_name, positions_in, some_of

_OTHER_HEAD = (
    ". To fit the data, set units = {} in the recipe's last dense layer; for a checkpoint, train a copy of its "
    "level1.toml with --start-from"
)


def with_classes(codec: LabelCodec, labels: Labels, head: NetworkSettings | None = None) -> NetworkSettings:
    """The settings, with the class names and label values that they leave open taken from training labels.

    A last layer that was loaded keeps the classes of its `head`, in their order, if the labels are among them.
    """
    if head and codec.count and not codec.classes and len(head.classes or ()) == codec.output_shape[-1]:
        theirs = replace(codec, settings=head)
        if _are_known(theirs, labels):
            encoding = replace(codec.settings.encoding or Encoding(), label_values=theirs.values or None)
            return replace(codec.settings, classes=theirs.classes, encoding=encoding)
        if labels.names or labels.classes or theirs.values:
            say(f"The last layer was trained for other classes ({some_of(theirs.values or theirs.classes)}).")
    outputs, classes, values = codec.output_shape[-1], codec.classes, codec.values
    if codec.count and not values:
        values = _names_in(codec, labels) if labels.names else _values_in(codec, labels.y)
    if not classes and labels.classes and not labels.names:
        classes = (*labels.classes, *map(str, range(len(labels.classes), codec.count or outputs)))
        classes = classes[: codec.count or outputs][-outputs:]
    classes = classes or values[-outputs:]
    is_implied = values == classes and all(number_of_name(value) is None for value in values)
    encoding = replace(codec.settings.encoding or Encoding(), label_values=None if is_implied else values or None)
    return replace(codec.settings, classes=classes or None, encoding=encoding)


def check_order_is_clear(folders: tuple[str, ...], count: int) -> None:
    """Refuse numbered folders if a model from elsewhere, with `count` unnamed classes, may number them otherwise."""
    places = {name: place for place, name in enumerate(sorted(map(str, range(count))))}
    is_some_of_them = all(name in places for name in folders) and any(places[name] != int(name) for name in folders)
    if count and (is_some_of_them or list(folders) != sorted(folders)):
        raise TimletError(
            "the imported model doesn't name its classes, and these numbered folders could stand for them in two "
            "orders: Keras and PyTorch sort folders as text, with 10 before 2. Import it again with --classes, "
            "and list the folders in the order that it was trained with"
        )


def _are_known(codec: LabelCodec, labels: Labels) -> bool:
    """Plain numbers say nothing about their classes, unless the network's own labels were such values."""
    if labels.classes and not labels.names:
        return set(labels.classes) <= set(codec.classes) and codec.values in ((), codec.classes)
    if not labels.names and not any(number_of_name(value) is not None for value in codec.values):
        return False
    try:
        codec.encoded(labels)
    except TimletError:
        return False
    return True


def _names_in(codec: LabelCodec, labels: Labels) -> tuple[str, ...]:
    if codec.classes and codec.cost.labels == "classes":
        return codec.classes
    found = tuple((labels.names or ())[position] for position in np.unique(labels.y).tolist())
    is_lone = codec.cost.labels == "flags"
    remedy = "" if is_lone or len(found) < 2 else _OTHER_HEAD.format(len(found))
    if len(found) > codec.count or len(found) < 2:
        takes = "a lone sigmoid_cost output takes 2" if is_lone else f"the network has {codec.count} outputs"
        raise TimletError(f"the labels name {len(found):,} different classes ({some_of(found)}), but {takes}{remedy}")
    if len(found) < codec.count:
        unused = counted(codec.count - len(found), "output")
        say(f"The data has {len(found)} classes ({some_of(found)}), which leaves {unused} unused{remedy}.")
    if codec.classes == found[:1]:  # the lone output is named after the class that it says yes to
        return found[::-1]
    return (*found, *(f"unused {number}" for number in range(len(found), codec.count)))


def _values_in(codec: LabelCodec, y: Samples) -> tuple[str, ...]:
    """Nothing if they are class numbers already, or if they are not as many as the classes."""
    if codec.is_one_hot(y):
        return ()
    found, ignored = np.empty(0, y.dtype), ignored_by(codec.cost)
    for _, chunk in chunks(y):
        if len(found := np.union1d(found, chunk[chunk != ignored])) > codec.count:
            return ()
    as_they_are = (
        are_class_numbers(found, codec.count, None) if codec.cost.labels == "classes" else (found >= 0) & (found <= 1)
    )
    if as_they_are.all() or not np.isfinite(found).all():
        return ()
    if ignored is not None and 0 <= ignored < codec.count:
        raise TimletError(f"the labels are not 0 to {codec.count - 1}, so ignore_label must not be in that range")
    values = tuple(map(name_of_number, found))
    if codec.classes and (positions_in(codec.classes, values) >= 0).all():
        return codec.classes
    return values if len(values) == codec.count else ()
