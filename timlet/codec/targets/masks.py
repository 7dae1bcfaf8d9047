"""Masks as a segmenter's labels: which class each grey value or colour stands for.

A pixel of a mask is a code, with its colour in the low 24 bits, and its grey value or its index in a palette above
them. Training on colours keeps them as the target's `values`, so a later mask matches however it was saved.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np
from numpy.typing import NDArray

from timlet.codec.samples import Input
from timlet.codec.targets.base import Labels, Target
from timlet.codec.targets.classes import Choice, YesOrNo
from timlet.errors import TimletError
from timlet.support.arrays import Samples, map_rows
from timlet.support.messages import shape_text
from timlet.support.names import positions_in, some_of

MOST_CLASSES = 256
VOID = 255  # Pascal VOC's label for pixels that count for nothing
PADDING = -1  # the code of the borders that resize = "pad" adds
GREY = 0x010101  # times a grey value, its colour


def _pascal_colour(number: int) -> int:
    """The number's bits are dealt to red, green and blue in turn, from the highest bit of each down."""
    return sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))


PASCAL_COLOURS = tuple(map(_pascal_colour, range(MOST_CLASSES)))


class Shade(NamedTuple):
    """What a code holds: a grey value or a place in a palette, and a colour. A mask in RGB has 0 for every `slot`."""

    slot: int
    colour: int

    @classmethod
    def of(cls, code: int) -> Self:
        return cls(code >> 24, code & 0xFFFFFF)

    @property
    def grey(self) -> int | None:
        if self.slot > VOID:  # of more than 8 bits
            return self.slot
        return self.colour // GREY if self.colour % GREY == 0 else None


class Legend(NamedTuple):
    """What a file beside the masks says of each class, in the order of their numbers."""

    names: tuple[str, ...] = ()
    colours: tuple[int, ...] = ()
    greys: tuple[int, ...] = ()


def is_segmenting(target: Target) -> TypeGuard[Choice]:
    """Whether it chooses a class for each pixel of an image."""
    return isinstance(target, Choice) and len(target.shape) == 3 and min(target.shape[:2]) > 1


def colours_of(target: Target) -> list[int | None]:
    """The colour of each class, where the target has learned such. Otherwise nothing."""
    colours = [
        int(name[1:], 16) if re.fullmatch("#[0-9a-fA-F]{6}", name) else None for name in target.values or target.classes
    ]
    return colours if len(colours) > 1 and any(each is not None for each in colours) else []


class Masks(ABC):
    """Labels that are images, and are not yet class numbers in a head's shape."""

    origin: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, chosen: Any) -> Self: ...

    @abstractmethod
    def _fit(self, source: Input, target: Choice) -> "FittedMasks": ...

    def fitted(self, source: Input, target: Target) -> "FittedMasks":
        """Resized as their images are for the input `source`, and then to the target's shape."""
        if not is_segmenting(target):
            raise TimletError(
                "masks are for a network that gives [height, width, classes] to softmax_cost, or one channel to "
                f"sigmoid_cost, but this one gives {shape_text(target.shape)}"
            )
        return self._fit(source, target)


