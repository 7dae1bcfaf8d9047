"""An inspection as text that fits the terminal."""

import re
import shutil
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.cli.output import print_line, print_table
from timlet.dumps.inspection import Inspection
from timlet.dumps.statistics import ArraySummary, Histogram
from timlet.messages import counted, printable, shape_text

_NARROWEST_SETTINGS = 20
_LONGEST_BAR = 40
_UNSHOWN_SETTINGS = {
    "dilation": [1, 1],
    "stride": [1, 1],
    "padding": [0, 0, 0, 0],
    "pad_value": 0,
    "label_smoothing": 0,
}


def print_wrapped(text: str, indent: str = "") -> None:
    """Names and paths stay in one piece, so that they can be copied."""
    rules = {"subsequent_indent": "  ", "initial_indent": indent, "break_long_words": False, "break_on_hyphens": False}
    print(textwrap.fill(printable(text), _columns(), **rules))  # type: ignore[arg-type]


def print_overview(found: Inspection) -> None:
    size = f", {counted(found.parameters, 'parameter')}" if found.level > 1 else ""
    print_wrapped(f"{found.path}: level {found.level} of the network {found.network['name']!r}{size}")
    print_wrapped(f"Input {shape_text(found.network['input_shape'])}, scaling {_text(found.network.get('scaling'))}")
    if found.training:
        print_wrapped(f"Training: {_settings_text(found.training)}")
    if state := found.state:
        print_line(f"At step {state.get('step')}: {state.get('epoch')} epochs and {state.get('position')} samples done")
    if found.traced_samples:
        mode = (found.trace or {}).get("mode", "training")
        print_wrapped(f"Level 3 holds {counted(found.traced_samples, 'real sample')}, in {mode} mode. Share level 2.")
    print_line()
    _print_layers(found)


def print_figures(found: Inspection) -> None:
    """The parameters and the feature maps. `print_arrays` has the other arrays too."""
    arrays = {array.name: array for array in found.arrays}
    if weights := [array for array in found.arrays if array.level == 2]:
        gradients = [arrays.get(f"{array.name}_gradient") for array in weights]
        norms = [
            gradient and ("not finite" if gradient.non_finite else _figure(gradient.norm)) for gradient in gradients
        ]
        print_line()
        print_arrays(weights, {"gradient": norms})
    dead = {f"{layer['name']}/feature_map": layer["dead"] for layer in found.layers}
    if maps := [arrays[name] for name in ("input/feature_map", *dead) if name in arrays and found.traced_samples]:
        print_line()
        print_arrays(maps, {"dead": [_share(dead.get(array.name) or None) for array in maps]})


def print_arrays(arrays: Sequence[ArraySummary], more: Mapping[str, Sequence[object]] | None = None) -> None:
    columns: dict[str, Sequence[object]] = {"array": [array.name for array in arrays]}
    columns |= {key: [_figure(getattr(array, key)) for array in arrays] for key in ("min", "max", "mean", "std")}
    if any(array.non_finite for array in arrays):  # there is room for only one of the two
        columns["nan/inf"] = [array.non_finite for array in arrays]
    else:
        columns["zeros"] = [_share(array.zeros) for array in arrays]
    columns |= {header: cells for header, cells in (more or {}).items() if any(cells)}
    print_table(list(columns), zip(*columns.values(), strict=True), text_columns=1)


def print_index(arrays: Iterable[ArraySummary]) -> None:
    rows = [(array.name, array.dtype, shape_text(array.shape), array.level) for array in arrays]
    print_table(["array", "dtype", "shape", "level"], rows, text_columns=3)


def print_findings(found: Inspection) -> None:
    if found.worst_samples:
        columns: dict[str, Sequence[object]] = {
            "sample": [str(score.sample) for score in found.worst_samples],
            "in the data": [score.position is not None and str(score.position) for score in found.worst_samples],
            "label": [score.label for score in found.worst_samples],
            "predicted": [score.predicted for score in found.worst_samples],
            "cost": [_figure(score.cost) for score in found.worst_samples],
        }
        columns = {header: cells for header, cells in columns.items() if any(cells)}
        print_line()
        print_line("The traced samples with the highest cost:")
        print_table(list(columns), zip(*columns.values(), strict=True), text_columns=len(columns) - 1)
    print_line()
    print_line("Findings:" if found.findings else "No findings: every value is finite, and nothing looks amiss.")
    for finding in found.findings:
        print_wrapped(f"{finding.message}.", indent="- ")


def print_array(summary: ArraySummary, values: NDArray[Any], histogram: Histogram) -> None:
    print_arrays([summary])
    print_line()
    for low, high, count in zip(histogram.edges, histogram.edges[1:], histogram.counts, strict=False):
        bar = "#" * -(-count * _LONGEST_BAR // max(histogram.counts))
        print_line(f"{low:10.4g} to {high:<10.4g} {count:11,} {bar}".rstrip())
    print_line()
    print_wrapped(f"{summary.dtype} {shape_text(values.shape)}, axes: {', '.join(summary.axes) or 'none'}")
    print(np.array2string(values, max_line_width=_columns()))


def _print_layers(found: Inspection) -> None:
    """Settings take the width that the other columns leave, and go on in the lines below."""
    headers = ["layer", "type", "output", "settings", *(["parameters"] if found.level > 1 else [])]
    cells = [(printable(t["name"]), printable(t["type"]), shape_text(t["output_shape"])) for t in found.layers]
    taken = sum(max(len(headers[n]) + 2, *(len(row[n]) for row in cells)) + 2 for n in range(3))
    width = max(_NARROWEST_SETTINGS, _columns() - taken - (14 if found.level > 1 else 0))
    rows, above = [], "input"
    for layer, first in zip(found.layers, cells, strict=True):
        settings = {} if list(layer.get("inputs", [above])) == [above] else {"inputs": layer["inputs"]}
        for key, value in layer["settings"].items():
            if _text(value) != _text(_UNSHOWN_SETTINGS.get(key)) and (value or key == "bias") and key != "init":
                settings[key] = value
        phrases = [printable(f"{key} {_text(value)}").replace(" ", "\0") for key, value in settings.items()]
        lines = [line.replace("\0", " ") for line in textwrap.wrap(", ".join(phrases), width)] or [""]
        rows.append([*first, lines[0], layer["parameters"] or ""][: len(headers)])
        rows += [["", "", "", line, ""][: len(headers)] for line in lines[1:]]
        above = layer["name"]
    print_table(headers, rows, text_columns=4)


def _columns() -> int:
    return max(40, shutil.get_terminal_size().columns)


def _figure(value: float | None) -> str | None:
    if value is None:
        return None
    if value == 0 or 0.01 <= abs(value) < 999.5:
        return f"{value:.3g}"
    return re.sub(r"e\+?(-?)0?", r"e\1", f"{value:.1e}")


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.0%}"


def _settings_text(table: dict[str, Any]) -> str:
    return ", ".join(f"{key} {_text(value)}" for key, value in table.items())


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_settings_text(value)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value[:4]))}{', ...' if len(value) > 4 else ''}]"
    return str(value).lower() if isinstance(value, bool) else str(value)
