"""From the user's own labels, be they names, any numbers or one-hot, to the cost layer's class numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlet.codec.samples import SampleError, first_unsound, squeezed
from timlet.errors import TimletError
from timlet.layers.base import CostLayer, Shape
from timlet.network.labels import are_class_numbers, check_each, converted, ignored_by
from timlet.network.manifest import NetworkSettings
from timlet.support.arrays import Rows, Samples
from timlet.support.mapped_files import unmapped
from timlet.support.messages import say
from timlet.support.names import names_behind, number_of_name, numbered, positions_in, some_of


class Labels(NamedTuple):
    """Where they were text, `y` holds positions in `names`. `classes` is what the data calls its class numbers."""

    y: Samples
    names: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None


@dataclass(frozen=True)
class LabelCodec:
    cost: CostLayer
    output_shape: Shape
    settings: NetworkSettings

    @property
    def count(self) -> int:
        """How many classes a label chooses among. A lone sigmoid has two, and targets have none."""
        if self.cost.labels == "classes":
            return self.output_shape[-1]
        return 2 if self.cost.labels == "flags" and self.output_shape[-1] == 1 else 0

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.settings.classes or ()))

    @property
    def values(self) -> tuple[str, ...]:
        encoding = self.settings.encoding
        return encoding.label_values or () if encoding and self.classes else ()

    def given(self, y: Any) -> Labels:
        """A split numbers its names in its own way, so those count, unless they can mean nothing to the network."""
        names = names_behind(y) if self.count else None
        if names and (self.classes or (positions_in(self._known, names) >= 0).all()):
            return Labels(np.asarray(y), names)
        y = unmapped(y)
        return Labels(y) if isinstance(y, Rows) else Labels(*numbered(y))

    @property
    def _known(self) -> tuple[str, ...]:
        return self.values or self.classes or tuple(map(str, range(self.count)))

    def encoded(self, labels: Labels) -> Samples:
        """What has to be translated is checked here, and the rest is left to `checked_labels`."""
        y, ours = labels.y, self.classes
        if labels.names:
            return self._by_name(y, labels.names)
        if is_one_hot := self.is_one_hot(y):
            check_each(
                y,
                lambda v: ((v == 0) | (v == 1)) & (v.sum(-1, keepdims=True) == 1),
                "a one-hot label has a 1 and otherwise 0",
            )
            y = converted(y, lambda values: values.argmax(-1).astype(np.int32))
        if self._names_could_match(labels) and set(labels.classes or ()) <= set(ours) and len(set(ours)) == len(ours):
            return self._renumbered(y, positions_in(ours, labels.classes or ()))
        has_values = y.ndim and not is_one_hot and any(number_of_name(value) is not None for value in self.values)
        return self._by_value(y) if has_values else y

    def check_other_classes(self, labels: Labels) -> None:
        """With a name that the network lacks, labels match by number, unless the other names show that to be wrong."""
        ours, theirs = self.classes, labels.classes or ()
        if not self._names_could_match(labels) or not (unknown := [name for name in theirs if name not in ours]):
            return
        if any(name in ours and ours[number : number + 1] != (name,) for number, name in enumerate(theirs)):
            raise TimletError(f"the network has no class called {unknown[0]!r}, and numbers the others differently")
        say(f"The network has no class called {unknown[0]!r}, so labels match its outputs by number and not by name.")

    def _names_could_match(self, labels: Labels) -> bool:
        both_name_numbers = bool(self.classes and labels.classes) and not labels.names
        return self.cost.labels == "classes" and both_name_numbers and self.values in ((), self.classes)

    def is_one_hot(self, y: Samples) -> bool:
        shape = y.shape[1:]
        return (
            self.cost.labels == "classes"
            and shape[-1:] == self.output_shape[-1:]
            and squeezed(shape) == squeezed(self.output_shape)
        )

    def _by_name(self, y: Samples, names: Sequence[str]) -> Samples:
        example = f"the labels must be numbers, but they are text, such as {names[int(y.flat[0])]!r}"
        if not self.count:
            raise TimletError(f"{example}; for classes, end the network with softmax_cost")
        numbers = positions_in(known := self._known, names)
        if self.cost.labels == "classes":
            numbers = np.where(numbers < 0, positions_in(self.classes, names), numbers)
        if found := first_unsound(y, lambda positions: numbers[positions] >= 0):
            if not self.classes:
                raise TimletError(f"{example}, and the network's classes have no names")
            raise SampleError(found[0], f"has the label {names[found[2]]!r}, but the classes are {some_of(known)}")
        return converted(y, numbers.__getitem__)

    def _by_value(self, y: Samples) -> Samples:
        ignored = ignored_by(self.cost)
        numbers = {value: n for n, name in enumerate(self.values) if (value := number_of_name(name)) is not None}
        numbers |= {} if ignored is None else {ignored: ignored}
        values = np.array(sorted(numbers), y.dtype if y.dtype.kind == "f" else np.float64)
        table = np.array([numbers[value] for value in sorted(numbers)], np.int32)
        check_each(y, lambda chunk: np.isin(chunk, values), f"the classes are {some_of(self.values)}")
        return converted(y, lambda chunk: table.take(np.searchsorted(values, chunk), mode="clip"))

    def _renumbered(self, y: Samples, numbers: NDArray[np.int32]) -> Samples:
        """Where the data has the network's classes in another order. A number that has no name stays."""

        def renumbered(chunk: NDArray[Any]) -> NDArray[Any]:
            is_named = are_class_numbers(chunk, len(numbers), None) & (chunk != ignored_by(self.cost))
            return np.where(is_named, numbers[np.where(is_named, chunk, 0).astype(np.intp)], chunk)

        return y if np.array_equal(numbers, np.arange(len(numbers))) else converted(y, renumbered)
