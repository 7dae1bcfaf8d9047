"""What the name of one of TIDL's trace files says, in the TIDL API and in edgeai-tidl-tools."""

import re
from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np

from timlet.codec.samples import squeezed
from timlet.io.layer_files import TIDL_NAME, tidl_name
from timlet.layers.base import Shape
from timlet.network.editor import Array

# Releases differ in the axes before the width: the channels, the batch before them, and then two more between these.
_EDGEAI_NAME = re.compile(
    r"(?:subgraph_(?P<subgraph>[0-9]+)_|(?<![0-9]))(?P<buffer>[0-9]{4})(?P<axes>(?:_[0-9]{4,9}){1,4})"
    r"_(?P<width>[0-9]{5,9})x(?P<height>[0-9]{5,9})(?:\.y|_float\.bin)$",
    re.IGNORECASE,
)
_ON_GRID = 1e-3  # in steps


@dataclass(frozen=True)
class Trace:
    """`shape` is one sample's. The TIDL API's names give only its height and width, and no `dtype`."""

    path: Path
    subgraph: int
    buffer: int
    shape: Shape
    dtype: str | None = None

    def has_shape(self, shape: Shape) -> bool:
        """Whether it could be a feature map of this shape, which is channels last."""
        if self.dtype:
            return self.is_planar(shape) or squeezed(self.shape) == squeezed(shape)
        return tidl_name(0, (*self.shape, 1)) == tidl_name(0, shape) or (len(shape) == 1 and self.shape == (1, 1))

    def is_planar(self, shape: Shape) -> bool:
        return not self.dtype or squeezed(self.shape) == squeezed((shape[-1], *shape[:-1]))


def trace_at(path: Path) -> Trace | None:
    if match := TIDL_NAME.search(path.name):
        return Trace(path, 0, int(match["buffer"]), (int(match["height"]), int(match["width"])))
    if path.name.startswith(".") or not (match := _EDGEAI_NAME.search(path.name)):
        return None
    axes = [int(extent) for extent in match["axes"].split("_")[1:]]
    shape = (*(axes[1:] or axes), int(match["height"]), int(match["width"]))
    values = prod(axes) * prod(shape[-2:])
    dtype = "<f4" if path.suffix.lower() == ".bin" else "<i2" if path.stat().st_size == 2 * values else "i1"
    return Trace(path, int(match["subgraph"] or 0), int(match["buffer"]), shape, dtype)


def in_order(traces: list[Trace]) -> list[Trace]:
    """In the order of execution. Of a buffer's two files, the floats are used, since they have its scale."""
    floats = {(trace.subgraph, trace.buffer) for trace in traces if trace.dtype == "<f4"}
    kept = [trace for trace in traces if trace.dtype == "<f4" or (trace.subgraph, trace.buffer) not in floats]
    return sorted(kept, key=lambda trace: (trace.subgraph, trace.buffer))


def byte_step(values: Array) -> float:
    """The step of the 8-bit integers, of any scale, that these floats came from, or 0. A few levels prove nothing."""
    levels = np.unique(values).astype(np.float64)
    if not 8 <= len(levels) <= 256 or not np.isfinite(levels).all():
        return 0.0
    steps = np.ptp(levels) / np.arange(1, 256)
    counts = (levels - levels[0]) / steps[:, None]
    return float(next(iter(steps[np.abs(counts - np.rint(counts)).max(1) < _ON_GRID]), 0))
