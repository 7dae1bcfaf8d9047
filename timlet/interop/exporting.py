"""Write a checkpoint in a format that other programs read."""

import contextlib
import io as streams
import json
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from timlet import io
from timlet.codec.tables.columns import explain
from timlet.errors import TimletError, at, needs_extra, suggest
from timlet.interop.building.steps import Array
from timlet.io import commit
from timlet.io.copies import copy_checkpoint, export_hdf5
from timlet.io.outputs import OutputKind, check_output
from timlet.io.snapshot import checked_level
from timlet.io.sources import Which
from timlet.network import Network
from timlet.network.loading import load_trained
from timlet.network.manifest import NetworkSettings
from timlet.settings import spelled
from timlet.support.messages import option, say
from timlet.support.paths import PathLike


@dataclass(frozen=True)
class Export:
    """What `export` wrote. `details` is what the format has to report, if anything."""

    path: Path
    format: str
    level: int
    details: object = None


@dataclass(frozen=True)
class RuntimeCheck:
    largest_difference: float | None

    def __str__(self) -> str:
        if self.largest_difference is None:
            return "It is unchecked, because onnxruntime is not installed."
        return f"ONNX Runtime's outputs differ from timlet's by at most {self.largest_difference:.2g} on trial samples."


@dataclass(frozen=True)
class Format:
    write: Callable[..., object]  # of a snapshot, a path, a level and `force`
    levels: tuple[int, ...]
    suffixes: tuple[str, ...] = ()


def export(
    source: io.Source | Network,
    path: PathLike,
    to: str | None = None,
    level: int = 2,
    *,
    name: str | None = None,
    force: bool = False,
) -> Export:
    """Export a network or a checkpoint, as ONNX, TFLite, C or another format.

    Write `source` in the format `to`, by default the one that the path's suffix names.

    Only level 3 holds samples. It is for the formats that are plain arrays, and never the default.
    For "c", the path is a folder, and `name` is that of the two files and starts their C names.
    """
    target, level = Path(path).expanduser(), checked_level(level)
    to = _format_name(to, target)
    if level not in FORMATS[to].levels:
        raise TimletError(f"{to} takes level {' or '.join(map(str, FORMATS[to].levels))}, not {level}")
    if name is not None and to != "c":
        raise TimletError(f"{option('name')} is only for C, not for {to}")
    which: Which = "last" if level == 3 else None  # a run's best weights have no level 3
    snapshot = source.snapshot(level) if isinstance(source, Network) else io.read(source, level, which)
    snapshot.require_level(level, f"exporting to {to}")
    details = FORMATS[to].write(snapshot, target, level, force, **({} if name is None else {"name": name}))
    for each in NetworkSettings.from_table(snapshot.manifest["network"]).named_inputs().values():
        for line in explain(each.encoding.columns or ()) if each.encoding else ():
            say(line)
    return Export(target, to, level, None if isinstance(details, Path) else details)


def _format_name(to: str | None, path: Path) -> str:
    if to is None:
        for name, format in FORMATS.items():
            if path.suffix.lower() in format.suffixes:
                return name
        raise TimletError(f"{path}: the name doesn't tell the format, so give {option('to')}; {suggest('', FORMATS)}")
    if (spelling := spelled(to, FORMATS)) is None:
        raise TimletError(f"unknown format {to!r}; {suggest(to, FORMATS)}")
    return spelling


def _onnx(snapshot: io.Snapshot, path: Path, level: int, force: bool) -> RuntimeCheck:
    with needs_extra("onnx"):
        from timlet.interop.onnx.writing import write_onnx
    target = check_output(path, _ONNX, [snapshot.path], force=force)
    network = load_trained(snapshot, "exporting")
    with at(path):
        return RuntimeCheck(write_onnx(network, target))


def _tflite(snapshot: io.Snapshot, path: Path, level: int, force: bool) -> object:
    from timlet.interop.tflite.writing import TFLITE_FILE, write_tflite

    target = check_output(path, TFLITE_FILE, [snapshot.path], force=force)
    network = load_trained(snapshot, "exporting")
    with at(path):
        return write_tflite(network, target)


def _c(snapshot: io.Snapshot, path: Path, level: int, force: bool, name: str = "model") -> object:
    from timlet.deploy.c.writing import export_c

    return export_c(snapshot, path, name, force=force)


def _safetensors(snapshot: io.Snapshot, path: Path, level: int, force: bool) -> None:
    import safetensors.numpy

    from timlet.interop.weights_alone import MANIFEST_KEY

    target = check_output(path, _SAFETENSORS, [snapshot.path], force=force)
    manifest = json.dumps({table: snapshot.manifest[table] for table in ("network", "layer")})
    with at(path):
        commit.replace_file(target, safetensors.numpy.save(_arrays(snapshot, level), {MANIFEST_KEY: manifest}))


def _npz(snapshot: io.Snapshot, path: Path, level: int, force: bool) -> None:
    target = check_output(path, _NPZ, [snapshot.path], force=force)
    arrays: dict[str, Any] = _arrays(snapshot, level)
    np.savez(content := streams.BytesIO(), **arrays)  # NumPy 2.0 would store `allow_pickle` as one more array
    with zipfile.ZipFile(content, "a") as archive:
        archive.comment = _NPZ_COMMENT
    with at(path):
        commit.replace_file(target, content.getvalue())


def _nnom(snapshot: io.Snapshot, path: Path, level: int, force: bool) -> object:
    from timlet.deploy.nnom import export_nnom

    return export_nnom(snapshot, path, force=force)


def _arrays(snapshot: io.Snapshot, level: int) -> dict[str, Array]:
    """A snapshot may hold more than the level that was asked for."""
    return {name: np.asarray(r.values, order="C") for name, r in snapshot.records.items() if r.level <= level}


def _is_own_npz(path: Path) -> bool:
    with contextlib.suppress(zipfile.BadZipFile, NotImplementedError, ValueError), zipfile.ZipFile(path) as archive:
        return archive.comment == _NPZ_COMMENT
    return False


_NPZ_COMMENT = b"written by timlet"
_NPZ = OutputKind("an npz file that timlet exported", _is_own_npz)
_ONNX = OutputKind.starting_with("an ONNX file that timlet exported", rb"\x08.\x12\x06timlet")  # version, producer
_SAFETENSORS = OutputKind.starting_with("a safetensors file that timlet exported", rb'.{8}\{"__metadata__":\{"timlet":')
FORMATS: dict[str, Format] = {
    "onnx": Format(_onnx, (2,), (".onnx",)),
    "tflite": Format(_tflite, (2,), (".tflite",)),
    "c": Format(_c, (2,)),
    "nnom": Format(_nnom, (2,), (".h",)),
    "safetensors": Format(_safetensors, (2, 3), (".safetensors",)),
    "npz": Format(_npz, (2, 3), (".npz",)),
    "hdf5": Format(export_hdf5, (1, 2, 3), (".h5", ".hdf5")),
    "checkpoint": Format(copy_checkpoint, (1, 2, 3)),
}
