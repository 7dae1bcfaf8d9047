"""A segmenter's answer for one image as a mask: at that image's size, and with the labels that training had."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import ImageForm
from timlet.codec.targets import Target
from timlet.codec.targets.classes import YesOrNo
from timlet.codec.targets.masks import MOST_CLASSES, PASCAL_COLOURS, VOID, colours_of

if TYPE_CHECKING:
    from PIL import Image

_HIGHEST_GREY = 65535


@dataclass(frozen=True, eq=False)
class Mask:
    """The class `numbers` of the pixels of the `sample` from `input`. `file` is its image, if it is one."""

    input: str
    sample: int
    file: str | None
    numbers: NDArray[Any] = field(repr=False)
    _target: Target = field(repr=False)

    @classmethod
    def of(
        cls, name: str, sample: int, file: str | None, outputs: NDArray[np.float32], target: Target, form: ImageForm
    ) -> Self:
        """From the outputs for an image that was brought to this `form`."""
        from timlet.datasets.images.decoding import upright_size  # loads Pillow

        if isinstance(target, YesOrNo):
            threshold = 0.5 if target.threshold is None else target.threshold
            outputs = np.concatenate([np.full_like(outputs, threshold), outputs], -1)
        dtype = np.uint8 if outputs.shape[-1] <= MOST_CLASSES else np.uint16
        if not file:
            return cls(name, sample, None, outputs.argmax(-1).astype(dtype), target)
        numbers = np.full(upright_size(file), VOID if target.ignored == VOID else 0, dtype)
        _choose_classes(outputs, form, numbers)
        return cls(name, sample, file, numbers, target)

    @property
    def names(self) -> list[str]:
        """What each class number stands for."""
        target = self._target
        if isinstance(target, YesOrNo):
            return [target.no_and_yes[0], *(target.classes or target.no_and_yes[1:])]
        return target.names

    @property
    def shares(self) -> dict[str, float]:
        """The share of the pixels that each class has, if it has any, from the largest down."""
        counts = np.bincount(self.numbers.ravel())[: len(names := self.names)]
        return {names[n]: float(counts[n] / self.numbers.size) for n in np.argsort(-counts, kind="stable") if counts[n]}

    def image(self) -> "Image.Image":
        """In the grey values or the colours that training had. Class numbers get a palette that makes them visible."""
        from PIL import Image

        target = self._target
        greys = [int(value) for value in target.values if value.isdecimal() and int(value) <= _HIGHEST_GREY]
        if greys and len(greys) == len(target.values):
            table = np.array([*greys, *range(len(greys), MOST_CLASSES)])
            return Image.fromarray(table.astype(np.uint8 if table.max() <= VOID else np.uint16)[self.numbers])
        image = Image.fromarray(self.numbers)
        if image.mode != "L":
            return image
        own = dict(enumerate(colours_of(target)))
        colours = (usual if (colour := own.get(n)) is None else colour for n, usual in enumerate(PASCAL_COLOURS))
        image.putpalette(b"".join(colour.to_bytes(3, "big") for colour in colours))
        are_named_by_colour = bool(own) and set(target.classes) <= set(target.values or target.classes)
        return image.convert("RGB") if are_named_by_colour else image


def _choose_classes(outputs: NDArray[np.float32], form: ImageForm, numbers: NDArray[Any]) -> None:
    """Fill in the part of an image that the network saw. The outputs are enlarged first, so that edges are smooth."""
    from PIL import Image

    extents = form.height, form.width
    scales = [fitted / length for fitted, length in zip(extents, numbers.shape, strict=True)]
    if form.resize != "stretch":
        scales = [max(scales) if form.resize == "crop" else min(scales)] * 2
    (rows, top, bottom), (columns, left, right) = map(_overlap, numbers.shape, extents, outputs.shape, scales)
    seen = numbers[rows, columns]
    seen[...] = 0
    best = np.full(seen.shape, -np.inf, np.float32)
    for number in range(outputs.shape[-1]):  # one at a time, since a photograph may be large
        channel = Image.fromarray(np.ascontiguousarray(outputs[..., number]))
        values = np.asarray(channel.resize(seen.shape[::-1], Image.Resampling.BILINEAR, (left, top, right, bottom)))
        seen[values > best] = number
        np.maximum(best, values, out=best)


def _overlap(length: int, fitted: int, outputs: int, scale: float) -> tuple[slice, float, float]:
    """Along one axis: the image's pixels that a crop kept, and where they start and stop among padded outputs."""
    kept = min(length, max(1, round(fitted / scale)))
    filled = min(fitted, max(1, round(length * scale)))
    start, border = (length - kept) // 2, round((fitted - filled) / 2)  # rounded as Pillow pads
    return slice(start, start + kept), border * outputs / fitted, (border + filled) * outputs / fitted
