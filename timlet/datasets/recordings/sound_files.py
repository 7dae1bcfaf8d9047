"""Sound files, decoded by libsndfile and resampled by SoX's resampler, to float32 from -1 to 1."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError, at
from timlet.support.messages import counted, say

_ENDINGS = (
    ".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".w64",
    ".rf64", ".sph",
)  # fmt: skip
_VALUES_AT_ONCE = 1 << 18
_MOST_UPSAMPLING = 100
_LONGEST_HEADER = 1024  # bytes, of a recorder's WAV file
_MOST_FRAMES_IN_BYTE = 100
_PROMISED_SIZE = re.compile(r"(?:data|SSND|Data Size|[Rr]iff(?: size)?) *: (\d+) \(should be (\d+)\)")
_UNKNOWN_SIZE = 0x7FFF0000  # a program that writes to a pipe gives at least this, since it can't go back


def is_sound(name: str) -> bool:
    return name.lower().endswith(_ENDINGS)


@dataclass(frozen=True)
class SoundFile:
    """A file with so many `frames`, each a value for every channel, at a `rate` in Hz."""

    path: str
    rate: int
    channels: int
    frames: int

    @classmethod
    def open(cls, path: str) -> Self:
        """Read its header. A file that is cut short gives what it has, with a note."""
        with _opened(path) as file:
            frames, sizes = file.frames, _PROMISED_SIZE.findall(file.extra_info)
            is_cut = any(int(found) + 1 < int(promised) < _UNKNOWN_SIZE for promised, found in sizes)
            is_cut |= "ended unexpectedly" in file.extra_info
            is_doubtful = file.format == "MP3" or frames > _MOST_FRAMES_IN_BYTE * Path(path).stat().st_size
            if is_doubtful:  # the header has only an estimate, or stands for an unknown length with a huge one
                frames = sum(map(len, _blocks_of(file, _VALUES_AT_ONCE)))
                is_cut |= frames < 0.9 * file.frames < _UNKNOWN_SIZE
            if not frames:
                raise TimletError("it is cut short, and holds no sound" if is_cut else "it holds no sound")
            if is_cut:
                say(f"{path}: it is cut short, so only its first {frames / file.samplerate:.3f} s are used")
            return cls(path, file.samplerate, file.channels, frames)

    def length_at(self, rate: float) -> int:
        if rate > _MOST_UPSAMPLING * self.rate:
            raise TimletError(f"{self.path}: its rate of {self.rate:,} Hz is too far below the network's {rate:g} Hz")
        return max(1, round(self.frames * rate / self.rate))

    def read(self, rate: float, channels: int = 1) -> NDArray[np.float32]:
        """All of it, as (frames, channels)."""
        return np.concatenate(list(self.blocks(rate, channels)))

    def blocks(self, rate: float, channels: int = 1) -> Iterator[NDArray[np.float32]]:
        """Its `length_at(rate)` frames, a few at a time. For one channel, those of the file are averaged."""
        if channels > 1 and self.channels not in (1, channels):
            raise TimletError(f"{self.path}: it has {self.channels} channels, but the network takes {channels}")
        left = self.length_at(rate)
        for block in self._resampled(rate, min(channels, self.channels)):
            kept = block[:left]
            left -= len(kept)
            yield np.broadcast_to(kept, (len(kept), channels))
        yield np.zeros((left, channels), np.float32)  # the resampler may round the length down

    def _resampled(self, rate: float, channels: int) -> Iterator[NDArray[np.float32]]:
        if rate == self.rate:
            yield from self._decoded(channels)
            return
        import soxr

        resampler = soxr.ResampleStream(self.rate, rate, channels)
        yield from map(resampler.resample_chunk, self._decoded(channels))
        yield resampler.resample_chunk(np.zeros((0, channels), np.float32), last=True)

    def _decoded(self, channels: int) -> Iterator[NDArray[np.float32]]:
        count = 0
        with _opened(self.path) as file:
            for block in _blocks_of(file, min(self.frames + 1, _VALUES_AT_ONCE // self.channels)):
                if not np.isfinite(block).all():
                    raise TimletError("it holds values that are not finite")
                count += len(block)
                yield block if channels == self.channels else block.mean(axis=1, keepdims=True)
            if count != self.frames:
                raise TimletError(f"it is damaged or has changed: it gave {counted(count, 'frame')} of {self.frames:,}")


def _blocks_of(file: Any, frames: int) -> Iterator[NDArray[np.float32]]:
    while len(block := file.read(frames, "float32", always_2d=True)):
        yield block


def _if_never_closed(path: str) -> io.BytesIO | None:
    """A WAV file whose recorder lost power before it wrote the sizes, with those given as unknown."""
    with Path(path).open("rb") as file:
        head = file.read(_LONGEST_HEADER)
        header, found, rest = head.partition(b"data" + bytes(4))
        if not (head.startswith(b"RIFF") and found and rest) or int.from_bytes(head[4:8], "little") > len(header) + 8:
            return None
        return io.BytesIO(b"RIFF" + b"\xff" * 4 + header[8:] + b"data" + b"\xff" * 4 + rest + file.read())


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    import soundfile  # slow to import

    with at(path):
        name = path if path.isprintable() else os.fsencode(path)  # it may be no Unicode
        try:
            with soundfile.SoundFile(_if_never_closed(path) or name) as file:
                yield file
        except soundfile.LibsndfileError as error:
            raise TimletError(f"it is cut short, damaged or no sound file ({error.error_string})") from error
