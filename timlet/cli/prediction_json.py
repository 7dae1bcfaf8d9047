"""Print predictions as one JSON object while they are made, so that memory doesn't grow with their number."""

import shutil
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, TypeAlias

from timlet.cli.output import json_text
from timlet.tools.scoring import Prediction

Pieces: TypeAlias = Iterator[tuple[int, Prediction]]  # each with its first sample's number, so an input starts at 0
_CLASSES_IN_MEMORY = 1 << 22  # characters


def printed_as_json(pieces: Pieces, checkpoint: str) -> Pieces:
    """Pass the pieces on. Outputs are printed at once, and an input's classes wait in a file until it ends."""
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
