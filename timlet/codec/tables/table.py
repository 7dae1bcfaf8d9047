"""A table's rows as samples. They become numbers once it is known which network they are for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from timlet.codec.encoding import Column, Encodable, Encoding
from timlet.codec.tables.bookkeeping import Kind, group_among, kind_of, times_of
from timlet.codec.tables.cells import Cells, Place
from timlet.codec.tables.columns import encode, inputs_among, width_of, with_labels
from timlet.codec.tables.survey import Survey, give_away, learn_columns, survey, unless_varying
from timlet.errors import TimletError, at, suggest
from timlet.support.arrays import Samples
from timlet.support.messages import counted, option, say, shape_text
from timlet.support.names import NamePositions, positions_in, some_of, tidy

if TYPE_CHECKING:
    import pandas as pd

ColumnKeys: TypeAlias = tuple[str | int, ...]  # each a column's name or its position

LABEL_WORDS = "label", "labels", "class", "target"


class Choices(NamedTuple):
    """The columns that the user's options name. A `label` of None leaves the labels to be found."""

    label: ColumnKeys | None = None
    ignore: ColumnKeys = ()
    keep: ColumnKeys = ()
    text: ColumnKeys = ()
    group: ColumnKeys = ()

    @property
    def of_inputs(self) -> tuple[ColumnKeys, ColumnKeys, ColumnKeys]:
        """Those that decide how a column enters the network."""
        return self.ignore, self.keep, self.text


class Clock(NamedTuple):
    """The column that says when each row was recorded. Dates are in seconds."""

    name: str
    times: NDArray[np.float64]


