"""Check that the user's samples fit the network, before anything runs."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Column, Encodable, Encoding
from timlet.errors import TimletError
from timlet.layers.base import Shape
from timlet.network.manifest import NetworkSettings
from timlet.support.arrays import Rows, Samples, as_numbers, chunks, is_frame, mapped, reshaped
from timlet.support.mapped_files import unmapped
from timlet.support.messages import shape_text
from timlet.support.names import tidy

_LARGEST = np.finfo(np.float32).max


class SampleError(TimletError):
    """About one sample. A caller that knows where that is in a file can say so in place of its number."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(f"sample {row} {problem}")
        self.row, self.problem = row, problem


def as_input(x: Any, settings: NetworkSettings) -> Samples:
    """As `as_samples`, for the forms that the network has learned too. An array of `input_shape` stays as it is."""
    encoding, shape = settings.encoding, settings.input_shape
    if isinstance(x, Encodable):
        x = x.encoded(encoding or Encoding(), shape)
    elif encoding and encoding.columns and is_frame(x):
        x = _by_name(x, [column for column in encoding.columns if column.role == "input"])
    elif encoding and encoding.channels_first and np.shape(x)[1:] == encoding.channels_first != shape:
        x = channels_last(as_array(x, "the samples"), shape)
    return as_samples(x, shape)


def _by_name(frame: Any, inputs: Sequence[Column]) -> NDArray[np.float32]:
    """Only whole columns of numbers. Categories, gaps and other spellings are the table reader's job."""
    given = {tidy(str(name)): values for name, values in frame.items() if values.dtype.kind in "buif"}
    if any(column.categories or column.name not in given or given[column.name].hasnans for column in inputs):
        raise TimletError("so that a data frame's columns match by name, pass timlet.datasets.load_samples(frame)")
    return np.stack([given[column.name].to_numpy(np.float32) for column in inputs], axis=1)


def as_array(values: Any, what: str) -> Samples:
    return values if isinstance(values, Rows) else unmapped(as_numbers(values, what))


def as_samples(x: Any, input_shape: Shape, may_be_single: bool = False) -> Samples:
    """`x` as (samples, *input_shape), in its own dtype. Axes of 1 may differ, and either side may be flat."""
    array = as_array(x, "the samples")
    given = array.shape[1:]
    if given == input_shape:
        return array
    if array.ndim and fits(given, input_shape):
        return reshaped(array, input_shape)
    is_single = fits(array.shape, input_shape)
    if is_single and may_be_single:
        return array[:].reshape(1, *input_shape)
    problem = (
        f"each sample has the shape {shape_text(given)}, but the network's input_shape is {shape_text(input_shape)}"
    )
    if is_single:
        problem = f"got one sample of shape {shape_text(array.shape)}, not a batch of them; pass x[None]"
    elif proves_channels_first(given, input_shape):
        problem += "; the channels must come last, so transpose them"
    raise TimletError(problem)


def proves_channels_first(given: Shape, input_shape: Shape) -> bool:
    return (*given[1:], *given[:1]) == input_shape and not fits(given, input_shape)


def channels_last(x: Samples, input_shape: Shape) -> Samples:
    """Samples that are stored plane after plane, flat or not, in the input's order."""
    if len(input_shape) == 1:
        return x
    planes = as_samples(x, (input_shape[-1], *input_shape[:-1]))
    axes = 0, *range(2, planes.ndim), 1
    return mapped(planes, lambda batch: batch.transpose(axes))


def first_unsound(array: Samples, is_sound: Callable[[NDArray[Any]], Any]) -> tuple[int, list[int], Any] | None:
    """The first value that fails a test: its sample, its place in that sample, and itself."""
    for start, chunk in chunks(array):
        if not (sound := is_sound(chunk)).all():
            place = np.unravel_index(sound.argmin(), sound.shape)
            return start + int(place[0]), [int(index) for index in place[1:]], chunk[place]
    return None


def is_finite(values: NDArray[Any]) -> NDArray[np.bool_]:
    return np.abs(values) <= _LARGEST


def check_finite(x: Samples) -> None:
    if x.dtype.kind == "f" and (found := first_unsound(x, is_finite)):
        row, place, value = found
        raise SampleError(row, f"holds {value} at {place}, which is not a finite float32")


def fits(given: Shape, wanted: Shape) -> bool:
    given, wanted = squeezed(given), squeezed(wanted)
    return given == wanted or (prod(given) == prod(wanted) and 1 in (len(given), len(wanted)))


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)
