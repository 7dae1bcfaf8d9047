"""The commands that bring models in and take them out."""

import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from timlet import interop
from timlet.cli.arguments import Commands, add_checkpoint, add_force, read_chosen
from timlet.cli.class_lists import class_names
from timlet.cli.output import print_json, print_line
from timlet.errors import TimletError
from timlet.interop.building.assembly import COSTS
from timlet.interop.exporting import FORMATS
from timlet.io.copies import copy_checkpoint
from timlet.io.hdf5 import is_timlet_hdf5
from timlet.io.outputs import CHECKPOINT, check_output
from timlet.network import Network, Scaling
from timlet.network.graph import INPUT
from timlet.support.messages import counted, say, shape_text
from timlet.support.system import shell_word

_BY_NAME = ("mean", "scale", "std", "classes", "cost", "input_shape")


def add_commands(commands: Commands) -> None:
    command = commands.add("import", import_model)
    command.add_argument(
        "file", metavar="FILE", help=".h5, .keras, .onnx or .tflite; with --recipe, safetensors or Caffe's HDF5"
    )
    command.add_argument("--out", metavar="CKPT", required=True, help="the checkpoint to write")
    add_force(command)
    command.add_argument("--recipe", metavar="RECIPE", help="the layers for weights alone: a recipe, or Keras's .json")
    command.add_argument("--output", metavar="NAME", action="append", help="a layer or tensor to end at")
    inputs = command.add_argument_group(
        "the model's input",
        "It was prepared as (x - mean) * scale, or (x - mean) / std, with one number or one for each channel. "
        "With several inputs, repeat an option and start with the name: --mean photo=127.5",
    )
    heads = command.add_argument_group("the model's output", "With several, likewise: --classes kind=cat,dog")
    for group, option, metavar, parse, text in (
        (inputs, "--mean", "M[,M...]", _numbers, "subtracted first, in the data's own units"),
        (inputs, "--scale", "S[,S...]", _numbers, "multiplies: 1/255 turns bytes into 0..1"),
        (inputs, "--std", "S[,S...]", _numbers, "divides: 255 turns bytes into 0..1"),
        (inputs, "--input-shape", "H,W,C", _shape, "where the file leaves sizes free"),
        (heads, "--classes", "A,B,...", str, "the class names, or a text file with one on each line"),
        (heads, "--cost", "COST", str, f"add a cost layer, for training: {', '.join(COSTS)}"),
    ):
        group.add_argument(option, metavar=metavar, type=partial(_named, parse), action="append", help=text)

    command = commands.add("export", export, runs_network=True)
    add_checkpoint(command)
    command.add_argument("--to", metavar="FORMAT", help=f"{', '.join(FORMATS)}; default: by the suffix of --out")
    command.add_argument("--out", metavar="FILE", required=True, help="where to write it; for C, a folder")
    command.add_argument("--name", help="for C: of the two files, and the start of their names in C; default: model")
    add_force(command)
    command.add_argument("--level", type=int, choices=(1, 2, 3), default=2, help="default: 2; level 3 holds samples")


def import_model(a: Namespace) -> int:
    options = {key: getattr(a, key) for key in ("recipe", "output", *_BY_NAME) if getattr(a, key) is not None}
    if is_timlet_hdf5(Path(a.file).expanduser()):
        if options:
            raise TimletError(f"{a.file}: this is a timlet checkpoint, which is copied as it is and takes no options")
        path = copy_checkpoint(a.file, a.out, level=None, force=a.force)
        print_json({"checkpoint": str(path)}) if a.json else print_line(f"Wrote {path}")
        return 0
    check_output(
        a.out,
        CHECKPOINT,
        [a.file, a.recipe, *(_class_file(text) for _, text in a.classes or ())],
        level=2,
        force=a.force,
    )
    if a.classes is not None:
        options["classes"] = [(name, class_names(text)) for name, text in a.classes]
    options |= {key: _by_name(key, options[key]) for key in _BY_NAME if key in options}
    network = interop.import_model(a.file, **options)
    path = network.save(a.out, force=a.force)
    parameters = sum(values.size for values in network.parameters.values())
    shapes = {name: head.target.shape for name, head in network.heads.items()}
    if a.json:
        ends = {"output_shape": network.output_shape} if len(shapes) == 1 else {"output_shapes": shapes}
        counts = {"layers": len(network.nodes), "parameters": parameters}
        print_json({"checkpoint": str(path), **network.settings.table(), **ends, **counts})
        return 0
    print_line(f"Wrote {path}: {counted(len(network.nodes), 'layer')}, {counted(parameters, 'parameter')}")
    for name, each in network.inputs.items():
        label = "" if name == INPUT else f"{name}, "
        print_line(f"input:  {label}{shape_text(each.shape)}, {_scaling_text(each.scaling)}")
    for node in network.nodes:
        if node.name in shapes:
            print_line(f"output: {shape_text(shapes[node.name])}, from {node.name} ({node.layer.type})")
    _say_how_to_train(network, path)
    return 0


