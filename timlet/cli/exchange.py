"""The commands that bring models in and take them out."""

import re
import shlex
from argparse import ArgumentTypeError, Namespace
from pathlib import Path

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
from timlet.layers import CostLayer
from timlet.network import Network, Scaling
from timlet.support.messages import counted, say, shape_text

_OPTIONS = ("recipe", "mean", "scale", "std", "classes", "cost", "input_shape", "output")
_NO_COST = (
    "It has no cost layer. To fine-tune it, import it again with --cost softmax_cost if it gives a score for each "
    "class, sigmoid_cost for yes-or-no scores, or mean_squared_error for plain numbers."
)


def add_commands(commands: Commands) -> None:
    command = commands.add("import", import_model, "make a checkpoint of a Keras, ONNX, PyTorch or Caffe model")
    command.add_argument(
        "file", metavar="FILE", help=".h5, .keras or .onnx; with --recipe, safetensors or Caffe's HDF5"
    )
    command.add_argument("--out", metavar="CKPT", required=True, help="the checkpoint to write")
    add_force(command)
    command.add_argument("--recipe", metavar="RECIPE", help="the layers for weights alone: a recipe, or Keras's .json")
    prepared = command.add_argument_group(
        "how the model's input was prepared", "(x - mean) * scale, or (x - mean) / std; one number, or one a channel"
    )
    prepared.add_argument("--mean", metavar="M[,M...]", type=_numbers, help="subtracted first, in the data's own units")
    prepared.add_argument("--scale", metavar="S[,S...]", type=_numbers, help="multiplies: 1/255 turns bytes into 0..1")
    prepared.add_argument("--std", metavar="S[,S...]", type=_numbers, help="divides: 255 turns bytes into 0..1")
    command.add_argument("--classes", metavar="A,B,...", help="the class names, or a text file with one on each line")
    command.add_argument("--cost", metavar="COST", help=f"add a cost layer, for training: {', '.join(COSTS)}")
    command.add_argument("--input-shape", metavar="H,W,C", type=_shape, help="where the file leaves sizes free")
    command.add_argument("--output", metavar="NAME", help="the Keras layer or ONNX tensor to end at")

    command = commands.add("export", export, "write a checkpoint in another format", runs_network=True)
    add_checkpoint(command)
    command.add_argument("--to", metavar="FORMAT", help=f"{', '.join(FORMATS)}; default: by the suffix of --out")
    command.add_argument("--out", metavar="FILE", required=True, help="where to write it")
    add_force(command)
    command.add_argument("--level", type=int, choices=(1, 2, 3), default=2, help="default: 2; level 3 holds samples")


def import_model(a: Namespace) -> int:
    options = {key: getattr(a, key) for key in _OPTIONS if getattr(a, key) is not None}
    if is_timlet_hdf5(Path(a.file).expanduser()):
        if options:
            raise TimletError(f"{a.file}: this is a timlet checkpoint, which is copied as it is and takes no options")
        path = copy_checkpoint(a.file, a.out, level=None, force=a.force)
        print_json({"checkpoint": str(path)}) if a.json else print_line(f"Wrote {path}")
        return 0
    check_output(a.out, CHECKPOINT, [a.file, a.recipe, _class_file(a.classes or "")], level=2, force=a.force)
    if a.classes is not None:
        options["classes"] = class_names(a.classes)
    network = interop.import_model(a.file, **options)
    path, last = network.save(a.out, force=a.force), network.nodes[-1].layer
    parameters = sum(values.size for values in network.parameters.values())
    if a.json:
        shapes = {"output_shape": network.output_shape, "layers": len(network.nodes), "parameters": parameters}
        print_json({"checkpoint": str(path), **network.settings.table(), **shapes})
        return 0
    print_line(f"Wrote {path}: {counted(len(network.nodes), 'layer')}, {counted(parameters, 'parameter')}")
    print_line(f"input:  {shape_text(network.input_shape)}, {_scaling_text(network)}")
    print_line(f"output: {shape_text(network.output_shape)}, from {last.name} ({last.type})")
    if not all(node.layer.trainable for node in network.nodes):
        say("It is quantised, so it runs but doesn't train.")
    elif isinstance(last, CostLayer):
        start = shlex.quote(str(path))
        say(f"To fine-tune it: timlet train {start} --start-from {start} --data DATA --epochs 5 --out RUN")
    else:
        say(_NO_COST)
    return 0


def export(a: Namespace) -> int:
    snapshot = read_chosen(a, a.level, default="last" if a.level == 3 else None)
    result = interop.export(snapshot, a.out, a.to, a.level, force=a.force)
    if a.json:
        print_json({"checkpoint": snapshot.place, **vars(result), "path": str(result.path)})
        return 0
    print_line(f"Wrote {result.path}" + (", which holds samples of the data" if result.level == 3 else ""))
    for line in str(result.details or "").splitlines():
        print_line(line)
    return 0


def _scaling_text(network: Network) -> str:
    if not isinstance(scaling := network.scaling, Scaling):
        return "unscaled: it takes the values that the original took (see --scale and --mean)"
    mean, std = (
        np.array2string(np.array(values), separator=", ", threshold=6, formatter={"all": "{:g}".format})
        for values in (scaling.mean, scaling.std)
    )
    return f"scaled as (x - {mean}) / {std}"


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
