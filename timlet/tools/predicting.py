"""Run a checkpoint on files, and give its answers as arrays or as a CSV file: the command `predict`."""

import csv
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.codec.anomalies import VERDICTS, is_flagged
from timlet.codec.codec import Batch
from timlet.codec.encoder import Encoder
from timlet.codec.recordings.recordings import Recordings
from timlet.codec.recordings.windows import Windows
from timlet.codec.targets.classes import YesOrNo
from timlet.datasets import Dataset, DataSettings, Split
from timlet.datasets.images import ImageFiles
from timlet.datasets.sources import samples_for
from timlet.errors import TimletError
from timlet.io.commit import new_file
from timlet.io.outputs import OutputKind, Sources, check_output
from timlet.network import Network
from timlet.network.loading import load_trained
from timlet.support.annotations import MaybeNone
from timlet.support.messages import counted, inert_cell, printable
from timlet.support.names import number_of_name
from timlet.support.paths import PathLike

_OUTPUTS_IN_PIECE, _INPUTS_IN_PIECE = 1 << 17, 1 << 22  # values
_PREDICTIONS = OutputKind.starting_with("a file of predictions", rb"input,sample,")


@dataclass(frozen=True)
class Prediction:
    """The likeliest class and the network's outputs, for each sample of one source or for each of its pixels.

    `classes` is None unless the network chooses one. `files` names the samples, where they are images or
    windows of recordings. `times` says when each window starts: by its log's clock, or else in the `time_unit` "s" or
    "step". Of several heads, `classes`, `outputs` and `output_names` are dictionaries by the head's name.
    """

    input: str
    classes: Any
    outputs: Any
    output_names: Any = field(default_factory=list)
    files: list[str] | None = None
    times: NDArray[Any] | MaybeNone = None
    time_unit: str = ""

    def __repr__(self) -> str:
        first = next(iter(self.outputs.values())) if isinstance(self.outputs, dict) else self.outputs
        with np.printoptions(threshold=6, edgeitems=3, precision=4):
            answers = f"outputs {self.outputs}" if self.classes is None else f"classes {self.classes}"
        return printable(
            f"<Prediction for {counted(len(first), 'sample')} of {self.input}: {' '.join(answers.split())}>"
        )


class Piece(NamedTuple):
    """Part of a source's prediction, from the sample whose number is `start`."""

    start: int
    prediction: Prediction
    noes: dict[str, str]  # what each yes-or-no head calls a no. A lone head has no name here


class Answers(NamedTuple):
    """What one head says, with a row for each sample or pixel. A lone head has no name here."""

    head: str
    chosen: list[str] | None
    outputs: NDArray[np.float32]
    no: str | None  # what it calls a no, if its lone output is the probability of yes


class AnswerTable(NamedTuple):
    """A piece as columns. A row's place in its file has a number from each of `places`, and a window has a time."""

    files: list[str]
    places: list[list[int]]
    times: NDArray[Any] | None
    answers: list[Answers]


def predict(source: io.Source | Network, *inputs: Any, **options: Any) -> list[Prediction]:
    """Predict with a network or a checkpoint, straight from files.

    Run on tables, images, recordings, folders, arrays or single samples. The options are the keys of [data].
    """
    network, settings = load_trained(source, "predicting"), DataSettings.from_table(options)
    return [_prediction(network, *_encoded(network, given, settings)) for given in inputs]


