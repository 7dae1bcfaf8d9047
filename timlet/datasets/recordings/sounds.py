"""Sound files as recordings. Much sound is decoded once into the cache, and read from there a batch at a time."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encoding, RecordingForm
from timlet.codec.recordings.recordings import Recordings, Wanted
from timlet.codec.recordings.windows import Signal, Stretch
from timlet.datasets import cache
from timlet.errors import TimletError
from timlet.support.arrays import Samples
from timlet.support.mapped_files import BYTES_IN_MEMORY
from timlet.support.messages import counted, option, say, shape_text

_DECODER_VERSION = 1  # raise it when `SoundFile.blocks` gives other values, so that no cache is trusted
_MOST_CHANNELS = 32


class Sounds(Recordings):
    """Sound recordings, whose `files` are each a `SoundFile`."""

    noun = "sound file"

    def place(self, row: int) -> str:
        return self.files[row].path

    def _signal(self, wanted: Wanted, form: RecordingForm) -> tuple[Signal, int]:
        length, channels = wanted.window or (wanted.shape[0], 1)
        if wanted.encoding.columns:
            raise TimletError(f"{self.origin}: it holds sound, but the network was trained on the columns of a table")
        if form.ahead is not None:
            raise TimletError(f"{self.origin}: {option('ahead')} is for a column of a log, but it holds sound")
        if channels > 1 and (channels > _MOST_CHANNELS or len(wanted.shape) > 2 or self._are_mono(wanted)):
            raise TimletError(
                f"{self.origin}: sound enters a network as it is, but the input_shape is {shape_text(wanted.shape)}. "
                "Give one such as [16000, 1], and start with a layer such as mfcc"
            )
        rate = wanted.sample_rate or self._usual_rate()
        if not wanted.sample_rate and wanted.labels is None:
            say(f"{self.origin}: the network has no sample_rate, so it gets this sound at {rate:,g} Hz")
        if others := [file for file in self.files if file.rate != rate]:
            example = f"{others[0].path} from {others[0].rate:,} Hz"
            say(f"{self.origin}: resampling {counted(len(others), 'file')} to {rate:,g} Hz, such as {example}")
        edges = np.cumsum([0, *(file.length_at(rate) for file in self.files)])
        stretches = [Stretch(n, int(edges[n]), int(edges[n + 1]), group) for n, group in enumerate(self.groups)]
        read, paths = partial(self._values, rate, (int(edges[-1]), channels)), [file.path for file in self.files]
        return Signal(paths, edges, stretches, read, Encoding(recording=form), rate, time_unit="s"), length

    def _are_mono(self, wanted: Wanted) -> bool:
        """Then several channels are a mistake, unless the network has been trained on such sound."""
        return not wanted.encoding.recording and all(file.channels == 1 for file in self.files)

    def _usual_rate(self) -> float:
        counts = Counter(file.rate for file in self.files)
        return float(max(counts, key=lambda rate: (counts[rate], -rate)))

    def _values(self, rate: float, shape: tuple[int, int]) -> Samples:
        blocks = partial(self._blocks, rate, shape[1])
        if 4 * shape[0] * shape[1] <= BYTES_IN_MEMORY:
            values, done = np.empty(shape, np.float32), 0
            for block in blocks():
                values[done : done + len(block)] = block
                done += len(block)
            return values
        import soundfile
        import soxr

        identity = f"{os.path.abspath(self.origin)} {rate}"  # noqa: PTH100
        files = cache.state_of(os.path.abspath(file.path) for file in self.files)  # noqa: PTH100
        state = f"{files}-{soundfile.__libsndfile_version__}-{soxr.__version__}-{_DECODER_VERSION}"
        return cache.cached(identity, state, shape, np.float32, blocks)

    def _blocks(self, rate: float, channels: int) -> Iterator[NDArray[Any]]:
        with cache.progress_bar(len(self), "Decoding", "file") as bar:
            for file in self.files:
                yield from file.blocks(rate, channels)
                bar.update()
