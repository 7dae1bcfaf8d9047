"""Give each declared array its memory, and record the layers' passes over it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.io import Record
from timlet.kernels.buffers import buffer
from timlet.kernels.ops import Ops
from timlet.layers.base import CostLayer, Frame, Kept, axes_of, is_recorded
from timlet.network.graph import INPUT, Node
from timlet.network.parameters import Storage

_Arrays: TypeAlias = dict[str, NDArray[Any]]


class Plan:
    """Buffers for up to `capacity` samples. Fill `raw` and `labels`, then run what was recorded for that many.

    Memory that no pass touches costs nothing.
    """

    def __init__(self, nodes: Sequence[Node], storage: Storage, capacity: int, training: bool) -> None:
        self.nodes, self.storage, self.capacity, self.training = nodes, storage, capacity, training
        self.gradients = storage.parameters.zeros_like()
        self.next_statistics = storage.statistics.zeros_like()
        self.totals: NDArray[np.float64] = buffer(2, dtype=np.float64)  # the batch's sums of cost and accuracy
        self.raw: NDArray[np.float32] = buffer(capacity, *storage.scaling.shape[1:])
        self._maps = {INPUT: buffer(*self.raw.shape)}
        self._map_gradients = {INPUT: buffer(*self.raw.shape)}
        self._kept: dict[str, _Arrays] = {}
        for node in nodes:
            shape = (capacity, *node.spec.output)
            for maps in (self._maps, self._map_gradients):
                maps[node.name] = maps[node.source].reshape(shape) if node.spec.view else buffer(*shape)
            self._kept[node.name] = {
                slot: buffer(capacity, *kept.shape, dtype=kept.dtype) for slot, kept in node.spec.kept.items()
            }

    @property
    def output(self) -> NDArray[np.float32]:
        return self._maps[self.nodes[-1].name]

    @property
    def labels(self) -> NDArray[np.int32]:
        return self._kept[self.nodes[-1].name]["label"]

    def forward(self, samples: int, scored: bool) -> Ops:
        """Start recording a pass over the first `samples` samples, with the forward half."""
        ops = Ops(samples, max(prod(feature_map.shape[1:]) for feature_map in self._maps.values()))
        mean, std = self.storage.scaling
        ops.standardize(self.raw[:samples], mean, std, self._maps[INPUT][:samples])
        for node in self.nodes:
            if not node.spec.view:
                self._record(ops, node, node.layer.forward, {})
            if scored and isinstance(node.layer, CostLayer):
                self._record(ops, node, node.layer.score, {}, totals=self.totals)
        return ops

    def backward(self, ops: Ops, to_input: bool = False) -> None:
        """Add the backward half. Unless it goes `to_input`, it stops at the first layer that has parameters."""
        wanted = {INPUT: to_input}
        for node in self.nodes:
            wanted[node.name] = wanted[node.source] or bool(node.spec.parameters)
        for node in reversed(self.nodes):
            if wanted[node.name] and not node.spec.view:
                gradients = {f"d{slot}": self.gradients.views[f"{node.name}/{slot}"] for slot in node.spec.parameters}
                gradients["dx"], dy = (self._map_gradients[name][: ops.samples] for name in (node.source, node.name))
                self._record(ops, node, node.layer.backward, gradients, dy=dy, needs_dx=wanted[node.source])

    def trace(self, samples: int, padded_to: int) -> Iterator[tuple[str, Record]]:
        """What the last pass left, layer after layer, as views. Rows from `samples` on are zeroed."""

        def record(batch: NDArray[Any], kept: Kept | None = None) -> Record:
            batch[samples:padded_to] = 0
            axes = kept.axes if kept and kept.axes is not None else axes_of(batch.shape[1:])
            return Record(batch[:padded_to], 3, ("samples", *axes))

        yield f"{INPUT}/raw", record(self.raw)
        yield f"{INPUT}/feature_map", record(self._maps[INPUT])
        yield f"{INPUT}/gradient", record(self._map_gradients[INPUT])
        for node in self.nodes:
            yield f"{node.name}/feature_map", record(self._maps[node.name])
            for slot, kept in node.spec.kept.items():
                yield f"{node.name}/{slot}", record(self._kept[node.name][slot], kept)
            if not isinstance(node.layer, CostLayer):
                yield f"{node.name}/gradient", record(self._map_gradients[node.name])
            for name in (f"{node.name}/{slot}" for slot in node.spec.parameters):
                yield f"{name}_gradient", self.gradients.record(name, 3)

    def _record(self, ops: Ops, node: Node, method: Callable[[Frame], None], gradients: _Arrays, **extras: Any) -> None:
        batches = {"x": self._maps[node.source], "y": self._maps[node.name], **self._kept[node.name]}
        arrays = {slot: batch[: ops.samples] for slot, batch in batches.items()} | gradients | extras
        for slot in (*node.spec.parameters, *node.spec.statistics):
            arrays[slot] = self.storage.records[f"{node.name}/{slot}"].values
        for slot in node.spec.statistics:
            arrays[f"next_{slot}"] = self.next_statistics.views[f"{node.name}/{slot}"]
        if is_recorded(method):
            method(Frame(ops=ops, training=self.training, **arrays))
        else:
            ops.python(partial(_run_in_python, method, Frame(training=self.training, **arrays), gradients))


def _run_in_python(method: Callable[[Frame], object], frame: Frame, gradients: _Arrays) -> None:
    for gradient in gradients.values():  # or a pass that adds to them would depend on the last replay
        gradient[...] = 0
    if method(frame) is not None:
        raise TimletError(f"{method.__qualname__} returned a value; write it into the frame: f.y[...] = or f.dx[...] =")
