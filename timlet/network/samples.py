"""Check that the user's arrays fit the network, before anything runs."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.arrays import as_numbers, chunks
from timlet.errors import TimletError
from timlet.layers.base import Shape
from timlet.messages import counted, shape_text

_LARGEST = np.finfo(np.float32).max


def as_samples(x: ArrayLike, input_shape: Shape, may_be_single: bool = False) -> NDArray[Any]:
    """`x` as (samples, *input_shape), in its own dtype. Axes of 1 may differ, and either side may be flat."""
    array = as_numbers(x, "the samples")
    given = array.shape[1:]
    if given == input_shape:
        return array
    if array.ndim and _fits(given, input_shape):
        return array.reshape(len(array), *input_shape)
    is_single = _fits(array.shape, input_shape)
    if is_single and may_be_single:
        return array.reshape(1, *input_shape)
    problem = (
        f"each sample has the shape {shape_text(given)}, but the network's input_shape is {shape_text(input_shape)}"
    )
    if is_single:
        problem = f"got one sample of shape {shape_text(array.shape)}, not a batch of them; pass x[None]"
    elif (*given[1:], *given[:1]) == input_shape:
        problem += "; the channels must come last, so transpose them"
    raise TimletError(problem)


def _one_for_each(y: ArrayLike | None, samples: int) -> NDArray[Any]:
    if y is None:
        raise TimletError("the samples have no labels, which only an auto-encoder can do without")
    array = as_numbers(y, "the labels")
    if array.ndim == 0 or len(array) != samples:
        labels = counted(len(array), "label") if array.ndim else "a label with no batch axis"
        raise TimletError(f"got {counted(samples, 'sample')} but {labels}")
    return array


def as_targets(y: ArrayLike | None, samples: int, output_shape: Shape, are_flags: bool) -> NDArray[Any]:
    """`y` as (samples, *output_shape) finite numbers. Flags must be from 0 to 1."""
    array = _one_for_each(y, samples)
    if not _fits(array.shape[1:], output_shape):
        raise TimletError(
            f"each label has the shape {shape_text(array.shape[1:])}, "
            f"but the cost layer takes a value for each of its {shape_text(output_shape)} outputs"
        )
    for start, chunk in chunks(array):
        if not (sound := (chunk >= 0) & (chunk <= 1) if are_flags else np.abs(chunk) <= _LARGEST).all():
            place = np.unravel_index(sound.argmin(), sound.shape)
            rule = "sigmoid_cost takes labels from 0 to 1" if are_flags else "a target must be a finite float32"
            raise TimletError(f"sample {start + place[0]} has the label {chunk[place]}, but {rule}")
    return array.reshape(samples, *output_shape)


def as_labels(
    y: ArrayLike | None, samples: int, label_shape: Shape, classes: int, ignored: int | None = None
) -> NDArray[np.int32]:
    """`y` as (samples, *label_shape) class numbers, each in range or the ignored one."""
    array = _one_for_each(y, samples)
    if array.shape[1:] != label_shape and _squeezed(array.shape[1:]) != _squeezed(label_shape):
        wanted = f"a class number for each of {shape_text(label_shape)} pixels" if label_shape else "one class number"
        hint = "; for one-hot labels, pass y.argmax(-1)" if array.shape[-1] == classes else ""
        raise TimletError(
            f"each label has the shape {shape_text(array.shape[1:])}, but the cost layer takes {wanted}{hint}"
        )
    sound = (array >= 0) & (array < classes)
    if array.dtype.kind == "f":
        sound &= array == np.floor(array)
    if ignored is not None:
        sound |= array == ignored
    if not sound.all():
        place = np.unravel_index(sound.argmin(), array.shape)
        raise TimletError(
            f"sample {place[0]} has the label {array[place]}, but the network has {classes} outputs, "
            f"so a label must be a whole number from 0 to {classes - 1}"
        )
    return array.astype(np.int32, copy=False).reshape(samples, *label_shape)


def check_finite(x: NDArray[Any]) -> None:
    if x.dtype.kind != "f":
        return
    for start, chunk in chunks(x):
        sound = np.abs(chunk) <= _LARGEST
        if not sound.all():
            place = np.unravel_index(sound.argmin(), sound.shape)
            raise TimletError(
                f"sample {start + place[0]} holds {chunk[place]} at {[int(i) for i in place[1:]]}, "
                "which is not a finite float32"
            )


def _fits(given: Shape, wanted: Shape) -> bool:
    given, wanted = _squeezed(given), _squeezed(wanted)
    return given == wanted or (prod(given) == prod(wanted) and 1 in (len(given), len(wanted)))


def _squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)
