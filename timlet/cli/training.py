"""The commands that train."""

from argparse import Namespace

from timlet.cli.arguments import CHECKPOINT_HELP, Commands
from timlet.cli.data_options import add_data_options
from timlet.cli.output import print_json, print_line
from timlet.messages import counted
from timlet.trainer import FitResult, jobs


def add_commands(commands: Commands) -> None:
    first = commands.add("train", train, "train a recipe; the same command again resumes it", runs_network=True)
    first.add_argument("recipe", metavar="RECIPE", help="a TOML file that describes the network and its training")
    add_data_options(first, default="the recipe's [data] source")
    first.add_argument("--out", metavar="RUN", help="the run's folder (default: runs/ and the recipe's file name)")

    again = commands.add(
        "resume", resume, "continue a run, or any level-3 checkpoint into a new run", runs_network=True
    )
    again.add_argument("checkpoint", metavar="CKPT", help=CHECKPOINT_HELP)
    add_data_options(again, default="where it was")
    again.add_argument("--out", metavar="RUN", help="the new run's folder (default: go on in the same run)")

    for command in (first, again):
        command.add_argument("--epochs", metavar="N", type=int, help="the total to reach, counting those done")
        command.add_argument("--save-every", metavar="STEPS", type=int, help="save this often, besides at each epoch")
        command.add_argument("--quiet", action="store_true", help="show no progress")


def train(a: Namespace) -> int:
    result = jobs.train(a.recipe, a.data, a.out, epochs=a.epochs, save_every=a.save_every, progress=not a.quiet)
    return _report_training(result, a.json)


def resume(a: Namespace) -> int:
    result = jobs.resume(a.checkpoint, a.out, a.data, epochs=a.epochs, save_every=a.save_every, progress=not a.quiet)
    return _report_training(result, a.json)


def _report_training(result: FitResult, as_json: bool) -> int:
    if as_json:
        print_json(vars(result) | {"history": [epoch._asdict() for epoch in result.history]})
    else:
        done = f"{counted(len(result.history), 'epoch')} and {counted(result.step, 'step')}"
        print_line(f"{result.run_dir}: {done}" + (f", test accuracy {result.test.accuracy:.4f}" if result.test else ""))
    return 0
