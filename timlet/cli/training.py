"""The commands that train."""

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import Any

from timlet import io, ranks
from timlet.cli.arguments import Commands, add_checkpoint, add_choice
from timlet.cli.data_options import add_data_options, data_from
from timlet.cli.output import print_json, print_line
from timlet.errors import TimletError
from timlet.io.recipe import parse_toml
from timlet.support.messages import counted
from timlet.trainer import FitResult, jobs


def add_commands(commands: Commands) -> None:
    first = commands.add("train", train, runs_network=True)
    first.add_argument("recipe", metavar="RECIPE", help="a TOML file that describes the network and its training")
    add_data_options(first, default="the recipe's [data] source", training=True)
    first.add_argument(
        "--out", metavar="RUN", help="the run's folder (default: runs/, the recipe's name and any --set)"
    )
    first.add_argument("--start-from", metavar="CKPT", help="fine-tune: start from its parameters, by layer name")
    add_choice(first)
    first.add_argument("--input-size", metavar="HxW", help="for images of another size than the recipe's, as in 96x96")
    first.add_argument("--folds", metavar="K", type=int, help="cross-validate: train K runs, each scored on its fold")
    freezing = first.add_mutually_exclusive_group()
    freezing.add_argument(
        "--freeze", metavar="LAYER", action="append", help="leave it as it is; may be a pattern: 'conv*'"
    )
    freezing.add_argument(
        "--unfreeze", dest="freeze", action="store_const", const=[], help="train also what an imported model had frozen"
    )

    again = commands.add("resume", resume, runs_network=True)
    add_checkpoint(again, help="a run, or a level-3 checkpoint")
    add_data_options(again, default="where it was", training=True)
    again.add_argument("--out", metavar="RUN", help="the new run's folder (default: go on in the same run)")

    for command in (first, again):
        command.add_argument(
            "--set", metavar="KEY=VALUE", action="append", default=[], help="change a setting: learning_rate=0.001"
        )
        command.add_argument("--epochs", metavar="N", type=int, help="the total to reach, counting those done")
        command.add_argument("--save-every", metavar="STEPS", type=int, help="default: by elapsed time")
        command.add_argument("--keep-last", metavar="N", help="how many of the newest checkpoints stay: 3, or all")
        command.add_argument("--tensorboard", action="store_true", help="also write the metrics for TensorBoard")
        command.add_argument("--quiet", action="store_true", help="show no progress")


def train(a: Namespace) -> int:
    with ranks.world().sharing_errors():
        if a.which and not a.start_from:
            raise TimletError(f"--{a.which} chooses among the weights of --start-from, which is not given")
        start = a.start_from and io.read(a.start_from, 2, a.which)
        size = a.input_size and a.input_size.lower().replace(",", "x").split("x")
        options: dict[str, Any] = {"start_from": start, "frozen": a.freeze, "input_size": size, **_options(a)}
        options["changes"] = dict(map(_parse_change, a.set))
        if a.folds is not None:
            return _cross_validate(a, options)
        result = jobs.train(a.recipe, data_from(a), a.out, **options)
    return _report_training(result, a.json)


def _cross_validate(a: Namespace, options: dict[str, Any]) -> int:
    from timlet.tools.cross_validation import cross_validate  # a plain `train` doesn't need it

    result = cross_validate(a.recipe, data_from(a), a.out, folds=a.folds, **options)
    if ranks.rank():
        return 0
    if a.json:
        print_json(vars(result))
        return 0
    print_line(f"{len(result.folds)} folds by {result.by}, in {Path(result.runs[0]).parent}:")
    for name, mean in result.mean.items():
        print_line(f"  {name} {mean:.4f}, with a standard deviation of {result.std[name]:.4f}")
    return 0


def resume(a: Namespace) -> int:
    with ranks.world().sharing_errors():
        changes = dict(map(_parse_change, a.set))
        result = jobs.resume(a.checkpoint, a.out, data_from(a), changes=changes, which=a.which, **_options(a))
    return _report_training(result, a.json)


def _parse_change(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, with the value as in a recipe. Text needs no quotes, and `none` takes the key away."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise TimletError(f"--set takes KEY=VALUE, such as learning_rate=0.001, not {text!r}")
    with contextlib.suppress(TimletError):
        return key, parse_toml(f"value = {value}")["value"]
    none = "none" if key.endswith("scaling") else None  # there it is a value, and with no key it is learned again
    return key, {"none": none, "true": True, "false": False}.get(value.lower(), value)


def _options(a: Namespace) -> dict[str, Any]:
    options = {key: getattr(a, key) for key in ("epochs", "save_every", "keep_last", "tensorboard")}
    return options | {"progress": not a.quiet}


def _report_training(result: FitResult, as_json: bool) -> int:
    if ranks.rank():
        return 0
    if as_json:
        print_json(vars(result) | {"history": [epoch._asdict() for epoch in result.history]})
        return 0
    line = f"{result.run_dir}: {counted(len(result.history), 'epoch')} and {counted(result.step, 'step')}"
    if result.stopped_early:
        line += ", stopped early"
    if test := result.test:
        line += f", test cost {test.cost:.4g}" if test.accuracy is None else f", test accuracy {test.accuracy:.4f}"
    elif result.history and (last := result.history[-1]).validation_cost is not None:
        cost, accuracy = last.validation_cost, last.validation_accuracy
        line += ", last validation " + (f"cost {cost:.4g}" if accuracy is None else f"accuracy {accuracy:.4f}")
    print_line(line)
    return 0
