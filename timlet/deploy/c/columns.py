"""What each float of a table's row or a log's step stands for, as comments for the header."""

from collections.abc import Iterator

from timlet.codec.encoding import Column
from timlet.codec.tables.columns import inputs_among
from timlet.deploy import c_text
from timlet.deploy.c.exports import Export
from timlet.network import Network


def column_lists(network: Network) -> Iterator[Export]:
    for name, given in network.inputs.items():
        columns = inputs_among(given.encoding.columns or ()) if given.encoding else ()
        meanings = [meaning for column in columns for meaning in _meanings(column)]
        if meanings:
            whole = "`sample`" if len(network.inputs) == 1 else f"the input {c_text.string(name)}"
            part = "each step of " if given.encoding and given.encoding.recording else ""
            lines = "".join(f" *   [{place}] {meaning}\n" for place, meaning in enumerate(meanings))
            yield Export(f"/* What to put into {part}{whole}. Never give a NaN.\n{lines} */")


def _meanings(column: Column) -> list[str]:
    """One for each value that the column becomes."""
    name = c_text.string(column.name)
    if column.categories:
        words = [*map(c_text.string, column.categories)]
        if column.pooled:
            words[-1] = "any other word"
        return ["always 1"] if column.constant else [f"1 if {name} is {word}, and else 0" for word in words]
    if column.parts:
        return [meaning for part in column.parts for meaning in _date_meanings(name, part, column.offset)]
    fill = None if column.fill is None else f"{column.fill - column.offset:.9g}"
    if column.constant:
        return [f"always {fill}, for {name}"]
    meaning = f"{name} in {c_text.string(column.unit)}" if column.unit else name
    if column.offset:
        meaning += f" less {column.offset:.17g}, subtracted before it becomes a float"
    if fill:
        meaning += f"; {fill} where it is " + " or ".join(["missing", *(f"{code:.17g}" for code in column.codes)])
    return [meaning]


def _date_meanings(name: str, part: str, origin: float) -> list[str]:
    if part == "days":
        return [f"the days of {name} since the Unix time {origin:.17g}"]
    return [f"the {which} wave of the part {part} of {name}" for which in ("first", "second")]
