"""The report's SVG charts and PNG pictures, as data URLs.

No name from a file is drawn into one: the page puts those beside it, as text.
"""

import base64
import io
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from timlet.dumps.arrays import Histogram
from timlet.dumps.graph import inputs_of, inputs_reaching
from timlet.dumps.history import Epoch
from timlet.io.snapshot import ArrayView, Snapshot

COLOURS = {
    "train": "#2a6fb0",
    "validation": "#d9730d",
    "weights": "#2a6fb0",
    "output": "#2e8b6a",
    "gradient": "#8659b5",
}
MOST_LINES = 8  # a signal with more channels is drawn as a spectrogram is
LINE_COLOURS = list(TABLEAU_COLORS.values())
_GREY = "#667085"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "timlet",  # so that equal runs give equal pages
    "text.usetex": False,
    "font.family": "sans-serif",
    "font.size": 9,
    "axes.edgecolor": _GREY,
    "axes.labelcolor": _GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "xtick.color": _GREY,
    "ytick.color": _GREY,
}
_MOST_DOTS = 30
_WIDE_RANGE = 20  # the largest value over the smallest
_MARGIN = 20  # empty bins on each side of a lone value
_MAPS_SHOWN = 12
_FILTERS_SHOWN = 64
_DRAWING_BARS = threading.Lock()


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


