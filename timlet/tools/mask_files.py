"""A segmenter's predictions as image files, and as each class's share of an image."""

import os
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.classes import YesOrNo
from timlet.codec.encoding import Encoding
from timlet.datasets.masks import MARK, drawn_mask
from timlet.errors import TimletError, at
from timlet.io.commit import replace_file
from timlet.io.outputs import OutputKind, Sources, check_output
from timlet.network import Network
from timlet.support.paths import PathLike
from timlet.tools.predicting import Piece

_MASK = OutputKind.starting_with(
    "a mask that timlet predicted", rb"\x89PNG.*" + "\0".join(("tEXt" + MARK[0], MARK[1])).encode()
)


def is_segmenter(network: Network) -> bool:
    """Whether its one head chooses a class for each pixel of an image."""
    if len(network.heads) > 1 or len(network.output_shape) != 3:
        return False
    return network.codec.head.target.decode(np.zeros(network.output_shape[-1:], np.float32)[None]) is not None


def is_for_masks(path: PathLike) -> bool:
    """Whether an output's name is that of a folder or a PNG file, and not of a table."""
    return Path(path).suffix.lower() in ("", ".png") or Path(path).expanduser().is_dir()


def masks_in(network: Network, piece: Piece) -> Iterator[tuple[str | None, int, NDArray[Any]]]:
    """For each sample: its image file if it has one, its number in its source, and each pixel's class number."""
    prediction = piece.prediction
    for row, classes in enumerate(prediction.classes):
        numbers = np.zeros(classes.shape, np.int32)
        for number, name in enumerate(class_names(network)):
            numbers[classes == name] = number
        yield prediction.files[row] if prediction.files else None, piece.start + row, numbers


def class_names(network: Network) -> list[str]:
    target = network.codec.head.target
    return list(target.no_and_yes) if isinstance(target, YesOrNo) else target.names


def write_masks(network: Network, pieces: Iterable[Piece], out: PathLike, sources: Sources, force: bool = False) -> int:
    """Write a PNG file for each sample into the folder `out`, or a lone one as the file `out`. Returns how many."""
    labels = network.codec.head.target.values or class_names(network)
    form, root = (network.codec.input.encoding or Encoding()).image, Path(out).expanduser()
    is_one_file, taken = root.suffix.lower() == ".png" and not root.is_dir(), set[str]()
    sources = list(sources)
    masks: Iterable[tuple[str, str | None, int, NDArray[Any]]] = (
        (piece.prediction.input, *found) for piece in pieces for found in masks_in(network, piece)
    )
    if is_one_file and len(masks := list(islice(masks, 2))) > 1:
        raise TimletError(f"{out}: there are several samples, so name a folder for their masks")
    for source, image, number, classes in masks:
        names = (_name_for(source, image, number) + (f"-{copy}" if copy > 1 else "") for copy in count(1))
        name = next(each for each in names if each.lower() not in taken)
        taken.add(name.lower())
        path = root if is_one_file else root / f"{name}.png"
        target = check_output(path, _MASK, [*sources, image], force=force)
        content = drawn_mask(classes, labels, image, form)
        with at(path):
            replace_file(target, content)
    return len(taken)


def _name_for(source: str, image: str | None, number: int) -> str:
    """An image keeps its name and its place in the folder that was given. Other samples are numbered."""
    if not image:
        return f"{Path(source).stem}_{number}"
    path, folder = Path(image), Path(source).expanduser()
    is_inside = path != folder and path.is_relative_to(folder)
    return os.fspath((path.relative_to(folder) if is_inside else Path(path.name)).with_suffix(""))
