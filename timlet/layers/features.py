"""Layers that turn a signal into a picture of its frequencies over time, and the masking of such pictures."""

from dataclasses import field, replace
from typing import Annotated, Any, Self, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Filterbank, Norm, Running
from timlet.kernels.runtime.buffers import buffer
from timlet.layers import feature_tables as tables
from timlet.layers.base import Frame, Kept, Layer, Parameter, Shape, Spec, recorded
from timlet.settings import Count, Positive
from timlet.support.messages import shape_text

ASSUMED_SAMPLE_RATE = 16000  # Hz, where the network has none
EPSILON = 2.0**-10
_MOMENTUM = 0.99
_AXES = "frames", "bins", "channels"

_FrameLength: TypeAlias = Annotated[int, Meta(ge=4, le=1 << 13, description="a number of samples from 4 to 8,192")]
_Bands: TypeAlias = Annotated[int, Meta(ge=1, le=512, description="a whole number from 1 to 512")]
_Frequency: TypeAlias = Annotated[float, Meta(ge=0, le=1e9, description="a frequency in Hz, from 0")]
_Width: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 24, description="a whole number from 0")]


class FeatureLayer(Layer):
    """Cuts a signal into frames of `frame` samples, `hop` apart, and gives [frames, bins, channels].

    Each frame gets a Hann window and a Fourier transform. Those `features` are kept, and each bin of each
    channel is then standardised, as by a batch norm without gamma and beta. Before any training that changes nothing.
    """

    frame: _FrameLength
    hop: Count | None = None
    floor: Positive = field(default=1e-6, kw_only=True)  # added to a power before its logarithm is taken

    on_padding = "refuses"

    @property
    def points(self) -> int:
        """The length of the transform: the frame is padded with zeros to a power of two."""
        return 1 << (self.frame - 1).bit_length()

    @property
    def bins(self) -> int:
        """How many features a frame has."""
        return self.points // 2 + 1

    def filterbank(self, sample_rate: float | None) -> Filterbank:
        """All the tables and constants of its arithmetic. A network has its own in `storage.filterbanks`."""
        fourier = tables.hann_window(self.frame), tables.bit_reversed(self.points // 2), *tables.twiddles(self.points)
        return Filterbank(self._hop, *fourier, self.floor)

    @property
    def _hop(self) -> int:
        return self.hop or self.frame // 2

    def written_out(self, x: Shape) -> Self:
        return replace(self, hop=self._hop)

    def declare(self, x: Shape) -> Spec:
        if len(x) > 2:
            raise TimletError(f"takes a signal of [length, channels] or [length], but its input is {shape_text(x)}")
        length, channels = (*x, 1)[:2]
        if length < self.frame:
            raise TimletError(
                f"a frame of {self.frame:,} samples is longer than its input {shape_text(x)}, "
                "which it reads as [length, channels]"
            )
        output = 1 + (length - self.frame) // self._hop, self.bins, channels
        statistics = {
            "mean": Parameter(output[1:], 0, _AXES[1:]),
            "variance": Parameter(output[1:], 1 - EPSILON, _AXES[1:]),
            "batches": Parameter((1,), 0, ("count",)),
        }
        work = {"batch_mean": output[1:], "batch_variance": output[1:]}
        kept = {"features": Kept(output, axes=_AXES)}
        multiply_adds = output[0] * channels * self._multiply_adds_of_frame()
        return Spec(output, statistics=statistics, kept=kept, work=work, multiply_adds=multiply_adds)

    def _multiply_adds_of_frame(self) -> int:
        """The window, four for each butterfly, eight for each bin, and the scaling."""
        return self.frame + self.points * (self.points.bit_length() - 2) + 8 * (self.points // 2 + 1) + self.bins

    @recorded
    def forward(self, f: Frame) -> None:
        f.ops.take_features(f.x, f.features, _filterbank_of(f))
        features, y = _by_frame(f.features), _by_frame(f.y)
        running = Running(f.mean, f.variance, f.next_mean, f.next_variance, _MOMENTUM, (f.batches, f.next_batches))
        if _uses_batch(f):
            f.ops.normalise_batch(features, y, _norm(f), running, 0)
            return
        f.ops.normalise_channels(features, y, _norm(f), 0)
        if f.training:
            f.ops.keep_statistics(running)

    @recorded
    def backward(self, f: Frame) -> None:
        gradient = f.ops.temporary(buffer(*f.dy.shape))
        features, dy = _by_frame(f.features), _by_frame(f.dy)
        f.ops.normalise_backward(features, dy, _by_frame(gradient), _norm(f), None, None, _uses_batch(f))
        f.ops.take_features_backward(f.x, gradient, f.dx, _filterbank_of(f))


def _filterbank_of(f: Frame) -> Filterbank:
    return vars(f)["filterbank"]


def _by_frame(features: NDArray[Any]) -> NDArray[np.float32]:
    return features.reshape(*features.shape[:2], -1)


def _uses_batch(f: Frame) -> bool:
    return f.training and f.features.size > f.mean.size


def _norm(f: Frame) -> Norm:
    mean, variance = (f.batch_mean, f.batch_variance) if _uses_batch(f) else (f.mean, f.variance)
    return Norm(mean.ravel(), variance.ravel(), EPSILON, None, None)


class Spectrum(FeatureLayer, type="spectrum"):
    """The spectrogram of a signal.

    The magnitude of each bin of a short-time Fourier transform, or with `log`, ln(its square + floor).
    """

    log: bool = False

    def filterbank(self, sample_rate: float | None) -> Filterbank:
        return replace(super().filterbank(sample_rate), floor=self.floor if self.log else 0.0)


class _MelLayer(FeatureLayer):
    bands: _Bands = 40
    low: _Frequency = field(default=0.0, kw_only=True)
    high: _Frequency | None = field(default=None, kw_only=True)  # by default half of the sample rate

    @property
    def bins(self) -> int:
        return self.bands

    def filterbank(self, sample_rate: float | None) -> Filterbank:
        rate = sample_rate or ASSUMED_SAMPLE_RATE
        high = rate / 2 if self.high is None else self.high
        if sample_rate and high > rate / 2:
            raise TimletError(f"high is {high:g} Hz, but a sample rate of {rate:g} holds only up to {rate / 2:g}")
        if not self.low * (1 + 1e-6) + 1e-6 < high:
            raise TimletError(f"low is {self.low:g} Hz, but must be below high, which is {high:g}")
        mel = tables.mel_triangles(self.bands, self.points, rate, self.low, high)
        return replace(super().filterbank(sample_rate), mel=mel)

    def _multiply_adds_of_frame(self) -> int:
        return super()._multiply_adds_of_frame() + self.points  # a bin is in two bands


class LogMel(_MelLayer, type="log_mel"):
    """The log-mel spectrogram of a signal.

    ln(power + floor) in each of `bands` triangular bands, evenly spaced on the mel scale from `low` to `high` Hz.
    """


class MFCC(_MelLayer, type="mfcc"):
    """Mel-frequency cepstral coefficients of a signal.

    The first `coefficients` of the cosine transform of what `LogMel` gives (Davis and Mermelstein, 1980).
    """

    coefficients: _Bands = 13

    @property
    def bins(self) -> int:
        return self.coefficients

    def declare(self, x: Shape) -> Spec:
        if self.coefficients > self.bands:
            raise TimletError(f"{self.bands} bands have only as many coefficients, not {self.coefficients}")
        return super().declare(x)

    def filterbank(self, sample_rate: float | None) -> Filterbank:
        return replace(super().filterbank(sample_rate), dct=tables.cosine_transform(self.coefficients, self.bands))

    def _multiply_adds_of_frame(self) -> int:
        return super()._multiply_adds_of_frame() + self.coefficients * self.bands


class SpecAugment(Layer, type="spec_augment"):
    """Augments a spectrogram with masks in time and frequency.

    In training, zeroes `count` runs of up to `time` frames, and as many of up to `frequency` bins.

    After a feature layer, zero is each bin's mean (Park et al., 2019). The masks are drawn as dropout's are.
    """

    time: _Width = 0
    frequency: _Width = 0
    count: Annotated[int, Meta(ge=1, le=64, description="a whole number from 1 to 64")] = 1

    training_only = True

    def declare(self, x: Shape) -> Spec:
        if len(x) not in (2, 3):
            raise TimletError(f"takes [frames, bins, channels] or [frames, bins], but its input is {shape_text(x)}")
        if not self.time and not self.frequency:
            raise TimletError("it masks nothing; give time, in frames, or frequency, in bins")
        for key, widest, extent, unit in (
            ("time", self.time, x[0], "frames"),
            ("frequency", self.frequency, x[1], "bins"),
        ):
            if widest >= extent:
                raise TimletError(f"{key} = {widest} could mask all the {unit} of its input {shape_text(x)}")
        return Spec(output=x)

    @recorded
    def forward(self, f: Frame) -> None:
        self._mask(f, f.x, f.y)

    @recorded
    def backward(self, f: Frame) -> None:
        self._mask(f, f.dy, f.dx)

    def _mask(self, f: Frame, source: NDArray[np.float32], target: NDArray[np.float32]) -> None:
        if f.training:
            x, y = (array.reshape(*array.shape[:3], -1) for array in (source, target))
            f.ops.mask_stripes(x, y, self.time, self.frequency, self.count, f.draws)
        else:
            f.ops.copy(source, target)
