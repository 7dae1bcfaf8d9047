"""Run a network forward over any number of samples, a chunk at a time."""

import functools
import threading
from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.kernels.buffers import blocks
from timlet.network.evaluation import Evaluation, Tally
from timlet.network.graph import Node
from timlet.network.parameters import Storage
from timlet.network.plan import Plan

_VALUES_IN_CHUNK = 1 << 22
_CHUNK_SAMPLES = range(16, 257, 16)
_LARGEST_CHUNK_VALUES = 1 << 28


class Inference:
    def __init__(self, nodes: Sequence[Node], storage: Storage) -> None:
        per_sample = storage.scaling[0].size + sum(prod(node.spec.output) for node in nodes if not node.spec.view)
        fallback = min(_CHUNK_SAMPLES[0], max(1, _LARGEST_CHUNK_VALUES // per_sample))
        chunk = max((n for n in _CHUNK_SAMPLES if n * per_sample <= _VALUES_IN_CHUNK), default=fallback)
        self._plan = plan = Plan(nodes, storage, chunk, training=False)
        self._program: Callable[[int, bool], Callable[[], None]] = functools.lru_cache(32)(
            lambda samples, scored: plan.forward(samples, scored).finish()
        )
        self._lock = threading.Lock()  # callers share the plan's buffers

    def predict(self, x: NDArray[Any]) -> NDArray[np.float32]:
        outputs = np.empty((len(x), *self._plan.output.shape[1:]), np.float32)
        with self._lock:
            for chunk in blocks(len(x), self._plan.capacity):
                outputs[chunk] = self._run(x[chunk], scored=False)
        return outputs

    def evaluate(self, x: NDArray[Any], labels: NDArray[np.int32], classes: Sequence[str]) -> Evaluation:
        tally = Tally(classes)
        with self._lock:
            for chunk in blocks(len(x), self._plan.capacity):
                self._plan.labels[: chunk.stop - chunk.start] = labels[chunk]
                outputs = self._run(x[chunk], scored=True)
                tally.add(outputs, labels[chunk], float(self._plan.totals[0]))
        return tally.result()

    def _run(self, x: NDArray[Any], scored: bool) -> NDArray[np.float32]:
        self._plan.raw[: len(x)] = x
        self._program(len(x), scored)()
        return self._plan.output[: len(x)]
