"""Which of a split's arrays, or of its table's columns, go to each input and head."""

import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from timlet.codec.codec import Codec, by_name
from timlet.codec.dataset import Split
from timlet.codec.labelling import labelled
from timlet.codec.options import listed
from timlet.codec.table import Table
from timlet.errors import TimletError, at
from timlet.support.names import positions_in, some_of


def samples_by_input(codec: Codec, x: Any) -> dict[str, Any]:
    """An input of a table takes its `columns`, or else those that are named after it. One may take all the rest."""
    if not isinstance(x, Table):
        return by_name(x, codec.inputs, "input")
    with at(x.origin):
        labels = {*x.labels, *(name for names in label_columns(codec, x).values() for name in names)}
        free = [name for name in x.columns if name not in labels]
        found: dict[str, list[str]] = {}
        for name, each in codec.inputs.items():
            learned = each.encoding and each.encoding.columns
            if learned:
                found[name] = _present(x, [column.name for column in learned])
            else:
                found[name] = _matching(free, each.columns, name) if each.columns else _named_after(free, name)
        taken = {column for columns in found.values() for column in columns}
        lacking = [name for name, columns in found.items() if not columns]
        rest = [column for column in free if column not in taken]
        if len(lacking) > 1 or (lacking and not rest):
            raise TimletError(f"no column is for the input {lacking[0]}; give it `columns`, among {some_of(free)}")
        return {name: _with_only(x, columns or rest) for name, columns in found.items()}


def label_columns(codec: Codec, table: Table) -> dict[str, tuple[str, ...]]:
    """A head takes its `columns`, or else those that are named after it, or else the next of the table's labels."""
    found: dict[str, tuple[str, ...]] = {}
    for name, head in codec.labelled.items():
        own = _named_after(table.labels or table.columns, name) if head.columns is None else None
        found[name] = tuple(_present(table, head.columns or ()) if own is None else own)
    rest = tuple(name for name in table.labels if not any(name in names for names in found.values()))
    lacking = [name for name, names in found.items() if not names]
    if len(lacking) == 1:
        found[lacking[0]] = rest
    elif len(lacking) == len(rest):
        found |= {name: (column,) for name, column in zip(lacking, rest, strict=True)}
    return found


def splits_by_head(codec: Codec, split: Split) -> tuple[Any, dict[str, Split]]:
    """The samples, and for each head that needs labels a split that has its own. Unlabelled rows are left out."""
    x = split.x
    if not isinstance(x, Table) or (split.y is not None and not x.labels):
        labels = dict.fromkeys(codec.labelled) if split.y is None else codec.by_head(split.y)
        first = next(iter(x.values())) if isinstance(x, dict) else x
        return x, {name: Split(first, y) for name, y in labels.items()}
    columns = label_columns(codec, x)
    for names in columns.values():
        x = labelled(replace(x, labels=names)).x
    splits = {name: labelled(replace(x, labels=names)) for name, names in columns.items()}
    return replace(x, labels=split.x.labels), splits


def _named_after(columns: Iterable[str], name: str) -> list[str]:
    """Such as speed for "speed", or imu_x and imu0 for "imu"."""
    exact = [column for column in columns if column.casefold() == name.casefold()]
    pattern = re.compile(re.escape(name) + r"([\W_]|\d).*", re.IGNORECASE)
    return exact or [column for column in columns if pattern.fullmatch(column)]


def _present(table: Table, names: Iterable[str]) -> list[str]:
    own = list(table.columns)
    return [own[position] for position in positions_in(own, names) if position >= 0]


def _matching(columns: list[str], patterns: Iterable[str], name: str) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        position = positions_in(columns, [pattern])[0]
        matches = [columns[position]] if position >= 0 else [each for each in columns if fnmatchcase(each, pattern)]
        if not matches:
            raise TimletError(f"it has no column {pattern!r} for the input {name}, but {some_of(columns)}")
        found += matches
    return list(dict.fromkeys(found))


def _with_only(table: Table, names: list[str]) -> Table:
    """The options that name columns follow them."""
    options: dict[str, Any] = {"label": None}
    for key in ("ignore", "keep", "text"):
        keys = listed(getattr(table.options, key))
        options[key] = tuple(name for name in table.names_of(keys) if name in names) or None
    columns = {name: table.columns[name] for name in names}
    return replace(table, columns=columns, labels=(), options=replace(table.options, **options))
