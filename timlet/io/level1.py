"""A checkpoint's `level1.toml`: its format version, its digest, its index of arrays, and its text."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Annotated, Any, Literal, TypeAlias, get_args

import msgspec
import numpy as np
import tomli
import xxhash

from timlet.errors import DamageError, TimletError
from timlet.io.recipe import parse_toml
from timlet.io.snapshot import Manifest, Snapshot

FORMAT = 2  # the newest. It adds named inputs and heads, so only networks that have those are written in it
Counter: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
_HEADING = (
    "# A timlet checkpoint. Any edit is noticed as damage, but a copy is a recipe that you can change freely.\n\n"
)
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_SURROGATE = re.compile("[\ud800-\udfff]")  # as in a file name that is not UTF-8

MOST_VALUES = 1 << 48
_Dtype: TypeAlias = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"
]
_DTYPES = {name: np.dtype(name).newbyteorder("<") for name in get_args(_Dtype)}
DTYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=MOST_VALUES)]


class IndexEntry(msgspec.Struct, frozen=True):
    """Where an array lies in a binary file, and what it holds."""

    name: str
    dtype: _Dtype
    shape: Annotated[tuple[_Size, ...], msgspec.Meta(max_length=16)]
    axes: tuple[str, ...]
    offset: _Size
    checksum: str

    @property
    def stored_dtype(self) -> np.dtype[np.generic]:
        return _DTYPES[self.dtype]

    @property
    def end(self) -> int:
        return self.offset + prod(self.shape) * self.stored_dtype.itemsize


class Best(msgspec.Struct, frozen=True):
    """The epoch with the best validation score so far."""

    epoch: Counter
    step: Counter
    score: float


class _Header(msgspec.Struct):
    format: Literal[1, 2]
    level: Literal[1, 2, 3]
    digest: str


class _Layer(msgspec.Struct):
    name: str
    type: str
    output_shape: list[int]
    inputs: list[str] = []


class _Input(msgspec.Struct):
    shape: list[int]


class _Network(msgspec.Struct):
    name: str
    input_shape: list[int] = []
    inputs: dict[str, _Input] = {}
    heads: dict[str, dict[str, Any]] = {}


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


@dataclass(frozen=True)
class TextWriter:
    """Writes TOML with numbers in the caller's C formats, which no TOML library takes.

    A number that would not read back the same in its format is written in full.
    """

    float_format: str | None = None
    int_format: str | None = None

    def __post_init__(self) -> None:
        for key, form, sample, example in (
            ("float_format", self.float_format, 0.5, "%.6f"),
            ("int_format", self.int_format, 1, "%4d"),
        ):
            try:
                _ = form is None or form % sample + ""
            except (TypeError, ValueError) as error:
                raise TimletError(f"{key} must format one number, as {example!r} does, not be {form!r}") from error

    def document(self, tables: Manifest) -> str:
        lines = []
        for name, content in tables.items():
            header = f"[[{name}]]" if isinstance(content, list) else f"[{name}]"
            for table in content if isinstance(content, list) else [content]:
                lines += [header, *(self._entry(key, value) for key, value in table.items()), ""]
        return "\n".join(lines)

    def _entry(self, key: str, value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):  # as an index: one array to a line
            return "\n".join([f"{_key(key)} = [", *(f"  {self._value(item)}," for item in value), "]"])
        return f"{_key(key)} = {self._value(value)}"

    def _value(self, value: Any) -> str:
        match value:
            case str():
                return _quoted(value)
            case bool():
                return str(value).lower()
            case int():
                return _number(value, self.int_format) if self.int_format else str(value)
            case float():
                return _number(value, self.float_format)
            case list() | tuple():
                return f"[{', '.join(map(self._value, value))}]"
            case dict():
                return f"{{ {', '.join(map(self._entry, value, value.values()))} }}"
        raise TimletError(f"level 1 can't hold the value {value!r}")


@lru_cache(256)
def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _quoted(key)


@lru_cache(4096)  # a run writes the same names at every save
def _quoted(text: str) -> str:
    if not text.isascii() and _SURROGATE.search(text):
        raise TimletError(f"level 1 can't hold {text!r}, which is not valid Unicode")
    return _as_json(text).replace("\x7f", "\\u007f")


def _number(value: float, form: str | None) -> str:
    if form is not None and re.fullmatch(r" *[-+.\w]+ *", text := form % value):
        try:
            if repr(tomli.loads(f"n = {text}")["n"]) == repr(value):
                return text
        except tomli.TOMLDecodeError:
            pass
    return repr(value)


def level1_text(snapshot: Snapshot, indexes: dict[int, list[IndexEntry]], writer: TextWriter | None = None) -> str:
    version = 2 if {"inputs", "heads"} & snapshot.manifest["network"].keys() else 1
    tables = {"checkpoint": {"format": version, "level": snapshot.level}, **snapshot.manifest}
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
        as_known = (tables | {"checkpoint": header | {"format": known}} for known in range(1, FORMAT + 1))
        if header.get("digest") in list(map(digest, as_known)):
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


def digest(tables: Manifest) -> str:
    """Of the values rather than the bytes, so that line ends, spacing and comments may change."""
    header = {key: value for key, value in tables["checkpoint"].items() if key != "digest"}
    canonical = json.dumps({**tables, "checkpoint": header}, sort_keys=True, separators=(",", ":"), default=str)
    return xxhash.xxh3_64_hexdigest(canonical.encode())
