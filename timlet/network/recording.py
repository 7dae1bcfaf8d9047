"""Record the layers' passes over a plan's buffers."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.kernels.operands import Epilogue
from timlet.kernels.ops import Ops
from timlet.kernels.schedule.timing import Timer
from timlet.layers import Add, BatchNorm, Conv2D, Dense, DepthwiseConv2D, Layer, ReLU
from timlet.layers.base import CostLayer, Frame, is_recorded
from timlet.network.graph import INPUT, TRAINER, Node
from timlet.network.plan import Plan
from timlet.support.randomness import Draws

_LEAST_BYTES_REMADE = 1 << 19  # a smaller feature map is still in the cache when the backward pass needs it

Tap: TypeAlias = Callable[[Ops, str, NDArray[Any]], None]


class Recording:
    """A pass over the plan's first `samples` samples. Record its halves, add more to `ops`, and `finish`.

    By default it leaves every array, for a trace. Given `keeping`, it leaves only those feature maps and the last
    layer's arrays. The others are then fused away, or lie wherever the cache has room; no result changes.
    A `tap` is shown each array of the trace that goes by sample, with its name, at a point where it has its values.
    """

    def __init__(
        self,
        plan: Plan,
        samples: int,
        keeping: Collection[str] | None = None,
        timer: Timer | None = None,
        tap: Tap | None = None,
    ) -> None:
        self._plan, self._is_lean, self._tap = plan, keeping is not None, tap
        self._keeping = set(plan.maps if keeping is None else [*keeping, plan.nodes[-1].name])
        self.ops = Ops(samples, max(prod(feature_map.shape[1:]) for feature_map in plan.maps.values()), timer)
        self._batches: list[NDArray[Any]] = []  # that the passes use
        self._fixed = [*(plan.maps[name] for name in self._keeping), *plan.kept[plan.nodes[-1].name].values()]
        self._fixed.append(plan.raw)
        self._remade: set[str] = set()

    def forward(self, scored: bool) -> Self:
        plan, ops, readers = self._plan, self.ops, sole_readers(self._plan.nodes)
        ops.label = INPUT, "forward"
        mean, std = plan.storage.scaling
        raw, scaled = plan.raw[: ops.samples], self._rows(plan.maps[INPUT])
        if plan.training:  # a later trace needs the batch
            ops.fetch(raw, plan.input_shift)
        ops.standardize(raw, mean, std, scaled, None if plan.training else plan.input_shift)
        self._show(INPUT, raw=plan.raw, feature_map=plan.maps[INPUT])
        # A tap needs every feature map. Only a batch norm's fusion saves memory, as its result can be made again.
        unfused = [node.name for node in plan.nodes if self._tap and not isinstance(node.layer, BatchNorm)]
        for node, *followers in fused_runs(plan.nodes, plan.training, self._keeping.union(unfused)):
            ops.label, last = (node.name, "forward"), [node, *followers][-1].name
            if self._tap and followers:
                self._record(node, node.layer.forward, epilogue=self._epilogue([]))
                self._show(node.name, feature_map=plan.maps[node.name], **plan.kept[node.name])
            if not node.spec.view:
                self._record(
                    node, node.layer.forward, y=self._rows(plan.maps[last]), epilogue=self._epilogue(followers)
                )
            if scored and isinstance(node.layer, CostLayer):
                self._record(node, node.layer.score)
            self._show(last, feature_map=plan.maps[last], **plan.kept[last])
            is_large = plan.maps[last][: ops.samples].nbytes >= _LEAST_BYTES_REMADE
            if followers and is_large and last in readers and is_recorded(readers[last].layer.backward):
                self._remade.add(last)
        return self

    def backward(self, to_input: bool = False) -> Self:
        """Every gradient if it goes `to_input`, and otherwise only what a step needs."""
        plan, ops, gradients = self._plan, self.ops, self._plan.map_gradients
        learns = {n.name: bool(n.spec.parameters) and (to_input or n.name not in plan.frozen) for n in plan.nodes}
        wanted = {INPUT: to_input}
        for node in plan.nodes:
            if not node.layer.trainable:
                raise TimletError(
                    f"the layer {node.name} ({node.layer.type}) only runs inference; "
                    "train the float checkpoint, and then quantize again"
                )
            wanted[node.name] = learns[node.name] or any(wanted[source] for source in node.sources)
        for node in filter(lambda node: wanted[node.name], reversed(plan.nodes)):
            ops.label = node.name, "backward"
            dy = self._rows(gradients.gather(ops, node.name))
            if not isinstance(node.layer, CostLayer):
                self._show(node.name, gradient=dy)
            if not (node.spec.view or node.spec.shares_gradient):
                dxs = [self._rows(dx) for dx in gradients.at_inputs[node.name]]
                self._record(
                    node,
                    node.layer.backward,
                    xs=[self._for_backward(source) for source in node.sources],
                    y=self._for_backward(node.name),
                    dy=dy,
                    dx=dxs[0],
                    dxs=dxs,
                    needs_dx=any(wanted[source] for source in node.sources),
                    needs_dparameters=learns[node.name],
                    **{f"d{slot}": plan.gradients.views[f"{node.name}/{slot}"] for slot in node.spec.parameters},
                )
        if to_input:
            self._show(INPUT, gradient=gradients.gather(ops, INPUT))
        ops.label = TRAINER, "update"
        return self

    def finish(self) -> Callable[[], None]:
        fixed = {batch.ctypes.data for batch in self._fixed}
        for address, batch in {batch.ctypes.data: batch for batch in self._batches if self._is_lean}.items():
            if address not in fixed:
                self.ops.temporary(batch)
        return self.ops.finish()

    def _rows(self, batch: NDArray[Any]) -> NDArray[Any]:
        self._batches.append(batch[: self.ops.samples])
        return self._batches[-1]

    def _show(self, layer: str, /, **batches: NDArray[Any]) -> None:
        if self._tap:
            for slot, batch in batches.items():
                self._tap(self.ops, f"{layer}/{slot}", self._rows(batch))

    def _for_backward(self, name: str) -> NDArray[Any]:
        """Where that is cheap, a large feature map is made again rather than kept through the whole pass."""
        batch = self._rows(self._plan.maps[name])
        return self.ops.remade(batch) if name in self._remade else batch

    def _epilogue(self, followers: Sequence[Node]) -> Epilogue:
        norms = [n.layer.norm(Frame(**self._values(n))) for n in followers if isinstance(n.layer, BatchNorm)]
        ceilings = [n.layer.setting for n in followers if isinstance(n.layer, ReLU)]
        return Epilogue(next(iter(norms), None), next(iter(ceilings), 0.0))

    def _values(self, node: Node, **given: Any) -> dict[str, Any]:
        plan, name, spec, storage = self._plan, node.name, node.spec, self._plan.storage
        values: dict[str, Any] = {"xs": [self._rows(plan.maps[source]) for source in node.sources]}
        values |= {"y": self._rows(plan.maps[name]), **plan.work[name], **given}
        values |= {slot: self._rows(batch) for slot, batch in plan.kept[name].items()}
        values |= {slot: storage.records[f"{name}/{slot}"].values for slot in (*spec.parameters, *spec.statistics)}
        following = plan.next_statistics.views
        values |= {f"next_{slot}": following[key] for slot in spec.statistics if (key := f"{name}/{slot}") in following}
        if isinstance(node.layer, CostLayer):
            values |= dict(zip(("target_mean", "target_std"), storage.target_scaling, strict=True), totals=plan.totals)
        training = plan.training and not (spec.statistics and name in plan.frozen)
        return values | {"x": values["xs"][0], "training": training, "draws": Draws(storage.seed, name, plan.clock)}

    def _record(self, node: Node, method: Callable[[Frame], None], **given: Any) -> None:
        values = self._values(node, **given)
        if is_recorded(method):
            method(Frame(ops=self.ops, **values))
        else:
            arrays = (value for value in values.values() if isinstance(value, np.ndarray))
            self._fixed += [*values["xs"], *values.get("dxs", ()), *arrays]
            self.ops.python(PythonPass(node, method, values))


# JOINED Which layers do the work of those after them too, so that a feature map between them is never stored.
# JOINED Types must match exactly, since a subclass may have other passes.


# What may follow each type in its epilogue, in order. A batch norm may only in inference.
_FOLLOWERS: dict[type[Layer], tuple[type[Layer], ...]] = {
    Conv2D: (BatchNorm, ReLU),
    DepthwiseConv2D: (BatchNorm, ReLU),
    Dense: (BatchNorm, ReLU),
    BatchNorm: (ReLU,),
    Add: (ReLU,),
}


def sole_readers(nodes: Sequence[Node]) -> dict[str, Node]:
    readers = Counter(source for node in nodes for source in node.sources)
    return {source: node for node in nodes for source in node.sources if readers[source] == 1}


def fused_runs(nodes: Sequence[Node], training: bool, keeping: Collection[str]) -> list[list[Node]]:
    """The layers in runs, of which the first does the work of all. Only a run's last feature map is written."""
    readers, taken, runs = sole_readers(nodes), set(), []
    for node in nodes:
        if node.name in taken:
            continue
        run = [node]
        for kind in _FOLLOWERS.get(type(node.layer), ()):
            following = None if run[-1].name in keeping else readers.get(run[-1].name)
            if following and type(following.layer) is kind and not (training and kind is BatchNorm):
                run.append(following)
                taken.add(following.name)
        runs.append(run)
    return runs


# JOINED Run a pass that is written in NumPy, so that its result can't depend on what ran before.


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
