"""Run a segmenter, and give its masks or write them as image files: the command `predict` for such a network."""

import os
from collections.abc import Iterable, Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from timlet import io
from timlet.codec.encoding import ImageForm
from timlet.datasets import DataSettings
from timlet.datasets.sources import paths_of
from timlet.errors import TimletError, at
from timlet.io.commit import new_file
from timlet.io.outputs import OutputKind, Sources, check_output
from timlet.network import Network
from timlet.network.loading import load_trained
from timlet.support.paths import PathLike
from timlet.tools.mask_drawing import Mask
from timlet.tools.predicting import Piece, predict_in_pieces

_MARK = "Software", "timlet"
_MASK = OutputKind.starting_with("a mask that timlet predicted", rb"\x89PNG.*tEXt" + "\0".join(_MARK).encode())


def segment(source: io.Source | Network, *inputs: Any, **options: Any) -> Iterator[Mask]:
    """Predict masks with a network that labels every pixel.

    It yields one for each image, or for each sample of an array, in turn. The options are the keys of [data].
    """
    network, settings = load_trained(source, "predicting"), DataSettings.from_table(options)
    if not is_segmenter(network):
        raise TimletError("only a network whose one head gives [height, width, classes] has masks; use predict")
    return masks_in(network, (piece for given in inputs for piece in predict_in_pieces(network, given, settings)))


def write_masks(
    source: io.Source | Network, *inputs: Any, out: PathLike, force: bool = False, **options: Any
) -> list[Path]:
    """Predict masks, and save them as images.

    Write a PNG file for each sample into the folder `out`, or a lone one as the file `out`. Returns their paths.
    """
    read = [source if isinstance(source, str | os.PathLike) else None, *paths_of(*inputs)]
    return save_masks(segment(source, *inputs, **options), out, read, force)


def is_segmenter(network: Network) -> bool:
    """Whether its one head chooses a class for each pixel of an image."""
    if len(network.heads) > 1 or len(network.output_shape) != 3 or min(network.output_shape[:2]) < 2:
        return False
    return network.codec.head.target.decode(np.zeros(network.output_shape[-1:], np.float32)[None]) is not None


def is_for_masks(path: PathLike) -> bool:
    """Whether an output's name is that of a folder or a PNG file, and not of a table."""
    return Path(path).suffix.lower() in ("", ".png") or Path(path).expanduser().is_dir()


def masks_in(network: Network, pieces: Iterable[Piece]) -> Iterator[Mask]:
    target, first = network.storage.target(next(iter(network.heads))), next(iter(network.inputs.values()))
    form = (first.encoding and first.encoding.image) or ImageForm(target.shape[0], target.shape[1], "L")
    for piece in pieces:
        prediction = piece.prediction
        for row, outputs in enumerate(prediction.outputs):
            file = prediction.files[row] if prediction.files and prediction.times is None else None
            yield Mask.of(prediction.input, piece.start + row, file, outputs, target, form)


def save_masks(masks: Iterable[Mask], out: PathLike, sources: Sources, force: bool = False) -> list[Path]:
    """As `write_masks`, for masks that are at hand."""
    from PIL.PngImagePlugin import PngInfo

    root, sources, mark = Path(out).expanduser(), list(sources), PngInfo()
    mark.add_text(*_MARK)
    is_one_file = root.suffix.lower() == ".png" and not root.is_dir()
    if is_one_file and len(masks := list(islice(masks, 2))) > 1:
        raise TimletError(f"{out}: there are several samples, so name a folder for their masks")
    written: dict[str, Path] = {}
    for mask in masks:
        names = (_name_for(mask) + (f"-{copy}" if copy > 1 else "") for copy in count(1))
        name = next(each for each in names if each.lower() not in written)
        path = written[name.lower()] = root if is_one_file else root / f"{name}.png"
        target = check_output(path, _MASK, [*sources, mask.file], force=force)
        with at(path), new_file(target) as aside:
            mask.image().save(aside, "PNG", pnginfo=mark)
    return list(written.values())


def _name_for(mask: Mask) -> str:
    """An image keeps its name and its place in the folder that was given. Other samples are numbered."""
    if not mask.file:
        return f"{Path(mask.input).stem}_{mask.sample}"
    path, folder = Path(mask.file), Path(mask.input).expanduser()
    is_inside = path != folder and path.is_relative_to(folder)
    return os.fspath((path.relative_to(folder) if is_inside else Path(path.name)).with_suffix(""))
