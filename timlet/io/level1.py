"""A checkpoint's `level1.toml`: its format version, its digest, and what every reader may rely on."""

import json
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
import xxhash

from timlet.errors import DamageError, TimletError
from timlet.io.levels import IndexEntry
from timlet.io.recipe import parse_toml
from timlet.io.snapshot import Manifest, Snapshot
from timlet.io.text import TextWriter

FORMAT = 1
Counter: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_HEADING = (
    "# A timlet checkpoint. Any edit is noticed as damage, but a copy is a recipe that you can change freely.\n\n"
)


class Best(msgspec.Struct, frozen=True):
    """The epoch with the best validation score so far."""

    epoch: Counter
    step: Counter
    score: float


class _Header(msgspec.Struct):
    format: Literal[1]
    level: Literal[1, 2, 3]
    digest: str


class _Layer(msgspec.Struct):
    name: str
    type: str
    output_shape: list[int]
    inputs: list[str] = []


class _Network(msgspec.Struct):
    name: str
    input_shape: list[int]


class _State(msgspec.Struct):
    step: Counter
    best: Best | None = None
    stopped_by: str = ""


class _Trace(msgspec.Struct):
    samples: Counter


class Level1(msgspec.Struct):
    """What any reader may rely on, without knowing the layers."""

    checkpoint: _Header
    network: _Network
    layer: Annotated[list[_Layer], msgspec.Meta(min_length=1)]
    arrays: dict[str, list[IndexEntry]] = {}
    training: dict[str, Any] = {}
    data: dict[str, Any] = {}
    state: _State | None = None
    trace: _Trace | None = None

    def index(self, level: int) -> list[IndexEntry]:
        return self.arrays.get(f"level{level}", [])


def level1_text(snapshot: Snapshot, indexes: dict[int, list[IndexEntry]], writer: TextWriter | None = None) -> str:
    tables = {"checkpoint": {"format": FORMAT, "level": snapshot.level}, **snapshot.manifest}
    if indexes:
        tables["arrays"] = {f"level{level}": msgspec.to_builtins(index) for level, index in indexes.items()}
    tables["checkpoint"]["digest"] = digest(tables)
    return _HEADING + (writer or TextWriter()).document(tables)


def parse_level1(text: str) -> tuple[Manifest, Level1]:
    """The tables as they stand, and their checked view."""
    try:
        tables = parse_toml(text)
    except TimletError as error:
        raise DamageError(str(error)) from error
    header = tables.get("checkpoint")
    if not isinstance(header, dict):
        raise DamageError("it has no [checkpoint] table")
    if isinstance(version := header.get("format"), int) and version > FORMAT:
        newer = f"format {version} is newer than this timlet reads (format {FORMAT})"
        if header.get("digest") == digest(tables | {"checkpoint": header | {"format": FORMAT}}):
            raise DamageError(f"{newer}, but its digest shows that the number was edited or damaged")
        raise TimletError(f"{newer}; upgrade timlet")
    if header.get("digest") != digest(tables):
        raise DamageError("its values don't match its digest, so it was edited or damaged")
    try:
        level1 = msgspec.convert(tables, Level1)
    except msgspec.ValidationError as error:
        raise DamageError(str(error)) from error
    names = [entry.name for index in level1.arrays.values() for entry in index]
    if len(set(names)) < len(names):
        raise DamageError("its index names an array twice")
    return tables, level1


def manifest_of(tables: Manifest, level: int) -> Manifest:
    """The tables that a snapshot of this level has."""
    left_out = {"checkpoint", "arrays"} | (set() if level == 3 else {"state", "trace"})
    return {name: table for name, table in tables.items() if name not in left_out}


def digest(tables: Manifest) -> str:
    """Of the values rather than the bytes, so that line ends, spacing and comments may change."""
    header = {key: value for key, value in tables["checkpoint"].items() if key != "digest"}
    canonical = json.dumps({**tables, "checkpoint": header}, sort_keys=True, separators=(",", ":"), default=str)
    return xxhash.xxh3_64_hexdigest(canonical.encode())
