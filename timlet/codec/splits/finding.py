"""Find the content, the classes, the groups and the times of a data set's samples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoder import Encoder
from timlet.codec.encoding import Column, Encodable
from timlet.codec.recordings.windows import Windows
from timlet.codec.splits.hashing import hash_columns, hash_names, hash_samples
from timlet.codec.splits.pool import Hashes, Origins, Pool
from timlet.codec.splits.record import HeldOut, recognises
from timlet.codec.splits.rules import Rule
from timlet.codec.splits.windows import find_hop, recordings_of, with_time_first
from timlet.codec.tables.bookkeeping import times_of
from timlet.codec.tables.cells import Cells
from timlet.codec.tables.columns import inputs_among
from timlet.codec.tables.table import Table
from timlet.errors import at
from timlet.support.arrays import Samples, distinct
from timlet.support.names import fold_name, number_of_name, positions_in
from timlet.support.randomness import mixed, random_bits

_FLOAT32_SECONDS = 1 << 24  # so many keep their last digit
_FEW_ROWS, _VERY_FEW_ROWS = 100, 10  # different ones


@dataclass(frozen=True)
class Finder:
    """Looks at the split of this `name`. `encoded` has at least the inputs that are no tables, and any labels.

    A table's rows are taken as they are, since it is the training rows that its encoding is learned from.
    `recut` has samples to look at in place of the split's own.
    """

    encoder: Encoder
    name: str
    encoded: Mapping[str, Samples]
    recut: dict[str, Windows] | None = None

    @property
    def windows(self) -> Windows | None:
        """The samples, if they are cut from recordings."""
        return next((x for x in self._samples.values() if isinstance(x, Windows)), None)

    def at_hop(self, hop: int) -> "Finder":
        """Looks at the same recordings, cut with this hop, and with no labels."""
        ((name, windows),) = self._samples.items()
        windows, network_input = windows.at_hop(hop), self.encoder.codec.inputs[name]
        return Finder(self.encoder, self.name, {name: network_input.as_numbers(windows)}, {name: windows})

    @cached_property
    def pool(self) -> Pool:
        """With the origins that the options name, or that the data shows."""
        has_none = self._table is None and self._own_origins is None
        return self._pool_with(self._of_windows() if has_none else self.named_origins())

    def named_origins(self) -> Origins:
        """Those that a table's columns or the source itself give."""
        if (table := self._table) is None:
            return self._own_origins or Origins()
        return self.of_columns(table.group_columns, table.clock.name if table.clock else "") or Origins()

    @cached_property
    def plain_pool(self) -> Pool:
        classes = self.classes
        numbers = np.zeros(len(self.content), np.intp) if classes is None else _renumbered(classes)
        return Pool(self.content, numbers, Origins(), self._are_combinations())

    def rule_of(self, record: HeldOut) -> Rule | None:
        """The rule that the record was made by, if these are its samples."""
        origins: Origins | None = Origins()
        if record.is_by_position:
            return None
        if record.group or record.clock:
            origins = self.of_columns(record.group, record.clock)
        elif record.by == "group":
            origins = self._own_origins or origins
        if origins is None or not recognises(record, (rule := self._rule(record, origins)).identities):
            return None
        if record.by in ("group", "time") and not (record.group or record.clock):
            return self._rule(record, self._own_origins or self._of_windows(record))
        return rule

    def _rule(self, record: HeldOut, origins: Origins | None) -> Rule:
        return Rule(record.by or "content", self._pool_with(origins))

    def _pool_with(self, origins: Origins | None) -> Pool:
        return replace(self.plain_pool, origins=origins or Origins())

    @cached_property
    def classes(self) -> NDArray[Any] | None:
        """Of the first head that has one for each sample."""
        heads = self.encoder.codec.labelled.items()
        found = (head.target.strata(self.encoded[name]) for name, head in heads if name in self.encoded)
        return next((each for each in found if each is not None), None)

    @cached_property
    def content(self) -> Hashes:
        """A source that gives other values at each reading has only its positions to go by."""
        parts = []
        for name, x in self._samples.items():
            if isinstance(x, Table):
                parts.append(hash_columns(self._columns[name]))
            elif np.array_equal(self.encoded[name][:1], self.encoded[name][:1]):
                parts.append(hash_samples(self.encoded[name]))
            else:
                parts.append(random_bits(len(x), len(x), "positions"))
        content = parts[0]
        for part in parts[1:]:
            content = mixed(content) + part
        return content

    @property
    def _samples(self) -> dict[str, Any]:
        return self.recut or self.encoder.routed(self.name).samples

    @cached_property
    def _columns(self) -> dict[str, list[NDArray[Any]]]:
        """For each input that is a table, a number for each cell that it takes."""
        found = {}
        for name, table in self._samples.items():
            if isinstance(table, Table):
                encoding = self.encoder.codec.inputs[name].encoding
                columns = (encoding and encoding.columns) or table.survey.columns
                with at(table.origin):
                    replace(table, labels=()).check_has_inputs(columns)
                    aligned = table.aligned(columns)
                    found[name] = [_as_numbers(aligned, column) for column in inputs_among(columns)]
        return found

    def _are_combinations(self) -> bool:
        """Whether there are few different rows, each repeated, and no one value tells them apart."""
        if len(distinct(self.content[: 10 * _FEW_ROWS])) >= _FEW_ROWS:
            return False
        rows = np.unique(self.content, return_index=True)[1]
        if len(rows) >= _FEW_ROWS or 2 * len(rows) > len(self.content):
            return False
        parts = [
            np.stack([column[rows] for column in self._columns[name]], axis=1)
            if name in self._columns
            else self.encoded[name][rows].reshape(len(rows), -1)
            for name in self._samples
        ]
        values = np.sort(np.nan_to_num(np.hstack(parts)), axis=0)
        most = 1 + (values[1:] != values[:-1]).sum(axis=0).max()
        return bool(len(rows) < _VERY_FEW_ROWS or 2 * most <= len(rows))

    @cached_property
    def _table(self) -> Table | None:
        """All the columns of the rows that the network takes."""
        routed = self.encoder.routed(self.name)
        tables = [split.x for split in routed.labels.values() if isinstance(split.x, Table)]
        whole = tables[0] if tables else self.encoder.data.splits[self.name].x
        if not isinstance(whole, Table):
            return None
        labels = tuple(name for table in tables for name in table.labels)
        return whole if labels in ((), whole.labels) else replace(whole, labels=labels)

    def of_columns(self, group: Sequence[str], clock: str) -> Origins | None:
        """None if the data lacks one of them."""
        columns = self._table.columns if self._table is not None else {}
        positions = positions_in(list(columns), [*group, clock] if clock else group)
        if (positions < 0).any():
            return None
        cells = [list(columns.values())[position] for position in positions]
        groups = self._groups_in(cells[: len(group)]) if group else None
        return Origins(groups, times_of(cells[-1]) if clock else None, 0, " and ".join(group), tuple(group), clock)

    def _groups_in(self, columns: list[Cells]) -> Hashes:
        """A row that names no group is one of its own."""
        groups = mixed(_group_hashes(columns[0]))
        for cells in columns[1:]:
            groups = mixed(groups + _group_hashes(cells))
        np.copyto(groups, self.content, where=np.logical_and.reduce([cells.missing for cells in columns]))
        return groups

    @cached_property
    def _own_origins(self) -> Origins | None:
        found = (x.origins() for x in self._samples.values() if isinstance(x, Encodable))
        return next(filter(None, found), None)

    def _of_windows(self, record: HeldOut | None = None) -> Origins | None:
        """With the hop and the layout that the record has, or else with those that the windows show."""
        arrays = [self.encoded[name] for name, x in self._samples.items() if not isinstance(x, Encodable)]
        for has_time_last in [record.has_time_last] if record else [False, True]:
            for windows in [with_time_first(x) for x in arrays if len(x.shape) == 3] if has_time_last else arrays:
                if 0 < (hop := record.hop if record else find_hop(windows)) < windows.shape[1]:
                    return replace(recordings_of(windows, hop, self.content), has_time_last=has_time_last)
        return None


