"""Run a network forward over any number of samples, a chunk at a time."""

import functools
import threading
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.scores import Evaluation, Tally
from timlet.kernels.runtime.buffers import blocks, cut
from timlet.network.graph import Node
from timlet.network.parameters import Storage
from timlet.network.plan import Plan
from timlet.network.recording import Recording
from timlet.ranks import Team
from timlet.support import forks
from timlet.support.arrays import Samples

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
            lambda samples, scored, names: Recording(plan, samples, names).forward(scored).finish()
        )
        self._output = plan.output
        self._lock = threading.Lock()  # callers share the plan's buffers
        forks.in_each_child(self, Inference._forget_callers)

    def _forget_callers(self) -> None:
        """A thread that was in the midst of a pass does not survive a fork."""
        self._lock = threading.Lock()
        self._plan.input_shift[0] = 0

    def predict(self, x: Samples) -> NDArray[np.float32]:
        if not 0 < len(x) <= self._plan.capacity:
            return self.feature_maps(x, [self._plan.nodes[-1].name])[0]
        with self._lock:  # the short way matters, since a small network takes only microseconds
            self._run(x[:], ())
            return self._output[: len(x)].copy()

    def feature_maps(self, x: Samples, names: Sequence[str]) -> list[NDArray[Any]]:
        maps = [self._plan.maps[name] for name in names]
        results = [np.empty((len(x), *values.shape[1:]), values.dtype) for values in maps]
        with self._lock:
            for chunk in blocks(len(x), self._plan.capacity):
                self._run(x[chunk], tuple(names))
                for result, values in zip(results, maps, strict=True):
                    result[chunk] = values[: chunk.stop - chunk.start]
        return results

    def _run(self, x: NDArray[Any], names: tuple[str, ...]) -> None:
        self._plan.run_on(x, self._program(len(x), False, names))

    def evaluate(self, x: Samples, labels: Samples, tally: Tally, team: Team) -> Evaluation:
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