@mpl.rc_context(_STYLE)
def curve(epochs: Sequence[Epoch], columns: Mapping[str, str], resumes: Sequence[float]) -> str | None:
    """Draw one column of the history for each split, with a dashed line at each resume."""
    figure = Figure(figsize=(4.2, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch")
    for split, column in columns.items():
        values = np.array([epoch.get(column, np.nan) for epoch in epochs])
        if np.isfinite(values).any():
            dots = "o" if len(values) <= _MOST_DOTS else ""
            axes.plot(np.arange(1, len(values) + 1), values, color=COLOURS[split], label=split, marker=dots, ms=3)
    if not axes.lines:
        return None
    for number, epoch in enumerate(resumes):
        axes.axvline(epoch, color=_GREY, linestyle="--", linewidth=0.8, label=None if number else "resumed")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e4e7ec")
    axes.legend(frameon=False)
    return _svg(figure)


@mpl.rc_context(_STYLE)
def overlay(lines: Sequence[tuple[Sequence[float | None], str, str]], may_be_log: bool) -> str:
    """Draw several runs' values by epoch, each in its colour and style. A wide range gets a logarithmic axis."""
    figure = Figure(figsize=(4.2, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch")
    series = [np.array(values, float) for values, _, _ in lines]
    for values, (_, colour, style) in zip(series, lines, strict=True):
        dot = "o" if len(values) == 1 else ""
        axes.plot(np.arange(1, len(values) + 1), values, color=colour, ls=style, lw=1.1, marker=dot, ms=3)
    known = np.concatenate([values[np.isfinite(values)] for values in series])
    if may_be_log and known.size and 0 < _WIDE_RANGE * known.min() < known.max():
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color="#e4e7ec")
    return _svg(figure)


@mpl.rc_context(_STYLE)
def bars(histogram: Histogram, colour: str) -> str:
    """Draw a histogram. Heights are square roots, so that a spike at zero doesn't hide the rest."""
    counts = np.pad(histogram.counts, _MARGIN if len(histogram.counts) == 1 else 0)
    with _DRAWING_BARS:
        figure = _figure_for_bars()
        (axes,) = figure.axes
        stairs = axes.stairs(np.sqrt(counts), fill=True, color=colour)
        try:
            return _svg(figure)
        finally:
            stairs.remove()
            axes.relim()


@cache
def _figure_for_bars() -> Figure:
    """A deep network has hundreds of histograms, and to make axes takes longer than to draw one."""
    figure = Figure(figsize=(2, 0.6))
    figure.add_axes((0, 0, 1, 1), xmargin=0).set_axis_off()
    return figure


@mpl.rc_context(_STYLE)
def signal(
    values: NDArray[Any], limits: tuple[float, float] | None = None, size: tuple[float, float] = (3, 0.75)
) -> str:
    """Draw (steps, channels), with a line for each channel."""
    figure = Figure(figsize=size)
    axes = figure.add_axes((0, 0, 1, 1), xmargin=0)
    axes.plot(finite(values), linewidth=0.8)
    if limits:
        axes.update_datalim([(0, limits[0]), (0, limits[1])])
        axes.autoscale_view()
    axes.set_axis_off()
    return _svg(figure)


@mpl.rc_context(_STYLE)
def trade_off(lines: Sequence[tuple[NDArray[Any], NDArray[Any]]], x: str, y: str) -> str:
    """Draw ROC or precision-recall curves, in the order of `LINE_COLOURS`."""
    figure = Figure(figsize=(4.2, 2.9), layout="constrained")
    axes = figure.add_subplot(xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    for line, colour in zip(lines, LINE_COLOURS, strict=False):
        axes.plot(*line, color=colour, linewidth=1.2)
    axes.grid(color="#e4e7ec")
    return _svg(figure)


def _svg(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(
        content, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return data_url(content.getvalue(), "image/svg+xml")


def picture(
    values: NDArray[Any], limits: tuple[float, float] | None = None, colours: str = "gray", longest_side: int = 96
) -> str:
    """Draw (rows, columns) or (rows, columns, channels). Three channels are RGB, and any other number is averaged."""
    strides = tuple(slice(None, None, -(-side // longest_side)) for side in values.shape[:2])
    values = finite(values[strides])
    if values.ndim == 3 and values.shape[2] != 3:
        values = values.mean(axis=2)
    low, high = limits or (values.min(), values.max())
    content = io.BytesIO()
    shades = np.clip((values - low) / (high - low or 1), 0, 1)
    imsave(content, shades, vmin=0, vmax=1, cmap=colours, format="png", origin="upper", metadata={"Software": "timlet"})
    return data_url(content.getvalue(), "image/png")


def feature_maps(array: ArrayView | None) -> list[str]:
    """The first channels for the first sample, all on one scale."""
    if array is None or not _is_image(array) or 1 in array.shape[1:3]:
        return []
    maps = finite(array.first().view()[0, ..., :_MAPS_SHOWN])
    return [picture(channel, (maps.min(), maps.max()), "viridis") for channel in np.moveaxis(maps, -1, 0)]


def first_filters(stored: Snapshot) -> tuple[str, list[str]] | None:
    """The first layer that has weights, and a picture of each filter. A dense unit on an image is one large filter."""
    array = next((array for array in stored.views.values() if array.level == 2 and array.slot == "weights"), None)
    if array is None or not array.shape or not prod(array.shape):
        return None
    weights, inputs = array.view(), inputs_of(stored.manifest["network"])
    image: list[int] = next((inputs[name]["shape"] for name in inputs_reaching(stored, array.layer)), [])
    if array.axes[-1] == "multiplier":  # a depthwise filter sees one channel
        weights = weights.reshape(*weights.shape[:2], 1, -1)
    elif len(image) == 3 and min(image) > 0 and weights.shape[:-1] == (prod(image),):
        weights = weights.reshape(*image, -1)
    if weights.ndim != 4:
        return None
    shown = finite(weights[..., :_FILTERS_SHOWN])
    largest = np.abs(shown).max()
    filters, limits = np.moveaxis(shown, -1, 0), (-largest, largest)
    if min(shown.shape[:2]) == 1 < max(shown.shape[:2]) and shown.shape[2] <= MOST_LINES:  # they run along time
        return array.layer, [signal(one.reshape(-1, one.shape[-1]), limits, (0.6, 0.6)) for one in filters]
    return array.layer, [picture(one, limits, "RdBu_r") for one in filters]


def _is_image(array: ArrayView) -> bool:
    return len(array.shape) == 4 and prod(array.real_shape) > 0 and prod(array.shape[1:3]) > 1


def finite(values: NDArray[Any]) -> NDArray[np.float64]:
    return np.where(np.isfinite(values), values, 0).astype(np.float64)
