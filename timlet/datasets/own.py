"""A source of one's own: any object with `__len__` and `__getitem__`, such as a PyTorch Dataset."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Split
from timlet.codec.encoding import Encodable
from timlet.datasets.naming import role_of
from timlet.errors import TimletError, at
from timlet.support.arrays import Positions, Rows, as_numbers
from timlet.support.mapped_files import unmapped
from timlet.support.messages import say, shape_text

_LABEL_VALUES_IN_MEMORY = 1 << 22


class Items(Rows):
    """What the user's code gives, which may be random."""


def is_own_source(data: Any) -> bool:
    """Arrays are not, and a list is only if it holds pairs."""
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], tuple | Mapping)
    is_sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, Encodable)
    return is_sequence and not hasattr(data, "__array__") and not isinstance(data, str | bytes | tuple | os.PathLike)


def split_of(source: Any) -> Split:
    """Each item is `(sample, label)`, a dictionary with keys such as "image" and "label", or a sample alone."""
    if not len(source):
        raise TimletError("there are no samples")
    x = _Part(source, 0).rows()
    if not np.array_equal(x[0], x[0], equal_nan=True):
        say("The source gives other values each time that a sample is read, so a run on it can't be resumed.")
    label = _item(source, 0)[1]
    if label is None:
        return Split(x)
    if np.asarray(label).size * len(source) > _LABEL_VALUES_IN_MEMORY:
        return Split(x, _Part(source, 1).rows())
    return Split(x, [np.asarray(_item(source, position)[1]) for position in range(len(source))])


class _Part:
    """The samples or the labels of a source, read when they are asked for."""

    def __init__(self, source: Any, part: int) -> None:
        self._source, self._part = source, part
        self._shape = self._value(0).shape

    def rows(self) -> Rows:
        return Items(len(self._source), self._read)

    def _read(self, chosen: Positions) -> NDArray[np.float32]:
        positions = range(len(self._source))[chosen] if isinstance(chosen, slice) else chosen.tolist()
        batch = np.empty((len(positions), *self._shape), np.float32)
        for row, position in enumerate(positions):
            if (value := self._value(position)).shape != self._shape:
                shapes = f"{shape_text(value.shape)}, but item 0 has {shape_text(self._shape)}"
                raise TimletError(f"item {position} has the shape {shapes}")
            with np.errstate(over="ignore"):  # the check for finite values names it
                batch[row] = value
        return batch

    def _value(self, position: int) -> NDArray[Any]:
        value = _item(self._source, position)[self._part]
        with at(f"item {position}"):
            return as_numbers(value, "its values")


def _item(source: Any, position: int) -> tuple[Any, Any]:
    sample, label = _parts_of(source[position], position)
    return unmapped(sample), unmapped(label)


def _parts_of(item: Any, position: int) -> tuple[Any, Any]:
    if isinstance(item, Mapping):
        parts = {role.part: value for key, value in item.items() if not (role := role_of(str(key))).rest}
        if "samples" not in parts:
            raise TimletError(f'item {position} has the keys {list(item)}; expected such as "image" and "label"')
        return parts["samples"], parts.get("labels")
    if isinstance(item, tuple) or (isinstance(item, list) and item and np.ndim(item[0])):
        if len(item) not in (1, 2):
            raise TimletError(f"item {position} has {len(item)} parts; expected a sample and its label")
        return item[0], item[1] if len(item) == 2 else None
    return item, None
