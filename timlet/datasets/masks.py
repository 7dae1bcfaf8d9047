"""Masks, which are images that give each pixel of another image its label: finding, reading and drawing them."""

import io
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import ImageForm
from timlet.datasets import cache
from timlet.datasets.naming import folders_in, role_of, words_of
from timlet.errors import TimletError
from timlet.support.arrays import Samples, chunks
from timlet.support.messages import counted, say, shape_text

_IMAGE_WORDS = {"image", "images", "img", "imgs"}
_MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations"}
_SUFFIX = re.compile(r"[-_. ](mask|label|seg|segmentation|gt)$")
_COLOUR = 1 << 24  # added to 0xRRGGBB, so that no colour is taken for a grey level
_MOST_COLOURS = 256
_DECODER_VERSION = 1  # raise it when `_decode` gives other values, so that no cache is trusted
_FEW_MASKS = 16  # these are quicker to decode than to cache
_NAME_OF_COLOUR = re.compile("#[0-9a-f]{6}")
MARK = "Software", "timlet"  # in the PNG files that timlet writes


def paired_folders(folder: Path) -> tuple[Path, Path] | None:
    """The folder of images and the folder of their masks, if it has one of each."""
    inner = folders_in(folder)
    images, masks = ([each for each in inner if _says(each.name, words)] for words in (_IMAGE_WORDS, _MASK_WORDS))
    return (images[0], masks[0]) if len(images) == len(masks) == 1 else None


def _says(name: str, words: set[str]) -> bool:
    found = words_of(name)
    return len(found) == 1 + bool(role_of(name).split) and bool(words.intersection(found))


def masks_of(images: Sequence[str], masks: Sequence[str], folders: tuple[Path, Path]) -> list[str]:
    """Each image's mask: the one of the same name, but for its ending, its letter case and a suffix such as _mask."""
    stems = _by_stem(images, folders[0])
    found = _by_stem(masks, folders[1])
    found = {_SUFFIX.sub("", stem): path for stem, path in found.items() if stem not in stems} | found
    if lacking := [path for stem, path in stems.items() if stem not in found]:
        more = f", and nor have {counted(len(lacking) - 1, 'other')}" if len(lacking) > 1 else ""
        raise TimletError(f"{lacking[0]}: it has no mask of its name in {folders[1]}{more}")
    paired = [found[stem] for stem in stems]
    if spare := sorted(set(masks) - set(paired)):
        say(f"{folders[1]}: left out {counted(len(spare), 'mask')} of no image, such as {spare[0]}")
    return paired


def _by_stem(paths: Sequence[str], folder: Path) -> dict[str, str]:
    found: dict[str, str] = {}
    for path in paths:
        stem = Path(path).relative_to(folder).with_suffix("").as_posix().lower()
        if (first := found.setdefault(stem, path)) != path:
            raise TimletError(f"{first} and {path} have one name, so images and masks can't be paired")
    return found


def read_masks(
    masks: Sequence[str], images: Sequence[str], origin: str, form: ImageForm, extents: tuple[int, int]
) -> tuple[Samples, tuple[str, ...] | None]:
    """The labels of so many rows and columns, for images that get this form. Colours become positions among names."""

    def decoded() -> Iterator[NDArray[np.int32]]:
        return (_decode(mask, image, form, extents)[None] for mask, image in zip(masks, images, strict=True))

    if len(masks) <= _FEW_MASKS:
        labels = np.concatenate(list(decoded()))
    else:
        identity = f"masks {os.path.abspath(origin)} {form}"  # noqa: PTH100
        state = f"{cache.state_of(map(os.path.abspath, [*masks, *images]))}-{_DECODER_VERSION}"
        labels = cache.cached(identity, state, (len(masks), *extents), np.int32, decoded)
    if all(chunk.max() < _COLOUR for _, chunk in chunks(labels)):
        return labels, None
    values = np.empty(0, np.int32)
    for _, chunk in chunks(labels):
        if len(values := np.union1d(values, chunk)) > _MOST_COLOURS:
            raise TimletError(f"{origin}: the masks have over {_MOST_COLOURS} colours; were their edges smoothed?")
    positions = np.concatenate([values.searchsorted(chunk).astype(np.uint8) for _, chunk in chunks(labels)])
    return positions, tuple(f"#{value - _COLOUR:06x}" if value >= _COLOUR else str(value) for value in values.tolist())


