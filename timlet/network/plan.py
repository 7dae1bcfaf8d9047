"""A network's memory: the arrays that last from step to step, and a plan's buffers for the passes over a batch.

The lasting arrays of each kind lie in one flat array, so that an update is one pass over it.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec
from timlet.codec.targets import SameAs, Target
from timlet.codec.targets.classes import YesOrNo
from timlet.codec.targets.weights import MIXED_LABEL, MIXED_WEIGHT, SAMPLE_WEIGHT, Weighting
from timlet.errors import TimletError
from timlet.io import Record
from timlet.kernels.operands import TOTALS
from timlet.kernels.runtime.buffers import CACHE_LINE, blocks, buffer, constant
from timlet.layers.base import CostLayer, Kept, Normal, Parameter, Uniform, axes_of
from timlet.network.filterbanks import Filterbanks
from timlet.network.graph import Node, own_arrays
from timlet.support import randomness

if TYPE_CHECKING:
    from timlet.kernels.ops import Ops  # loads LLVM, which building a network doesn't need

_VALUES_DRAWN_AT_ONCE = 1 << 15  # drawing takes several times their memory


class FlatArrays:
    """Arrays that lie in one `flat` array of zeros, each from a cache line on. `views` has them by `<layer>/<slot>`."""

    def __init__(self, declared: Mapping[str, Parameter]) -> None:
        self._declared = declared
        sizes = [prod(parameter.shape) for parameter in declared.values()]
        starts = np.cumsum([0, *(size + -size % (CACHE_LINE // 4) for size in sizes)]).tolist()
        self.flat: NDArray[np.float32] = buffer(starts[-1])
        self.slices = {name: slice(*ends) for name, ends in zip(declared, pairwise(starts), strict=True)}
        self.views: dict[str, NDArray[np.float32]] = {
            name: self.flat[place][:size].reshape(declared[name].shape)
            for (name, place), size in zip(self.slices.items(), sizes, strict=True)
        }

    def zeros_like(self) -> Self:
        return type(self)(self._declared)

    def record(self, name: str, level: int) -> Record:
        return _record(self.views[name], self._declared[name], level)

    def slices_where(self, is_wanted: Callable[[str], bool]) -> list[slice]:
        """The slices of `flat` that hold the arrays of the wanted layers, with neighbours joined."""
        found: list[slice] = []
        for name, place in self.slices.items():
            if is_wanted(name.rpartition("/")[0]):
                start = found.pop().start if found and found[-1].stop == place.start else place.start
                found.append(slice(start, place.stop))
        return found


class Storage:
    """All that a network's passes read besides the batch.

    `scaling` has, for each input, the mean and the std of a run of its pixels. `target_scaling` has those of each
    head's whole output, and `class_weights` has each head's.
    """

    def __init__(self, nodes: Sequence[Node], codec: Codec, seed: int) -> None:
        self.seed = seed
        trained = {f"{n.owner}/{slot}": p for n in nodes if own_arrays(n) for slot, p in n.spec.parameters.items()}
        self.declared = level2_of(nodes)
        floats = {name: p for name, p in self.declared.items() if np.dtype(p.dtype) == np.float32}
        self.parameters = FlatArrays(trained)
        self.statistics = FlatArrays({name: p for name, p in floats.items() if name not in trained})
        views = self.parameters.views | self.statistics.views
        self.records = {
            name: _record(views[name] if name in views else buffer(*p.shape, dtype=p.dtype), p, 2)
            for name, p in self.declared.items()
        }
        self.scaling = {name: _room_for_scaling(each.shape[-1]) for name, each in codec.inputs.items()}
        self.target_scaling = {name: np.empty((2, *h.target.shape), np.float32) for name, h in codec.heads.items()}
        self.filterbanks = Filterbanks(nodes)
        self.class_weights = {name: buffer(*head.target.weights_shape) for name, head in codec.scored.items()}
        self.adopt(codec)

    def adopt(self, codec: Codec) -> None:
        """Take on what a codec of the same inputs and heads has learned."""
        self.filterbanks.tune_to(codec.inputs)
        for name, each in codec.inputs.items():
            self.scaling[name][0], self.scaling[name][1] = each.applied_scaling.mean, each.applied_scaling.std
        for name, head in codec.heads.items():
            self.target_scaling[name][...] = head.target.scaling_arrays()
        for name, head in codec.scored.items():
            self.class_weights[name][...] = 1
            with contextlib.suppress(TimletError):  # the codec makes no batch while they are still to be learned
                self.class_weights[name][...] = head.target.weights()
        self.codec = codec

    def target(self, head: str) -> Target:
        """A head's target, with any threshold that was chosen for these weights."""
        target = self.codec.heads[head].target
        if isinstance(target, YesOrNo | SameAs) and target.threshold_rule:
            return replace(target, threshold=self.threshold(head).item())
        return target

    def threshold(self, head: str) -> NDArray[np.float64]:
        return self.records[f"{head}/threshold"].values

    def initialise(self) -> None:
        """An array's start depends on the seed and its own name alone, not on the other layers."""
        for name, record in self.records.items():
            values, start = record.values, self.declared[name].init
            if isinstance(start, Uniform | Normal):
                for block in blocks(values.size, _VALUES_DRAWN_AT_ONCE):
                    values.reshape(-1)[block] = self._drawn(name, start, block)
            else:
                values[...] = start

    def _drawn(self, name: str, start: Uniform | Normal, block: slice) -> NDArray[np.float64]:
        count = block.stop - block.start
        if isinstance(start, Uniform):
            return randomness.uniform(count, self.seed, name, first=block.start) * start.limit
        return randomness.normal(count, self.seed, name, block.start) * start.std


