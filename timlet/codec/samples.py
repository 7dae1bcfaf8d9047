"""An input of a network, and the checks that the user's samples fit it."""

from collections.abc import Callable
from dataclasses import replace
from math import prod
from typing import Annotated, Any, Literal, Self, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.codec.encoding import Encodable, Encoding, SampleRate, Scaling, ScalingRule
from timlet.codec.recordings.logs import as_recordings
from timlet.codec.recordings.recordings import LabelKind, Recordings, Wanted
from timlet.codec.recordings.windows import Windows
from timlet.codec.tables.columns import as_ids
from timlet.codec.tables.table import Choices, Table
from timlet.errors import TimletError
from timlet.settings import Count, Finite, Settings
from timlet.support.arrays import Rows, Samples, as_numbers, chunks, is_frame, map_rows, reshape_samples
from timlet.support.mapped_files import guard_mapping
from timlet.support.messages import say, shape_text

Shape: TypeAlias = tuple[int, ...]  # of one sample
InputShape: TypeAlias = Annotated[
    tuple[Count, ...],
    Meta(min_length=1, max_length=8, description="[height, width, channels] or [features], each 1 or more"),
]
ColumnNames: TypeAlias = Annotated[tuple[str, ...], Meta(description='a list of column names, such as ["age"]')]

_MOST_COLOURS = 4
_DTYPES = {name: np.dtype(name) for name in ("float32", "int32")}
_LARGEST = np.finfo(np.float32).max


