"""A source of one's own: any object with `__len__` and `__getitem__`, such as a PyTorch Dataset."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import DataSettings, Split, is_by_name, listed
from timlet.codec.encoding import Encodable, Schema
from timlet.datasets.naming import role_of
from timlet.errors import TimletError, at
from timlet.support.arrays import Positions, Rows, as_numbers
from timlet.support.mapped_files import guard_mapping
from timlet.support.messages import say, shape_text

_Field: TypeAlias = tuple[str, str | None]  # a part, and the name of its input or head if there are several

_PARTS = "samples", "labels"
_LABEL_VALUES_IN_MEMORY = 1 << 22


class Items(Rows):
    """Values that the user's code gives, which may be random."""


def is_own_source(data: Any) -> bool:
    """Whether data is such a source. Arrays are not, and a list is only if it holds pairs or dictionaries."""
    if isinstance(data, list):
        return bool(data) and isinstance(data[0], tuple | Mapping)
    if is_by_name(data):
        return False
    is_sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, Encodable)
    return is_sequence and not hasattr(data, "__array__") and not isinstance(data, str | bytes | tuple | os.PathLike)


def split_of(source: Any, options: DataSettings, schema: Schema) -> Split:
    """Each item is `(sample, label)`, a dictionary, or a sample alone. A sample or a label may be a dictionary too."""
    if not len(source):
        raise TimletError("there are no samples")
    reader = _Reader(
        source, listed(options.samples) or list(schema.inputs), listed(options.label) or list(schema.heads)
    )
    values: dict[_Field, Any] = {field: Items(len(source), partial(reader.read, field)) for field in reader.streamed}
    if not all(np.array_equal(rows[0], rows[0], equal_nan=True) for rows in values.values()):
        say("The source gives other values each time that a sample is read, so a run on it can't be resumed.")
    labels: dict[_Field, list[Any]] = {field: [] for field in reader.fields if field not in values}
    for position in range(len(source) if labels else 0):
        item = reader.item(position)
        for field, found in labels.items():
            found.append(np.asarray(item[field]))
    x, y = (_gathered(values | labels, part) for part in _PARTS)
    return Split(x, y)


def _gathered(values: Mapping[_Field, Any], part: str) -> Any:
    by_name = {name: each for (own_part, name), each in values.items() if own_part == part}
    return by_name.get(None, by_name or None)


class _Reader:
    """Reads a source's items. The samples, and labels that are too large to keep, are `streamed` when asked for.

    `inputs` and `heads` are keys to look for in an item that is a dictionary.
    """

    def __init__(self, source: Any, inputs: Sequence[Any], heads: Sequence[Any]) -> None:
        self._source, self._keys = source, dict(zip(_PARTS, (inputs, heads), strict=True))
        first = self._fields_of(0)
        self.fields = list(first)
        self.streamed: dict[_Field, NDArray[Any]] = {}  # with their values in the first item
        for field, value in first.items():
            with at("item 0"):
                if field[0] == "samples" or np.asarray(value).size * len(source) > _LABEL_VALUES_IN_MEMORY:
                    self.streamed[field] = as_numbers(value, "its values")
        self._positions: list[int] = []
        self._waiting: dict[_Field, NDArray[Any]] = {}

    def read(self, field: _Field, chosen: Positions) -> NDArray[Any]:
        """One field of some items. Their other fields wait to be asked for, so that a batch reads each item once."""
        positions = list(range(len(self._source))[chosen]) if isinstance(chosen, slice) else chosen.tolist()
        if positions != self._positions or field not in self._waiting:
            self._positions, self._waiting = positions, self._batch(positions)
        return self._waiting.pop(field)

    def item(self, position: int) -> dict[_Field, Any]:
        item = self._fields_of(position)
        if lacking := [name or part for part, name in self.fields if (part, name) not in item]:
            raise TimletError(f"item {position} has no {lacking[0]}, but item 0 has")
        return item

    def _batch(self, positions: list[int]) -> dict[_Field, NDArray[Any]]:
        batch = {}
        for field, first in self.streamed.items():
            may_be_ids = first.dtype.kind in "iu" and first.itemsize > 2  # which float32 would round
            batch[field] = np.empty((len(positions), *first.shape), np.float64 if may_be_ids else np.float32)
        for row, position in enumerate(positions):
            item = self.item(position)
            for field, first in self.streamed.items():
                with at(f"item {position}"):
                    value = as_numbers(item[field], "its values")
                if value.shape != first.shape:
                    shapes = f"{shape_text(value.shape)}, but item 0 has {shape_text(first.shape)}"
                    raise TimletError(f"{field[1] + ' of ' if field[1] else ''}item {position} has the shape {shapes}")
                with np.errstate(over="ignore"):  # the check for finite values names it
                    batch[field][row] = value
        return batch

    def _fields_of(self, position: int) -> dict[_Field, Any]:
        fields: dict[_Field, Any] = {}
        for part, value in zip(_PARTS, self._sample_and_label(position), strict=True):
            by_name = value if isinstance(value, Mapping) else {} if value is None else {None: value}
            fields |= {(part, name): guard_mapping(each) for name, each in by_name.items()}
        return fields

    def _sample_and_label(self, position: int) -> tuple[Any, Any]:
        item = self._source[position]
        if isinstance(item, Mapping):
            sample, label = (_part_of(item, part, keys) for part, keys in self._keys.items())
            if sample is None:
                raise TimletError(
                    f'item {position} has the keys {list(item)}; expected such as "image" and "label", '
                    "the names of the network's inputs and heads, or those that `samples` and `label` list"
                )
            return sample, label
        if isinstance(item, tuple) or (isinstance(item, list) and item and _is_sample(item[0])):
            if len(item) not in (1, 2):
                raise TimletError(f"item {position} has {len(item)} parts; expected a sample and its label")
            return item[0], item[1] if len(item) == 2 else None
        return item, None


def _part_of(item: Mapping[Any, Any], part: str, keys: Sequence[Any]) -> Any:
    """The samples or the labels in a dictionary: under these `keys`, or else under a usual word such as "image"."""
    if found := {str(key): item[key] for key in keys if key in item}:
        return found if len(keys) > 1 else found.popitem()[1]
    return next((item[key] for key in reversed(list(item)) if role_of(str(key))[1:] == (part, ())), None)


def _is_sample(value: Any) -> bool:
    return isinstance(value, Mapping) or bool(np.ndim(value))
