"""A checkpoint as a folder: `level1.toml`, and `level2.bin` and `level3.bin` as far as its level goes."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import xxhash

from timlet.errors import DamageError, TimletError, at
from timlet.io import commit
from timlet.io.levels import IndexEntry, file_name, read_arrays, write_arrays
from timlet.io.recipe import read_toml
from timlet.io.snapshot import Manifest, Record, Snapshot
from timlet.io.text import TextWriter

FORMAT = 1
STEP_NAME = re.compile(r"step-([0-9]+)")
_FILE_NAMES = {file_name(level) for level in (1, 2, 3)}
_HEADING = (
    "# A timlet checkpoint. Any edit is noticed as damage, but a copy is a recipe that you can change freely.\n\n"
)


class _Header(msgspec.Struct):
    format: Literal[1]
    level: Literal[1, 2, 3]
    digest: str


class _Layer(msgspec.Struct):
    name: str
    type: str
    output_shape: list[int]


class _Network(msgspec.Struct):
    name: str
    input_shape: list[int]


class _Trace(msgspec.Struct):
    samples: Annotated[int, msgspec.Meta(ge=0)]


class _Level1(msgspec.Struct):
    """What any reader may rely on, without knowing the layers."""

    checkpoint: _Header
    network: _Network
    layer: list[_Layer]
    arrays: dict[str, list[IndexEntry]] = {}
    training: dict[str, Any] = {}
    data: dict[str, Any] = {}
    state: dict[str, Any] = {}
    trace: _Trace | None = None


def is_checkpoint(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILE_NAMES)


def write(
    snapshot: Snapshot, path: str | os.PathLike[str], float_format: str | None = None, int_format: str | None = None
) -> Path:
    """Write a checkpoint, whole or not at all. It may replace another checkpoint, but nothing else."""
    text = TextWriter(float_format, int_format)
    with at(path):
        target = Path(path).expanduser().resolve()
        _check_replaceable(target, snapshot.level)
        with commit.new_folder(target) as folder:
            tables = {"checkpoint": {"format": FORMAT, "level": snapshot.level}, **snapshot.manifest}
            for level in range(2, snapshot.level + 1):
                records = {name: record for name, record in snapshot.records.items() if record.level == level}
                index = write_arrays(folder / file_name(level), records)
                tables.setdefault("arrays", {})[f"level{level}"] = msgspec.to_builtins(index)
            tables["checkpoint"]["digest"] = digest(tables)
            commit.write_synced(folder / file_name(1), [(_HEADING + text.document(tables)).encode()])
    return Path(path).expanduser()


def read_checkpoint(folder: Path, up_to: int = 3) -> Snapshot:
    """Read and check the files up to a level."""
    with at(folder / file_name(1)):
        tables, level1 = _read_level1(folder / file_name(1))
    level = min(level1.checkpoint.level, up_to)
    records: dict[str, Record] = {}
    for binary in range(2, level + 1):
        with at(folder / file_name(binary)):
            records.update(read_arrays(folder / file_name(binary), level1.arrays.get(f"level{binary}", []), binary))
    left_out = {"checkpoint", "arrays"} | (set() if level == 3 else {"state", "trace"})
    return Snapshot(level, {name: table for name, table in tables.items() if name not in left_out}, records, folder)


def digest(tables: Manifest) -> str:
    """Of the values rather than the bytes, so that line ends, spacing and comments may change."""
    header = {key: value for key, value in tables["checkpoint"].items() if key != "digest"}
    canonical = json.dumps({**tables, "checkpoint": header}, sort_keys=True, separators=(",", ":"), default=str)
    return xxhash.xxh3_64_hexdigest(canonical.encode())


def _read_level1(path: Path) -> tuple[Manifest, _Level1]:
    if not path.is_file():
        raise DamageError("the file is missing")
    try:
        tables = read_toml(path)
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
        return tables, msgspec.convert(tables, _Level1)
    except msgspec.ValidationError as error:
        raise DamageError(str(error)) from error


def _check_replaceable(path: Path, level: int) -> None:
    if not path.exists():
        return
    if path == Path.cwd():
        raise TimletError("won't replace the current folder with a checkpoint; name a folder inside it")
    if not path.is_dir():
        raise TimletError("a file is in the way; a checkpoint is a folder")
    names = {entry.name for entry in path.iterdir()}
    if others := sorted(names - _FILE_NAMES):
        raise TimletError(f"won't replace this folder with a checkpoint, because it holds {others[0]!r}")
    if level < 3 and file_name(3) in names and STEP_NAME.fullmatch(path.name):
        raise TimletError(f"won't replace a step of a run with level {level}, from which the run can't resume")
    if names == {file_name(1)} and b"[checkpoint]" not in (path / file_name(1)).read_bytes():
        raise TimletError("won't replace this folder with a checkpoint, because it holds a recipe")
