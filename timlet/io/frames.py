"""Files of raw frames, as TI's TIDL reads them: no header, one byte a value, planar, back to back."""

import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, at
from timlet.messages import counted, shape_text


@dataclass(frozen=True)
class FrameFile:
    """`shape` is a sample's, channels last. With `bgr`, the file's planes come in the reverse of that order."""

    path: Path
    shape: Sequence[int]
    signed: bool = False
    bgr: bool = False

    def __len__(self) -> int:
        with at(self.path):
            if self.bgr and (len(self.shape) < 2 or self.shape[-1] != 3):
                raise TimletError(f"BGR needs three channels, but the network takes {shape_text(self.shape)}")
            if not stat.S_ISREG((status := self.path.stat()).st_mode):
                raise TimletError("frames are read from a plain file, and this is not one")
            frames, rest = divmod(status.st_size, prod(self.shape))
            size = f"a frame of {shape_text(self.shape)} has {counted(prod(self.shape), 'byte')}"
            if rest:
                raise TimletError(f"it ends in a partial frame of {counted(rest, 'byte')}; {size}")
            if not frames:
                raise TimletError(f"the file is empty; {size}")
        return frames

    def read(self, count: int) -> Iterator[NDArray[Any]]:
        """Frames in turn, each as a batch of one sample. At the end of the file it starts again."""
        frames, size = len(self), prod(self.shape)
        with at(self.path), self.path.open("rb") as file:
            for index in range(count):
                if len(content := os.pread(file.fileno(), size, index % frames * size)) < size:
                    raise TimletError("the file shrank while it was read")
                planes = np.frombuffer(content, np.int8 if self.signed else np.uint8)
                planes = planes.reshape(1, self.shape[-1], *self.shape[:-1])
                yield np.moveaxis(planes[:, ::-1] if self.bgr else planes, 1, -1)


@dataclass(frozen=True)
class Mismatch:
    """`byte` counts from the start of the frame's output, and `offset` from the start of the reference file."""

    frame: int
    byte: int
    offset: int
    message: str


def compare_frame(frame: int, output: NDArray[Any], reference: BinaryIO, offset: int) -> Mismatch | None:
    """Hold one frame's output against the bytes at an offset in the reference."""
    ours = output.tobytes()
    theirs = os.pread(reference.fileno(), len(ours), offset)
    if ours == theirs:
        return None
    unequal = np.frombuffer(ours, np.uint8)[: len(theirs)] != np.frombuffer(theirs, np.uint8)
    byte = int(unequal.argmax()) if unequal.any() else len(theirs)
    value = byte // output.itemsize
    if len(theirs) < (value + 1) * output.itemsize:
        what = "the reference ends there"
    else:
        expected = np.frombuffer(theirs, output.dtype, 1, value * output.itemsize)[0]
        what = f"output {value} is {output.flat[value]!s}, and the reference has {expected!s}"
    place = f"frame {frame} differs at byte {byte} (byte {offset + byte} of the reference)"
    return Mismatch(frame, byte, offset + byte, f"{place}: {what}")