def predict_in_pieces(network: Network, given: Any, settings: DataSettings) -> Iterator[Piece]:
    """Predict for one source a few samples at a time, so that memory doesn't grow with their number."""
    name, batch, x = _encoded(network, given, settings)
    inputs = sum(prod(each.shape) for each in network.inputs.values())
    outputs = sum(prod(head.target.shape) for head in network.heads.values())
    step = max(1, min(_OUTPUTS_IN_PIECE // outputs, _INPUTS_IN_PIECE // inputs))
    noes = {
        key if len(network.heads) > 1 else "": head.target.no_and_yes[0]
        for key, head in network.heads.items()
        if isinstance(head.target, YesOrNo)
    }
    for start in range(0, max(1, batch.size), step):
        rows = slice(start, start + step)
        yield Piece(start, _prediction(network, name, batch.take(rows), x and x[rows]), noes)


def _encoded(network: Network, given: Any, settings: DataSettings) -> tuple[str, Batch, ImageFiles | Windows | None]:
    """A source's name, its samples as the network takes them, and the images or the windows that they are."""
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else "samples"
    x = samples_for(network.codec.known, given, settings)
    if isinstance(x, Recordings) and len(network.inputs) == 1:  # every window counts, whatever its labels
        x = x.cut(network.codec.input.wanted()).windows
    split = Split(x)
    encoder = Encoder(network.codec, Dataset(split, source=name, settings=settings))
    return name, encoder.samples("train", may_be_single=True), x if isinstance(x, ImageFiles | Windows) else None


def _prediction(network: Network, name: str, batch: Batch, x: ImageFiles | Windows | None) -> Prediction:
    files = list(x.paths) if x else None
    times, unit = (x.times, x.signal.time_unit) if isinstance(x, Windows) else (None, "")
    outputs = network.run_batch(batch, list(network.heads))
    classes = {key: network.storage.target(key).decode(outputs[key]) for key in network.heads}
    names = {key: head.target.names for key, head in network.heads.items()}
    scores = network.score_batch(batch) if network.codec.detectors else {}
    for key in network.codec.detectors:  # which give their verdict and their score, and not what they reconstruct
        is_anomaly = is_flagged(scores[key], cast(Any, network.storage.target(key)).threshold)
        classes[key] = np.array(VERDICTS, object)[is_anomaly.astype(int)]
        outputs[key], names[key] = scores[key][:, None], ["score"]
    if len(outputs) > 1:
        return Prediction(name, classes, outputs, names, files, times, unit)
    (head,) = outputs
    return Prediction(name, classes[head], outputs[head], names[head], files, times, unit)


def table_of(piece: Piece) -> AnswerTable:
    prediction, heads = piece.prediction, _heads_of(piece.prediction)
    classes, outputs, _ = next(iter(heads.values()))
    shape = outputs.shape[:1] if classes is None else classes.shape
    samples, *pixels = np.indices(shape).reshape(len(shape), prod(shape))
    names, times = prediction.files, prediction.times
    files = [names[sample] for sample in samples.tolist()] if names else [prediction.input] * len(samples)
    places = pixels if names and times is None else [piece.start + samples, *pixels]
    answers = []
    for head, (chosen, values, _) in heads.items():
        words = None if chosen is None else list(map(str, chosen.ravel().tolist()))
        rows = values.reshape(len(samples), prod(values.shape[len(shape) :]))
        answers.append(Answers(head, words, rows, piece.noes.get(head)))
    return AnswerTable(files, [axis.tolist() for axis in places], None if times is None else times[samples], answers)


def _heads_of(prediction: Prediction) -> dict[str, tuple[NDArray[Any] | None, NDArray[np.float32], list[str]]]:
    """Each head's classes, outputs and output names. Several share a row for each sample, so pixels get no class."""
    if not isinstance(prediction.outputs, dict):
        return {"": (prediction.classes, prediction.outputs, prediction.output_names)}
    return {
        head: (prediction.classes[head] if outputs.ndim == 2 else None, outputs, prediction.output_names[head])
        for head, outputs in prediction.outputs.items()
    }


def write_csv(pieces: Iterable[Piece], path: PathLike, sources: Sources, force: bool = False) -> int:
    """Write a row for each sample or pixel, with its classes and every output. Returns how many rows there are."""
    target, count = check_output(path, _PREDICTIONS, sources, force=force), 0
    try:
        with new_file(target) as aside, aside.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            for number, piece in enumerate(pieces):
                if not number:
                    writer.writerow(["input", "sample", *map(_cell, _columns(piece.prediction))])
                table = table_of(piece)
                writer.writerows(zip(*_cells_of(table), strict=True))
                count += len(table.files)
    except BrokenPipeError:  # of whoever prints the pieces
        raise
    except OSError as error:  # not `at`, which would put this file's name before an input's error
        raise TimletError(f"{path}: {error.strerror or error}") from error
    return count


def _cells_of(table: AnswerTable) -> Iterator[Iterable[object]]:
    """Column after column."""
    cell = cache(_cell)
    yield map(cell, table.files)
    places = (map(str, axis) for axis in table.places)
    yield map(" ".join, zip(*places, strict=True)) if table.places else [""] * len(table.files)
    if table.times is not None:
        yield table.times
    for answers in table.answers:
        if answers.chosen is not None:
            yield map(cell, answers.chosen)
        yield from answers.outputs.T


def _columns(prediction: Prediction) -> Iterator[str]:
    if prediction.times is not None:
        yield "time"
    for head, (classes, outputs, names) in _heads_of(prediction).items():
        size = prod(outputs.shape[1:])
        if classes is not None:
            yield head or "prediction"
        elif head and size == 1:
            yield head
            continue
        for name in names if classes is not None or size == len(names) else range(size):
            yield f"{head}/{name}" if head else str(name)


def _cell(text: str) -> str:
    """Make text safe in a spreadsheet. A label such as -1 is a number, and no formula."""
    return text if number_of_name(text) is not None and text == text.strip() else inert_cell(text)
