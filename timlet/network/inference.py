"""Run a network forward over any number of samples, a chunk at a time."""

import functools
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Batch
from timlet.codec.targets.metrics import Metric
from timlet.codec.targets.scores import Evaluation
from timlet.kernels.runtime.buffers import blocks, cut
from timlet.network.graph import Node
from timlet.network.padded_costs import real_steps_of
from timlet.network.plan import LEAST_VALUES_IN_PLACE, Plan, Storage
from timlet.network.recording import Recording
from timlet.ranks import Communicator
from timlet.support import system
from timlet.support.arrays import Samples

_VALUES_IN_CHUNK = 1 << 22
_CHUNK_SAMPLES = range(16, 257, 16)
_LARGEST_CHUNK_VALUES = 1 << 28

ChunkHook: TypeAlias = Callable[[slice, Plan], None]  # sees each chunk of samples once it is scored


class _ShortWay(NamedTuple):
    """All that a pass over a few samples needs, looked up once."""

    room: NDArray[Any]
    run: Callable[[], None]
    result: NDArray[Any]


def _find_short_way(plan: Plan, program: Callable[..., Callable[[], None]], samples: int) -> _ShortWay:
    (raw,), (head,) = plan.raw.values(), plan.heads
    return _ShortWay(raw[:samples], program(samples, False, ()), plan.maps[head][:samples])


class Inference:
    def __init__(self, nodes: Sequence[Node], storage: Storage) -> None:
        per_sample = sum(prod(each.shape) for each in storage.codec.inputs.values())
        per_sample += sum(prod(node.spec.output) for node in nodes if not node.spec.view)
        fallback = min(_CHUNK_SAMPLES[0], max(1, _LARGEST_CHUNK_VALUES // per_sample))
        chunk = max((n for n in _CHUNK_SAMPLES if n * per_sample <= _VALUES_IN_CHUNK), default=fallback)
        self._plan = plan = Plan(nodes, storage, chunk, training=False)
        self._program: Callable[[int, bool, tuple[str, ...]], Callable[[], None]] = functools.lru_cache(32)(
            lambda samples, scored, names: Recording(plan, samples, names).forward(scored).finish()
        )
        self._short_way = functools.lru_cache(32)(functools.partial(_find_short_way, plan, self._program))
        self._most_copied = min(chunk, LEAST_VALUES_IN_PLACE // sum(raw[0].size for raw in plan.raw.values()))
        self._outputs = [plan.maps[name] for name in plan.heads]
        self._real_steps = {node.name: real_steps_of(plan, node) for node in nodes if node.mask}
        self._lock = threading.Lock()  # callers share the plan's buffers
        system.in_each_child(self, Inference._forget_callers)

    def _forget_callers(self) -> None:
        """A thread that was in the midst of a pass does not survive a fork."""
        self._lock = threading.Lock()
        for shift in self._plan.shifts.values():
            shift[0] = 0

    def output(self, x: Samples) -> NDArray[Any]:
        """As `outputs`, for one input and one head. Every line counts, since a small network takes microseconds."""
        if type(x) is not np.ndarray or not 0 < (size := len(x)) <= self._most_copied:
            return self.outputs(Batch(dict.fromkeys(self._plan.raw, x)))[0]
        with self._lock:
            room, run, result = self._short_way(size)
            room[...] = x
            run()
            return result.copy()

    def outputs(self, batch: Batch) -> list[NDArray[Any]]:
        """The heads' feature maps."""
        plan = self._plan
        for x in batch.values():
            if type(x) is not np.ndarray or not 0 < (size := len(x)) <= plan.capacity:
                return self.feature_maps(batch, plan.heads)
        with self._lock:
            plan.run_on(batch, self._program(size, False, ()))
            return [values[:size].copy() for values in self._outputs]

    def feature_maps(self, batch: Batch, names: Sequence[str]) -> list[NDArray[Any]]:
        plan, size = self._plan, batch.size
        maps, kept = [plan.maps[name] for name in names], tuple(name for name in names if name not in plan.heads)
        with self._lock:
            results = [np.empty((size, *values.shape[1:]), values.dtype) for values in maps]
            for chunk in blocks(size, plan.capacity):
                samples = chunk.stop - chunk.start
                plan.run_on(batch.take(chunk), self._program(samples, False, kept))
                for result, values in zip(results, maps, strict=True):
                    result[chunk] = values[:samples]
        return results

    def costs(self, batch: Batch, heads: Sequence[str]) -> list[NDArray[np.float32]]:
        """Each sample's cost at these heads, which need no labels."""
        plan, results = self._plan, [np.empty(batch.size, np.float32) for _ in heads]
        with self._lock:
            for chunk in blocks(batch.size, plan.capacity):
                batch.copy_into(plan.batch, chunk)
                self._program(samples := chunk.stop - chunk.start, True, ())()
                for result, head in zip(results, heads, strict=True):
                    result[chunk] = plan.kept[head]["cost"][:samples]
        return results

    def evaluate(
        self, batch: Batch, world: Communicator, metrics: Sequence[Metric], chooses: bool, watch: ChunkHook | None
    ) -> Evaluation:
        """Each rank scores a run of the chunks. If it `chooses`, the heads that have a rule take a new threshold."""
        plan, codec = self._plan, self._plan.storage.codec
        chunks = blocks(batch.size, plan.capacity)
        asked, rules = codec.metrics_by_head(metrics), codec.threshold_rules if chooses else {}
        tallies = {name: plan.storage.target(name).tally() for name in codec.scored}
        for name, tally in tallies.items():
            is_chosen_by_outputs = name in rules and name not in codec.detectors
            tally.keeps_outputs = is_chosen_by_outputs or any(metric.needs_outputs for metric in asked[name])
        with self._lock:
            for chunk in chunks[cut(len(chunks), world.size)[world.rank]]:
                samples = chunk.stop - chunk.start
                batch.copy_into(plan.batch, chunk)
                self._program(samples, True, ())()
                if watch:
                    watch(chunk, plan)
                for (name, tally), totals in zip(tallies.items(), plan.totals, strict=True):
                    scored = plan.maps[name][:samples], plan.kept[name]["label"][:samples], totals
                    tally.add_costs(plan.kept[name]["cost"][:samples])
                    if name in self._real_steps:
                        tally.add_real_steps(*scored, self._real_steps[name][:samples] != 0)
                    else:
                        tally.add(*scored)
        tallies, *others = world.all_gather("scoring", tallies)
        for other in others:
            for name, tally in tallies.items():
                tally.extend(other[name])
        for name, tally in tallies.items():
            if name in rules:
                plan.storage.threshold(name)[0] = tally.choose_threshold(rules[name])
        heads = {name: tally.result(asked[name]) for name, tally in tallies.items()}
        cost = sum(codec.heads[name].weight * scores.cost for name, scores in heads.items())
        if len(heads) == 1:
            return replace(heads[plan.costs[0]], cost=cost)
        accuracy = heads[codec.classifier].accuracy if codec.classifier else None
        return Evaluation(batch.size, accuracy, cost, heads=heads)
