"""Targets that choose one class. The user's labels may be names, any numbers, or one-hot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.samples import SampleError, Shape, first_unsound, squeezed
from timlet.codec.targets.base import Labels, MultiLabel, Target, check_each, fill_names, text_is_refused
from timlet.codec.targets.metrics import ThresholdRule
from timlet.codec.targets.scores import ClassTally, MultiLabelTally, Tally
from timlet.errors import TimletError
from timlet.support.arrays import Samples, chunks, distinct, map_rows
from timlet.support.messages import counted, either, option, say, shape_text
from timlet.support.names import name_of_number, names_behind, number_of_name, positions_in, some_of

_VALUES_IN_MEMORY = 1 << 24
_OTHER_HEAD = (
    ". To fit the data, set units = {} in the recipe's last dense layer; for a checkpoint, train a copy of its "
    "level1.toml with {}"
)


@dataclass(frozen=True)
class Choice(Target):
    """A choice among `count` classes, which the cost layer knows by their numbers."""

    has_accuracy = True

    @property
    def count(self) -> int:
        return self.shape[-1]

    @property
    def _known(self) -> tuple[str, ...]:
        """What a label of each class may be."""
        return self.values or self.classes or tuple(map(str, range(self.count)))

    def learn(self, labels: Labels, inherited: Self | None = None) -> Self:
        """Loaded weights keep their classes, in their order, if the labels are among them."""
        outputs = self.shape[-1]
        if inherited and not self.classes and len(inherited.classes) == outputs:
            if inherited._knows(labels):
                return replace(self, classes=inherited.classes, values=inherited.values)
            if labels.names or labels.classes or inherited.values:
                say(f"The last layer was trained for other classes ({some_of(inherited.values or inherited.classes)}).")
        values = self.values or (self._names_in(labels) if labels.names else self._values_in(labels.y))
        classes = self.classes
        if not classes and labels.classes and not labels.names:
            classes = fill_names(labels.classes, self.count)
        classes = (classes or values)[-outputs:]
        is_implied = values == classes and all(number_of_name(value) is None for value in values)
        return replace(self, classes=classes, values=() if is_implied else values)

    def _knows(self, labels: Labels) -> bool:
        """Whether the labels are of these classes. Plain numbers don't tell, unless its own labels were such values."""
        if labels.classes and not labels.names:
            return set(labels.classes) <= set(self.classes) and self.values in ((), self.classes)
        if not labels.names and not self._has_numeric_values:
            return False
        try:
            self._translate(labels)
        except TimletError:
            return False
        return True

    @property
    def _has_numeric_values(self) -> bool:
        return any(number_of_name(value) is not None for value in self.values)

    def _names_in(self, labels: Labels) -> tuple[str, ...]:
        """The names that text labels use, one for each class number."""
        raise NotImplementedError

    def _values_in(self, y: Samples) -> tuple[str, ...]:
        """The numbers that the labels use. Nothing if they need no translation, or are not as many as the classes."""
        found, ignored = np.empty(0, y.dtype), self.ignored
        for _, chunk in chunks(y):
            found = np.union1d(found, chunk[chunk != ignored])
            if len(found) > self.count:
                return ()
        if self._need_no_translation(found) or not np.isfinite(found).all():
            return ()
        if ignored is not None and 0 <= ignored < self.count:
            raise TimletError(f"the labels are not 0 to {self.count - 1}, so ignore_label must not be in that range")
        values = tuple(map(name_of_number, found))
        if self.classes and (positions_in(self.classes, values) >= 0).all():
            return self.classes
        return values if len(values) == self.count else ()

    def _need_no_translation(self, values: NDArray[Any]) -> bool:
        return bool(((values >= 0) & (values <= 1)).all())

    def as_labels(self, y: Any) -> Labels:
        """A split numbers its names in its own way, so those count, unless they can mean nothing to the network."""
        names = names_behind(y)
        if names and (self.classes or (positions_in(self._known, names) >= 0).all()):
            return Labels(np.asarray(y), names)
        return super().as_labels(y)

    def _translate(self, labels: Labels) -> Samples:
        if labels.names:
            return self._by_name(labels, self._numbers_of(labels.names))
        return self._by_value(labels.y) if labels.y.ndim and self._has_numeric_values else labels.y

    def _numbers_of(self, names: tuple[str, ...]) -> NDArray[np.int32]:
        return positions_in(self._known, names)

    def _by_name(self, labels: Labels, numbers: NDArray[np.int32]) -> Samples:
        if found := first_unsound(labels.y, lambda positions: numbers[positions] >= 0):
            if not self.classes:
                raise TimletError(f"{text_is_refused(labels)}, and the network's classes have no names")
            name = (labels.names or ())[found[2]]
            raise SampleError(found[0], f"has the label {name!r}, but the classes are {some_of(self._known)}")
        return _converted(labels.y, numbers.__getitem__)

    def _by_value(self, y: Samples) -> Samples:
        numbers = {value: n for n, name in enumerate(self.values) if (value := number_of_name(name)) is not None}
        if self.ignored is not None:
            numbers[self.ignored] = self.ignored
        values = np.array(sorted(numbers), y.dtype if y.dtype.kind == "f" else np.float64)
        table = np.array([numbers[value] for value in sorted(numbers)], np.int32)
        check_each(y, lambda chunk: np.isin(chunk, values), f"the classes are {some_of(self.values)}")
        return _converted(y, lambda chunk: table.take(np.searchsorted(values, chunk), mode="clip"))


