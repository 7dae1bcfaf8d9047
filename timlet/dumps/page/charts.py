"""Charts, as SVG in data URLs. No name from a file is drawn into one: the page puts those beside it, as text."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from timlet.dumps.history import Epoch
from timlet.dumps.statistics import Histogram

COLOURS = {
    "train": "#2a6fb0",
    "validation": "#d9730d",
    "weights": "#2a6fb0",
    "output": "#2e8b6a",
    "gradient": "#8659b5",
}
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
_MARGIN = 20  # empty bins on each side of a lone value


def data_url(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


@mpl.rc_context(_STYLE)
def curve(epochs: Sequence[Epoch], metric: str, resumes: Sequence[float]) -> str | None:
    """A metric's training and validation values by epoch, with a dashed line at each resume."""
    figure = Figure(figsize=(4.2, 2.6), layout="constrained")
    axes = figure.add_subplot(xlabel="epoch")
    for split in ("train", "validation"):
        values = np.array([epoch.get(f"{split}_{metric}", np.nan) for epoch in epochs])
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
def bars(histogram: Histogram, colour: str) -> str:
    """The page writes the range below it. Heights are square roots, so that a spike at zero doesn't hide the rest."""
    figure = Figure(figsize=(2, 0.6))
    axes = figure.add_axes((0, 0, 1, 1), xmargin=0)
    counts = np.pad(histogram.counts, _MARGIN if len(histogram.counts) == 1 else 0)
    axes.stairs(np.sqrt(counts), fill=True, color=colour)
    axes.set_axis_off()
    return _svg(figure)


def _svg(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(
        content, format="svg", transparent=True, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return data_url(content.getvalue(), "image/svg+xml")