class SampleError(TimletError):
    """About one sample. A caller that knows where that is in a file can say so in place of its number."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"sample {row} {problem}")
        self.row, self.problem = row, problem


class Input(Settings):
    """An input of a network: the shape and the type of one sample, and how the user's samples become that.

    The first `fit` learns its `scaling`, unless that is given, and its `encoding`. Whole numbers, such as token ids,
    are never scaled. `columns` picks its columns of a table, by name or by patterns such as "accel_*". Recordings are
    brought to its `sample_rate`, which the first `fit` on sound learns, unless it is given.
    A network takes `vocabulary` from an embedding that reads the input, and `padding` from a masking layer.
    """

    shape: InputShape
    dtype: Annotated[Literal["float32", "int32"], Meta(description='"float32" or "int32"')] = "float32"
    scaling: ScalingRule = "standardize"
    columns: ColumnNames | None = None
    encoding: Encoding | None = None
    sample_rate: SampleRate | None = None
    vocabulary: Count | None = None  # every value is an id below this
    padding: Finite | None = None  # steps that have only this value don't count for the scaling

    def __post_init__(self) -> None:
        if self.scaling is None or (self.dtype == "int32" and self.scaling == "standardize"):
            object.__setattr__(self, "scaling", "none")
        super().__post_init__()
        if self.dtype == "int32" and self.scaling != "none":
            raise TimletError("an int32 input takes no scaling")
        self.applied_scaling.check_fits(self.shape[-1])

    @property
    def applied_scaling(self) -> Scaling:
        """The scaling in force. One that is still to be learned changes nothing yet."""
        return self.scaling if isinstance(self.scaling, Scaling) else Scaling()

    def learn(self, x: Any, rows: NDArray[np.intp], channels_first: bool | None) -> Self:
        """With the encoding that it leaves open learned from these rows of the training samples."""
        encoding = self.encoding or Encoding()
        if isinstance(x, Encodable):
            encoding = x.learn(encoding, self.shape, rows)
        if self.dtype == "int32" and encoding.columns and not (self.encoding and self.encoding.columns):
            encoding = replace(encoding, columns=as_ids(encoding.columns))
        stored = (prod(self.shape),) if isinstance(x, Encodable) else x.shape[1:]
        if _may_be_channels_first(x) and is_channels_first(stored, self.shape, channels_first):
            encoding = replace(encoding, channels_first=stored)
        rate = self.sample_rate or (x.signal.sample_rate if isinstance(x, Windows) else None)
        return replace(self, encoding=None if encoding == Encoding() else encoding, sample_rate=rate)

    def wanted(self, labels: LabelKind | None = None) -> Wanted:
        """What recordings are cut for."""
        return Wanted(self.shape, self.encoding or Encoding(), self.sample_rate, labels)

    def learn_scaling(self, x: Samples) -> Self:
        if self.scaling != "standardize":
            return self
        return replace(self, scaling=Scaling.standardizing(x, self.shape[-1], self.padding))

    def settled(self) -> Self:
        """With a scaling that is still to be learned fixed as it is now."""
        return replace(self, scaling="none") if self.scaling == "standardize" else self

    def encode_given(self, x: Any) -> Samples:
        """Samples that come without a data set, as for `predict`. An array of the input's shape stays as it is."""
        if type(x) is np.ndarray and x.dtype == _DTYPES[self.dtype] and x.shape[1:] == self.shape:
            if self.vocabulary:
                _check_ids(x, self.vocabulary)
            return guard_mapping(x)  # the short way matters, since a small network takes only microseconds
        if self.encoding and self.encoding.columns and is_frame(x):
            x = as_stored(x)
        values = self.as_numbers(x)
        if values.shape[1:] == self.shape and not isinstance(x, Encodable):
            return self._in_dtype(values)
        return self.shaped(x, values)

    def as_numbers(self, x: Any) -> Samples:
        """The first half of encoding: a table's rows, image files or recordings become numbers."""
        if isinstance(x := as_recordings(x, self.encoding), Recordings):
            x = x.cut(self.wanted()).windows
        if not isinstance(x, Encodable):
            return as_array(x, "the samples")
        encoding = self.encoding or Encoding()
        if x.are_pixels and not encoding.image and self._is_for_unit_range:
            say(f"{x.origin}: pixels run from 0 to 255, but the network's input scaling is for values up to about 1")
        return x.encoded(encoding, self.shape)

    def shaped(
        self, source: Any, values: Samples, channels_first: bool | None = None, may_be_single: bool = False
    ) -> Samples:
        """The second half: the `values` of those samples get the input's shape. `channels_first` is the user's word."""
        if may_be_single and not isinstance(source, Encodable) and self.is_channels_first(values.shape, channels_first):
            values = values[:][None]
        if _may_be_channels_first(source) and self.is_channels_first(values.shape[1:], channels_first):
            values = channels_last(values, self.shape)
        return self._in_dtype(as_samples(values, self.shape, may_be_single))

    def checked(self, x: Any) -> Samples:
        """Samples that are encoded already."""
        return self._in_dtype(as_samples(x, self.shape))

    def is_channels_first(self, stored: Shape, said: bool | None) -> bool:
        """Whether samples of this shape are stored plane after plane: as the user says, or as training found."""
        was_learned = self.encoding is not None and stored == self.encoding.channels_first
        return (said is None and was_learned) or is_channels_first(stored, self.shape, said)

    def _in_dtype(self, x: Samples) -> Samples:
        """The kernels make floats themselves, but whole numbers must be such."""
        if self.vocabulary:
            _check_ids(x, self.vocabulary)
        if self.dtype == "float32" or x.dtype == np.int32:
            return x
        if found := first_unsound(x, lambda v: (v >= -(2**31)) & (v <= 2**31 - 1) & (v == np.floor(v))):
            raise SampleError(found[0], f"holds {found[2]} at {found[1]}, which is not an int32")
        return map_rows(x, lambda values: values.astype(np.int32))

    @property
    def _is_for_unit_range(self) -> bool:
        """As it is after training on arrays that were divided by 255. A std of 1 says nothing: it scales nothing."""
        scaling = self.applied_scaling
        return bool(np.max(scaling.std) < 1 and np.max(np.abs(scaling.mean)) <= 1)


def _check_ids(x: Samples, vocabulary: int) -> None:
    if found := first_unsound(x, lambda ids: (ids >= 0) & (ids < vocabulary)):
        row, place, value = found
        raise SampleError(row, f"holds {value} at {place}, but the embedding's ids go from 0 to {vocabulary - 1}")


def _may_be_channels_first(x: Any) -> bool:
    return not (isinstance(x, Encodable) and x.are_pixels)


