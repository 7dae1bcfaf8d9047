"""Give each declared array its memory, and record the layers' passes over it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from math import prod
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.io import Record
from timlet.kernels.buffers import buffer
from timlet.kernels.ops import Ops
from timlet.kernels.timing import Timer
from timlet.kernels.totals import TOTALS
from timlet.layers.base import CostLayer, Frame, Kept, axes_of, is_recorded
from timlet.network.graph import INPUT, TRAINER, Node
from timlet.network.map_gradients import MapGradients
from timlet.network.parameters import Storage
from timlet.network.python_pass import PythonPass
from timlet.randomness import Draws

_Arrays: TypeAlias = dict[str, NDArray[Any]]


class Plan:
    """Buffers for up to `capacity` samples. `load` a batch, then run what was recorded for that many.

    Memory that no pass touches costs nothing. `frozen` layers get no gradients for their parameters in a step, and use
    their running statistics as in inference.
    """

    def __init__(
        self, nodes: Sequence[Node], storage: Storage, capacity: int, training: bool, frozen: Collection[str] = ()
    ) -> None:
        self.nodes, self.storage, self.capacity, self.training, self.frozen = nodes, storage, capacity, training, frozen
        self.gradients = storage.parameters.zeros_like()
        self.next_statistics = storage.statistics.zeros_like()
        self.totals: NDArray[np.float64] = buffer(TOTALS, dtype=np.float64)
        self.clock: NDArray[np.int64] = buffer(2, dtype=np.int64)  # see `Draws`
        self.raw: NDArray[np.float32] = buffer(capacity, *storage.input_shape)
        self.maps = {INPUT: buffer(*self.raw.shape)}
        self._kept: dict[str, _Arrays] = {}
        self._work: dict[str, _Arrays] = {}
        self._seen_by_python: list[NDArray[Any]] = []
        for node in nodes:
            spec, shape = node.spec, (capacity, *node.spec.output)
            source = self.maps[node.sources[0]]
            self.maps[node.name] = source.reshape(shape) if spec.view else buffer(*shape, dtype=spec.dtype)
            self._kept[node.name] = {slot: buffer(capacity, *k.shape, dtype=k.dtype) for slot, k in spec.kept.items()}
            self._work[node.name] = {slot: buffer(*extents) for slot, extents in spec.work.items()}

    @property
    def output(self) -> NDArray[np.float32]:
        return self.maps[self.nodes[-1].name]

    @cached_property
    def labels(self) -> NDArray[Any]:
        return self._kept[self.nodes[-1].name]["label"]

    @cached_property
    def map_gradients(self) -> MapGradients:
        return MapGradients(self.nodes, self.maps)

    @cached_property
    def _is_auto_encoder(self) -> bool:
        return isinstance(cost := self.nodes[-1].layer, CostLayer) and cost.labels == "none"

    def load(self, x: NDArray[Any], labels: NDArray[Any] | None) -> None:
        """An auto-encoder's labels are always its input. With no labels, the batch can only go forward, unscored."""
        self.raw[: len(x)] = x
        if self._is_auto_encoder:
            self.labels[: len(x)] = x.reshape(len(x), *self.labels.shape[1:])
        elif labels is not None:
            self.labels[: len(x)] = labels

    def forward(self, samples: int, scored: bool, timer: Timer | None = None) -> Ops:
        """Start recording a pass over the first `samples` samples, with the forward half."""
        ops = Ops(samples, max(prod(feature_map.shape[1:]) for feature_map in self.maps.values()), timer)
        ops.label = INPUT, "forward"
        mean, std = self.storage.scaling
        ops.standardize(self.raw[:samples], mean, std, self.maps[INPUT][:samples])
        for node in self.nodes:
            ops.label = node.name, "forward"
            if not node.spec.view:
                self._record(ops, node, node.layer.forward)
            if scored and isinstance(node.layer, CostLayer):
                self._record(ops, node, node.layer.score)
        return ops

    def backward(self, ops: Ops, to_input: bool = False) -> None:
        """Add the backward half: every gradient if it goes `to_input`, and otherwise only what a step needs."""
        learns = {n.name: bool(n.spec.parameters) and (to_input or n.name not in self.frozen) for n in self.nodes}
        wanted = {INPUT: to_input}
        for node in self.nodes:
            if not node.layer.trainable:
                raise TimletError(f"the layer {node.name} ({node.layer.type}) only runs inference")
            wanted[node.name] = learns[node.name] or any(wanted[source] for source in node.sources)
        for node in reversed(self.nodes):
            if not wanted[node.name]:
                continue
            ops.label = node.name, "backward"
            dy = self.map_gradients.gather(ops, node.name)
            if not (node.spec.view or node.spec.shares_gradient):
                own = {f"d{slot}": self.gradients.views[f"{node.name}/{slot}"] for slot in node.spec.parameters}
                dxs = [dx[: ops.samples] for dx in self.map_gradients.at_inputs[node.name]]
                needs = {"needs_dx": any(wanted[s] for s in node.sources), "needs_dparameters": learns[node.name]}
                self._record(ops, node, node.layer.backward, dy=dy, dx=dxs[0], dxs=dxs, **own, **needs)
        if to_input:
            self.map_gradients.gather(ops, INPUT)
        ops.label = TRAINER, "update"

    def finish(self, ops: Ops, keeping: Collection[str] = ()) -> Callable[[], None]:
        """Like `ops.finish`, for a pass that need leave only the last layer's arrays and the named feature maps."""
        last = self.nodes[-1].name
        batches = [*self.maps.values(), *(batch for kept in self._kept.values() for batch in kept.values())]
        if "map_gradients" in vars(self):
            batches += self.map_gradients.arrays()
        needed = [*(self.maps[name] for name in (last, *keeping)), *self._kept[last].values(), *self._seen_by_python]
        fixed = {batch.ctypes.data for batch in needed}
        for address, batch in {batch.ctypes.data: batch for batch in batches}.items():
            if address not in fixed:
                ops.temporary(batch[: ops.samples])
        return ops.finish()

    def trace(self, samples: int, padded_to: int) -> Iterator[tuple[str, Record]]:
        """What the last pass left, layer after layer, as views. Rows from `samples` on are zeroed."""

        def record(batch: NDArray[Any], kept: Kept | None = None) -> Record:
            batch[samples:padded_to] = 0
            axes = kept.axes if kept and kept.axes is not None else axes_of(batch.shape[1:])
            return Record(batch[:padded_to], 3, ("samples", *axes))

        gradients = self.map_gradients.at_output
        yield f"{INPUT}/raw", record(self.raw)
        yield f"{INPUT}/feature_map", record(self.maps[INPUT])
        yield f"{INPUT}/gradient", record(gradients[INPUT])
        for node in self.nodes:
            yield f"{node.name}/feature_map", record(self.maps[node.name])
            for slot, kept in node.spec.kept.items():
                yield f"{node.name}/{slot}", record(self._kept[node.name][slot], kept)
            if not isinstance(node.layer, CostLayer):
                yield f"{node.name}/gradient", record(gradients[node.name])
            for name in (f"{node.name}/{slot}" for slot in node.spec.parameters):
                yield f"{name}_gradient", self.gradients.record(name, 3)

    def _record(self, ops: Ops, node: Node, method: Callable[[Frame], None], **values: Any) -> None:
        name, spec, storage = node.name, node.spec, self.storage
        xs = [self.maps[source][: ops.samples] for source in node.sources]
        values |= {"x": xs[0], "xs": xs, "y": self.maps[name][: ops.samples], **self._work[name]}
        values |= {slot: batch[: ops.samples] for slot, batch in self._kept[name].items()}
        values |= {slot: storage.records[f"{name}/{slot}"].values for slot in (*spec.parameters, *spec.statistics)}
        following = self.next_statistics.views
        values |= {f"next_{slot}": following[key] for slot in spec.statistics if (key := f"{name}/{slot}") in following}
        values["training"] = self.training and not (spec.statistics and name in self.frozen)
        values["draws"] = Draws(storage.seed, name, self.clock)
        if isinstance(node.layer, CostLayer):
            values |= dict(zip(("target_mean", "target_std"), storage.target_scaling, strict=True), totals=self.totals)
        if is_recorded(method):
            method(Frame(ops=ops, **values))
        else:
            arrays = (value for value in values.values() if isinstance(value, np.ndarray))
            self._seen_by_python += [*xs, *values.get("dxs", ()), *arrays]
            ops.python(PythonPass(node, method, values))
