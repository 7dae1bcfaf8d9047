"""Draw a sample, a label or an output as what it is: an image, a signal or a mask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_hex
from numpy.typing import NDArray

from timlet.dumps import charts
from timlet.dumps.graph import Head, inputs_reaching
from timlet.dumps.heads import class_names, worst_samples
from timlet.dumps.review import ValidationSample, worst_array, worst_inputs, worst_validation_samples
from timlet.io.snapshot import Snapshot

_CLASS_COLOURS = np.array([(0.93, 0.94, 0.96), *(mpl.colormaps["tab10"](n)[:3] for n in range(10))])


@dataclass(frozen=True)
class Drawing:
    """A picture as a data URL. Whatever runs along time `is_wide`."""

    url: str
    is_wide: bool
    caption: str = ""
    legend: Sequence[tuple[str, str]] = ()  # a mask's classes, each with its colour


def worst_drawn(stored: Snapshot, head: Head, count: int) -> tuple[bool, list[tuple[ValidationSample, list[Drawing]]]]:
    """Whether they are validation samples, and the worst ones with their drawings.

    A checkpoint without any, or one that is about a batch that was picked or that failed, gives its traced samples.
    """
    samples = worst_validation_samples(stored, head)[:count]
    if is_validation := bool(samples) and "positions" not in stored.manifest.get("trace", {}):
        rows, inputs = list(range(len(samples))), worst_inputs(stored, head)
        labels, outputs = (worst_array(stored, head, key) for key in ("label", "output"))
    else:
        scores = worst_samples(stored, head, count)
        rows = [score.sample for score in scores]
        samples = [ValidationSample(s.head, s.sample, None, s.label, s.predicted, cost=s.cost) for s in scores]
        labels, outputs = (_traced(stored, f"{head.name}/{slot}") for slot in ("label", "feature_map"))
        raw = (_traced(stored, f"{name}/raw") for name in inputs_reaching(stored, head.name))
        inputs = [values for values in raw if values is not None]
    drawn = []
    for sample, row in zip(samples, rows, strict=True):
        drawings = [_values(values[row]) for values in inputs if values.dtype != np.int32]  # not token ids
        if labels is not None and outputs is not None:
            drawings += _answers(head, labels[row], outputs[row])
        drawn.append((sample, [drawing for drawing in drawings if drawing]))
    return is_validation, drawn


def _traced(stored: Snapshot, name: str) -> NDArray[Any] | None:
    array = stored.views.get(name)
    return array.view() if array and array.real_shape[:1] == (stored.traced_samples,) and all(array.shape) else None


def _answers(head: Head, label: NDArray[Any], output: NDArray[Any]) -> list[Drawing | None]:
    if label.dtype.kind == "i" and output.ndim and label.shape == output.shape[:-1]:
        names = class_names(head, output.shape[-1])
        return [_mask(label, names, "label"), _mask(output.argmax(-1), names, "predicted")]
    both = charts.finite(np.append(label, output))
    limits = float(both.min()), float(both.max())
    return [_values(label, "label", limits), _values(output, "predicted", limits)]


def _places(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes along which a map extends: none, time, or rows and columns."""
    return tuple(extent for extent in shape if extent > 1)


def _values(values: NDArray[Any], caption: str = "", limits: tuple[float, float] | None = None) -> Drawing | None:
    if len(places := _places(values.shape[:-1])) not in (1, 2):
        return None
    values = values.reshape(*places, -1)
    if len(places) == 2:
        return Drawing(charts.picture(values, limits), False, caption)
    if values.shape[1] > charts.MOST_LINES:
        return Drawing(charts.picture(values.T[::-1], limits, "viridis", longest_side=256), True, caption)
    return Drawing(charts.signal(values, limits), True, caption)


def _mask(classes: NDArray[Any], names: list[str], caption: str) -> Drawing | None:
    """Class 0 is pale, and an ignored label black."""
    if len(places := _places(classes.shape)) not in (1, 2):
        return None
    classes = classes.reshape(-1, places[-1])
    colours = _CLASS_COLOURS[np.where(classes > 0, (classes - 1) % 10 + 1, 0)]
    colours[(classes < 0) | (classes >= len(names))] = 0
    has_own_colours = len(names) <= len(_CLASS_COLOURS)
    legend = list(zip(names, map(to_hex, _CLASS_COLOURS), strict=False)) if has_own_colours else []
    return Drawing(charts.picture(colours, (0, 1), longest_side=256), len(places) == 1, caption, legend)
