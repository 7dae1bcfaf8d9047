"""Predictions as rows of a table, and as a CSV file."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from timlet.errors import TimletError, at
from timlet.io.commit import new_file
from timlet.names import number_of_name
from timlet.paths import PathLike
from timlet.spreadsheets import inert_cell
from timlet.trainer.tools.scoring import Prediction

_SAMPLE_COLUMNS = ["input", "sample"]


def rows_of(prediction: Prediction) -> Iterator[tuple[str, tuple[int, ...], str | None, list[np.float32]]]:
    """For each sample, or each pixel that has a class: its file, its place there, its class and its outputs."""
    outputs, classes = prediction.outputs, prediction.classes
    for index in np.ndindex((len(outputs),) if classes is None else classes.shape):
        file, place = (prediction.files[index[0]], index[1:]) if prediction.files else (prediction.input, index)
        yield file, place, None if classes is None else str(classes[index]), list(outputs[index].flat)


def write_csv(predictions: Sequence[Prediction], path: PathLike) -> int:
    """One row for each sample or pixel, with its class and every output. Returns how many rows there are."""
    target, count = Path(path).expanduser(), 0
    with at(path):
        _check_replaceable(target)
        with new_file(target) as aside, aside.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(_header(predictions[0]))
            for prediction in predictions:
                for name, place, chosen, outputs in rows_of(prediction):
                    answer = [] if chosen is None else [_cell(chosen)]
                    writer.writerow([_cell(name), " ".join(map(str, place)), *answer, *outputs])
                    count += 1
    return count


def _header(prediction: Prediction) -> list[str]:
    if prediction.classes is not None:
        return [*_SAMPLE_COLUMNS, "prediction", *map(_cell, prediction.output_names)]
    size = prediction.outputs[0].size
    names = prediction.output_names if size == len(prediction.output_names) else map(str, range(size))
    return [*_SAMPLE_COLUMNS, *map(_cell, names)]


def _cell(text: str) -> str:
    """A label such as -1 is a number, and no formula."""
    return text if number_of_name(text) is not None and text == text.strip() else inert_cell(text)


def _check_replaceable(path: Path) -> None:
    """Predictions may replace predictions, but never the table that they were made from."""
    if path.is_file():
        with path.open("rb") as file:
            if file.readline(1 << 10).decode(errors="replace").split(",")[:2] in ([""], _SAMPLE_COLUMNS):
                return
    if path.exists():
        raise TimletError("it exists and doesn't hold predictions, so it is left alone; choose another name")