def level2_of(nodes: Sequence[Node]) -> dict[str, Parameter]:
    """Layer after layer, its parameters and then its statistics."""
    return {f"{node.name}/{slot}": array for node in nodes for slot, array in own_arrays(node).items()}


def _room_for_scaling(channels: int) -> NDArray[np.float32]:
    pixels = 128 if channels < 16 else 16 if channels < 256 else 1  # enough for whole vectors
    return buffer(2, pixels, channels)


def _record(values: NDArray[Any], declared: Parameter, level: int) -> Record:
    return Record(values, level, declared.axes or axes_of(values.shape))


LEAST_VALUES_IN_PLACE = 8192  # fewer are copied in less time than it takes to ask for their address

Arrays: TypeAlias = Mapping[str, NDArray[Any]]


class Plan:
    """Buffers for up to `capacity` samples. `load` a batch, then run a `Recording` for that many.

    `batch` has the buffers that a batch goes into: each input's `raw` samples, and the labels of each head that needs
    some. `totals` has a row for each head with a cost. Memory that no pass touches costs nothing. `frozen` layers get
    no gradients for their parameters in a step, and use their running statistics as in inference. With a `weighting`,
    a batch has its samples' weights too, and for mixup a second label and weight.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        storage: Storage,
        capacity: int,
        training: bool,
        frozen: Collection[str] = (),
        weighting: Weighting = "none",
    ) -> None:
        codec = storage.codec
        self.nodes, self.storage, self.capacity, self.training, self.frozen = nodes, storage, capacity, training, frozen
        self.heads, self.costs = list(codec.heads), list(codec.scored)
        self.gradients = storage.parameters.zeros_like()
        self.next_statistics = storage.statistics.zeros_like()
        self.totals: NDArray[np.float64] = buffer(len(self.costs), TOTALS, dtype=np.float64)
        self.head_weights = constant([head.weight for head in codec.scored.values()], len(self.costs))
        self.clock: NDArray[np.int64] = buffer(2, dtype=np.int64)  # see `Draws`
        self.raw = {name: buffer(capacity, *each.shape, dtype=each.dtype) for name, each in codec.inputs.items()}
        self.shifts = {name: buffer(1, dtype=np.int64) for name in self.raw}  # to where a batch is read in place
        self.kept: dict[str, Arrays] = {}
        self._declared = {node.name: {**node.spec.kept, **self._for_weighting(node, weighting)} for node in nodes}
        self.renew()
        self.batch = self.raw | {name: self.kept[name]["label"] for name in codec.labelled}
        for node in nodes:
            self.batch |= {f"{node.name}/{s}": self.kept[node.name][s] for s in self._for_weighting(node, weighting)}
        self.reconstructs = {name: head.target.reconstructs for name, head in codec.heads.items()}

    def _for_weighting(self, node: Node, weighting: Weighting) -> dict[str, Kept]:
        """The first head keeps the weights, and each head its own second label."""
        slots = {"none": (), "samples": (SAMPLE_WEIGHT,), "mixup": (SAMPLE_WEIGHT, MIXED_WEIGHT)}[weighting]
        kept = dict.fromkeys(slots if node.name in self.costs[:1] else (), Kept(()))
        if weighting == "mixup" and node.name in self.storage.codec.labelled:
            kept[MIXED_LABEL] = node.spec.kept["label"]
        return kept

    def renew(self) -> None:
        """Give back the memory that passes have touched, but keep the batch. Earlier recordings are then void."""
        self.maps = {name: buffer(*raw.shape) if raw.dtype == np.float32 else raw for name, raw in self.raw.items()}
        self.work: dict[str, Arrays] = {}
        vars(self).pop("map_gradients", None)
        for node in self.nodes:
            spec, rows = node.spec, self.capacity
            shape = rows, *spec.output
            source = self.maps[node.sources[0]]
            self.maps[node.name] = source.reshape(shape) if spec.view else buffer(*shape, dtype=spec.dtype)
            if node.name not in self.kept or node.name not in self.costs:  # which have the labels
                declared = self._declared[node.name].items()
                self.kept[node.name] = {slot: buffer(rows, *k.shape, dtype=k.dtype) for slot, k in declared}
            self.work[node.name] = {slot: buffer(*extents) for slot, extents in spec.work.items()}

    @cached_property
    def map_gradients(self) -> "MapGradients":
        return MapGradients(self.nodes, self.maps)

    def load(self, batch: Arrays) -> None:
        """With no labels, a batch can only go forward, unscored."""
        for name, values in batch.items():
            self.batch[name][: len(values)] = values

    def run_on(self, batch: Arrays, run: Callable[[], None]) -> None:
        """Run passes on a batch. Where they can, their threads read it where it lies. Training leaves it in `raw`."""
        shifted = []
        try:
            for name, x in batch.items():
                room = self.batch[name]
                if x.size >= LEAST_VALUES_IN_PLACE and name in self.raw and _is_readable_in_place(x, room):
                    shifted.append(name)
                    self.shifts[name][0] = (x.ctypes.data - room.ctypes.data) // 4
                else:
                    room[: len(x)] = x
            run()
        finally:
            for name in shifted:
                self.shifts[name][0] = 0

    def trace(self, samples: int, padded_to: int) -> Iterator[tuple[str, Record]]:
        """What the last pass left, layer after layer, as views. Rows from `samples` on are zeroed."""

        def record(batch: NDArray[Any], kept: Kept | None = None) -> Record:
            batch[samples:padded_to] = 0
            axes = kept.axes if kept and kept.axes is not None else axes_of(batch.shape[1:])
            return Record(batch[:padded_to], 3, ("samples", *axes))

        gradients = self.map_gradients.at_output
        for name, raw in self.raw.items():
            yield f"{name}/raw", record(raw)
            yield f"{name}/feature_map", record(self.maps[name])
            yield f"{name}/gradient", record(gradients[name])
        for node in self.nodes:
            yield f"{node.name}/feature_map", record(self.maps[node.name])
            for slot, kept in self._declared[node.name].items():
                yield f"{node.name}/{slot}", record(self.kept[node.name][slot], kept)
            if not isinstance(node.layer, CostLayer):
                yield f"{node.name}/gradient", record(gradients[node.name])
            for slot in node.spec.parameters if node.owner == node.name else ():
                yield f"{node.name}/{slot}_gradient", self.gradients.record(f"{node.name}/{slot}", 3)


def _is_readable_in_place(x: NDArray[Any], room: NDArray[Any]) -> bool:
    return x.dtype == room.dtype == np.float32 and x.flags.c_contiguous and x.flags.aligned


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
        for name in maps.keys() - self.at_output.keys():  # the inputs
            self._settle(name, maps[name].shape)

    def arrays(self) -> list[NDArray[np.float32]]:
        return [*self.at_output.values(), *(dx for dxs in self.at_inputs.values() for dx in dxs)]

    def gather(self, ops: "Ops", name: str) -> NDArray[np.float32]:
        """The gradient at a layer's output, once all its readers have run backward."""
        total = self.at_output[name][: ops.samples]
        if len(self._shares[name]) > 1:
            ops.add([share[: ops.samples] for share in self._shares[name]], total)
        return total

    def _settle(self, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        shares = self._shares[name]
        self.at_output[name] = shares[0] if len(shares) == 1 else buffer(*shape)
        return self.at_output[name]