@dataclass(frozen=True, repr=False, eq=False)
class Table(Encodable):
    """Rows of a file or a data frame. `columns` holds the `labels` too.

    `rows` says which of the file's rows these are, and `row_name` where one of those is. `files_in` gives the samples
    whose paths a column holds, if it holds such. `missing` has the user's words for a missing cell.
    """

    origin: str
    columns: Mapping[str, Cells]
    choices: Choices
    has_header: bool
    rows: NDArray[np.intp]
    labels: tuple[str, ...] = ()
    is_aligned: bool = False  # with the columns of a network
    row_name: Callable[[int], str] = "row {}".format
    files_in: Callable[["Table", str], Encodable | None] | None = None
    missing: tuple[str, ...] = ()
    is_as_first_read: bool = True  # so a network that `has_first_reading` would read its file alike

    @classmethod
    def of(cls, origin: str, names: Sequence[str] | None, columns: Sequence[Cells], choices: Choices) -> Self:
        """A new table. Without `names`, each column is called by its position."""
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise TimletError(f"two columns are called {twice[0]!r}")
        if not columns or not len(columns[0].values):
            raise TimletError("it has no rows")
        if not names and len(columns) > 1 and columns[-1].missing.all():  # each row ends with a separator
            columns = columns[:-1]
        by_name = dict(zip(names or map(str, range(len(columns))), columns, strict=True))
        return cls(origin, by_name, choices, bool(names), np.arange(len(columns[0].values)))

    @classmethod
    def from_frame(
        cls, frame: "pd.DataFrame", choices: Choices, decimal: str | None = None, origin: str = "the data frame"
    ) -> Self:
        columns = [
            replace(Cells.from_series(series, decimal), is_categorical=series.dtype.name == "category")
            for _, series in frame.items()
        ]
        with at(origin):
            return cls.of(origin, [tidy(str(name)) for name in frame], columns, choices)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Table":
        chosen = [chosen] if isinstance(chosen, int | np.integer) else chosen
        return replace(self, columns={name: c[chosen] for name, c in self.columns.items()}, rows=self.rows[chosen])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """The rows as a new network would take them."""
        return np.asarray(self.encoded(self.learn(Encoding(), self.shape[1:]), self.shape[1:]), dtype)

    def __repr__(self) -> str:
        return f"<{counted(len(self), 'row')} of {self.origin}: {some_of(list(self.columns))}>"

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.input_shape()

    def place(self, row: int) -> str:
        return self.row_name(int(self.rows[row]))

    def place_in(self, name: str) -> Place:
        return lambda row: f"{self.place(row)}, column {name}"

    def names_of(self, keys: ColumnKeys) -> tuple[str, ...]:
        """The columns that an option means: by name, or else by position from 0, or from -1 for the last."""
        names, found = list(self.columns), []
        for key in keys:
            position = positions_in(names, [key])[0] if isinstance(key, str) else -1
            is_number = str(key).removeprefix("-").isdecimal()
            if position < 0 and is_number and -len(names) <= int(key) < len(names):
                position = int(key) % len(names)
            if position < 0:
                by_position = f"its {len(names):,} columns go by position, from 0"
                hint = suggest(key, names[:100]) if self.has_header and not is_number else by_position
                raise TimletError(f"it has no column {key!r}; {hint}")
            found.append(names[position])
        return tuple(found)

    def only(self, names: Sequence[str]) -> Self:
        """These columns, with no labels. The user's choices follow them."""
        options = *self.choices.of_inputs, self.choices.group
        chosen = (tuple(name for name in self.names_of(keys) if name in names) for keys in options)
        columns = {name: self.columns[name] for name in names}
        return replace(self, columns=columns, labels=(), choices=Choices((), *chosen))

    def with_missing(self, codes: Sequence[str]) -> Self:
        """The table in which these values are missing cells too."""
        if not (new := [code for code in codes if code not in self.missing]):
            return self
        columns = {name: cells.without(new) for name, cells in self.columns.items()}
        return replace(self, columns=columns, missing=(*self.missing, *new))

    def files_for(self, known: Encoding | None, input_shape: tuple[int, ...]) -> Encodable | None:
        """The images that a column lists, if it is those that such an input takes, and not the table's numbers."""
        if not self.files_in or (known and known.columns):
            return None
        others = [name for name in self.columns if name not in self.labels]
        numbers = sum(self.columns[name].words is None and self.columns[name].filled > 0 for name in others)
        takes_pixels = (known and known.image) or not numbers or (len(input_shape) > 1 and numbers < prod(input_shape))
        if not takes_pixels:
            return None
        with at(self.origin):
            files = next(filter(None, (self.files_in(self, name) for name in others)), None)
        is_for_words = files and len(input_shape) == 1 and prod(input_shape) == self._width_without_files
        return None if is_for_words else files

    @property
    def _width_without_files(self) -> int:
        try:
            return self.input_shape()[0]
        except TimletError:
            return 0

    # Whose each row is, and when

    @cached_property
    def group_columns(self) -> tuple[str, ...]:
        """The user's choice, or else a column that plainly is a person, a visit or a recording."""
        with at(self.origin):
            if self.choices.group:
                return self.names_of(self.choices.group)
            found = group_among(self._undecided)
        return (found,) if found else ()

    @cached_property
    def clock(self) -> Clock | None:
        """Of several clocks, dates come before times of day and numbers, and then the finest."""
        clocks = {name: self.columns[name] for name, kind in self._kinds.items() if kind == "a clock"}
        if not clocks:
            return None
        name = max(clocks, key=lambda name: (clocks[name].has_days, clocks[name].distinct))
        return Clock(name, times_of(clocks[name]))

    @cached_property
    def _undecided(self) -> dict[str, Cells]:
        """The columns that are neither labels, nor empty, nor inputs by the user's word."""
        decided = {*self.labels, *self.names_of(self.choices.keep), *self.names_of(self.choices.text)}
        return {name: cells for name, cells in self.columns.items() if name not in decided and cells.filled}

    @cached_property
    def _kinds(self) -> dict[str, Kind]:
        with at(self.origin):
            return {name: kind for name, cells in self._undecided.items() if (kind := kind_of(name, cells))}

    # The inputs

    @cached_property
    def survey(self) -> Survey:
        bookkeeping: dict[str, Kind] = dict.fromkeys(self.group_columns, "an id")
        bookkeeping |= self._kinds
        with at(self.origin):
            ignored, kept, text = (set(self.names_of(keys)) for keys in self.choices.of_inputs)
            bookkeeping = {name: kind for name, kind in bookkeeping.items() if name not in kept}
            return survey(self.columns, self.place_in, self.labels, ignored, kept, text, bookkeeping)

    def input_shape(self) -> tuple[int, ...]:
        return (width_of(self.survey.columns),)

    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        if (table := self.with_missing(known.missing or ())) is not self:
            return table.learn(known, input_shape, rows)
        known = replace(known, missing=self.missing or None)
        training = slice(None) if rows is None else rows
        if known.columns:
            self._check_choices(known.columns)
            with at(self.origin):
                columns = unless_varying(known.columns, self.aligned(known.columns).columns, training)
            columns = with_labels(columns, self.labels)
        else:
            kept = self.names_of(self.choices.keep)
            columns, notes = learn_columns(self.survey.columns, self.columns, training, kept, len(input_shape) == 1)
            self._say([*self.survey.notes, *notes, *give_away(columns, self.columns, self.labels)])
            known = replace(known, reading=2)
        if not self.labels:
            return replace(known, columns=columns)
        learned = replace(known, columns=columns, label_order=None)
        return learned if learned.label_columns == self.labels else replace(learned, label_order=self.labels)

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        columns = encoding.columns or self.survey.columns
        used = inputs_among(columns)
        with at(self.origin):
            if not encoding.columns and (text := [column.name for column in used if column.categories or column.parts]):
                raise TimletError(  # nothing may be learned for a network that was not trained on a table
                    f"the column {text[0]} holds text, but the network records no categories for it; "
                    f"if it holds the labels, say so with {option('label')}"
                )
            table = self.aligned(columns).with_missing(encoding.missing or ())
            replace(table, labels=()).check_has_inputs(columns)
            if width_of(used) != prod(input_shape):
                hint = "" if table.labels else f"; if one holds the labels, say so with {option('label')}"
                if len(input_shape) == 2 and width_of(used) <= input_shape[1] + 2 < prod(input_shape):
                    hint += f"; if it is a log to be cut into windows, give {option('hop')}"
                raise TimletError(
                    f"its columns give {counted(width_of(used), 'input')}, but the network's input_shape is "
                    f"{shape_text(input_shape)}{hint}"
                )
            values, notes = encode(table.columns, table.place_in, used)
        self._say(notes)
        return values

    def aligned(self, learned: Sequence[Column]) -> Self:
        """The table with its columns called as the learned ones are. Without a header on either side, order decides."""
        known, own = [column.name for column in learned], list(self.columns)
        if known == own or self.is_aligned:
            return self
        if self.has_header and known != list(map(str, range(len(known)))):
            positions = positions_in(own, known).tolist()
            renamed = {own[position]: name for name, position in zip(known, positions, strict=True) if position >= 0}
            renamed |= {name: name for name in self._named_non_inputs() if name not in (*renamed, *self.labels)}
        else:
            renamed = self._matched_by_position(learned)
        names = {name: f"label {name}" if name in renamed.values() else name for name in self.labels} | renamed
        by_name = {new: self.columns[old] for old, new in names.items()}
        return replace(self, columns=by_name, labels=tuple(names[name] for name in self.labels), is_aligned=True)

    def _named_non_inputs(self) -> list[str]:
        """Columns that options need although no network does, such as the groups and the weights."""
        own = list(self.columns)
        keys = [key for key in (*self.choices.ignore, *self.choices.group) if isinstance(key, str)]
        return [own[position] for position in positions_in(own, keys) if position >= 0]

    def _matched_by_position(self, learned: Sequence[Column]) -> dict[str, str]:
        own = [name for name in self.columns if name not in self.labels]
        for roles in ("input", "unused", "label"), ("input", "unused"), ("input",):
            known = [column.name for column in learned if column.role in roles]
            if len(known) == len(own) and not (self.labels and "label" in roles):
                given = (name for name in self.columns if name in self.labels)
                labels = zip(given, (column.name for column in learned if column.role == "label"), strict=False)
                return dict(zip(own, known, strict=True)) | dict(labels)
        raise TimletError(
            f"it has {counted(len(self.columns), 'column')}, which can only be matched by their order, "
            f"but the training table had {len(learned):,}"
        )

    def check_has_inputs(self, learned: Sequence[Column]) -> None:
        """Refuse a table that lacks a column which the network takes as an input, or that has one as its label."""
        table, used = self.aligned(learned), [column.name for column in inputs_among(learned)]
        if leaked := [name for name in used if name in table.labels]:
            raise TimletError(f"the network takes the column {leaked[0]} as an input, so it can't be the label")
        if absent := [name for name in used if name not in table.columns]:
            hint = "" if table.columns else f"; if its cells were not told apart, give {option('separator')}"
            raise TimletError(f"it lacks these columns, which the network was trained on: {some_of(absent)}{hint}")

    def _check_choices(self, learned: Sequence[Column]) -> None:
        """A network that has its columns can't follow options that ask for others, and must not seem to."""
        names = [column.name for column in learned]

        def named_by(keys: ColumnKeys) -> list[Column]:
            return [learned[n] for n in positions_in(names, [key for key in keys if isinstance(key, str)]) if n >= 0]

        ignored, kept, text = map(named_by, self.choices.of_inputs)
        filled = [c for c in kept if c.name in self.columns and not self.columns[c.name].missing.all()]
        unmet = [f"leave out the column {c.name}" for c in inputs_among(ignored)]
        unmet += [f"use the column {c.name}" for c in filled if c.role == "unused" and c not in ignored]
        unmet += [f"take the column {c.name} as text" for c in inputs_among(text) if not c.categories]
        if unmet:
            raise TimletError(
                f"{self.origin}: the network has learned its columns, so it can't {unmet[0]}. To learn them anew, "
                "train a recipe with `encoding = {}` in [network]"
            )

    def _say(self, notes: Sequence[str]) -> None:
        for note in notes:
            say(f"{self.origin}: {note}")

    # The labels

    def with_label_columns(self, known: Encoding, needed: bool) -> Self:
        """The table with its `labels` set: the user's choice, or else the training table's, or else one called so.

        Unless it is `needed`, a column that the user chose may be absent.
        """
        with at(self.origin):
            if self.choices.label is not None:
                try:
                    table = replace(self, labels=self.names_of(self.choices.label))
                    return table.aligned(known.columns) if known.columns else table
                except TimletError:
                    if needed:
                        raise
            if known.columns:
                table, names = self.aligned(known.columns).with_missing(known.missing or ()), known.label_columns
                return replace(table, labels=names if all(name in table.columns for name in names) else ())
        own = list(self.columns)
        called_so = [own[position] for position in positions_in(own, LABEL_WORDS) if position >= 0]
        return replace(self, labels=tuple(called_so)) if len(called_so) == 1 and self.choices.label is None else self

    def empty_among(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.columns[name].as_labels().missing.all()]

    def why_no_labels(self) -> str:
        if self.labels:
            return f"the label column {some_of(self.empty_among(self.labels) or self.labels)} is empty"
        choices = f"one of {some_of(self.columns)}" if self.has_header else "its position, from 0, or -1 for the last"
        return f"say which column holds the labels: {option('label')} and {choices}"

    def labelled_rows(self) -> "Table | None":
        """The rows that have all their labels, with a note on the others. None if a label column is absent or empty."""
        labels = {name: self.columns[name].as_labels() for name in self.labels}
        missing = np.logical_or.reduce([cells.missing for cells in labels.values()])
        if not labels or missing.all():
            return None
        table = replace(self, columns={**self.columns, **labels})
        if not missing.any():
            return table
        first = self.place(int(missing.argmax()))
        self._say([f"left out {counted(int(missing.sum()), 'row')} without a label, the first at {first}"])
        return table[~missing]

    def label_values(self, names: Sequence[str]) -> NDArray[Any]:
        """The labels in these columns: one column's names, or else a number from each."""
        first = self.columns[names[0]]
        with at(self.origin):
            if len(names) == 1 and (first.is_text or names[0] in self.names_of(self.choices.text)):
                return NamePositions.of(*first.categories())
            values = [self.columns[name].as_binary().numbers(self.place_in(name)) for name in names]
        return values[0] if len(values) == 1 else np.stack(values, axis=1)
