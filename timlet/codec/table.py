"""A table's rows as samples. They become numbers once it is known which network they are for."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from timlet.codec import columns as inputs
from timlet.codec import columns as learning
from timlet.codec.cells import Cells, Place
from timlet.codec.encoding import Column, Encodable, Encoding
from timlet.codec.options import ColumnKey, DataSettings, listed
from timlet.errors import TimletError, at, suggest
from timlet.support.arrays import Samples
from timlet.support.messages import counted, say
from timlet.support.names import positions_in, some_of


@dataclass(frozen=True, repr=False, eq=False)
class Table(Encodable):
    """`columns` holds the `labels` too. `rows` says which of the file's rows these are, and `row_name` where one is."""

    origin: str
    columns: Mapping[str, Cells]
    options: DataSettings
    has_header: bool
    rows: NDArray[np.intp]
    labels: tuple[str, ...] = ()
    is_aligned: bool = False  # with the columns of a network
    row_name: Callable[[int], str] = "row {}".format

    @classmethod
    def of(
        cls, origin: str, names: Sequence[str], columns: Sequence[Cells], options: DataSettings, has_header: bool
    ) -> Self:
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise TimletError(f"two columns are called {twice[0]!r}")
        if not columns or not len(columns[0].values):
            raise TimletError("it has no rows")
        by_name = dict(zip(names, columns, strict=True))
        if not has_header and len(columns) > 1 and columns[-1].missing.all():  # each row ends with a separator
            del by_name[names[-1]]
        return cls(origin, by_name, options, has_header, np.arange(len(columns[0].values)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Any) -> "Table":
        chosen = [chosen] if isinstance(chosen, int | np.integer) else chosen
        return replace(self, columns={name: c[chosen] for name, c in self.columns.items()}, rows=self.rows[chosen])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """As a new network would take it."""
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

    def names_of(self, keys: ColumnKey | tuple[ColumnKey, ...] | None) -> tuple[str, ...]:
        """The columns that an option means: by name, or else by position from 0, or from -1 for the last."""
        names, found = list(self.columns), []
        for key in listed(keys):
            position = positions_in(names, [key])[0] if isinstance(key, str) else -1
            if position < 0 and str(key).removeprefix("-").isdecimal() and -len(names) <= int(key) < len(names):
                position = int(key) % len(names)
            if position < 0:
                by_position = f"its {len(names):,} columns go by position, from 0"
                is_word = self.has_header and not str(key).removeprefix("-").isdecimal()
                raise TimletError(f"it has no column {key!r}; {suggest(key, names[:100]) if is_word else by_position}")
            found.append(names[position])
        return tuple(found)

    @cached_property
    def survey(self) -> learning.Survey:
        """Which columns a new network takes, and how."""
        with at(self.origin):
            return learning.survey(self)

    def input_shape(self) -> tuple[int, ...]:
        return (inputs.width_of(self.survey.columns),)

    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        if known.columns:
            with at(self.origin):
                learning.check_options(self, known.columns)
            columns = learning.with_labels(known.columns, self.labels)
        else:
            for note in self.survey.notes:
                say(f"{self.origin}: {note}")
            columns = learning.with_fills(self, self.survey.columns, rows)
        if not self.labels:
            return replace(known, columns=columns)
        learned = replace(known, columns=columns, label_order=None)
        return learned if learned.label_columns == self.labels else replace(learned, label_order=self.labels)

    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Samples:
        columns = encoding.columns or self._plain_columns()
        with at(self.origin):
            return inputs.encoded(inputs.aligned(self, columns), columns, input_shape)

    def _plain_columns(self) -> tuple[Column, ...]:
        """For a network that was not trained on a table. Nothing may be learned for it, so only numbers will do."""
        if text := [column.name for column in self.survey.columns if column.categories]:
            raise TimletError(
                f"{self.origin}: the column {text[0]} holds text, but the network records no categories for it; "
                "if it holds the labels, say so with --label"
            )
        return self.survey.columns
