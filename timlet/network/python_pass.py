"""Run a pass that is written in NumPy, so that its result can't depend on what ran before."""

from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.layers.base import CostLayer, Frame
from timlet.network.graph import Node


class PythonPass:
    """What it is to write starts as zeros, and each statistic's next value as its present one.

    What it only reads is read-only, since other layers read the same memory.
    """

    def __init__(self, node: Node, method: Callable[[Frame], object], values: Mapping[str, Any]) -> None:
        spec, read = node.spec, ["x", *node.spec.parameters, *node.spec.statistics]
        self._method = method
        self._starts: list[tuple[NDArray[Any], Any]] = []
        if "dy" in values:
            read += "y", "dy"
            self._starts += [(array, 0) for array in (*values["dxs"], *(values[f"d{p}"] for p in spec.parameters))]
        elif not isinstance(node.layer, CostLayer):  # which keeps its labels, and has a second pass that scores
            self._starts += [(values[slot], 0) for slot in ("y", *spec.kept)]
            self._starts += [(values[f"next_{s}"], values[s]) for s in spec.statistics if f"next_{s}" in values]
        guarded = {name: _read_only(values[name]) for name in read}
        self._frame = Frame(**{**values, **guarded, "xs": [_read_only(x) for x in values["xs"]]})

    def __call__(self) -> None:
        for array, start in self._starts:
            array[...] = start
        if self._method(self._frame) is not None:
            name = self._method.__qualname__
            raise TimletError(f"{name} returned a value; write it into the frame: f.y[...] = or f.dx[...] =")


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view