def _renumbered(classes: NDArray[Any]) -> NDArray[np.intp]:
    """From 0, without gaps. Most are so already."""
    present = distinct(classes)
    return classes.astype(np.intp) if np.array_equal(present, range(len(present))) else present.searchsorted(classes)


def _group_hashes(cells: Cells) -> Hashes:
    """A number is the same group as its text is."""
    if cells.words is None:
        return cells.values.astype(np.float64).view(np.uint64)
    positions, names = cells.categories()
    numbers = np.array([number_of_name(name) for name in names], np.float64)
    hashes = np.where(np.isnan(numbers), hash_names(map(fold_name, names)), numbers.view(np.uint64))
    return np.append(hashes, np.float64("nan").view(np.uint64))[positions]


def _as_numbers(table: Table, column: Column) -> NDArray[Any]:
    """A word stands as some of the bits of its hash, and every missing cell as the same number."""
    cells = table.columns[column.name].as_binary()
    if column.parts:
        return np.nan_to_num(cells.seconds_if(column.date_order) % _FLOAT32_SECONDS, nan=np.inf)
    if cells.words is None or not (column.categories or cells.is_text):
        values = cells.numbers(table.place_in(column.name))
        return np.where(cells.missing, np.inf, values) if cells.missing.any() else values
    positions, names = cells.categories()
    hashes = (hash_names(map(fold_name, names)) >> np.uint64(40)).tolist()
    numbers = [number if (number := number_of_name(n)) is not None else h for n, h in zip(names, hashes, strict=True)]
    return np.array([*numbers, np.inf])[positions]
