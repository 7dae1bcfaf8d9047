"""One mask file as the codes of its pixels, which `codec/targets/masks.py` describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from timlet.codec.encoding import ImageForm
from timlet.codec.targets.masks import GREY, MOST_CLASSES, PADDING
from timlet.datasets.images.decoding import fitted, opened
from timlet.errors import TimletError, at
from timlet.support.messages import shape_text

_NEAREST = Image.Resampling.NEAREST  # any blend of two labels would be a third
_QUARTER_TURNS = 5, 6, 7, 8  # the EXIF orientations that swap width and height
_HIGHEST = 65535
_SHADES_OF_A_BLUR = 8
_JPEG_TINT = 32  # how far the channels of a grey pixel may drift apart


def decode(path: str, image_path: str, form: ImageForm, size: tuple[int, int], is_binary: bool) -> NDArray[np.int64]:
    """A mask, fitted to the `form` as its image is, and then to a height and a width."""
    with opened(path) as stored:
        codes = _codes(ImageOps.exif_transpose(stored) or stored)
        if is_binary:
            codes = _sharpened(codes, stored.format == "JPEG")
        if stored.format == "JPEG" and not np.isin(codes & 0xFFFFFF, (0, 0xFFFFFF)).all():
            raise TimletError("JPEG has blurred its labels, which only a mask in black and white survives; use PNG")
    with opened(image_path) as image:
        orientation, image_size = image.getexif().get(ExifTags.Base.Orientation), image.size
    positions = Image.fromarray(np.arange(1, codes.size + 1, dtype=np.int32).reshape(codes.shape))  # 0 is padding
    with at(path):
        positions = fitted(_laid_over(positions, image_size, orientation), form, _NEAREST)
    chosen = np.asarray(positions.resize(size[::-1], _NEAREST))
    return np.where(chosen > 0, codes.ravel()[chosen - 1], PADDING)


def _codes(image: Image.Image) -> NDArray[np.int64]:
    if image.mode[0] in "IF":
        values = np.asarray(image)
        if (odd := values[(values < 0) | (values > _HIGHEST) | (values % 1 != 0)]).size:
            raise TimletError(f"it has the value {odd[0]}, but a mask's are whole numbers from 0 to {_HIGHEST:,}")
        return _of_greys(values)
    colours = _colours(image)
    if image.mode == "P":
        slots, palette = np.asarray(image).astype(np.int64), np.full(MOST_CLASSES, -1)
        palette[slots] = colours
        used = palette[palette >= 0]
        tells_apart = len(np.unique(used)) == len(used)  # some programs write numbers and no colours
        return slots << 24 | colours if tells_apart else _of_greys(slots)
    if image.mode.endswith("A") and not (is_painted := np.asarray(image.getchannel("A")) > 0).all():
        if not colours[is_painted].all():
            raise TimletError(
                "it has both black and transparent pixels, and either could be the background; flatten it"
            )
        colours = np.where(is_painted, colours, 0)
    return _of_greys(colours & 0xFF) if image.mode in ("1", "L", "LA") else colours


def _colours(image: Image.Image) -> NDArray[np.int64]:
    red, green, blue, _ = (np.asarray(band).astype(np.int64) for band in image.convert("RGBA").split())
    return red << 16 | green << 8 | blue


def _of_greys(values: NDArray[Any]) -> NDArray[np.int64]:
    greys = values.astype(np.int64)
    return greys << 24 | np.minimum(greys, 255) * GREY


def _sharpened(codes: NDArray[np.int64], is_lossy: bool) -> NDArray[np.int64]:
    """Black and white, if that is what it was before JPEG or a soft brush blurred its edges. Otherwise as it is."""
    channels = [(codes >> shift & 0xFF).astype(np.int16) for shift in (16, 8, 0)]
    grey = channels[1]
    if codes.max() >> 24 > 255:
        return codes
    if max(np.abs(channel - grey).max() for channel in channels) > (_JPEG_TINT if is_lossy else 0):
        return codes
    counts = np.bincount(grey.ravel(), minlength=256)
    is_blurred = is_lossy or np.count_nonzero(counts) >= _SHADES_OF_A_BLUR
    has_third_class = counts[32:224].max() * 8 > counts[224:].sum()
    has_white = counts[224:].any()
    return _of_greys((grey > 127) * 255) if is_blurred and has_white and not has_third_class else codes


def _laid_over(mask: Image.Image, stored_size: tuple[int, int], orientation: int | None) -> Image.Image:
    """The mask with the proportions of its upright image. It may have been drawn on the image as that is stored."""
    width, height = stored_size[::-1] if orientation in _QUARTER_TURNS else stored_size
    if (mask.width - mask.height) * (width - height) < 0:
        if orientation not in _QUARTER_TURNS:
            raise TimletError(
                f"it is {shape_text(mask.size[::-1])} pixels and its image {shape_text((height, width))}, "
                "so one of them is turned on its side"
            )
        mask.getexif()[ExifTags.Base.Orientation] = orientation
        mask = ImageOps.exif_transpose(mask) or mask
    return mask if mask.size == (width, height) else mask.resize((width, height), _NEAREST)
