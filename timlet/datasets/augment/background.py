"""Background noise for augmentation, read from a sound file or a folder of them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.recordings.finding import find
from timlet.datasets.recordings.sound_files import SoundFile, is_sound
from timlet.errors import TimletError
from timlet.kernels.runtime.buffers import buffer
from timlet.support.messages import say

MOST_VALUES = 1 << 25  # 128 MiB, or 35 minutes at 16 kHz


def read_background(path: str, rate: float, length: int, channels: int) -> NDArray[np.float32]:
    """All the sound, end to end, as (frames, channels). Its start follows again, so an excerpt can start anywhere.

    Where there is too much to hold, each file gives the same share of its length.
    """
    root = Path(path).expanduser()
    if not root.exists():
        raise TimletError(f"{path}: there is no such file or folder of background noise")
    paths = [file.path for file in find(root, True) if is_sound(file.path)] if root.is_dir() else [str(root)]
    if not (files := list(map(SoundFile.open, paths))):
        raise TimletError(f"{path}: it holds no sound files to take background noise from")
    lengths = [file.length_at(rate) for file in files]
    if (whole := sum(lengths)) * channels > MOST_VALUES:
        lengths = [max(1, each * (MOST_VALUES // channels) // whole) for each in lengths]
        say(f"{path}: {sum(lengths) / rate / 60:,.0f} of its {whole / rate / 60:,.0f} minutes are used")
    noise, end = buffer(sum(lengths) + length - 1, channels), 0
    for file, wanted in zip(files, lengths, strict=True):
        _fill(noise[end : end + wanted], file.blocks(rate, channels))
        end += wanted
    if not noise.any():
        raise TimletError(f"{path}: the background noise is silent")
    noise[end:] = noise[np.arange(length - 1) % end]
    return noise


def _fill(room: NDArray[np.float32], blocks: Iterator[NDArray[np.float32]]) -> None:
    while len(room):
        block = next(blocks)[: len(room)]
        room[: len(block)], room = block, room[len(block) :]
