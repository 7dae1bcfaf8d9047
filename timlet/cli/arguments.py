import argparse
from collections.abc import Callable
from typing import NoReturn

from timlet.cli import reading, running
from timlet.datasets import NAMES
from timlet.datasets.dataset import SPLITS
from timlet.messages import printable
from timlet.version import __version__

_CHECKPOINT = "a checkpoint, or a run for its newest sound one"
_DATA = f"{', '.join(NAMES)}, an .npz file, or IDX files"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="timlet", description="Train small neural networks, resume them exactly, and read their dumps.")
    top.add_argument("--version", action="version", version=f"timlet {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(name: str, run: Callable[[argparse.Namespace], int], summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(run=run)
        return added

    train = command("train", running.train, "train a recipe; the same command again resumes it")
    train.add_argument("recipe", metavar="RECIPE", help="a TOML file that describes the network and its training")
    train.add_argument("--data", metavar="SRC", help=f"{_DATA} (default: the recipe's [data] source)")
    train.add_argument("--out", metavar="RUN", help="the run's folder (default: runs/ and the recipe's file name)")

    resume = command("resume", running.resume, "continue a run, or any level-3 checkpoint into a new run")
    resume.add_argument("checkpoint", metavar="CKPT", help=_CHECKPOINT)
    resume.add_argument("--data", metavar="SRC", help="where the training data is now (default: where it was)")
    resume.add_argument("--out", metavar="RUN", help="the new run's folder (default: go on in the same run)")

    for training in (train, resume):
        training.add_argument("--epochs", metavar="N", type=int, help="the total to reach, counting those done")
        training.add_argument("--save-every", metavar="STEPS", type=int, help="save this often, besides at each epoch")
        training.add_argument("--quiet", action="store_true", help="show no progress")

    evaluate = command("eval", running.evaluate, "report accuracy, cost and per-class figures")
    evaluate.add_argument("checkpoint", metavar="CKPT", help=_CHECKPOINT)
    evaluate.add_argument("--data", metavar="SRC", required=True, help=_DATA)
    evaluate.add_argument("--split", choices=SPLITS, help="default: test, or else validation, or else train")

    predict = command("predict", running.predict, "print the likeliest class of each sample")
    predict.add_argument("checkpoint", metavar="CKPT", help=_CHECKPOINT)
    predict.add_argument("inputs", metavar="INPUT", nargs="+", help="an .npy or IDX file, or a data set's test split")

    for computing in (train, resume, evaluate, predict):
        computing.add_argument("--threads", metavar="N", type=int, help="default: all cores; it changes no result")

    inspect = command("inspect", reading.inspect, "show what a checkpoint holds, or one of its arrays")
    inspect.add_argument("checkpoint", metavar="CKPT", help=_CHECKPOINT)
    inspect.add_argument("array", metavar="ARRAY", nargs="?", help="a name such as conv1/weights")

    verify = command("verify", reading.verify, "check a checkpoint, or all of a run's, for damage")
    verify.add_argument("checkpoint", metavar="CKPT", help="a checkpoint or a run")

    diff = command("diff", reading.diff, "find the first difference between two checkpoints")
    diff.add_argument("a", metavar="A", help=_CHECKPOINT)
    diff.add_argument("b", metavar="B", help=_CHECKPOINT)

    for reporting in commands.choices.values():
        reporting.add_argument("--json", action="store_true", help="print the result as JSON")
    return top
