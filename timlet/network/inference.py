"""Run a network forward over any number of samples, a chunk at a time."""

import functools
import threading
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.buffers import blocks, cut
from timlet.network.evaluation import Evaluation, Tally
from timlet.network.graph import Node
from timlet.network.parameters import Storage
from timlet.network.plan import Plan
from timlet.ranks import Team

_VALUES_IN_CHUNK = 1 << 22
_CHUNK_SAMPLES = range(16, 257, 16)
_LARGEST_CHUNK_VALUES = 1 << 28


class Inference:
    def __init__(self, nodes: Sequence[Node], storage: Storage) -> None:
        per_sample = prod(storage.input_shape) + sum(prod(node.spec.output) for node in nodes if not node.spec.view)
        fallback = min(_CHUNK_SAMPLES[0], max(1, _LARGEST_CHUNK_VALUES // per_sample))
        chunk = max((n for n in _CHUNK_SAMPLES if n * per_sample <= _VALUES_IN_CHUNK), default=fallback)
        self._plan = plan = Plan(nodes, storage, chunk, training=False)
        self._program: Callable[[int, bool, tuple[str, ...]], Callable[[], None]] = functools.lru_cache(32)(
            lambda samples, scored, names: plan.finish(plan.forward(samples, scored), keeping=names)
        )
        self._lock = threading.Lock()  # callers share the plan's buffers

    def predict(self, x: NDArray[Any]) -> NDArray[np.float32]:
        return self.feature_maps(x, [self._plan.nodes[-1].name])[0]

    def feature_maps(self, x: NDArray[Any], names: Sequence[str]) -> list[NDArray[Any]]:
        maps = [self._plan.maps[name] for name in names]
        results = [np.empty((len(x), *values.shape[1:]), values.dtype) for values in maps]
        with self._lock:
            for chunk in blocks(len(x), self._plan.capacity):
                samples = chunk.stop - chunk.start
                self._plan.raw[:samples] = x[chunk]
                self._program(samples, False, tuple(names))()
                for result, values in zip(results, maps, strict=True):
                    result[chunk] = values[:samples]
        return results

    def evaluate(self, x: NDArray[Any], labels: NDArray[Any], tally: Tally, team: Team) -> Evaluation:
        """Each rank scores a run of the chunks."""
        plan = self._plan
        chunks = blocks(len(x), plan.capacity)
        with self._lock:
            for chunk in chunks[cut(len(chunks), team.size)[team.rank]]:
                samples = chunk.stop - chunk.start
                plan.load(x[chunk], labels[chunk])
                self._program(samples, True, ())()
                tally.add(plan.output[:samples], plan.labels[:samples], plan.totals)
        first, *others = team.gather("scoring", tally)
        for other in others:
            first.extend(other)
        return first.result()
