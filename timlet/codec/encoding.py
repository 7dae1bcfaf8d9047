"""What the first `fit` learns about data, and level 1 records: its encoding and its scaling.

They belong to the network, so that `predict` takes samples in their own form and units.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias

import msgspec
import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.codec.padding import real_steps_in
from timlet.codec.splits.pool import Origins
from timlet.codec.splits.record import HeldOut
from timlet.codec.tables import dates
from timlet.errors import TimletError
from timlet.settings import MAX_COUNT, Count, Rate, Settings
from timlet.support.arrays import chunks, map_rows

Resize: TypeAlias = Literal["stretch", "crop", "pad"]
SampleRate: TypeAlias = Annotated[float, Meta(ge=1e-9, le=1e9, description="a rate in Hz, such as 16000")]
Ahead: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_COUNT, description="a number of steps, from 0")]
_Mean: TypeAlias = Annotated[float, Meta(ge=-3e38, le=3e38)]
_Std: TypeAlias = Annotated[float, Meta(ge=1e-30, le=3e38)]


class Column(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A column of the training table. `fill` stands for a missing number, and `codes` are numbers that mean none.

    Text has one input for each category, and where it is `pooled`, the last is for all other words. A date has its
    `parts`. `offset` is taken off before float32. A `constant` column is always given its fill, or its one category.
    """

    name: str
    role: Literal["input", "label", "unused"] = "input"
    fill: Annotated[float, Meta(ge=-3.5e38, le=3.5e38)] | None = None
    categories: tuple[str, ...] | None = None
    pooled: bool = False
    offset: _Mean = 0.0
    codes: tuple[float, ...] = ()
    unit: str = ""
    constant: bool = False
    parts: tuple[dates.Part, ...] = ()
    date_order: dates.Order = "month first"


class ImageForm(Settings):
    """What every picture is brought to. A `deep` one keeps all its bits, as float32."""

    height: Count
    width: Count
    mode: Literal["L", "LA", "RGB", "RGBA"]
    resize: Resize = "stretch"
    deep: bool | None = None


class RecordingForm(Settings):
    """How recordings are cut into windows: `hop` steps apart, and labelled by the step that is so far `ahead`.

    `names` is the pattern of their files' names. `clock`, `group` and `labels` are columns of a log, and `interval` is
    what the clock adds at each step.
    """

    hop: Count | None = None
    ahead: Ahead | None = None
    names: str | None = None
    clock: str | None = None
    interval: Annotated[float, Meta(gt=0, le=1e300)] | None = None
    group: tuple[str, ...] | None = None
    labels: tuple[str, ...] | None = None


class Encoding(Settings):
    """The key `encoding` of [network].

    `label_values` has the user's own label for each class number. Samples whose stored shape is `channels_first` are
    transposed. `label_order` has the label columns in the outputs' order, where that is not the table's.
    `missing` has the user's words for a missing cell. `reading` is the version of the rules for a table's text, which
    0.2.0 didn't record. `class_counts` has the training labels' counts, where the class weights are balanced.
    `normal` has the labels that the user gave an auto-encoder as no anomalies.
    """

    columns: tuple[Column, ...] | None = None
    image: ImageForm | None = None
    channels_first: tuple[Count, ...] | None = None
    label_values: tuple[str, ...] | None = None
    held_out: HeldOut | None = None
    label_order: tuple[str, ...] | None = None
    missing: tuple[str, ...] | None = None
    reading: Literal[2] | None = None
    recording: RecordingForm | None = None
    class_counts: tuple[Rate, ...] | None = None
    normal: tuple[str, ...] | None = None

    def table(self) -> dict[str, Any]:
        """As a list, the columns get a line each in level 1."""
        return {key: list(value) if key == "columns" else value for key, value in super().table().items()}

    def of_input(self) -> Self:
        """What a network inherits that goes on to learn from other data."""
        return replace(self, label_values=None, held_out=None, class_counts=None)

    @property
    def has_first_reading(self) -> bool:
        return bool(self.columns) and self.reading is None

    @property
    def label_columns(self) -> tuple[str, ...]:
        """In the order of the outputs."""
        return self.label_order or tuple(column.name for column in self.columns or () if column.role == "label")


