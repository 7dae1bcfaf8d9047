"""One image file as bytes of a given size and colour mode."""

import contextlib
import struct
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from timlet.codec.encoding import ImageForm
from timlet.errors import TimletError, at

_FORMATS = "JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM"  # Pillow hands some of its others to outside programs
_DAMAGE = OSError, SyntaxError, ValueError, EOFError, TypeError, IndexError, struct.error
_FILTER = Image.Resampling.BILINEAR  # it averages over all the pixels that it shrinks


def decode(path: str, form: ImageForm) -> NDArray[np.uint8]:
    with _opened(path) as stored:
        side = 4 * max(form.width, form.height)
        stored.draft(None, (side, side))  # a JPEG can skip detail that would be averaged away
        image = _in_mode(ImageOps.exif_transpose(stored) or stored, form.mode)
        return np.asarray(_fitted(image, form)).reshape(form.height, form.width, len(form.mode))


def upright_size(path: str) -> tuple[int, int]:
    """Height and width."""
    with _opened(path) as stored:
        return (ImageOps.exif_transpose(stored) or stored).size[::-1]


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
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
    if image.mode[0] in "IF":  # Pillow would clip these at 255
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 65535:
            raise TimletError("its values are not of 8 or 16 bits, so their range is unknown; give them as an array")
        image = Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if "A" not in mode:  # what lies under a clear pixel is arbitrary
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    elif image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    return image if image.mode == mode else image.convert(mode)


def _fitted(image: Image.Image, form: ImageForm) -> Image.Image:
    size = form.width, form.height
    if image.size == size:
        return image
    if form.resize == "stretch":
        return image.resize(size, _FILTER)
    return (ImageOps.fit if form.resize == "crop" else ImageOps.pad)(image, size, _FILTER)