@dataclass(frozen=True)
class YesOrNo(Choice, MultiLabel):
    """A lone sigmoid output. It is named after the class that it says yes to.

    It says yes above its `threshold`, or else above a half. With a `threshold_rule`, each validation chooses that anew.
    """

    threshold: float | None = None
    threshold_rule: ThresholdRule | None = None

    @property
    def count(self) -> int:
        return 2

    @property
    def no_and_yes(self) -> tuple[str, ...]:
        if len(self.values) == 2:
            return self.values
        return (f"not {self.classes[0]}", self.classes[0]) if self.classes else ("0", "1")

    def learn(self, labels: Labels, inherited: Self | None = None) -> Self:
        """Of two labels, the later in order means yes, unless `classes` names the other."""
        learned = super().learn(labels, inherited)
        if self.values or len(learned.values) != 2:
            return learned
        no, yes = learned.values
        if not self.classes:
            choice = either(python=f"classes=[{no!r}] on the Network", shell=f'classes = ["{no}"] in [network]')
            say(f"The output is the probability of {yes!r}, and not of {no!r}; {choice} turns that round.")
        return replace(learned, values=(yes, no)) if self.classes == (no,) else learned

    def _names_in(self, labels: Labels) -> tuple[str, ...]:
        found = _names_used(labels)
        if len(found) != 2:
            raise _miscounted(found, "a lone sigmoid_cost output takes 2")
        return found

    @property
    def _spellings(self) -> list[list[str]]:
        return [list(self.no_and_yes), ["0", "1"]]

    def _arranged(self, weights: list[Any]) -> NDArray[np.float64]:
        return np.array(weights)[:, None]

    def tally(self) -> Tally:
        return MultiLabelTally(self.no_and_yes[1:], self.threshold)

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        says_yes = outputs[..., 0] > (0.5 if self.threshold is None else self.threshold)
        return np.array(self.no_and_yes, object)[says_yes.astype(int)]