class Scaling(Settings):
    """How values are scaled before the network sees them.

    The network sees (x - mean) / std. Each is one number, or one for each channel or feature.
    """

    mean: Annotated[_Mean | tuple[_Mean, ...], Meta(description="a finite number, or a list of them")] = 0.0
    std: Annotated[_Std | tuple[_Std, ...], Meta(description="a number above 0, or a list of them")] = 1.0

    @classmethod
    def standardizing(cls, x: NDArray[Any], channels: int, padding: float | None = None) -> Self:
        """The scaling that gives each channel of these samples mean 0 and spread 1. A constant one is only centred.

        It has the same bits whatever the dtype, the file format or the processor: each position is summed sample
        after sample, and the positions of a channel are then summed exactly. Steps of `padding` are left out.
        """
        from timlet.kernels.passes.sums import moments_about  # loads LLVM, which building a network doesn't need

        # Distances from a real value keep the variance exact where a large mean would cancel it.
        origin = np.asarray(x[0], np.float32).reshape(-1)[:channels]
        count = x.size // channels
        if padding is not None:
            x, origin, count = _without_padding(x, padding)
        sums, squares = moments_about(np.tile(origin, x[0].size // channels), x)
        shift, square = (
            np.array([math.fsum(s[c::channels]) for c in range(channels)]) / count for s in (sums, squares)
        )
        std = np.sqrt(np.maximum(square - shift * shift, 0))
        mean = origin + shift
        is_constant = std < np.maximum(np.abs(mean) * 2.0**-24, 1e-29)  # but for float32's own rounding
        return cls(_short(mean), _short(np.where(is_constant, 1, std)))

    @classmethod
    def spanning(cls, x: NDArray[Any], channels: int) -> Self:
        """The scaling that takes each channel of these samples to the range from 0 to 1."""
        pixels = (chunk.reshape(-1, channels) for _, chunk in chunks(x))
        ends = np.array([(values.min(0), values.max(0)) for values in pixels], np.float32).astype(np.float64)
        low, high = ends[:, 0].min(0), ends[:, 1].max(0)
        return cls(_short(low), _short(np.where(high - low < 1e-29, 1, high - low)))

    def check_fits(self, channels: int, setting: str = "scaling", of: str = "input") -> None:
        for key, values in (("mean", self.mean), ("std", self.std)):
            if np.size(values) not in (1, channels):
                raise TimletError(
                    f"{setting}: {key} has {np.size(values)} values, but the {of}'s last axis has {channels}"
                )


ScalingRule: TypeAlias = Annotated[
    Scaling | Literal["standardize", "none"], Meta(description='"standardize", "none" or { mean = ..., std = ... }')
]
TargetScaling: TypeAlias = Annotated[
    Scaling | Literal["none"] | None, Meta(description='"none" or { mean = ..., std = ... }')
]


def _without_padding(x: Any, padding: float) -> tuple[Any, NDArray[np.float32], int]:
    """The sequences with the first real step in the place of each padded one; that step; and how many are real."""

    def is_real(batch: NDArray[Any]) -> NDArray[np.bool_]:
        return real_steps_in(batch, padding)

    if not (count := sum(int(is_real(chunk).sum()) for _, chunk in chunks(x))):
        raise TimletError(f"every step of every sample is padding, since all values are {padding:g}")
    origin = next(step for _, chunk in chunks(x) for step in chunk[is_real(chunk)]).astype(np.float32)
    return map_rows(x, lambda batch: np.where(is_real(batch)[..., None], batch, origin)), origin, count


def _short(values: NDArray[np.float64]) -> tuple[float, ...]:
    """The float32 values that the kernels use, each with no more digits than it needs."""
    return tuple(float(np.format_float_scientific(value)) for value in values.astype(np.float32))


@dataclass(frozen=True)
class Schema:
    """What a network expects of data: its `inputs`, and the `heads` that need labels, each with any columns it names.

    `learned` has the inputs' encodings. If it `is_plain`, one input and one head take all the samples and labels.
    It `takes_masks` if that head chooses a class for each pixel.
    """

    inputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    heads: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    learned: Mapping[str, Encoding] = field(default_factory=dict)
    is_plain: bool = True
    takes_masks: bool = False

    @property
    def encoding(self) -> Encoding:
        """What has been learned about the data as a whole, which only a plain network knows."""
        return next(iter(self.learned.values()), Encoding()) if self.is_plain else Encoding()

    @property
    def columns(self) -> list[str]:
        """The columns that the inputs have learned to take."""
        return [c.name for each in self.learned.values() for c in each.columns or () if c.role == "input"]


class Encodable(ABC):
    """Samples that are not yet numbers in an input's shape, such as a table's rows or image files."""

    origin: str  # the file or the folder, for messages
    are_pixels: ClassVar[bool] = False  # they come from image files: channels last, and from 0 to 255

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def place(self, row: int) -> str:
        """Where a sample is, for a message."""

    def origins(self) -> Origins | None:
        """Each sample's group and time, for the split, if the source knows them."""
        return None

    @abstractmethod
    def input_shape(self) -> tuple[int, ...]:
        """The input that these samples need, if they fix it."""

    @abstractmethod
    def learn(self, known: Encoding, input_shape: tuple[int, ...], rows: NDArray[Any] | None = None) -> Encoding:
        """`known`, with what it leaves open learned from these `rows`, by default all."""

    @abstractmethod
    def encoded(self, encoding: Encoding, input_shape: tuple[int, ...]) -> Any:
        """An array or `Rows`, exactly as `encoding` says."""
