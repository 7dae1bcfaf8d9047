"""Run a network on raw frames one by one, as a device's frame loop does: timed, written out and checked."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from pathlib import Path
from time import perf_counter
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.deploy.tails import check_has_one_of_each
from timlet.errors import TimletError, at
from timlet.io import commit
from timlet.io.outputs import OutputKind, Sources, check_output
from timlet.network import Network
from timlet.network.loading import load_with_path
from timlet.settings import Count, checked
from timlet.support.files import bytes_at
from timlet.support.messages import counted, shape_text
from timlet.support.paths import PathLike

_OUTPUTS = OutputKind("an earlier file of outputs")


@dataclass(frozen=True)
class FrameFile:
    """Raw frames as TI's TIDL reads them: no header, one byte a value, planar, back to back.

    `shape` is a sample's, channels last. With `bgr`, the file's planes come in the reverse of that order.
    """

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
                if len(content := bytes_at(file.fileno(), size, index % frames * size)) < size:
                    raise TimletError("the file shrank while it was read")
                planes = np.frombuffer(content, np.int8 if self.signed else np.uint8)
                planes = planes.reshape(1, self.shape[-1], *self.shape[:-1])
                yield np.moveaxis(planes[:, ::-1] if self.bgr else planes, 1, -1)


@dataclass(frozen=True)
class Mismatch:
    """Where an output differs from the reference. `byte` counts within the output, and `offset` within the file."""

    frame: int
    byte: int
    offset: int
    message: str


def compare_frame(frame: int, output: NDArray[Any], reference: BinaryIO, offset: int) -> Mismatch | None:
    """Hold one frame's output against the bytes at an offset in the reference."""
    ours = output.tobytes()
    theirs = bytes_at(reference.fileno(), len(ours), offset)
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


@dataclass(frozen=True)
class Frame:
    """One frame's output and times. The host also reads, writes and checks: that is `overhead`, in percent."""

    index: int
    compute_ms: float
    host_ms: float
    overhead: float
    output: NDArray[Any]


@dataclass(frozen=True)
class Times:
    """A summary of the frames' times in ms, to three digits."""

    median: float
    p99: float


@dataclass(frozen=True)
class FramesResult:
    """What `frames` found. `differing` counts the frames unlike the reference, and `mismatch` is the first."""

    count: int
    output_dtype: str
    compute_ms: Times
    host_ms: Times
    differing: int
    mismatch: Mismatch | None


def frames(
    source: io.Source | Network,
    input: PathLike,
    output: PathLike | None = None,
    reference: PathLike | None = None,
    *,
    count: int | None = None,
    signed: bool = False,
    bgr: bool = False,
    on_frame: Callable[[Frame], object] | None = None,
    force: bool = False,
) -> FramesResult:
    """Run a file of raw frames one at a time, as a device would, and time them.

    Run `count` frames, by default each of the file's once. Outputs are float32, or an int8 network's integers.
    """
    network, checkpoint = load_with_path(source, "running frames")
    check_has_one_of_each(network, "a file of frames")
    file = FrameFile(Path(input).expanduser(), network.input_shape, signed, bgr)
    in_file = len(file)
    total = checked("count", count, Count | None) or in_file
    compute = _device_function(network)
    compute_times, host_times = _Timings(), _Timings()
    differing, first = 0, None
    with contextlib.ExitStack() as files:
        expected = None if reference is None else files.enter_context(_opened(Path(reference).expanduser()))
        sources = [checkpoint, input, reference]
        written = None if output is None else files.enter_context(_created(output, sources, force))
        example = compute(np.zeros((1, *network.input_shape), np.float32))  # so frame 0 compiles nothing
        frame_bytes = example.nbytes
        known_bytes = os.fstat(expected.fileno()).st_size if expected else 0
        period = in_file if known_bytes == in_file * frame_bytes else total  # a reference may wrap with the input
        started = perf_counter()
        for index, x in enumerate(file.read(total)):
            loaded = perf_counter()
            y = compute(x)[0]
            computed = perf_counter()
            if written:
                written.write(y.tobytes())
            if expected and (mismatch := compare_frame(index, y, expected, index % period * frame_bytes)):
                differing, first = differing + 1, first or mismatch
            compute_ms, host_ms = 1e3 * (computed - loaded), 1e3 * (perf_counter() - started)
            compute_times.add(compute_ms)
            host_times.add(host_ms)
            if on_frame:
                on_frame(Frame(index, compute_ms, host_ms, 100 * (1 - compute_ms / host_ms), y))
            started = perf_counter()
    if count is None and not first and known_bytes > (end := total * frame_bytes):
        first = Mismatch(total, 0, end, f"the reference goes on after the last frame, from its byte {end}")
    if first and known_bytes % frame_bytes:
        sizes = f"Its {known_bytes:,} bytes are no whole number of outputs, each {example.size:,} {example.dtype}"
        first = replace(first, message=f"{first.message}. {sizes}")
    return FramesResult(total, example.dtype.name, compute_times.summary(), host_times.summary(), differing, first)


def _device_function(network: Network) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """The network as a device runs it, which stops at the integers."""
    for node in reversed(network.nodes):
        if node.layer.type in ("dequantize", "affine_dequantize"):
            return lambda x: network.feature_maps(x, node.sources)[node.sources[0]]
    return network.predict


def _opened(path: Path) -> BinaryIO:
    with at(path):
        if path.exists() and not path.is_file():
            raise TimletError("a reference is a plain file, and this is not one")
        return path.open("rb")


@contextlib.contextmanager
def _created(path: PathLike, sources: Sources, force: bool) -> Iterator[BinaryIO]:
    target = check_output(path, _OUTPUTS, sources, force=force)
    try:
        with commit.new_file(target) as aside, aside.open("wb") as file:
            yield file
    except BrokenPipeError:  # of whoever prints the frames
        raise
    except OSError as error:
        raise TimletError(f"{path}: {error.strerror}") from error


class _Timings:
    """Counts times rounded to three digits, so that memory doesn't grow with their number."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()

    def add(self, ms: float) -> None:
        self._counts[float(f"{ms:.3g}")] += 1

    def summary(self) -> Times:
        times = sorted(self._counts)
        ranks = list(accumulate(self._counts[time] for time in times))
        return Times(*(times[np.searchsorted(ranks, share * ranks[-1])] for share in (0.5, 0.99)))