def _say_how_to_train(network: Network, path: Path) -> None:
    if not all(node.layer.trainable for node in network.nodes):
        say("It is quantised, so it runs but doesn't train.")
        return
    for name in (name for name in network.heads if name not in network.codec.scored):
        which, prefix = (f"The head {name}", f"{name}=") if len(network.heads) > 1 else ("It", "")
        say(
            f"{which} has no cost layer. To fine-tune it, import it again with --cost {prefix}softmax_cost if it gives "
            "a score for each class, sigmoid_cost for yes-or-no scores, or mean_squared_error for plain numbers."
        )
    if network.codec.scored:
        start = shell_word(str(path))
        say(f"To fine-tune it: timlet train {start} --start-from {start} --data DATA --epochs 5 --out RUN")


def export(a: Namespace) -> int:
    snapshot = read_chosen(a, a.level, default="last" if a.level == 3 else None)
    result = interop.export(snapshot, a.out, a.to, a.level, name=a.name, force=a.force)
    if a.json:
        print_json({"checkpoint": snapshot.place, **vars(result), "path": str(result.path)})
        return 0
    print_line(f"Wrote {result.path}" + (", which holds samples of the data" if result.level == 3 else ""))
    for line in str(result.details or "").splitlines():
        print_line(line)
    return 0


def _scaling_text(scaling: object) -> str:
    if not isinstance(scaling, Scaling):
        return "unscaled: it takes the values that the original took (see --scale and --mean)"
    mean, std = (
        np.array2string(np.array(values), separator=", ", threshold=6, formatter={"all": "{:g}".format})
        for values in (scaling.mean, scaling.std)
    )
    return f"scaled as (x - {mean}) / {std}"


def _named(parse: Callable[[str], Any], text: str) -> tuple[str | None, Any]:
    """An option's VALUE or NAME=VALUE. Class names such as <=50K or k=1,k=2, and files, name no head."""
    match = re.fullmatch(r"([\w./:-]+)=((?:[<>]=|[^=])+)", text)
    if match is None or ("," not in text and Path(text).is_file()):
        return None, parse(text)
    return match[1], parse(match[2])


def _by_name(key: str, given: list[tuple[str | None, Any]]) -> Any:
    """An option as `import_model` takes it. If it is given twice for the same thing, the last one counts."""
    values = dict(given)
    if None in values and len(values) > 1:
        raise TimletError(f"--{key.replace('_', '-')} is given both with a name and without one")
    return values.get(None, values)


def _parts(text: str) -> list[str]:
    return re.split(r"\s*[,;x]\s*|\s+", re.sub(r"\s*/\s*", "/", text.strip("[]() ")))


def _numbers(text: str) -> list[float]:
    try:
        return [float(above) / float(below or 1) for above, _, below in (part.partition("/") for part in _parts(text))]
    except (ValueError, ZeroDivisionError):
        raise ArgumentTypeError(f"expected numbers such as 0.5, 1/255 or 124,117,104, not {text!r}") from None


def _shape(text: str) -> list[int]:
    if not all(part.isdecimal() for part in _parts(text)):
        raise ArgumentTypeError(f"expected sizes such as 96,96,3, not {text!r}")
    return [int(part) for part in _parts(text)]


def _class_file(text: str) -> Path | None:
    path = Path(text).expanduser()
    return path if "," not in text and (path.is_file() or text.lower().endswith(".txt")) else None
