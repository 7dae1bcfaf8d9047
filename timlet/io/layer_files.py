"""What the files of a dump with one file a layer are called, and the order of the values in them."""

import re
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray

from timlet.support.files import is_device_name

TIDL_NAME = re.compile(r"trace_dump_(?P<buffer>[0-9]+)_(?P<width>[0-9]+)x(?P<height>[0-9]+)\.bin", re.IGNORECASE)
_LONGEST_STEM = 120


def file_stems(layers: Iterable[str]) -> dict[str, str]:
    """A safe and distinct file name, less its suffix, for the input and each layer, given in the order of execution.

    Whatever a path, a shell or Windows could take for more than text is spelled as in a URL. A name that is too long,
    or that differs from an earlier one only in letter case, ends in `~` and the layer's number.
    """
    stems: dict[str, str] = {}
    taken: set[str] = set()
    for number, layer in enumerate(layers):
        stem = re.sub(r"^[.-]|~", lambda match: f"%{ord(match[0]):02X}", quote(layer, safe=""))
        if is_device_name(stem):
            stem = f"%{ord(stem[0]):02X}{stem[1:]}"
        if len(stem) > _LONGEST_STEM or stem.lower() in taken:
            stem = f"{stem[:_LONGEST_STEM]}~{number}"
        stems[layer] = stem
        taken.add(stem.lower())
    return stems


def tidl_name(buffer: int, shape: Sequence[int]) -> str:
    """Buffer 0 is the input, and the layers follow from 1. `shape` is one sample's; a vector is one row."""
    height, width = (1, shape[0]) if len(shape) == 1 else (shape[0], prod(shape[1:-1]))
    return f"trace_dump_{buffer}_{width}x{height}.bin"


def tidl_info(values: NDArray[Any], dec: int) -> str:
    """The text beside a file of integers with `dec` fraction bits. dataQ is the scale, with 8 such bits of its own."""
    return f"dataQ: {np.ldexp(256.0, dec):.30g}\nminValue: {values.min()}\nmaxValue: {values.max()}\n"


def planar(batch: NDArray[Any]) -> NDArray[Any]:
    """A view of (samples, ..., channels) values with each sample's channels first."""
    return np.moveaxis(batch, -1, 1)