@dataclass(frozen=True)
class FittedMasks:
    """The `codes` of every pixel. `shades` has each code that occurs, with the first file that has it."""

    codes: Samples
    shades: dict[int, str]
    legend: Legend

    def learn(self, target: Any, inherited: Any = None) -> Choice:
        """The target with the grey value or the colour of each class. `inherited` came with loaded weights."""
        found = [Shade.of(code) for code in self.shades]
        if target.values or colours_of(target):
            return target
        if inherited and not target.classes and colours_of(inherited) and self.suits(inherited):
            return replace(target, classes=inherited.classes, values=inherited.values)
        is_short = 0 < len(self.legend.names) < target.count and not (self.legend.colours or self.legend.greys)
        if is_short or len(self.legend.names) > target.count:  # a list that lacks the background would shift all names
            raise _miscounted(self.legend.names, target, "the list of classes has")
        if self.legend.colours or not self._are_grey:
            return self._with_colours(target, found)
        greys = list(self.legend.greys) or sorted({shade.grey or 0 for shade in found})
        for shade, file in zip(found, self.shades.values(), strict=True):
            if shade.grey not in (*greys, target.ignored) and shade.grey != VOID:
                raise TimletError(f"{file}: it has the label {shade.grey}, which the list of classes lacks")
        if target.ignored == VOID and greys == [0, VOID]:
            raise TimletError("the masks are black and white, so ignore_label = 255 would leave one class; remove it")
        return target.learn(Labels(np.array(greys), classes=self.legend.names or None), inherited)

    def suits(self, target: Choice) -> bool:
        """Whether every label is one of the target's classes."""
        return all(self._class_of(Shade.of(code), target) is not None for code in self.shades)

    def labels(self, target: Choice) -> tuple[str, ...]:
        """The different labels that occur and count, as the target's `values` would spell them."""
        found = sorted(Shade.of(code) for code in self.shades)
        counted = [shade for shade in found if not self._is_void(shade, target)]
        return tuple(dict.fromkeys(self._spelled(shade) for shade in counted))

    def encode(self, target: Any, samples: int) -> Samples:
        """The labels of so many samples, as the cost layer takes them."""
        numbers = {PADDING: target.ignored or 0}
        for code, file in self.shades.items():
            if (number := self._class_of(Shade.of(code), target)) is None:
                raise TimletError(f"{file}: {self._why_unknown(Shade.of(code), target)}")
            numbers[code] = number
        codes = np.array(sorted(numbers), np.int64)
        table = np.array([numbers[code] for code in sorted(numbers)], np.int32)

        def translate(chunk: NDArray[np.int64]) -> NDArray[np.int32]:
            return table.take(np.searchsorted(codes, chunk), mode="clip")

        return replace(target, values=()).encode(Labels(map_rows(self.codes, translate)), samples)

    @property
    def _are_grey(self) -> bool:
        return all(Shade.of(code).grey is not None for code in self.shades)

    def _spelled(self, shade: Shade) -> str:
        return str(shade.grey) if self._are_grey else _colour_name(shade.colour)

    def _is_void(self, shade: Shade, target: Choice) -> bool:
        if shade.colour in self.legend.colours:
            return False
        if shade.colour == PASCAL_COLOURS[VOID]:
            return target.count < MOST_CLASSES
        if self._are_grey:
            return shade.grey == target.ignored
        return shade.slot == target.ignored and (shade.slot > 0 or shade.colour == 0)

    def _with_colours(self, target: Choice, found: Sequence[Shade]) -> Choice:
        coloured = [s for s in found if not self._is_void(s, target) and not _is_class_number(s, target)]
        numbers = self._numbering(coloured, target)
        if numbers is None:
            colours = sorted({shade.colour for shade in coloured})
            if len(colours) > target.count:
                raise _miscounted([*map(_colour_name, colours)], target, "the masks have")
            if target.classes and not (len(colours) == 2 and 0 in colours):
                raise TimletError(
                    f"nothing says which of the colours {some_of(map(_colour_name, colours))} is which of the classes; "
                    f"put a file labelmap.txt beside the masks, with lines such as {target.classes[-1]}:255,0,0"
                )
            free = [number for number in range(target.count + 1) if number != target.ignored]
            numbers = dict(zip(colours, free, strict=False))
        by_number = {number: _colour_name(colour) for colour, number in numbers.items()}
        values = tuple(by_number.get(number, f"unused {number}") for number in range(target.count))
        are_numbered = not self.legend.names and all(numbers.get(shade.colour) == shade.slot for shade in coloured)
        unnamed = tuple(map(str, range(target.count))) if are_numbered else values
        names = (*self.legend.names, *unnamed[len(self.legend.names) :])
        return replace(target, classes=target.classes or names[-target.shape[-1] :], values=values)

    def _numbering(self, found: Sequence[Shade], target: Choice) -> dict[int, int] | None:
        """Each colour's class number, if the legend, palettes that agree or Pascal VOC's colours give one."""
        names, colours = self.legend.names, self.legend.colours
        if colours and len(target.classes) == target.count:
            if ((numbers := positions_in(target.classes, names)) < 0).any():
                raise TimletError(
                    f"the list of classes has {some_of(names)}, but the network {some_of(target.classes)}"
                )
            return dict(zip(colours, numbers.tolist(), strict=True))
        if colours:
            return {colour: number for number, colour in enumerate(colours)}
        pascal = {colour: number for number, colour in enumerate(PASCAL_COLOURS[: target.count])}
        by_slot = {shade.colour: shade.slot for shade in found}
        agree = len(by_slot) == len(set(by_slot.values())) == len(found)
        if found and agree and 0 < max(by_slot.values()) < target.count:
            return pascal if by_slot.items() <= pascal.items() else by_slot
        return pascal if by_slot.keys() <= pascal.keys() else None

    def _class_of(self, shade: Shade, target: Choice) -> int | None:
        colours = colours_of(target)
        if shade.colour in colours:
            return colours.index(shade.colour)
        if self._is_void(shade, target):
            return target.ignored
        if colours:
            return shade.slot if _is_class_number(shade, target) else None
        if self._are_grey and target.values:
            return number if (number := int(positions_in(target.values, [str(shade.grey)])[0])) >= 0 else None
        if self._are_grey and not self.legend.colours:
            return shade.grey if (shade.grey or 0) < target.count else None
        found = [each for each in map(Shade.of, self.shades) if not self._is_void(each, target)]
        return (self._numbering(found, target) or {}).get(shade.colour)

    def _why_unknown(self, shade: Shade, target: Choice) -> str:
        labels = self.labels(target)
        if shade.colour == PASCAL_COLOURS[VOID] or (shade.slot == VOID and len(labels) > 2):
            cure = "end the network in softmax_cost with" if isinstance(target, YesOrNo) else "give softmax_cost"
            return f"it has the label 255; if such pixels count for nothing, {cure} ignore_label = 255"
        known = some_of(target.values) if target.values else f"0 to {target.count - 1}"
        return (
            f"it has the label {self._spelled(shade)}, but the network's {target.count} classes are {known}; "
            f"the masks have {len(labels):,} different labels ({some_of(labels)})"
        )


def _is_class_number(shade: Shade, target: Choice) -> bool:
    """Whether it is from a grey mask of class numbers, as may lie among coloured ones."""
    return shade.grey == shade.slot and 0 < shade.slot < min(target.count, 128)


def _colour_name(colour: int) -> str:
    return f"#{colour:06x}"


def _miscounted(labels: Sequence[str], target: Choice, subject: str) -> TimletError:
    return TimletError(f"{subject} {len(labels):,} labels ({some_of(labels)}), but the network {target.count} classes")