@dataclass(frozen=True)
class Classes(Choice):
    """A class number for each sample or pixel, and an output for each class."""

    ignore_label: int | None = None

    label_dtype = np.int32
    kind = "classes"

    @property
    def label_shape(self) -> Shape:
        return self.shape[:-1]

    @property
    def ignored(self) -> int | None:
        return self.ignore_label

    def _names_in(self, labels: Labels) -> tuple[str, ...]:
        if self.classes:
            return self.classes
        found = _names_used(labels)
        remedy = _OTHER_HEAD.format(len(found), option("start_from")) if len(found) >= 2 else ""
        if not 2 <= len(found) <= self.count:
            raise _miscounted(found, f"the network has {self.count} outputs{remedy}")
        if len(found) < self.count:
            unused = counted(self.count - len(found), "output")
            say(f"The data has {len(found)} classes ({some_of(found)}), which leaves {unused} unused{remedy}.")
        return (*found, *(f"unused {number}" for number in range(len(found), self.count)))

    def _values_in(self, y: Samples) -> tuple[str, ...]:
        return () if self._is_one_hot(y) else super()._values_in(y)

    def _need_no_translation(self, values: NDArray[Any]) -> bool:
        return bool(_are_class_numbers(values, self.count).all())

    def _numbers_of(self, names: tuple[str, ...]) -> NDArray[np.int32]:
        numbers = super()._numbers_of(names)
        return np.where(numbers < 0, positions_in(self.classes, names), numbers)

    def encode(self, labels: Labels, samples: int) -> Samples:
        y = labels.y
        is_plain = (
            type(y) is np.ndarray and y.dtype.kind in "iu" and not (labels.names or labels.classes or self.values)
        )
        if is_plain and y.shape == (samples, *self.shape[:-1]) and 0 < y.size <= _VALUES_IN_MEMORY:
            copy = y.astype(np.uint64)  # in which a negative label is huge, so that one test serves a small step
            if copy.max() < self.shape[-1]:
                return copy.astype(np.int32)
        return super().encode(labels, samples)

    def _is_one_hot(self, y: Samples) -> bool:
        shape = y.shape[1:]
        return shape[-1:] == self.shape[-1:] and squeezed(shape) == squeezed(self.shape)

    def _translate(self, labels: Labels) -> Samples:
        y, ours, theirs = labels.y, self.classes, labels.classes or ()
        is_one_hot = not labels.names and self._is_one_hot(y)
        if is_one_hot:
            check_each(y, _is_one_of_many, "a one-hot label has a 1 and otherwise 0; probabilities need soft_labels")
            y = _converted(y, lambda values: values.argmax(-1).astype(np.int32))
        if self._both_name_numbers(labels) and set(theirs) <= set(ours) and len(set(ours)) == len(ours):
            return self._renumbered(y, positions_in(ours, theirs))
        return y if is_one_hot else super()._translate(labels)

    def _both_name_numbers(self, labels: Labels) -> bool:
        """Whether the network and the data each have names for their class numbers."""
        return bool(self.classes and labels.classes) and not labels.names and self.values in ((), self.classes)

    def _renumbered(self, y: Samples, numbers: NDArray[np.int32]) -> Samples:
        """Where the data has the network's classes in another order. A number that has no name stays."""

        def renumber(chunk: NDArray[Any]) -> NDArray[Any]:
            is_named = _are_class_numbers(chunk, len(numbers)) & (chunk != self.ignored)
            return np.where(is_named, numbers[np.where(is_named, chunk, 0).astype(np.intp)], chunk)

        return y if np.array_equal(numbers, np.arange(len(numbers))) else _converted(y, renumber)

    def check_names(self, labels: Labels) -> None:
        """With a name that the network lacks, labels match by number, unless the other names show that to be wrong."""
        ours, theirs = self.classes, labels.classes or ()
        if not self._both_name_numbers(labels) or not (unknown := [name for name in theirs if name not in ours]):
            return
        if any(name in ours and ours[number : number + 1] != (name,) for number, name in enumerate(theirs)):
            raise TimletError(f"the network has no class called {unknown[0]!r}, and numbers the others differently")
        say(f"The network has no class called {unknown[0]!r}, so labels match its outputs by number and not by name.")

    def _check_values(self, y: Samples) -> Samples:
        pixels, count = self.label_shape, self.count
        if squeezed(y.shape[1:]) != squeezed(pixels):
            wanted = f"a class number for each of {shape_text(pixels)} pixels" if pixels else "one class number"
            raise TimletError(
                f"each label has the shape {shape_text(y.shape[1:])}, "
                f"but the cost layer takes {wanted}, or {count} one-hot values in its place"
            )
        # The kernels index by label, so they get only copies that nobody can change after their check.
        stays = y.size > _VALUES_IN_MEMORY
        y = y if stays else np.array(y[:])
        check_each(
            y,
            self._are_sound,
            f"the network has {count} outputs, so a label must be a whole number from 0 to {count - 1}, "
            f"unless training finds just {count} different labels",
        )
        return map_rows(y, self._checked_copy) if stays else y.astype(np.int32, copy=False)

    def _are_sound(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        sound = _are_class_numbers(values, self.count)
        return sound if self.ignored is None else sound | (values == self.ignored)

    def _checked_copy(self, values: NDArray[Any]) -> NDArray[np.int32]:
        values = np.array(values)
        if not (sound := self._are_sound(values)).all():
            raise TimletError(f"a label has changed to {values[~sound][0]} since the labels were checked")
        return values.astype(np.int32, copy=False)

    def _count_classes(self, y: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(y[y != self.ignored], minlength=self.count)

    def tally(self) -> Tally:
        return ClassTally(self.names, self.ignored)

    def decode(self, outputs: NDArray[np.float32]) -> NDArray[Any]:
        return np.array(self.names, object)[outputs.argmax(-1)]


def check_order_is_clear(folders: tuple[str, ...], count: int) -> None:
    """Refuse numbered folders if a model from elsewhere, with `count` unnamed classes, may number them otherwise."""
    places = {name: place for place, name in enumerate(sorted(map(str, range(count))))}
    is_some_of_them = all(name in places for name in folders) and any(places[name] != int(name) for name in folders)
    if is_some_of_them or list(folders) != sorted(folders):
        raise TimletError(
            "the imported model doesn't name its classes, and these numbered folders could stand for them in two "
            "orders: Keras and PyTorch sort folders as text, with 10 before 2. "
            f"Import it again with {option('classes')}, "
            "and list the folders in the order that it was trained with"
        )


def _names_used(labels: Labels) -> tuple[str, ...]:
    return tuple((labels.names or ())[position] for position in distinct(np.ravel(labels.y)).tolist())


def _miscounted(found: tuple[str, ...], takes: str) -> TimletError:
    return TimletError(f"the labels name {len(found):,} different classes ({some_of(found)}), but {takes}")


def _are_class_numbers(values: NDArray[Any], count: int) -> NDArray[np.bool_]:
    sound = (values >= 0) & (values < count)
    return sound & (values == np.floor(values)) if values.dtype.kind == "f" else sound


def _is_one_of_many(values: NDArray[Any]) -> NDArray[np.bool_]:
    return ((values == 0) | (values == 1)) & (values.sum(-1, keepdims=True) == 1)


def _converted(y: Samples, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Samples:
    """`change(y)`: at once, unless there are so many labels, as masks have, that they should stay where they are."""
    return change(y[:]) if y.size <= _VALUES_IN_MEMORY else map_rows(y, change)
