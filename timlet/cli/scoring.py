"""The commands that run a trained network on data."""

from argparse import Namespace

import numpy as np

from timlet.cli.arguments import CHECKPOINT_HELP, Commands
from timlet.cli.data_options import add_data_options
from timlet.cli.output import print_json, print_line, print_table, read_and_announce
from timlet.datasets.dataset import SPLITS
from timlet.messages import counted
from timlet.trainer import scoring


def add_commands(commands: Commands) -> None:
    command = commands.add("eval", evaluate, "report accuracy, cost and per-class figures", runs_network=True)
    command.add_argument("checkpoint", metavar="CKPT", help=CHECKPOINT_HELP)
    add_data_options(command)
    command.add_argument("--split", choices=SPLITS, help="default: test, or else validation, or else train")

    command = commands.add("predict", predict, "print the likeliest class of each sample", runs_network=True)
    command.add_argument("checkpoint", metavar="CKPT", help=CHECKPOINT_HELP)
    command.add_argument("inputs", metavar="INPUT", nargs="+", help="an .npy or IDX file, or a data set's test split")


def evaluate(a: Namespace) -> int:
    snapshot = read_and_announce(a.checkpoint, level=2)
    split, scores = scoring.evaluate(snapshot, a.data, a.split)
    if a.json:
        print_json({"checkpoint": snapshot.place, "split": split, **vars(scores)})
        return 0
    scored = f"{counted(scores.samples, 'sample')} of the {split} split"
    print_line(f"accuracy {scores.accuracy:.4f}, cost {scores.cost:.4f}, on {scored}")
    print_line()
    rows = [(score.name, score.count, _share(score.recall), _share(score.precision)) for score in scores.classes]
    print_table(["class", "count", "recall", "precision"], rows, text_columns=1)
    return 0


def predict(a: Namespace) -> int:
    snapshot = read_and_announce(a.checkpoint, level=2)
    predictions = scoring.predict(snapshot, *a.inputs)
    if a.json:
        print_json({"checkpoint": snapshot.place, "predictions": predictions})
        return 0
    for prediction in predictions:
        for index in np.ndindex(prediction.classes.shape):
            top = prediction.outputs[index].max()
            print_line(f"{prediction.input}{list(index)}  {prediction.classes[index]}  {top:.4f}")
    return 0


def _share(value: float | None) -> str | None:
    return None if value is None else f"{value:.4f}"