def _decode(path: str, image: str, form: ImageForm, extents: tuple[int, int]) -> NDArray[np.int32]:
    from PIL import Image, ImageOps

    from timlet.datasets.image_decoding import fitted, opened, upright_size

    wanted = upright_size(image)
    with opened(path) as stored:
        if stored.format == "JPEG":
            raise TimletError("a mask can't be a JPEG, which changes the values of pixels; save it as PNG")
        mask = ImageOps.exif_transpose(stored) or stored
        if mask.size[::-1] != wanted:
            raise TimletError(f"it has {shape_text(mask.size[::-1])} pixels, but its image has {shape_text(wanted)}")
        labels = Image.fromarray(_labels_in(mask))
    nearest = Image.Resampling.NEAREST
    return np.asarray(fitted(labels, form, nearest).resize(extents[::-1], nearest))


def _labels_in(mask: Any) -> NDArray[np.int32]:
    """Each pixel's grey level, its index in a palette of colours, or else its colour."""
    palette = np.reshape(mask.getpalette() or [], (-1, 3))
    if mask.mode[0] in "IF" or (mask.mode == "P" and np.ptp(palette, axis=1).any()):
        values = np.asarray(mask)
        if not ((values >= 0) & (values < _COLOUR) & (values == np.floor(values))).all():
            raise TimletError(f"a mask's values must be whole numbers from 0 to {_COLOUR - 1:,}")
        return values.astype(np.int32)
    red, green, blue, alpha = np.moveaxis(np.asarray(mask.convert("RGBA"), np.int32), -1, 0)
    labels = np.where((red == green) & (green == blue), red, _COLOUR | red << 16 | green << 8 | blue)
    if "A" not in mask.mode or alpha.min() > 0:
        return labels
    if (labels[alpha > 0] == 0).any():
        raise TimletError("it has both black and transparent pixels, and either could be the background; flatten it")
    return np.where(alpha > 0, labels, 0).astype(np.int32)


def drawn_mask(positions: NDArray[Any], labels: Sequence[str], image: str | None, form: ImageForm | None) -> bytes:
    """A PNG file with the label at each of these positions, as a mask would have it. It fits the image, given one."""
    from PIL import Image, ImageOps, PngImagePlugin

    from timlet.datasets.image_decoding import upright_size

    mask, nearest = Image.fromarray(positions.astype(np.int32)), Image.Resampling.NEAREST
    if image and form:
        size, mask = upright_size(image)[::-1], mask.resize((form.width, form.height), nearest)
        undo = {"stretch": Image.Image.resize, "crop": ImageOps.pad, "pad": ImageOps.fit}[form.resize]
        mask = undo(mask, size, nearest)  # type: ignore[operator]
    mask = Image.fromarray(_pixels_for(labels)[np.asarray(mask)])
    if mask.mode == "L":
        mask.putpalette(_palette())
    content, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text(*MARK)
    mask.save(content, "PNG", pnginfo=notes)
    return content.getvalue()


def _pixels_for(labels: Sequence[str]) -> NDArray[Any]:
    """For each label its colour, or the number that it is. Labels of another kind get their class's number."""
    levels = [int(label) if label.isdecimal() else None for label in labels]
    colours = [bytes.fromhex(label[1:]) if _NAME_OF_COLOUR.fullmatch(label) else None for label in labels]
    if any(colours):
        pairs = zip(colours, levels, strict=True)
        return np.array([list(colour) if colour else [min(level or 0, 255)] * 3 for colour, level in pairs], np.uint8)
    numbers = np.array(levels if all(level is not None and level < 1 << 16 for level in levels) else range(len(labels)))
    return numbers.astype(np.uint8 if numbers.max() < 256 else np.uint16)


def _palette() -> bytes:
    """Black for 0, white for 255, and between them colours that are far from their neighbours'."""
    colours = np.arange(256)[:, None] * [199, 83, 37] % 256
    colours[255] = 255
    return colours.astype(np.uint8).tobytes()
