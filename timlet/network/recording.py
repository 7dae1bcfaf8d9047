"""Record the layers' passes over a plan's buffers, fused where one layer can do the work of those after it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from math import prod
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.targets.weights import MIXED_LABEL, MIXED_WEIGHT, SAMPLE_WEIGHT
from timlet.errors import TimletError
from timlet.kernels.operands import TOTALS, WEIGHT, Epilogue
from timlet.kernels.ops import Ops
from timlet.kernels.runtime.buffers import buffer
from timlet.kernels.schedule.timing import Timer
from timlet.layers import BatchNorm, ReLU
from timlet.layers.base import CostLayer, Frame, is_recorded
from timlet.network import padded_costs
from timlet.network.graph import TRAINER, Node, leading_to
from timlet.network.masks import REAL_STEPS, check_statistics_skip_padding, rule_for
from timlet.network.plan import Plan
from timlet.support.randomness import Draws

_LEAST_BYTES_RECOMPUTED = 1 << 19  # a smaller feature map is still in the cache when the backward pass needs it
_WRITTEN_BY_SCORE = "cost", "scaled_label", "slope"

Tap: TypeAlias = Callable[[Ops, str, NDArray[Any]], None]


class Recording:
    """A pass over the plan's first `samples` samples. Record its halves, add more to `ops`, and `finish`.

    By default it leaves every array, for a trace. Given `keeping`, it leaves only those feature maps and the
    heads' arrays. The others are then fused away, or lie wherever the cache has room; no result changes.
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
        self._keeping = set(plan.maps if keeping is None else [*keeping, *plan.heads])
        self._keeping |= {source for source in plan.reconstructs.values() if source and source not in plan.raw}
        sample_size = max(prod(feature_map.shape[1:]) for feature_map in plan.maps.values())
        self.ops = Ops(samples, sample_size, timer, sums_over_batch=plan.training or not self._is_lean)
        self._batches: list[NDArray[Any]] = []  # that the passes use
        self._fixed = [*(plan.maps[name] for name in self._keeping), *plan.raw.values()]
        self._fixed += [array for head in plan.heads for array in plan.kept[head].values()]
        self._statistics = _chained_statistics(plan, self.ops)
        self._recomputed: set[str] = set()
        self._mixed: dict[str, dict[str, NDArray[Any]]] = {}  # each head's arrays for its second labels

    def forward(self, scored: bool) -> Self:
        plan, ops, readers = self._plan, self.ops, sole_readers(self._plan.nodes)
        for name in plan.raw:
            self._scale_input(name)
        # A tap needs every feature map. Only a batch norm's fusion saves memory, as its result can be made again.
        unfused = [node.name for node in plan.nodes if self._tap and not isinstance(node.layer, BatchNorm)]
        for node, *followers in fused_runs(plan.nodes, plan.training, self._keeping.union(unfused)):
            ops.label, last = (node.name, "forward"), [node, *followers][-1].name
            if plan.training and node.owner not in plan.frozen:
                check_statistics_skip_padding(node.layer, node.mask)
            self._zero_padding(node, [plan.maps[source] for source in node.sources])
            if self._tap and followers:
                self._record(node, node.layer.forward, epilogue=self._epilogue([]))
                self._show(node.name, feature_map=plan.maps[node.name], **plan.kept[node.name])
            if not node.spec.view:
                self._record(
                    node, node.layer.forward, y=self._rows(plan.maps[last]), epilogue=self._epilogue(followers)
                )
            if scored and isinstance(node.layer, CostLayer):
                self._score(node, node.layer)
            self._show(last, feature_map=plan.maps[last], **plan.kept[last])
            is_large = plan.maps[last][: ops.samples].nbytes >= _LEAST_BYTES_RECOMPUTED
            if followers and is_large and last in readers and is_recorded(readers[last].layer.backward):
                self._recomputed.add(last)
        return self

    def _scale_input(self, name: str) -> None:
        plan, ops = self._plan, self.ops
        ops.label = name, "forward"
        if plan.raw[name].dtype == np.float32:
            (mean, std), shift = plan.storage.scaling[name], plan.shifts[name]
            raw, scaled = plan.raw[name][: ops.samples], self._rows(plan.maps[name])
            is_seen = any(node.layer.sees_unscaled and name in node.sources for node in plan.nodes)
            keeps = plan.training or is_seen  # a later trace needs the batch
            ops.standardize(raw, mean, std, scaled, shift, keeps)
        self._show(name, raw=plan.raw[name], feature_map=plan.maps[name])

    def _zero_padding(self, node: Node, batches: Sequence[NDArray[Any]]) -> None:
        """For a layer that mixes steps and knows no mask: in its inputs, or in their gradients."""
        if node.mask not in (None, node.name) and rule_for(node.layer) == "zeros":
            real_steps = self._rows(self._plan.kept[str(node.mask)][REAL_STEPS])
            for batch in batches:
                if batch.shape[:-1] == self._plan.kept[str(node.mask)][REAL_STEPS].shape:
                    self.ops.zero_padding(self._rows(batch), real_steps)

    def _score(self, node: Node, cost: CostLayer) -> None:
        plan, samples = self._plan, self.ops.samples
        if source := plan.reconstructs.get(node.name):
            values = plan.raw[source][:samples] if source in plan.raw else self._rows(plan.maps[source])
            self.ops.copy(values, plan.kept[node.name]["label"][:samples])
        if node.mask:
            padded_costs.neutralise_labels(self.ops, plan, node)
            self._fixed.append(padded_costs.real_steps_of(plan, node))  # the metrics read it
        self._record(node, cost.score)
        if node.mask:
            padded_costs.average_over_real_steps(self.ops, plan, node, plan.kept[node.name]["cost"])
        kept, weights, mixed_weights = plan.kept[node.name], self._weights(SAMPLE_WEIGHT), self._weights(MIXED_WEIGHT)
        if weights is not None:
            self.ops.weigh(kept["cost"][:samples], weights)
        if mixed_weights is not None:
            mixed = {slot: buffer(samples, *kept[slot].shape[1:]) for slot in _WRITTEN_BY_SCORE if slot in kept}
            mixed["label"] = kept.get(MIXED_LABEL, kept["label"])[:samples]
            mixed["totals"] = buffer(TOTALS, dtype=np.float64)
            self._mixed[node.name] = mixed
            self._record(node, cost.score, **mixed)
            self.ops.add_weighed(kept["cost"][:samples], mixed["cost"], mixed_weights)

    def _weights(self, slot: str) -> NDArray[np.float32] | None:
        weights = self._plan.kept[self._plan.costs[0]].get(slot)
        return None if weights is None else weights[: self.ops.samples]

    def _weigh_gradient(self, node: Node, cost: CostLayer, dx: NDArray[np.float32], **given: Any) -> None:
        """Allow for the samples' weights, and add the gradient for their second labels."""
        if (weights := self._weights(SAMPLE_WEIGHT)) is not None:
            self.ops.weigh(dx, weights)
        if (mixed_weights := self._weights(MIXED_WEIGHT)) is not None:
            mixed, second = self._mixed[node.name], buffer(*dx.shape)
            self._record(node, cost.backward, dx=second, dxs=[second], **given, **mixed)
            # Each gradient is of a mean over its own labels' weights, but the cost is one over the first labels'.
            totals = self._plan.totals[self._plan.costs.index(node.name)]
            ratio = (mixed["totals"][WEIGHT:], totals[WEIGHT:]) if cost.weighs_labels else None
            self.ops.add_weighed(dx, second, mixed_weights, ratio)

    def backward(self, to_input: bool = False) -> Self:
        """Every gradient if it goes `to_input`, and otherwise only what a step needs."""
        plan, ops, gradients = self._plan, self.ops, self._plan.map_gradients
        learns = {n.name: bool(n.spec.parameters) and (to_input or n.owner not in plan.frozen) for n in plan.nodes}
        wanted = {name: to_input and raw.dtype == np.float32 for name, raw in plan.raw.items()}
        for node in plan.nodes:
            if not node.layer.trainable:
                raise TimletError(
                    f"the layer {node.name} ({node.layer.type}) only runs inference; "
                    "train the float checkpoint, and then quantize again"
                )
            wanted[node.name] = learns[node.name] or any(wanted[source] for source in node.sources)
        reached = leading_to(plan.nodes, plan.costs or plan.heads)
        shares: dict[str, list[NDArray[np.float32]]] = {}  # of each parameter's gradient, one for each layer using it
        for node in reversed(plan.nodes):
            if not wanted[node.name] or node.name not in reached:
                continue
            ops.label = node.name, "backward"
            dy = self._rows(gradients.gather(ops, node.name))
            if not isinstance(node.layer, CostLayer):
                self._show(node.name, gradient=dy)
            if not (node.spec.view or node.spec.shares_gradient):
                needs_dx = any(wanted[source] for source in node.sources)
                self._layer_backward(node, dy, shares, needs_dx=needs_dx, needs_dparameters=learns[node.name])
            self._zero_padding(node, gradients.at_inputs[node.name])
        for name in filter(wanted.get, plan.raw):
            self._show(name, gradient=gradients.gather(ops, name))
        ops.label = TRAINER, "update"
        if shared := [arrays for arrays in shares.values() if len(arrays) > 1]:
            ops.add_into_first(shared)
        return self

    def _layer_backward(
        self, node: Node, dy: NDArray[np.float32], shares: dict[str, list[NDArray[np.float32]]], **needs: bool
    ) -> None:
        plan, dparameters = self._plan, {}
        for slot in node.spec.parameters:
            whole = plan.gradients.views[name := f"{node.owner}/{slot}"]
            dparameters[f"d{slot}"] = share = buffer(*whole.shape) if name in shares else whole
            shares.setdefault(name, []).append(share)
        dxs = [self._rows(dx) for dx in plan.map_gradients.at_inputs[node.name]]
        xs, y = [self._for_backward(source) for source in node.sources], self._for_backward(node.name)
        self._record(node, node.layer.backward, xs=xs, y=y, dy=dy, dx=dxs[0], dxs=dxs, **needs, **dparameters)
        if isinstance(node.layer, CostLayer):
            if node.mask:
                padded_costs.average_over_real_steps(self.ops, plan, node, dxs[0])
            self._weigh_gradient(node, node.layer, dxs[0], xs=xs, y=y, dy=dy, **needs)
        if node.name in plan.costs and plan.head_weights.tolist() != [1]:
            self.ops.scale(dxs[0], plan.head_weights[plan.costs.index(node.name) :])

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
        return self.ops.recompute(batch) if name in self._recomputed else batch

    def _epilogue(self, followers: Sequence[Node]) -> Epilogue:
        norms = [n.layer.norm(Frame(**self._values(n))) for n in followers if isinstance(n.layer, BatchNorm)]
        ceilings = [n.layer.setting for n in followers if isinstance(n.layer, ReLU)]
        return Epilogue(next(iter(norms), None), next(iter(ceilings), 0.0))

    def _values(self, node: Node, **given: Any) -> dict[str, Any]:
        plan, name, spec, storage = self._plan, node.name, node.spec, self._plan.storage
        values: dict[str, Any] = {"xs": [self._rows(plan.maps[source]) for source in node.sources]}
        values |= {"y": self._rows(plan.maps[name]), **plan.work[name]}
        values |= {slot: self._rows(batch) for slot, batch in plan.kept[name].items()}
        values |= {slot: storage.records[f"{node.owner}/{slot}"].values for slot in spec.parameters}
        values |= self._statistics[name]
        if name in storage.filterbanks:
            values["filterbank"] = storage.filterbanks[name]
        values["needs_kept"] = plan.training or not self._is_lean or bool(self._tap)
        if node.mask:
            values[REAL_STEPS] = self._rows(plan.kept[node.mask][REAL_STEPS])
        if node.layer.sees_unscaled:
            values["unscaled"] = self._rows(plan.raw.get(node.sources[0], plan.maps[node.sources[0]]))
        if isinstance(node.layer, CostLayer):
            mean, std = storage.target_scaling[name]
            values |= {"target_mean": mean, "target_std": std, "totals": plan.totals[plan.costs.index(name)]}
            values["class_weights"] = storage.class_weights[name]
        values |= given
        training = plan.training and not (spec.statistics and node.owner in plan.frozen)
        return values | {"x": values["xs"][0], "training": training, "draws": Draws(storage.seed, name, plan.clock)}

    def _record(self, node: Node, method: Callable[[Frame], None], **given: Any) -> None:
        values = self._values(node, **given)
        if is_recorded(method):
            method(Frame(ops=self.ops, **values))
        else:
            arrays = (value for value in values.values() if isinstance(value, np.ndarray))
            self._fixed += [*values["xs"], *values.get("dxs", ()), *arrays]
            self.ops.python(PythonPass(node, method, values))


