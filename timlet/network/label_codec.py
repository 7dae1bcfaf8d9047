"""From the user's own labels, be they names, any numbers or one-hot, to the cost layer's class numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from timlet.arrays import chunks
from timlet.encoding import Encoding
from timlet.errors import TimletError
from timlet.layers.base import CostLayer, Shape
from timlet.messages import counted, say
from timlet.names import name_of_number, number_of_name, numbered, positions_in, some_of
from timlet.network.labels import are_class_numbers, check_each, converted, ignored_by
from timlet.network.manifest import NetworkSettings
from timlet.network.samples import SampleError, first_unsound, squeezed
from timlet.rows import Rows, Samples


class Labels(NamedTuple):
    """Where they were text, `y` holds positions in `names`. `classes` is what the data calls its class numbers."""

    y: Samples
    names: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None

    @classmethod
    def of(cls, y: Any) -> Self:
        return cls(y) if isinstance(y, Rows) else cls(*numbered(y))


@dataclass(frozen=True)
class LabelCodec:
    cost: CostLayer
    output_shape: Shape
    settings: NetworkSettings

    @property
    def _count(self) -> int:
        """How many classes a label chooses among. A lone sigmoid has two, and targets have none."""
        if self.cost.labels == "classes":
            return self.output_shape[-1]
        return 2 if self.cost.labels == "flags" and self.output_shape[-1] == 1 else 0

    @property
    def _classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.settings.classes or ()))

    @property
    def _values(self) -> tuple[str, ...]:
        encoding = self.settings.encoding
        return encoding.label_values or () if encoding and self._classes else ()

    def learned(self, labels: Labels) -> NetworkSettings:
        """The settings, with the class names and label values that they leave open taken from training labels."""
        outputs, classes, values = self.output_shape[-1], self._classes, self._values
        if self._count and not values:
            values = self._names_in(labels) if labels.names else self._values_in(labels.y)
        if not classes and labels.classes and not labels.names:
            classes = (*labels.classes, *map(str, range(len(labels.classes), self._count or outputs)))
            classes = classes[: self._count or outputs][-outputs:]
        classes = classes or values[-outputs:]
        is_implied = values == classes and all(number_of_name(value) is None for value in values)
        encoding = replace(self.settings.encoding or Encoding(), label_values=None if is_implied else values or None)
        return replace(self.settings, classes=classes or None, encoding=encoding)

    def encoded(self, labels: Labels) -> Samples:
        """What has to be translated is checked here, and the rest is left to `checked_labels`."""
        y, ours = labels.y, self._classes
        if labels.names:
            return self._by_name(y, labels.names)
        if is_one_hot := self._is_one_hot(y):
            check_each(
                y,
                lambda v: ((v == 0) | (v == 1)) & (v.sum(-1, keepdims=True) == 1),
                "a one-hot label has a 1 and otherwise 0",
            )
            y = converted(y, lambda values: values.argmax(-1).astype(np.int32))
        if self._names_could_match(labels) and set(labels.classes or ()) <= set(ours) and len(set(ours)) == len(ours):
            return self._renumbered(y, positions_in(ours, labels.classes or ()))
        has_values = y.ndim and not is_one_hot and any(number_of_name(value) is not None for value in self._values)
        return self._by_value(y) if has_values else y

    def note_other_classes(self, labels: Labels) -> None:
        unknown = [name for name in labels.classes or () if name not in self._classes]
        if unknown and self._names_could_match(labels):
            say(
                f"The network has no class called {unknown[0]!r}, "
                "so labels match its outputs by number and not by name."
            )

    def _names_could_match(self, labels: Labels) -> bool:
        both_name_numbers = bool(self._classes and labels.classes) and not labels.names
        return self.cost.labels == "classes" and both_name_numbers and self._values in ((), self._classes)

    def _names_in(self, labels: Labels) -> tuple[str, ...]:
        if self._classes and self.cost.labels == "classes":
            return self._classes
        found = tuple((labels.names or ())[position] for position in np.unique(labels.y).tolist())
        if len(found) > self._count or len(found) < 2:
            takes = (
                "a lone sigmoid_cost output takes 2"
                if self.cost.labels == "flags"
                else f"the network has {self._count} outputs"
            )
            raise TimletError(f"the labels name {len(found):,} different classes ({some_of(found)}), but {takes}")
        if len(found) < self._count:
            say(
                f"The data has {len(found)} classes, which leaves {counted(self._count - len(found), 'output')} unused."
            )
        if self._classes == found[:1]:  # the lone output is named after the class that it says yes to
            return found[::-1]
        return (*found, *(f"unused {number}" for number in range(len(found), self._count)))

    def _values_in(self, y: Samples) -> tuple[str, ...]:
        """Nothing if they are class numbers already, or if they are not as many as the classes."""
        if self._is_one_hot(y):
            return ()
        found, ignored = np.empty(0, y.dtype), ignored_by(self.cost)
        for _, chunk in chunks(y):
            if len(found := np.union1d(found, chunk[chunk != ignored])) > self._count:
                return ()
        as_they_are = (
            are_class_numbers(found, self._count, None)
            if self.cost.labels == "classes"
            else (found >= 0) & (found <= 1)
        )
        if as_they_are.all() or not np.isfinite(found).all():
            return ()
        if ignored is not None and 0 <= ignored < self._count:
            raise TimletError(f"the labels are not 0 to {self._count - 1}, so ignore_label must not be in that range")
        values = tuple(map(name_of_number, found))
        if self._classes and (positions_in(self._classes, values) >= 0).all():
            return self._classes
        return values if len(values) == self._count else ()

    def _is_one_hot(self, y: Samples) -> bool:
        shape = y.shape[1:]
        return (
            self.cost.labels == "classes"
            and shape[-1:] == self.output_shape[-1:]
            and squeezed(shape) == squeezed(self.output_shape)
        )

    def _by_name(self, y: Samples, names: Sequence[str]) -> Samples:
        example = f"the labels must be numbers, but they are text, such as {names[int(y.flat[0])]!r}"
        if not self._count:
            raise TimletError(f"{example}; for classes, end the network with softmax_cost")
        known = self._values or self._classes or tuple(map(str, range(self._count)))
        numbers = positions_in(known, names)
        if self.cost.labels == "classes":
            numbers = np.where(numbers < 0, positions_in(self._classes, names), numbers)
        if found := first_unsound(y, lambda positions: numbers[positions] >= 0):
            if not self._classes:
                raise TimletError(f"{example}, and the network's classes have no names")
            raise SampleError(found[0], f"has the label {names[found[2]]!r}, but the classes are {some_of(known)}")
        return converted(y, numbers.__getitem__)

    def _by_value(self, y: Samples) -> Samples:
        ignored = ignored_by(self.cost)
        numbers = {value: n for n, name in enumerate(self._values) if (value := number_of_name(name)) is not None}
        numbers |= {} if ignored is None else {ignored: ignored}
        values = np.array(sorted(numbers), y.dtype if y.dtype.kind == "f" else np.float64)
        table = np.array([numbers[value] for value in sorted(numbers)], np.int32)
        check_each(y, lambda chunk: np.isin(chunk, values), f"the classes are {some_of(self._values)}")
        return converted(y, lambda chunk: table[np.searchsorted(values, chunk)])

    def _renumbered(self, y: Samples, numbers: NDArray[np.int32]) -> Samples:
        """Where the data has the network's classes in another order. A number that has no name stays."""

        def renumbered(chunk: NDArray[Any]) -> NDArray[Any]:
            is_named = are_class_numbers(chunk, len(numbers), None) & (chunk != ignored_by(self.cost))
            return np.where(is_named, numbers[np.where(is_named, chunk, 0).astype(np.intp)], chunk)

        return y if np.array_equal(numbers, np.arange(len(numbers))) else converted(y, renumbered)
