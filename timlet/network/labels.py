"""Check that labels are what the cost layer takes, before anything runs."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.samples import SampleError, as_array, first_unsound, fits, is_finite, squeezed
from timlet.errors import TimletError
from timlet.layers.base import CostLayer, Shape
from timlet.support.arrays import Samples, mapped, reshaped
from timlet.support.messages import counted, shape_text

_VALUES_IN_MEMORY = 1 << 24


def checked_labels(y: Any, samples: int, cost: CostLayer, output_shape: Shape) -> Samples:
    """Class numbers, each in range or the ignored one; or else a number for each output."""
    if y is None:
        raise TimletError("the samples have no labels, which only an auto-encoder can do without")
    array = as_array(y, "the labels")
    if array.ndim == 0 or len(array) != samples:
        labels = counted(len(array), "label") if array.ndim else "a label with no batch axis"
        raise TimletError(f"got {counted(samples, 'sample')} but {labels}")
    if cost.labels == "classes":
        return _class_numbers(array, output_shape, ignored_by(cost))
    return _targets(array, output_shape, are_flags=cost.labels == "flags")


def ignored_by(cost: CostLayer) -> int | None:
    return getattr(cost, "ignore_label", None)


def are_class_numbers(values: NDArray[Any], classes: int, ignored: int | None) -> NDArray[np.bool_]:
    sound = (values >= 0) & (values < classes)
    if values.dtype.kind == "f":
        sound &= values == np.floor(values)
    return sound if ignored is None else sound | (values == ignored)


def converted(y: Samples, change: Callable[[NDArray[Any]], NDArray[Any]]) -> Samples:
    """At once, unless there are so many labels, as masks have, that they should stay where they are."""
    return change(y[:]) if y.size <= _VALUES_IN_MEMORY else mapped(y, change)


def check_each(y: Samples, is_sound: Callable[[NDArray[Any]], Any], rule: str) -> None:
    if found := first_unsound(y, is_sound):
        raise SampleError(found[0], f"has the label {found[2]}, but {rule}")


def _class_numbers(y: Samples, output_shape: Shape, ignored: int | None) -> Samples:
    label_shape, classes = output_shape[:-1], output_shape[-1]
    if squeezed(y.shape[1:]) != squeezed(label_shape):
        wanted = f"a class number for each of {shape_text(label_shape)} pixels" if label_shape else "one class number"
        raise TimletError(
            f"each label has the shape {shape_text(y.shape[1:])}, "
            f"but the cost layer takes {wanted}, or {classes} one-hot values in its place"
        )
    # The kernels index by label, so they get only copies that nobody can change after their check.
    stays = y.size > _VALUES_IN_MEMORY
    y = y if stays else np.array(y[:])
    check_each(
        y,
        lambda values: are_class_numbers(values, classes, ignored),
        f"the network has {classes} outputs, so a label must be a whole number from 0 to {classes - 1}, "
        f"unless training finds just {classes} different labels",
    )

    def checked_again(values: NDArray[Any]) -> NDArray[np.int32]:
        values = np.array(values)
        if not (sound := are_class_numbers(values, classes, ignored)).all():
            raise TimletError(f"a label has changed to {values[~sound][0]} since the labels were checked")
        return values.astype(np.int32, copy=False)

    return reshaped(mapped(y, checked_again) if stays else y.astype(np.int32, copy=False), label_shape)


def _targets(y: Samples, output_shape: Shape, are_flags: bool) -> Samples:
    if not fits(y.shape[1:], output_shape):
        raise TimletError(
            f"each label has the shape {shape_text(y.shape[1:])}, "
            f"but the cost layer takes a value for each of its {shape_text(output_shape)} outputs"
        )
    if are_flags:
        check_each(y, lambda values: (values >= 0) & (values <= 1), "sigmoid_cost takes labels from 0 to 1")
    else:
        check_each(y, is_finite, "a target must be a finite float32")
    return reshaped(y, output_shape)
