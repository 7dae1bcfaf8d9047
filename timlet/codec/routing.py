"""Which of a split's arrays, or of its table's columns, go to each of several inputs and heads."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from timlet.codec.dataset import DataSettings, Split, is_by_name, listed
from timlet.codec.encoding import Encoding, Schema
from timlet.codec.tables.table import Table
from timlet.errors import TimletError, at, suggest
from timlet.support.messages import counted, say
from timlet.support.names import positions_in, some_of

_Columns = dict[str, tuple[str, ...]]  # of each input, or of each head


def route(schema: Schema, split: Split, options: DataSettings) -> tuple[dict[str, Any], dict[str, Split]]:
    """Each input's samples, and for each head that needs labels a split with its own, which may be None."""
    x, y = split
    if isinstance(x, Table) and (y is None or x.labels):
        if y is not None or x.choices.label is None:
            return _route_table(schema, x)
        return samples_by_input(schema, x), dict.fromkeys(schema.heads, split)
    samples = samples_by_input(schema, _in_order(x, schema.inputs) if options.samples else x)
    if y is None:
        labels = dict.fromkeys(schema.heads)
    else:
        labels = by_name(_in_order(y, schema.heads) if listed(options.label) else y, schema.heads, "head")
    first = next(iter(samples.values()))
    return samples, {name: Split(first, each) for name, each in labels.items()}


def samples_by_input(schema: Schema, x: Any) -> dict[str, Any]:
    """Each input's samples, from a dictionary of them or from a table."""
    if not isinstance(x, Table):
        return by_name(x, schema.inputs, "input")
    return {name: _samples_in(x, names) for name, names in _columns(schema, x)[0].items()}


def by_name(given: Any, wanted: Mapping[str, object], noun: str) -> dict[str, Any]:
    """What is given for each wanted input or head, in their order. A lone one needs no name."""
    what = "samples" if noun == "input" else "labels"
    if not is_by_name(given):
        if len(wanted) > 1:
            example = ", ".join(f'"{name}": ...' for name in wanted)
            raise TimletError(f"the network has {counted(len(wanted), noun)}, so give the {what} as {{{example}}}")
        return dict.fromkeys(wanted, given)
    if missing := [name for name in wanted if name not in given]:
        others = [name for name in given if name not in wanted]
        raise TimletError(f"there are no {what} for the {noun} {missing[0]!r}; {suggest(missing[0], others or given)}")
    return {name: given[name] for name in wanted}


def say_columns(schema: Schema, table: Table) -> None:
    """Tell the user where a training table's columns go, since that may follow from their names alone."""
    inputs, heads = _columns(schema, table)
    uses = {**inputs, **heads}
    taken = {*table.names_of(table.choices.ignore), *(name for names in uses.values() for name in names)}
    notes = [f"{name} takes {some_of(names)}" for name, names in uses.items() if names]
    if unused := [name for name in table.columns if name not in taken]:
        notes.append(f"not used: {some_of(unused)}")
    say(f"{table.origin}: {'; '.join(notes)}")


def _in_order(given: Any, wanted: Iterable[str]) -> Any:
    """Arrays that an option lists. Those that are not named after an input or a head go to the others, in order."""
    if not is_by_name(given):
        return given
    lacking, others = [name for name in wanted if name not in given], [name for name in given if name not in wanted]
    if len(lacking) != len(others):
        return given
    return given | {name: given[other] for name, other in zip(lacking, others, strict=True)}


def _route_table(schema: Schema, table: Table) -> tuple[dict[str, Any], dict[str, Split]]:
    """Rows that lack a label are left out for every head."""
    inputs, heads = _columns(schema, table)
    filled = {head: names for head, names in heads.items() if names and not table.empty_among(names)}
    rows = replace(table, labels=tuple(name for names in filled.values() for name in names)).labelled_rows()
    if filled and rows is None:
        raise TimletError(f"{table.origin}: no row has a label for each of {some_of(filled)}")
    rows = rows or table
    labels = {
        head: Split(replace(rows, labels=names), rows.label_values(names) if head in filled else None)
        for head, names in heads.items()
    }
    return {name: _samples_in(rows, names) for name, names in inputs.items()}, labels


