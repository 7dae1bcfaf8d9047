"""The commands that run a trained network on data."""

import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from typing import IO, Any, TypeAlias

from timlet.cli.arguments import Commands, add_checkpoint, add_force, read_chosen
from timlet.cli.data_options import add_data_options, add_reading_options, data_from
from timlet.cli.output import json_text, print_json, print_line, print_table
from timlet.codec.dataset import SPLITS
from timlet.datasets.sources import paths_of
from timlet.network.loading import load_trained
from timlet.support.messages import counted, printable, say
from timlet.tools import scoring
from timlet.tools.prediction_table import rows_of, write_csv
from timlet.tools.scoring import Prediction

_MOST_CLASSES_IN_MATRIX = 20
_MOST_OUTPUTS_IN_LINE = 12
_MISTAKES_SHOWN = 10
Pieces: TypeAlias = Iterator[tuple[int, Prediction]]  # each with its first sample's number, so an input starts at 0
_CLASSES_IN_MEMORY = 1 << 22  # characters


def add_commands(commands: Commands) -> None:
    summary = "report accuracy, cost, per-class figures and the confusion matrix"
    command = commands.add("eval", evaluate, summary, runs_network=True)
    add_checkpoint(command)
    add_data_options(command)
    command.add_argument("--split", choices=SPLITS, help="default: test, or else validation, or else train")

    command = commands.add("predict", predict, "print each sample's likeliest class, or its outputs", runs_network=True)
    add_checkpoint(command)
    command.add_argument("inputs", metavar="INPUT", nargs="+", help="a table, an image, a folder, or a file of arrays")
    command.add_argument("--out", metavar="FILE", help="write the predictions to a CSV file")
    add_force(command)
    add_reading_options(command)


def evaluate(a: Namespace) -> int:
    snapshot = read_chosen(a, level=2)
    found = scoring.score(snapshot, data_from(a), a.split)
    scores = found.evaluation
    if a.json:
        print_json({"checkpoint": snapshot.place, "split": found.split, "scored": found.description, **vars(scores)})
        return 0
    names = "accuracy", "mean_squared_error", "mean_absolute_error", "cost"
    figures = [
        f"{name.replace('_', ' ')} {_figure(getattr(scores, name))}"
        for name in names
        if getattr(scores, name) is not None
    ]
    joint = ":" if found.split == "only" else " of"
    print_line(f"{', '.join(figures)}, on {counted(scores.samples, 'sample')}{joint} {found.description}")
    if scores.classes:
        print_line()
        rows = [(score.name, score.count, _figure(score.recall), _figure(score.precision)) for score in scores.classes]
        print_table(["class", "count", "recall", "precision"], rows, text_columns=1)
    if scores.confusion:
        _print_confusion(scores.confusion, found.labels)
    return 0


def predict(a: Namespace) -> int:
    snapshot = read_chosen(a, level=2)
    network, settings = load_trained(snapshot, "predicting"), data_from(a)
    pieces: Pieces = (piece for given in a.inputs for piece in scoring.predict_in_pieces(network, given, settings))
    if a.json:
        pieces = printed_as_json(pieces, snapshot.place)
    if a.out:
        count = write_csv(pieces, a.out, [snapshot.path, *paths_of(*a.inputs, settings)], a.force)
        say(f"Wrote {counted(count, 'prediction')} to {a.out}")
        return 0
    for piece in pieces:
        for file, place, chosen, outputs in () if a.json else rows_of(*piece):
            print_line(f"{file}{list(place) or ''}  {_answer(chosen, outputs)}")
    return 0


def _answer(chosen: str | None, outputs: list[Any]) -> str:
    if chosen is not None:  # a lone output is the probability of yes
        return f"{chosen}  {max(outputs if len(outputs) > 1 else (outputs[0], 1 - outputs[0])):.4f}"
    more = ["..."] if len(outputs) > _MOST_OUTPUTS_IN_LINE else []
    return "  ".join([*(f"{value:.6g}" for value in outputs[:_MOST_OUTPUTS_IN_LINE]), *more])


def _print_confusion(matrix: list[list[int]], names: list[str]) -> None:
    """A matrix that is too wide for a terminal is shown as its largest mistakes."""
    print_line()
    if len(names) <= _MOST_CLASSES_IN_MATRIX:
        headers = [printable(name)[:12] for name in names]
        print_table(
            ["label \\ predicted", *headers], [(name, *row) for name, row in zip(names, matrix, strict=True)], 1
        )
        return
    cells = (
        (label, names[j], n)
        for i, (label, row) in enumerate(zip(names, matrix, strict=True))
        for j, n in enumerate(row)
        if n and i != j
    )
    print_table(["label", "mistaken for", "count"], sorted(cells, key=lambda cell: -cell[2])[:_MISTAKES_SHOWN], 2)


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.4f}" if value == 0 or 1e-3 <= value < 1e6 else f"{value:.4g}"


def printed_as_json(pieces: Pieces, checkpoint: str) -> Pieces:
    """Print predictions as one JSON object while they are made, and pass them on.

    Outputs are printed at once, and classes wait in a file, so that memory doesn't grow with their number.
    """
    with tempfile.SpooledTemporaryFile(_CLASSES_IN_MEMORY, "w+") as classes:
        head: Prediction | None = None
        files: list[str] = []
        for start, piece in pieces:
            if not start:
                if head:
                    _end_input(head, classes, files)
                print(", " if head else f'{{"checkpoint": {json_text(checkpoint)}, "predictions": [', end="")
                print(f'{{"input": {json_text(piece.input)}, "outputs": [', end="")
                head, files = piece, []
            comma = ", " if start else ""
            print(comma + json_text(piece.outputs)[1:-1], end="")
            if piece.classes is not None:
                classes.write(comma + json_text(piece.classes)[1:-1])
            files += piece.files or ()
            yield start, piece
        if head:
            _end_input(head, classes, files)
            print("]}")


def _end_input(head: Prediction, classes: IO[str], files: list[str]) -> None:
    print(f'], "output_names": {json_text(head.output_names)}, "files": {json_text(files or None)}', end="")
    if head.classes is None:
        print(', "classes": null}', end="")
        return
    print(', "classes": [', end="")
    classes.seek(0)
    shutil.copyfileobj(classes, sys.stdout)
    print("]}", end="")
    classes.seek(0)
    classes.truncate()
