"""One image file as values of a given size and colour mode."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from timlet.codec.encoding import ImageForm
from timlet.errors import TimletError, at

_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"  # Pillow hands some of its others to outside programs
_DAMAGE = OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, struct.error
_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_FILTER = Image.Resampling.BILINEAR  # it averages over all the pixels that it shrinks


def decode(path: str, form: ImageForm) -> NDArray[Any]:
    """Bytes, or for a `deep` form float32 on the same scale."""
    with opened(path) as stored:
        if form.deep and _is_deep(stored):
            grey = np.asarray(fitted(_at_full_depth(stored), form))
            return np.stack([np.full_like(grey, 255) if band == "A" else grey for band in form.mode], -1)
        side = 4 * max(form.width, form.height)
        stored.draft(None, (side, side))  # a JPEG can skip detail that would be averaged away
        image = _in_mode(ImageOps.exif_transpose(stored) or stored, form.mode)
        return np.asarray(fitted(image, form)).reshape(form.height, form.width, len(form.mode))


def is_deep(path: str) -> bool:
    """Whether it is grey with more than 8 bits."""
    with opened(path) as stored:
        return _is_deep(stored)


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _at_full_depth(stored: Image.Image) -> Image.Image:
    """Up to 16 bits are brought to the range from 0 to 255. Values of 32 have no known range, and stay as they are."""
    tags = getattr(stored, "tag_v2", {})  # a TIFF's
    bits = tags.get(_BITS_PER_SAMPLE, (32 if stored.mode == "F" else 16,))[0]
    is_inverted = tags.get(_PHOTOMETRIC) == 0  # white is zero, which Pillow obeys only up to 8 bits
    values = np.asarray(ImageOps.exif_transpose(stored) or stored).astype(np.float64)
    if stored.mode == "I" and bits == 32 and tags.get(_SAMPLE_FORMAT, (1,))[0] == 1:
        values %= 2**32  # Pillow reads unsigned ones as signed
    if not np.isfinite(values).all():
        raise TimletError("some of its values are not finite")
    if bits <= 16:
        values = values * 255 / (2**bits - 1)
    if is_inverted:
        values = (255 if bits <= 16 else 0) - values
    return Image.fromarray(values.astype(np.float32))


def upright_size(path: str) -> tuple[int, int]:
    """Height and width."""
    with opened(path) as stored:
        return (ImageOps.exif_transpose(stored) or stored).size[::-1]


@contextlib.contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    with at(path), open(path, "rb") as file:  # noqa: PTH123
        try:
            with Image.open(file, formats=_FORMATS) as image:
                yield image
        except Image.DecompressionBombError as error:
            raise TimletError(
                f"it claims more than the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
            ) from error
        except UnidentifiedImageError as error:
            raise TimletError(f"it is damaged, or not an image in one of the formats {', '.join(_FORMATS)}") from error
        except _DAMAGE as error:
            raise TimletError(f"the image is damaged ({error})") from error


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if _is_deep(image):  # Pillow would clip these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise TimletError("its values are not of 8 or 16 bits, and the network was not trained on such images")
        image = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if "A" not in mode:  # what lies under a clear pixel is arbitrary
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if image.mode == mode else image.convert(mode)


def fitted(image: Image.Image, form: ImageForm, resampling: Image.Resampling = _FILTER) -> Image.Image:
    size = form.width, form.height
    if image.size == size:
        return image
    if form.resize == "stretch":
        return image.resize(size, resampling)
    return (ImageOps.fit if form.resize == "crop" else ImageOps.pad)(image, size, resampling)
