"""Random changes to training samples, drawn afresh in every epoch."""

from typing import Annotated, TypeAlias

from msgspec import Meta

from timlet.settings import Settings

_Pixels: TypeAlias = Annotated[int, Meta(ge=0, le=1 << 14, description="a number of pixels from 0 to 16,384")]


class Augment(Settings):
    """The key `augment` of [training]. The changes are made in this order.

    `crop` pads each side with that many zeros, and cuts out the old size anywhere. `flip` mirrors half of the samples
    left to right. `shift` moves by up to that many pixels each way, and repeats the edge. `cutout` sets a square of
    that side to the mean (DeVries and Taylor, 2017). `noise` is the spread of added noise, after scaling.
    """

    crop: _Pixels = 0
    flip: bool = False
    shift: _Pixels = 0
    cutout: _Pixels = 0
    noise: Annotated[float, Meta(ge=0, le=1e6, description="a number from 0, such as 0.1")] = 0.0