def as_stored(x: Any) -> Samples:
    """Samples as a split holds them. In a data frame each column of numbers is an input, as True and False are.

    Its other columns are judged as any table's, so that no id and no free text reaches a checkpoint.
    """
    if is_frame(x) and all(isinstance(name, str) for name in x.columns):
        flags = x.select_dtypes(bool).dtypes.items()  # pandas's own type for them allows gaps
        numeric = x.astype({name: "uint8" if isinstance(dtype, np.dtype) else "UInt8" for name, dtype in flags})
        table = Table.from_frame(numeric, Choices())
        kept = tuple(position for position, cells in enumerate(table.columns.values()) if not cells.is_text)
        return replace(table, choices=Choices(keep=kept))
    return x if isinstance(x, Rows | Encodable) else as_numbers(x, "the samples")


def as_array(values: Any, what: str) -> Samples:
    return values if isinstance(values, Rows) else guard_mapping(as_numbers(values, what))


def as_samples(x: Any, input_shape: Shape, may_be_single: bool = False) -> Samples:
    """`x` as (samples, *input_shape), in its own dtype. Axes of 1 may differ, and either side may be flat."""
    array = as_array(x, "the samples")
    given = array.shape[1:]
    if given == input_shape:
        return array
    if array.ndim and fits(given, input_shape):
        return reshape_samples(array, input_shape)
    is_single = fits(array.shape, input_shape)
    if is_single and may_be_single:
        return array[:].reshape(1, *input_shape)
    problem = (
        f"each sample has the shape {shape_text(given)}, but the network's input_shape is {shape_text(input_shape)}"
    )
    if is_single:
        problem = f"got one sample of shape {shape_text(array.shape)}, not a batch of them; pass x[None]"
    elif is_channels_first(given, input_shape):
        problem += "; the channels must come last, so transpose them"
    raise TimletError(problem)


def is_channels_first(stored: Shape, wanted: Shape | None, said: bool | None = None) -> bool:
    """Whether samples are stored plane after plane: as the user `said`, or as the `wanted` shape proves.

    Where no shape is wanted yet, they are if they look like an image with its colours first.
    """
    if wanted is None:
        looks_so = len(stored) == 3 and stored[0] in (1, 3) and min(stored[1:]) > _MOST_COLOURS
        return looks_so if said is None else said
    if said is None:
        return (*stored[1:], *stored[:1]) == wanted and not fits(stored, wanted)
    return said and fits(stored, (wanted[-1], *wanted[:-1]))


def input_shape_for(x: Samples, channels_first: bool | None) -> Shape:
    """The shape of an input that takes these samples, with its channels last."""
    if isinstance(x, Encodable):
        return x.input_shape()
    stored = x.shape[1:] or (1,)
    return (*stored[1:], stored[0]) if is_channels_first(stored, None, channels_first) else stored


def channels_last(x: Samples, input_shape: Shape) -> Samples:
    """Samples that are stored plane after plane, flat or not, in the input's order."""
    if len(input_shape) == 1:
        return x
    planes = as_samples(x, (input_shape[-1], *input_shape[:-1]))
    axes = 0, *range(2, planes.ndim), 1
    return map_rows(planes, lambda batch: batch.transpose(axes))


def first_unsound(array: Samples, is_sound: Callable[[NDArray[Any]], Any]) -> tuple[int, list[int], Any] | None:
    """The first value that fails a test: its sample, its place in that sample, and itself."""
    for start, chunk in chunks(array):
        if not (sound := is_sound(chunk)).all():
            place = np.unravel_index(sound.argmin(), sound.shape)
            return start + int(place[0]), [int(index) for index in place[1:]], chunk[place]
    return None


def is_finite(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Whether each value is finite as a float32."""
    return np.isfinite(values) if values.itemsize <= 4 else np.abs(values) <= _LARGEST


def check_finite(x: Samples) -> None:
    if x.dtype.kind == "f" and (found := first_unsound(x, is_finite)):
        row, place, value = found
        raise SampleError(row, f"holds {value} at {place}, which is not a finite float32")


def fits(given: Shape, wanted: Shape) -> bool:
    given, wanted = squeezed(given), squeezed(wanted)
    return given == wanted or (prod(given) == prod(wanted) and 1 in (len(given), len(wanted)))


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)
