"""Write a trace as one file a layer, to hold against what a device computes."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from timlet.dumps.graph import inputs_of
from timlet.errors import TimletError, at, suggest
from timlet.io import commit
from timlet.io.layer_files import TIDL_NAME, file_stems, planar, tidl_info, tidl_name
from timlet.io.level1 import TextWriter
from timlet.io.outputs import OutputKind, Sources, check_output
from timlet.io.snapshot import Snapshot
from timlet.io.sources import Source, open_snapshot
from timlet.support.messages import command, inert_cell, shape_text
from timlet.support.paths import PathLike

FORMS = {"npy": ".npy", "raw": ".bin", "raw-chw": ".bin", "text": ".txt", "tidl": ".bin"}
_PLANAR_FORMS = ("raw-chw", "tidl")
_INDEX = "index.csv"
_COLUMNS = ["file", "layer", "dtype", "shape", "order"]


def write_layer_files(
    source: Source,
    folder: PathLike,
    form: str = "npy",
    *,
    float_format: str | None = None,
    int_format: str | None = None,
    force: bool = False,
) -> Path:
    """Write a file for each input and layer, with the samples that the trace shows back to back, and an index.csv.

    In text, the formats apply as they are, so they may round. By default no digit is lost.
    """
    TextWriter(float_format, int_format)
    stored = open_snapshot(source)
    target = check_destination(folder, form, [stored.path], force)
    layers = [*inputs_of(stored.manifest["network"]), *(table["name"] for table in stored.manifest["layer"])]
    if any(f"{layer}/feature_map" not in stored.views for layer in layers):
        raise TimletError(f"{stored.place}: it holds no trace of the layers; {command('dump')} makes one")
    with at(folder), commit.new_folder(target) as aside:
        rows, decs = [_COLUMNS], _fraction_bits(stored)
        for buffer, (layer, stem) in enumerate(file_stems(layers).items()):
            values = stored.views[f"{layer}/feature_map"].view()[: stored.shown_samples]
            name = tidl_name(buffer, values.shape[1:]) if form == "tidl" else stem + FORMS[form]
            values, order = (planar(values), "first") if form in _PLANAR_FORMS else (values, "last")
            with (aside / name).open("wb") as file:
                _write(file, values, form, float_format if values.dtype.kind == "f" else int_format)
            if form == "tidl" and values.dtype == np.int8 and layer in decs:
                (aside / name).with_suffix(".info").write_text(tidl_info(values, decs[layer]), "ascii")
            rows.append([name, inert_cell(layer), values.dtype.name, shape_text(values.shape), f"channels {order}"])
        with (aside / _INDEX).open("w", encoding="utf-8", newline="") as index:
            csv.writer(index).writerows(rows)
    return Path(folder).expanduser()


def check_destination(folder: PathLike, form: str, sources: Sources, force: bool) -> Path:
    if form not in FORMS:
        raise TimletError(f"there is no form of layer files called {form!r}; {suggest(form, FORMS)}")
    return check_output(folder, OutputKind("a folder of layer files", _is_own, is_folder=True), sources, force=force)


def _is_own(folder: Path) -> bool:
    """Whether this is a folder of layer files to which nothing has been added."""
    return {path.name for path in folder.iterdir()} <= set(_listed(folder))


def _listed(folder: Path) -> Iterator[str]:
    if (folder / _INDEX).is_file():
        lines = (folder / _INDEX).read_text("utf-8", "replace").splitlines()
        if lines[:1] == [",".join(_COLUMNS)]:
            yield _INDEX
            for name in (line.partition(",")[0] for line in lines[1:]):
                yield from (name, name.removesuffix(".bin") + ".info") if TIDL_NAME.fullmatch(name) else [name]


def _fraction_bits(stored: Snapshot) -> dict[str, int]:
    """The fraction bits of each int8 layer. A view, such as `flatten`, has those of its input."""
    decs: dict[str, int] = {}
    for table in stored.manifest["layer"]:
        inherited = (decs.get(source) for source in table.get("inputs", ()))
        if isinstance(dec := table.get("dec", next(inherited, None)), int):
            decs[table["name"]] = dec
    return decs


def _write(file: BinaryIO, values: NDArray[Any], form: str, number_format: str | None) -> None:
    if form == "npy":
        np.save(file, values)
    elif form == "text":  # one line for each pixel
        exact = "%.9g" if values.dtype.kind == "f" else "%d"
        with np.printoptions(legacy="1.25"):  # or %a and %r would write np.float32(...)
            np.savetxt(file, values.reshape(-1, values.shape[-1]), number_format or exact, encoding="utf-8")
    else:
        file.writelines(sample.tobytes() for sample in values)