def _samples_in(table: Table, names: Sequence[str]) -> Any:
    """An input's columns as a table of their own, or the files whose paths its only column holds."""
    with at(table.origin):
        files = table.files_in(table, names[0]) if table.files_in and len(names) == 1 else None
        return files or table.only(names)


def _columns(schema: Schema, table: Table) -> tuple[_Columns, _Columns]:
    """The columns of each input, and those of each head."""
    with at(table.origin):
        if not table.has_header:
            raise TimletError("its columns go to the network's inputs and heads by name, so it needs a header")
        heads = _label_columns(schema, table)
        return _input_columns(schema, table, {name for names in heads.values() for name in names}), heads


def _label_columns(schema: Schema, table: Table) -> _Columns:
    """A head takes its `columns`, or else those that are named after it, or else the next that `label` lists."""
    chosen = table.labels if table.choices.label else ()
    found: _Columns = {}
    for head, own in schema.heads.items():
        if own:
            found[head] = present if len(present := _present(table, own)) == len(own) else ()
        else:
            found[head] = _named_after(chosen, head) or _named_after(table.columns, head, exactly=bool(chosen))
    lacking = [head for head, names in found.items() if not names]
    if not chosen and len(lacking) == 1 and not schema.heads[lacking[0]]:
        chosen = table.with_label_columns(Encoding(), needed=False).labels  # one that is called "label", or the like
    rest = tuple(name for name in chosen if not any(name in names for names in found.values()))
    if len(lacking) == 1:
        found[lacking[0]] = rest
    elif len(lacking) == len(rest):
        found |= {head: (name,) for head, name in zip(lacking, rest, strict=True)}
    elif rest and schema.heads:
        raise TimletError(f"it is not clear which head takes the label {rest[0]}; give the heads `columns`")
    return found


def _input_columns(schema: Schema, table: Table, labels: set[str]) -> _Columns:
    """An input takes its `columns`, or else those that are named after it. One may take all the rest."""
    labels = labels | set(table.labels if table.choices.label else ())
    free = [name for name in table.columns if name not in labels]
    found: _Columns = {}
    for name, patterns in schema.inputs.items():
        if learned := schema.learned.get(name, Encoding()).columns:
            replace(table, labels=tuple(labels)).check_has_inputs(learned)
            found[name] = _present(table, [column.name for column in learned])
        else:
            found[name] = _matching(free, patterns, name) if patterns else _named_after(free, name)
    taken = {column for names in found.values() for column in names}
    rest = tuple(column for column in free if column not in taken)
    lacking = [name for name, names in found.items() if not names]
    if len(lacking) > 1 or (lacking and not rest):
        raise TimletError(f"no column is for the input {lacking[0]}; give it `columns`, among {some_of(free)}")
    return {name: names or rest for name, names in found.items()}


def _named_after(columns: Iterable[str], name: str, exactly: bool = False) -> tuple[str, ...]:
    """The column of that name, or else such as imu_x and imu0 for "imu"."""
    columns = list(columns)
    if (position := positions_in(columns, [name])[0]) >= 0:
        return (columns[position],)
    pattern = re.compile(re.escape(name) + r"([\W_]|\d).*", re.IGNORECASE)
    return () if exactly else tuple(filter(pattern.fullmatch, columns))


def _present(table: Table, names: Iterable[str]) -> tuple[str, ...]:
    """Those of the names that the table has, as it spells them."""
    own = list(table.columns)
    return tuple(own[position] for position in positions_in(own, names) if position >= 0)


def _matching(columns: list[str], patterns: Sequence[str], name: str) -> tuple[str, ...]:
    found: list[str] = []
    for pattern, position in zip(patterns, positions_in(columns, patterns), strict=True):
        matches = [columns[position]] if position >= 0 else [each for each in columns if fnmatchcase(each, pattern)]
        if not matches:
            raise TimletError(f"it has no column {pattern!r} for the input {name}; {suggest(pattern, columns[:100])}")
        found += matches
    return tuple(dict.fromkeys(found))
