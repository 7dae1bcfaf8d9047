"""Which random changes a run makes to its training samples."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from timlet.settings import Settings

_Pixels: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 14, description="a number of pixels from 0 to 16,384")]
_Decibels: TypeAlias = Annotated[float, Meta(ge=-40, le=120)]
_Range: TypeAlias = Annotated[
    tuple[_Decibels, _Decibels], Meta(description="[lowest, highest] in decibels from -40 to 120, such as [5, 30]")
]


class Augment(Settings):
    """Random changes to the training samples, such as shifts, flips and noise.

    It is the `augment` of a `Trainer`, or of a recipe's [training].

    `crop` pads each side with that many zeros, and cuts out the old size anywhere. `flip` mirrors half of the samples
    left to right. `shift` moves by up to that many pixels each way, and repeats the edge. `cutout` sets a square of
    that side to the mean (DeVries and Taylor, 2017). `noise` is the spread of added noise, after scaling.

    For signals, `rotation` turns x, y and z by up to that many degrees, and `gain` amplifies or damps by up to that
    many decibels. `snr` is the range of a sound's ratio to the noise that is added from the data's `background`.
    `mixup` is the alpha with which each sample is blended with another, and scored on both labels.
    """

    crop: _Pixels = 0
    flip: bool = False
    shift: _Pixels = 0
    cutout: _Pixels = 0
    noise: Annotated[float, Meta(ge=0, le=1e6, description="a number from 0, such as 0.1")] = 0.0
    gain: Annotated[float, Meta(ge=0, le=60, description="a number of decibels from 0 to 60, such as 6")] | None = None
    rotation: Annotated[float, Meta(ge=0, le=180, description="a number of degrees from 0 to 180")] | None = None
    snr: _Range | None = None
    mixup: Annotated[float, Meta(ge=0, le=4, description="a number from 0 to 4, such as 0.2")] | None = None
