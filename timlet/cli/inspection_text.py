"""An inspection as text that fits the terminal."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.cli.output import print_line, print_table, print_wrapped, terminal_width
from timlet.dumps.arrays import ArraySummary, Histogram
from timlet.dumps.graph import inputs_of
from timlet.dumps.inspection import Inspection
from timlet.dumps.review import ValidationSample
from timlet.support.messages import counted, printable, shape_text

_LONGEST_BAR = 40
_SAMPLES_SHOWN = 5
_USUAL_SETTINGS = {  # these are left out, as is any other that is false
    **dict.fromkeys(["bias", "gamma", "beta"], True),
    **dict.fromkeys(["stride", "dilation"], (1, 1)),
    **dict.fromkeys(["pad_value", "label_smoothing"], 0.0),
    "padding": (0, 0, 0, 0),
}


def print_overview(found: Inspection) -> None:
    size = f", {counted(found.parameters, 'parameter')}" if found.level > 1 else ""
    print_wrapped(f"{found.path}: level {found.level} of the network {found.network['name']!r}{size}")
    for name, table in inputs_of(found.network).items():
        title = f"Input {name}:" if "inputs" in found.network else "Input"
        print_wrapped(f"{title} {shape_text(table['shape'])}, scaling {_text(table.get('scaling', 'none'))}")
    if found.training:
        print_wrapped(f"Training: {_settings_text(found.training)}")
    if state := found.state:
        begun = f", and {state['position']} samples into the next" if state.get("position") else ""
        print_line(f"At step {state.get('step')}, after epoch {state.get('epoch')}{begun}")
    if found.traced_samples:
        mode = (found.trace or {}).get("mode", "training")
        held = f"Level 3 holds {counted(found.traced_samples, 'real sample')}, traced in {mode} mode"
        held += ", and the worst validation samples" if found.worst_validation_samples else ""
        print_wrapped(f"{held}. Level 2 has none, so share that.")
    if found.shown_samples < found.traced_samples:
        first = f"the first {found.shown_samples:,} of {found.traced_samples:,} samples"
        print_wrapped(f'The feature maps show {first}. To keep them all, set trace = "all" in [training].')
    print_line()
    _print_layers(found)


def print_figures(found: Inspection) -> None:
    """Print the figures of the parameters and the feature maps. `print_arrays` has the other arrays too."""
    arrays = {array.name: array for array in found.arrays}
    if weights := [array for array in found.arrays if array.level == 2]:
        gradients = [arrays.get(f"{array.name}_gradient") for array in weights]
        norms = [
            gradient and ("not finite" if gradient.non_finite else _figure(gradient.norm)) for gradient in gradients
        ]
        print_line()
        print_arrays(weights, {"gradient": norms})
    dead = {f"{layer['name']}/feature_map": layer["dead"] for layer in found.layers}
    inputs = [f"{name}/feature_map" for name in inputs_of(found.network)]
    if maps := [arrays[name] for name in (*inputs, *dead) if name in arrays and found.traced_samples]:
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
    # A batch that was picked, or that failed, is the one that the user asks about.
    if found.worst_validation_samples and "positions" not in (found.trace or {}):
        _print_samples("The validation samples with the highest cost", found.worst_validation_samples)
        _print_samples("Validation labels that are probably wrong", found.doubted_labels)
    else:
        _print_traced_samples(found)
    print_line()
    if found.findings:
        print_line("Findings:")
    else:
        limit = "" if found.traced_samples else " Units and gradients can't be judged with no trace."
        print_wrapped(f"No findings. Checked: {', '.join(['that every value is finite', *found.checked])}.{limit}")
    for finding in found.findings:
        print_wrapped(f"{finding.message}.", indent="- ")


def _print_samples(title: str, samples: Sequence[ValidationSample]) -> None:
    heads = dict.fromkeys(sample.head for sample in samples)
    for head in heads:
        own = [sample for sample in samples if sample.head == head]
        shown = own[:_SAMPLES_SHOWN]
        columns: dict[str, Sequence[object]] = {
            "in the data": [sample.place or str(sample.position) for sample in shown],
            "label": [sample.label for sample in shown],
            "predicted": [sample.predicted for sample in shown],
            "probability": [_share(sample.probability) for sample in shown],
            "cost": [_figure(sample.cost) for sample in shown],
        }
        columns = {header: cells for header, cells in columns.items() if any(cells)}
        more = f" (--json has {len(own)})" if len(own) > len(shown) else ""
        print_line()
        print_wrapped(f"{title}{f' at {head}' if len(heads) > 1 else ''}{more}:")
        print_table(list(columns), zip(*columns.values(), strict=True), text_columns=3 if "label" in columns else 1)


def _print_traced_samples(found: Inspection) -> None:
    heads = dict.fromkeys(score.head for score in found.worst_samples)
    for head in heads:
        scores = [score for score in found.worst_samples if score.head == head]
        columns: dict[str, Sequence[object]] = {
            "sample": [str(score.sample) for score in scores],
            "in the data": [score.position is not None and str(score.position) for score in scores],
            "label": [score.label for score in scores],
            "predicted": [score.predicted for score in scores],
            "cost": [_figure(score.cost) for score in scores],
        }
        columns = {header: cells for header, cells in columns.items() if any(cells)}
        print_line()
        print_line("The traced samples with the highest cost" + (f" at {head}:" if len(heads) > 1 else ":"))
        print_table(list(columns), zip(*columns.values(), strict=True), text_columns=len(columns) - 1)


def print_array(summary: ArraySummary, values: NDArray[Any], histogram: Histogram) -> None:
    print_arrays([summary])
    print_line()
    for low, high, count in zip(histogram.edges, histogram.edges[1:], histogram.counts, strict=False):
        bar = "#" * -(-count * _LONGEST_BAR // max(histogram.counts))
        span = f"{low:10.4g} to {high:<10.4g}" if values.dtype.kind == "f" else f"{low:10.0f} to {high - 1:<10.0f}"
        print_line(f"{span} {count:11,} {bar}".rstrip())
    print_line()
    print_wrapped(f"{summary.dtype} {shape_text(values.shape)}, axes: {', '.join(summary.axes) or 'none'}")
    print(np.array2string(values, max_line_width=terminal_width()))


def _print_layers(found: Inspection) -> None:
    """Print the table of layers. Settings take the width that the other columns leave, and go on below."""
    headers = ["layer", "type", "output", "settings", *(["parameters"] if found.level > 1 else [])]
    cells = [(printable(t["name"]), printable(t["type"]), shape_text(t["output_shape"])) for t in found.layers]
    taken = sum(max(len(row[n]) for row in (headers, *cells)) + 2 for n in range(3))
    width = terminal_width() - taken - sum(len(header) + 2 for header in headers[4:])
    rows, inputs = [], list(inputs_of(found.network))
    above = inputs[0] if len(inputs) == 1 else None
    for layer, first in zip(found.layers, cells, strict=True):
        phrases = [f"from {source}" for source in layer.get("inputs", ())] if layer.get("inputs") != [above] else []
        for key, value in layer["settings"].items():
            if _text(value) != _text(_USUAL_SETTINGS.get(key, False)) and key != "init":
                phrases.append(f"{key} {_text(value).replace(', ', ',')}")
        unbroken = ", ".join(p.replace(" ", "\0") if len(p) < width else p for p in map(printable, phrases))
        lines = textwrap.wrap(unbroken, max(1, width), break_long_words=False, break_on_hyphens=False) or [""]
        lines = [line.replace("\0", " ") for line in lines]
        rows.append([*first, lines[0], layer["parameters"] or ""][: len(headers)])
        rows += [["", "", "", line, ""][: len(headers)] for line in lines[1:]]
        above = layer["name"]
    print_table(headers, rows, text_columns=4)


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
