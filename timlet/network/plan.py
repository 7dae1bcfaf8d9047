"""The gradients at a plan's feature maps."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.io import Record
from timlet.kernels.operands import TOTALS
from timlet.kernels.ops import Ops
from timlet.kernels.runtime.buffers import buffer
from timlet.layers.base import CostLayer, Kept, axes_of
from timlet.network.graph import INPUT, Node
from timlet.network.parameters import Storage


class MapGradients:
    """Each reader of a feature map writes a gradient of its own. Where there are several, the map's is their sum."""

    def __init__(self, nodes: Sequence[Node], maps: Mapping[str, NDArray[Any]]) -> None:
        self.at_output: dict[str, NDArray[np.float32]] = {}
        self.at_inputs: dict[str, list[NDArray[np.float32]]] = {}
        self._shares: dict[str, list[NDArray[np.float32]]] = defaultdict(list)
        for node in reversed(nodes):
            dy = self._settle(node.name, maps[node.name].shape)
            is_passed_on = node.spec.view or node.spec.shares_gradient
            shapes = [maps[source].shape for source in node.sources]
            self.at_inputs[node.name] = [dy.reshape(shape) if is_passed_on else buffer(*shape) for shape in shapes]
            for source, dx in zip(node.sources, self.at_inputs[node.name], strict=True):
                self._shares[source].append(dx)
        self._settle(INPUT, maps[INPUT].shape)

    def arrays(self) -> list[NDArray[np.float32]]:
        return [*self.at_output.values(), *(dx for dxs in self.at_inputs.values() for dx in dxs)]

    def gather(self, ops: Ops, name: str) -> NDArray[np.float32]:
        """The gradient at a layer's output, once all its readers have run backward."""
        total = self.at_output[name][: ops.samples]
        if len(self._shares[name]) > 1:
            ops.add([share[: ops.samples] for share in self._shares[name]], total)
        return total

    def _settle(self, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        shares = self._shares[name]
        self.at_output[name] = shares[0] if len(shares) == 1 else buffer(*shape)
        return self.at_output[name]


# JOINED Give each declared array its memory.


_LEAST_VALUES_IN_PLACE = 8192  # fewer are copied in less time than it takes to ask for their address
_Arrays: TypeAlias = dict[str, NDArray[Any]]


class Plan:
    """Buffers for up to `capacity` samples. `load` a batch, then run a `Recording` for that many.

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
        self.input_shift, self._raw_address = buffer(1, dtype=np.int64), self.raw.ctypes.data
        self.kept: dict[str, _Arrays] = {}
        self.renew()

    def renew(self) -> None:
        """Give back the memory that passes have touched, but keep the batch. Earlier recordings are then void."""
        self.maps = {INPUT: buffer(*self.raw.shape)}
        self.work: dict[str, _Arrays] = {}
        vars(self).pop("map_gradients", None)
        for node in self.nodes:
            spec, rows = node.spec, self.capacity
            shape = rows, *spec.output
            source = self.maps[node.sources[0]]
            self.maps[node.name] = source.reshape(shape) if spec.view else buffer(*shape, dtype=spec.dtype)
            if node.name not in self.kept or not isinstance(node.layer, CostLayer):  # which has the labels
                self.kept[node.name] = {slot: buffer(rows, *k.shape, dtype=k.dtype) for slot, k in spec.kept.items()}
            self.work[node.name] = {slot: buffer(*extents) for slot, extents in spec.work.items()}

    @property
    def output(self) -> NDArray[np.float32]:
        return self.maps[self.nodes[-1].name]

    @cached_property
    def labels(self) -> NDArray[Any]:
        return self.kept[self.nodes[-1].name]["label"]

    @cached_property
    def map_gradients(self) -> MapGradients:
        return MapGradients(self.nodes, self.maps)

    @cached_property
    def _is_auto_encoder(self) -> bool:
        return isinstance(cost := self.nodes[-1].layer, CostLayer) and cost.labels == "none"

    def load(self, x: NDArray[Any], labels: NDArray[Any] | None) -> None:
        """An auto-encoder's labels are always its input. With no labels, the batch can only go forward, unscored."""
        self.raw[: len(x)] = x
        self.load_labels(len(x), labels)

    def load_labels(self, samples: int, labels: NDArray[Any] | None) -> None:
        if self._is_auto_encoder:
            self.labels[:samples] = self.raw[:samples].reshape(samples, *self.labels.shape[1:])
        elif labels is not None:
            self.labels[:samples] = labels

    def run_on(self, x: NDArray[Any], run: Callable[[], None]) -> None:
        """Run passes on a batch. Where they can, their threads read it where it lies. Training leaves it in `raw`."""
        if x.size < _LEAST_VALUES_IN_PLACE or x.dtype != np.float32 or not (x.flags.c_contiguous and x.flags.aligned):
            self.raw[: len(x)] = x
            run()
            return
        try:
            self.input_shift[0] = (x.ctypes.data - self._raw_address) // 4
            run()
        finally:
            self.input_shift[0] = 0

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
                yield f"{node.name}/{slot}", record(self.kept[node.name][slot], kept)
            if not isinstance(node.layer, CostLayer):
                yield f"{node.name}/gradient", record(gradients[node.name])
            for name in (f"{node.name}/{slot}" for slot in node.spec.parameters):
                yield f"{name}_gradient", self.gradients.record(name, 3)
