"""Load a batch: take samples out of a data set as float32, check that they haven't changed, and augment them.

Each augmentation is a pure function of a key, the epoch and the sample's position in the epoch.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.runtime.language import (
    ArrayType,
    Bytes,
    Floats,
    Images,
    Ints,
    Kernel,
    Words,
    inline,
    kernel,
    single,
)
from timlet.kernels.runtime.scalars import draw, mixed
from timlet.kernels.runtime.system_calls import read_at
from timlet.kernels.runtime.vectors import copy_slice

_OUTSIDE = -1
_BYTE = np.uint32(255)
_SUM_MEAN, _SUM_STD = 510.0, 147.80054  # of the sum of four random bytes


_Bits: TypeAlias = Annotated[NDArray[np.uint32], ArrayType(np.uint32, 1)]
_Fingerprints: TypeAlias = Annotated[NDArray[np.uint64], ArrayType(np.uint64, 1)]


def _taker(dtype: type[np.generic]) -> Kernel[...]:
    def take(x: Any, rows: Words, batch: Floats) -> None:
        size = len(batch) // len(rows)
        if size == 1:  # labels, for which the inner loop would cost more than the copy
            for sample, row in enumerate(rows):
                batch[sample] = x[row]
            return
        for sample, row in enumerate(rows):
            source, target = x[row * size :], batch[sample * size :]
            for i in range(size):
                target[i] = source[i]

    take.__annotations__["x"] = Annotated[Any, ArrayType(dtype, 1)]
    return Kernel(take, f"take_{dtype.__name__}")


TAKERS: dict[np.dtype[Any], Kernel[...]] = {np.dtype(dtype): _taker(dtype) for dtype in (np.uint8, np.float32)}


@kernel
def read_rows(function: int, file: int, start: int, rows: Words, batch: Bytes) -> None:
    """Read samples from a file. One that can't be read is left as it is, and its fingerprint gives that away."""
    size = len(batch) // len(rows)
    for sample, row in enumerate(rows):
        done, more = 0, 1
        while done < size and more > 0:
            more = read_at(function, file, batch[sample * size + done :], size - done, start + row * size + done)
            done += more


@inline
def _fingerprint(values: _Bits, keys: _Bits) -> np.uint64:
    """A multilinear hash. With random keys it notices any one changed value, and misses several once in 2**32."""
    total = np.uint64(0)
    for i in range(len(keys)):
        total += np.uint64(values[i]) * np.uint64(keys[i])
    return total


@kernel
def take_fingerprints(batch: _Bits, keys: _Bits, fingerprints: _Fingerprints) -> None:
    for sample in range(len(fingerprints)):
        fingerprints[sample] = _fingerprint(batch[sample * len(keys) :], keys)


@kernel
def compare_fingerprints(batch: _Bits, keys: _Bits, rows: Words, fingerprints: _Fingerprints, changed: Words) -> None:
    """Leaves the number of a row that differs in `changed`."""
    if len(keys) == 1:  # labels, as in `take`
        for sample, row in enumerate(rows):
            if np.uint64(batch[sample]) * np.uint64(keys[0]) != fingerprints[row]:
                changed[0] = row
        return
    for sample, row in enumerate(rows):
        if _fingerprint(batch[sample * len(keys) :], keys) != fingerprints[row]:
            changed[0] = row


@inline
def sample_key(key: int, clock: Words, sample: int) -> np.uint64:
    """`clock` holds the epoch, and the position of the batch's first sample."""
    return mixed(mixed(np.uint64(key), clock[0]), clock[1] + sample)


@inline
def below(key: np.uint64, which: int, count: int) -> int:
    return int((mixed(key, which) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@inline
def _offset(key: np.uint64, which: int, most: int, extent: int) -> int:
    return below(key, which, 2 * most + 1) - most if extent > 1 else 0


@inline
def _source_of(index: int, extent: int, shift: int, mirrored: bool, crop: int, pads: bool) -> int:
    """Which row or column ends up at `index`: the changes are undone from the last to the first."""
    index = min(max(index + shift, 0), extent - 1)
    index = (extent - 1 - index if mirrored else index) + crop
    return _OUTSIDE if pads and not 0 <= index < extent else min(max(index, 0), extent - 1)


@kernel
def move(
    x: Floats,
    y: Floats,
    height: int,
    channels: int,
    line: Ints,
    key: int,
    clock: Words,
    first: int,
    crop: int,
    flip: bool,
    shift: int,
    fill: Floats,
) -> None:
    """Pad and crop, flip, and shift. It only copies, so masks can pass as floats.

    With an empty `fill`, the edge pads too. `line` is room for one row.
    """
    pads, size, width = len(fill) > 0, len(line), len(line) // channels
    padding = fill[0] if pads else single(0)
    for sample in range(len(x) // (height * size)):
        own = sample_key(key, clock, first + sample)
        crop_down, crop_right = _offset(own, 0, crop, height), _offset(own, 1, crop, width)
        shift_down, shift_right = _offset(own, 2, shift, height), _offset(own, 3, shift, width)
        mirrored = flip and below(own, 4, 2) == 1
        for column in range(width):
            source = _source_of(column, width, shift_right, mirrored, crop_right, pads)
            for channel in range(channels):
                line[column * channels + channel] = _OUTSIDE if source == _OUTSIDE else source * channels + channel
        start = end = 0  # the rows of a signal that are one plain copy
        if width == 1:
            down = shift_down + crop_down
            start, end = max(0, -shift_down, -down), height - max(0, shift_down, down)
            source_start, target_start = (sample * height + start + down) * size, (sample * height + start) * size
            copy_slice(x, source_start, y, target_start, (end - start) * size)
        for edge_row in range(height - max(end - start, 0)):
            row = edge_row if edge_row < start else edge_row + max(end - start, 0)
            source = _source_of(row, height, shift_down, False, crop_down, pads)
            target = y[(sample * height + row) * size :]
            values = x[(sample * height + max(source, 0)) * size :]
            for i in range(size):
                value = values[np.uint32(max(line[i], 0))]
                target[i] = padding if min(line[i], source) == _OUTSIDE else value


@kernel
def cut_out(x: Images, key: int, clock: Words, first: int, side: int, mean: Floats) -> None:
    """The square's centre is any pixel, so it may hang over an edge."""
    samples, height, width, channels = x.shape
    for sample in range(samples):
        own = sample_key(key, clock, first + sample)
        top, left = below(own, 5, height) - side // 2, below(own, 6, width) - side // 2
        for row in range(max(top, 0), min(top + side, height)):
            for column in range(max(left, 0), min(left + side, width)):
                for channel in range(channels):
                    x[sample, row, column, channel] = mean[channel]


@kernel
def add_noise(x: Floats, key: int, clock: Words, first: int, std: Floats) -> None:
    """`std` has a sample's shape. A sum of four random bytes is bell-shaped, and needs no libm."""
    size = len(std)
    for sample in range(len(x) // size):
        own, values = mixed(sample_key(key, clock, first + sample), 7), x[sample * size :]
        for i in range(size):
            bits = draw(own, i)
            total = np.int32(
                (bits & _BYTE)
                + (bits >> np.uint32(8) & _BYTE)
                + (bits >> np.uint32(16) & _BYTE)
                + (bits >> np.uint32(24))
            )
            values[i] += (np.float32(total) - single(_SUM_MEAN)) * single(1 / _SUM_STD) * std[i]
