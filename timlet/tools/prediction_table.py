"""Predictions as rows of a table, and as a CSV file."""

import csv
from collections.abc import Iterable, Iterator
from math import prod

import numpy as np

from timlet.errors import TimletError
from timlet.io.commit import new_file
from timlet.io.outputs import OutputKind, Sources, check_output
from timlet.support.messages import inert_cell
from timlet.support.names import number_of_name
from timlet.support.paths import PathLike
from timlet.tools.scoring import Prediction

_SAMPLE_COLUMNS = ["input", "sample"]
_PREDICTIONS = OutputKind.starting_with("a file of predictions", rb"input,sample,")


def rows_of(start: int, prediction: Prediction) -> Iterator[tuple[str, tuple[int, ...], str | None, list[np.float32]]]:
    """For each sample, or each pixel that has a class: its file, its place there, its class and its outputs.

    `start` is the number of the first sample.
    """
    outputs, classes = prediction.outputs, prediction.classes
    for index in np.ndindex((len(outputs),) if classes is None else classes.shape):
        file = prediction.files[index[0]] if prediction.files else prediction.input
        place = index[1:] if prediction.files else (start + index[0], *index[1:])
        yield file, place, None if classes is None else str(classes[index]), list(outputs[index].flat)


def write_csv(pieces: Iterable[tuple[int, Prediction]], path: PathLike, sources: Sources, force: bool = False) -> int:
    """One row for each sample or pixel, with its class and every output. Returns how many rows there are."""
    target, count = check_output(path, _PREDICTIONS, sources, force=force), 0
    try:
        with new_file(target) as aside, aside.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            for number, (start, prediction) in enumerate(pieces):
                if not number:
                    writer.writerow(_header(prediction))
                for name, place, chosen, outputs in rows_of(start, prediction):
                    answer = [] if chosen is None else [_cell(chosen)]
                    writer.writerow([_cell(name), " ".join(map(str, place)), *answer, *outputs])
                    count += 1
    except BrokenPipeError:  # of whoever prints the pieces
        raise
    except OSError as error:  # not `at`, which would put this file's name before an input's error
        raise TimletError(f"{path}: {error.strerror or error}") from error
    return count


def _header(prediction: Prediction) -> list[str]:
    if prediction.classes is not None:
        return [*_SAMPLE_COLUMNS, "prediction", *map(_cell, prediction.output_names)]
    size = prod(prediction.outputs.shape[1:])
    names = prediction.output_names if size == len(prediction.output_names) else map(str, range(size))
    return [*_SAMPLE_COLUMNS, *map(_cell, names)]


def _cell(text: str) -> str:
    """A label such as -1 is a number, and no formula."""
    return text if number_of_name(text) is not None and text == text.strip() else inert_cell(text)
