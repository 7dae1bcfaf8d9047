"""The commands that only read checkpoints."""

from argparse import Namespace
from collections import Counter
from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from timlet import dumps
from timlet.cli.arguments import CHECKPOINT_HELP, Commands
from timlet.cli.output import print_json, print_line, print_table, read_and_announce
from timlet.dumps.inspection import ArraySummary
from timlet.messages import counted, shape_text

_DIFFERENCES_SHOWN = 10


def add_commands(commands: Commands) -> None:
    command = commands.add("inspect", inspect, "show what a checkpoint holds, or one of its arrays")
    command.add_argument("checkpoint", metavar="CKPT", help=CHECKPOINT_HELP)
    command.add_argument("array", metavar="ARRAY", nargs="?", help="a name such as conv1/weights")

    command = commands.add("verify", verify, "check a checkpoint, or all of a run's, for damage")
    command.add_argument("checkpoint", metavar="CKPT", help="a checkpoint or a run")

    command = commands.add("diff", diff, "find the first difference between two checkpoints")
    command.add_argument("a", metavar="A", help=CHECKPOINT_HELP)
    command.add_argument("b", metavar="B", help=CHECKPOINT_HELP)


def inspect(a: Namespace) -> int:
    snapshot = read_and_announce(a.checkpoint)
    if a.array is None:
        (print_json if a.json else _print_inspection)(dumps.inspect(snapshot))
        return 0
    summary, values = dumps.inspect_array(snapshot, a.array)
    if a.json:
        print_json(vars(summary) | {"values": values})
    else:
        _print_arrays([summary])
        print_line()
        print_line(f"axes: {', '.join(summary.axes)}")
        print(np.array2string(values, max_line_width=120))
    return 0


def verify(a: Namespace) -> int:
    verdicts = dumps.verify(a.checkpoint)
    sound = all(verdict.sound for verdict in verdicts)
    if a.json:
        print_json({"sound": sound, "checkpoints": verdicts})
    else:
        for verdict in verdicts:
            print_line(
                f"sound    {verdict.path}, level {verdict.level}" if verdict.sound else f"DAMAGED  {verdict.damage}"
            )
    return 0 if sound else 1


def diff(a: Namespace) -> int:
    result = dumps.diff(read_and_announce(a.a), read_and_announce(a.b))
    if a.json:
        print_json(result)
    elif result.equal:
        print_line(
            f"Equal up to level {result.level}: the settings and {counted(result.compared, 'array')}, bit for bit."
        )
    else:
        for line in result.settings[:_DIFFERENCES_SHOWN]:
            print_line(line)
        if len(result.settings) > _DIFFERENCES_SHOWN:
            print_line(f"... and {len(result.settings) - _DIFFERENCES_SHOWN} more settings, which --json lists")
        if result.arrays:
            print_line(f"{result.arrays[0].name}: {result.arrays[0].description}")
        print_line(f"{len(result.arrays)} of {counted(result.compared, 'array')} differ, up to level {result.level}.")
    return 0 if result.equal else 1


def _print_inspection(found: dumps.Inspection) -> None:
    size = f", {counted(found.parameters, 'parameter')}" if found.level > 1 else ""
    print_line(f"{found.path}: level {found.level} of the network {found.network['name']!r}{size}")
    print_line(f"Input {shape_text(found.network['input_shape'])}, scaling {_text(found.network.get('scaling'))}")
    if found.training:
        print_line(f"Training: {_settings_text(found.training)}")
    if state := found.state:
        print_line(f"At step {state.get('step')}: {state.get('epoch')} epochs and {state.get('position')} samples done")
    if found.traced_samples:
        print_line(f"Level 3 holds {counted(found.traced_samples, 'real sample')} of the data. To share, use level 2.")
    print_line()
    _print_layers(found)
    if found.arrays:
        print_line()
        _print_arrays(found.arrays)


def _print_layers(found: dumps.Inspection) -> None:
    parameters: Counter[str] = Counter()
    for array in found.arrays:
        if array.level == 2:
            parameters[array.name.rpartition("/")[0]] += prod(array.shape)
    rows = []
    for layer in found.layers:
        settings = {key: value for key, value in layer.items() if key not in ("name", "type", "inputs", "output_shape")}
        count = parameters[layer["name"]] if found.level > 1 else None
        rows.append((layer["name"], layer["type"], _settings_text(settings), shape_text(layer["output_shape"]), count))
    print_table(["layer", "type", "settings", "output", "parameters"], rows, text_columns=4)


def _print_arrays(arrays: Iterable[ArraySummary]) -> None:
    rows = []
    for a in arrays:
        zeros = None if a.zeros is None else f"{a.zeros:.0%}"
        rows.append((a.name, a.dtype, shape_text(a.shape), a.min, a.max, a.mean, a.std, zeros, a.non_finite))
    print_table(["array", "dtype", "shape", "min", "max", "mean", "std", "zeros", "non-finite"], rows, text_columns=3)


def _settings_text(table: dict[str, Any]) -> str:
    return ", ".join(f"{key} {_text(value)}" for key, value in table.items())


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return f"({_settings_text(value)})"
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value[:4]))}{', ...' if len(value) > 4 else ''}]"
    return str(value)