def _chained_statistics(plan: Plan, ops: Ops) -> dict[str, dict[str, NDArray[Any]]]:
    """Each layer's running statistics and their next values, as its frame names them.

    In training, layers that share statistics update them in turn: each starts from what the one before it has left.
    """
    found: dict[str, dict[str, NDArray[Any]]] = {node.name: {} for node in plan.nodes}
    uses = Counter(node.owner for node in plan.nodes)
    latest = {name: record.values for name, record in plan.storage.records.items()}
    for node in plan.nodes:
        uses[node.owner] -= 1
        for slot in node.spec.statistics:
            name = f"{node.owner}/{slot}"
            found[node.name][slot] = latest[name]
            if (following := plan.next_statistics.views.get(name)) is None:
                continue
            if uses[node.owner] and plan.training and node.owner not in plan.frozen:
                latest[name] = following = buffer(*following.shape)
                ops.copy_before_pass(plan.storage.records[name].values, following)
            found[node.name][f"next_{slot}"] = following
    return found


def sole_readers(nodes: Sequence[Node]) -> dict[str, Node]:
    readers = Counter(source for node in nodes for source in node.sources)
    return {source: node for node in nodes for source in node.sources if readers[source] == 1}


def fused_runs(nodes: Sequence[Node], training: bool, keeping: Collection[str]) -> list[list[Node]]:
    """The layers in runs, of which the first does the work of all. Only a run's last feature map is written.

    In training, a batch norm needs the whole batch's statistics first, so it joins no run.
    """
    readers, taken, runs = sole_readers(nodes), set(), []
    for node in nodes:
        if node.name in taken:
            continue
        run = [node]
        for kind in node.layer.fuses:
            following = None if run[-1].name in keeping else readers.get(run[-1].name)
            if following and following.layer.type == kind and not (training and following.spec.statistics):
                run.append(following)
                taken.add(following.name)
        runs.append(run)
    return runs


class PythonPass:
    """A layer's pass that is written in NumPy, as a call that a recorded program can make.

    What it is to write starts as zeros, and each statistic's next value as its present one. What it only reads is
    read-only, since other layers read the same memory.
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
