"""The commands that run a trained network on data."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from timlet.cli.arguments import Commands, add_checkpoint, add_force, read_chosen
from timlet.cli.data_options import add_data_options, add_reading_options, data_from
from timlet.cli.output import json_text, print_json, print_line, print_table
from timlet.codec.dataset import SPLITS
from timlet.codec.recordings.windows import time_text
from timlet.codec.targets.scores import Evaluation
from timlet.datasets.sources import paths_of
from timlet.network.loading import load_trained
from timlet.support.messages import counted, printable, say
from timlet.tools import scoring
from timlet.tools.mask_drawing import Mask
from timlet.tools.mask_files import is_for_masks, is_segmenter, masks_in, save_masks
from timlet.tools.predicting import Answers, Piece, Prediction, predict_in_pieces, table_of, write_csv

_MOST_CLASSES_IN_MATRIX = 20
_MOST_OUTPUTS_IN_LINE = 12
_MISTAKES_SHOWN = 10

_SPOOLED = 1 << 22  # characters that wait in memory

_JSON_FIELDS = "input", "outputs", "output_names", "files", "classes", "times", "time_unit"


def add_commands(commands: Commands) -> None:
    command = commands.add("eval", evaluate, runs_network=True)
    add_checkpoint(command)
    add_data_options(command)
    which = "default: test, or else validation, or else train; all: also what training took of a lone split"
    command.add_argument("--split", choices=(*SPLITS, "all"), help=which)
    command.add_argument("--metric", metavar="NAME", action="append", help="such as auc (default: the training's)")

    command = commands.add("predict", predict, runs_network=True)
    add_checkpoint(command)
    command.add_argument("inputs", metavar="INPUT", nargs="+", help="a table, image, recording, folder or array file")
    command.add_argument(
        "--out", metavar="FILE", help="write the predictions to a CSV file, or a segmenter's masks into a folder"
    )
    add_force(command)
    add_reading_options(command)


def evaluate(a: Namespace) -> int:
    snapshot = read_chosen(a, level=2)
    found = scoring.score(snapshot, data_from(a), a.split, a.metric)
    scores = found.evaluation
    if a.json:
        print_json({"checkpoint": snapshot.place, "split": found.split, "scored": found.description, **vars(scores)})
        return 0
    joint = ":" if found.split == "only" else " of"
    summary = f"weighted cost {_figure(scores.cost)}" if len(found.labels) > 1 else _figures(scores)
    print_line(f"{summary}, on {counted(scores.samples, 'sample')}{joint} {found.description}")
    for head, labels in found.labels.items():
        own = scores.heads.get(head, scores)
        if len(found.labels) > 1:
            print_line()
            print_line(f"{head}: {_figures(own)}")
        if own.classes:
            print_line()
            rows = [(each.name, each.count, _figure(each.recall), _figure(each.precision)) for each in own.classes]
            print_table(["class", "count", "recall", "precision"], rows, text_columns=1)
        if own.confusion:
            _print_confusion(own.confusion, labels)
    return 0


def _figures(scores: Evaluation) -> str:
    values = {name: getattr(scores, name) for name in ("accuracy", "mean_squared_error", "mean_absolute_error", "cost")}
    values |= scores.metrics | {"threshold": scores.threshold}
    return ", ".join(f"{key.replace('_', ' ')} {_figure(value)}" for key, value in values.items() if value is not None)


def predict(a: Namespace) -> int:
    snapshot = read_chosen(a, level=2)
    network, settings = load_trained(snapshot, "predicting"), data_from(a)
    pieces: Iterator[Piece] = (piece for given in a.inputs for piece in predict_in_pieces(network, given, settings))
    if a.json:
        pieces = _printed_as_json(pieces, snapshot.place)
    sources, gives_masks = [snapshot.path, *paths_of(*a.inputs, settings)], is_segmenter(network)
    if a.out and gives_masks and is_for_masks(a.out):
        written = save_masks(masks_in(network, pieces), a.out, sources, a.force)
        say(f"Wrote {counted(len(written), 'mask')} to {a.out}")
        return 0
    if gives_masks and not (a.out or a.json):
        _print_shares(masks_in(network, pieces))
        return 0
    if a.out:
        count = write_csv(pieces, a.out, sources, a.force)
        say(f"Wrote {counted(count, 'prediction')} to {a.out}")
        return 0
    for piece in pieces:
        if not a.json:
            print("".join(_lines_of(piece)), end="")
    return 0


def _lines_of(piece: Piece) -> list[str]:
    """A line for each sample or pixel. They are made column by column, since there may be millions."""
    table, unit = table_of(piece), piece.prediction.time_unit
    name = f"{{}}[{', '.join(['{}'] * len(table.places))}]" if table.places else "{}"
    columns = [map(name.format, table.files, *table.places)]
    if table.times is not None:
        columns.append(map(partial(time_text, unit=unit), table.times))
    texts = zip(*columns, *map(_answer_texts, table.answers), strict=True)
    return [printable("  ".join(row)) + "\n" for row in texts]


def _print_shares(masks: Iterator[Mask]) -> None:
    """A line for each image, with the share of its pixels that each class has, the largest first."""
    for mask in masks:
        shares = [f"{name}: {share:.1%}" for name, share in mask.shares.items()]
        print_line("  ".join([mask.file or f"{mask.input}[{mask.sample}]", *shares[:_MOST_OUTPUTS_IN_LINE]]))
    say("--out FOLDER writes the masks as images.")


def _answer_texts(answers: Answers) -> list[str]:
    head, chosen, outputs, no = answers
    title = f"{head}: " if head else ""
    if chosen is None:
        values = "  ".join(["%.6g"] * min(outputs.shape[1], _MOST_OUTPUTS_IN_LINE))
        more = "  ..." if outputs.shape[1] > _MOST_OUTPUTS_IN_LINE else ""
        return [title + values % tuple(row) + more for row in outputs[:, :_MOST_OUTPUTS_IN_LINE].tolist()]
    if outputs.shape[1] > 1:
        shares = outputs.max(axis=1)
    else:  # a lone output is the probability of yes
        shares = np.abs(np.array([name == no for name in chosen], np.float32) - outputs[:, 0])
    return [f"{title}{name}  {share:.4f}" for name, share in zip(chosen, shares.tolist(), strict=True)]


def _print_confusion(matrix: list[list[int]], names: list[str]) -> None:
    """Print a confusion matrix or, if it is too wide for a terminal, its largest mistakes."""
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
    return None if value is None else f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.4g}"


def _printed_as_json(pieces: Iterator[Piece], checkpoint: str) -> Iterator[Piece]:
    """Print predictions as one JSON object while they are made, and pass them on.

    A source's first array is printed at once, and each other waits in a file, so that memory doesn't grow with them.
    """
    opening = f'{{"checkpoint": {json_text(checkpoint)}, "predictions": ['
    with ExitStack() as waiting:
        sinks: list[IO[str]] = []  # each takes one array, and the text before it
        for piece in pieces:
            texts, arrays = _cut_at_arrays(piece.prediction)
            if piece.start:
                texts = [", "] * len(arrays)
            else:
                _print_files(sinks[1:])
                waiting.close()
                texts[0], opening = opening + texts[0], ", "
                sinks = [sys.stdout, *(waiting.enter_context(SpooledTemporaryFile(_SPOOLED, "w+")) for _ in arrays)]
                print(texts.pop(), end="", file=sinks[-1])
            for sink, text, values in zip(sinks, texts, arrays, strict=False):
                print(text + json_text(values)[1:-1], end="", file=sink)
            yield piece
        _print_files(sinks[1:])
        print("]}")


def _cut_at_arrays(prediction: Prediction) -> tuple[list[str], list[NDArray[Any]]]:
    """A prediction's arrays, and the JSON text before, between and after their values."""
    fields = {key: getattr(prediction, key) for key in _JSON_FIELDS}
    fields["files"] = np.array(prediction.files, object) if prediction.files else None
    if (times := prediction.times) is not None and times.dtype.kind == "M":
        fields["times"] = times.astype(str).astype(object)
    texts, arrays = [""], []
    for part in _json_parts(fields):
        if isinstance(part, str):
            texts[-1] += part
        else:
            arrays.append(part)
            texts.append("")
    return texts, arrays


def _json_parts(value: Any) -> Iterator[str | NDArray[Any]]:
    if isinstance(value, dict):
        for number, (key, item) in enumerate(value.items()):
            yield (", " if number else "{") + json_text(key) + ": "
            yield from _json_parts(item)
        yield "}"
    elif isinstance(value, np.ndarray):
        yield from ("[", value, "]")
    else:
        yield json_text(value)


def _print_files(files: list[IO[str]]) -> None:
    for file in files:
        file.seek(0)
        shutil.copyfileobj(file, sys.stdout)
