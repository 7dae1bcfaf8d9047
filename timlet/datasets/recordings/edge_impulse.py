"""Edge Impulse's exports: the list of files and labels in info.labels, and its logs in JSON or CBOR."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from timlet.codec.tables.cells import Cells
from timlet.codec.tables.table import Choices, Table
from timlet.errors import TimletError, at
from timlet.support.names import tidy

LIST = "info.labels"
LOG_ENDINGS = ".json", ".cbor"
_MAX_BYTES = 256 << 20
T = TypeVar("T")


class Span(msgspec.Struct, rename="camel"):
    """A label for part of a recording. Its end is included."""

    label: str
    start_index: int
    end_index: int


class Label(msgspec.Struct):
    label: str | None = None
    labels: list[Span] = []


class Entry(msgspec.Struct):
    path: str
    category: str = "training"
    label: Label = msgspec.field(default_factory=Label)


class _List(msgspec.Struct):
    files: list[Entry]


class _Sensor(msgspec.Struct):
    name: str


class _Payload(msgspec.Struct):
    interval_ms: float
    sensors: list[_Sensor]
    values: list[list[float | None] | float]


class _Message(msgspec.Struct):
    payload: _Payload


def read_list(path: Path) -> list[Entry]:
    entries = _decoded(path, _List, "list of files").files
    for entry in entries:
        if Path(entry.path).is_absolute() or ".." in Path(entry.path).parts:
            raise TimletError(f"{path}: {entry.path!r} lies outside its folder")
    return entries


def read_log(path: Path, choices: Choices) -> Table:
    """As a table with a timestamp in milliseconds, which is how Edge Impulse has a log in CSV."""
    payload = _decoded(path, _Message, "log").payload
    with at(path):
        try:
            values = np.array(payload.values, np.float64).reshape(len(payload.values), len(payload.sensors))
        except ValueError as error:
            raise TimletError(f"its rows don't each have a value for its {len(payload.sensors)} sensors") from error
        names = ["timestamp", *(tidy(sensor.name) for sensor in payload.sensors)]
        columns = [np.arange(len(values)) * payload.interval_ms, *values.T]
        return Table.of(str(path), names, list(map(Cells, columns)), choices)


def with_labels(table: Table, label: Label) -> Table:
    """With a column of labels. The spans cover a whole log, so they are stretched to it, whatever their unit."""
    spans = sorted(label.labels, key=lambda span: span.start_index) or [Span(label.label or "", 0, 0)]
    places = np.arange(len(table)) * (spans[-1].end_index + 1.0) / len(table)
    positions = np.searchsorted([span.start_index for span in spans], places, "right") - 1
    columns = [*table.columns.values(), Cells(positions, [span.label for span in spans], is_categorical=True)]
    with at(table.origin):
        return Table.of(table.origin, [*table.columns, "label"], columns, table.choices)


def _decoded(path: Path, kind: type[T], noun: str) -> T:
    import cbor2

    with at(path):
        if path.stat().st_size > _MAX_BYTES:
            raise TimletError(f"it is larger than the limit of {_MAX_BYTES >> 20} MiB; save it as CSV")
        content = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        try:
            tree: Any = cbor2.loads(content) if path.suffix.lower() == ".cbor" else msgspec.json.decode(content)
            return msgspec.convert(tree, kind)
        except (msgspec.MsgspecError, cbor2.CBORError, ValueError, RecursionError) as error:
            raise TimletError(f"it is not a {noun} as Edge Impulse writes one ({error})") from error
