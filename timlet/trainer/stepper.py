"""One update on one batch, and the replay of it that level 3 stores."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import DivergedError
from timlet.io import Record, Snapshot
from timlet.kernels.updates import APPLIED, LEARNING_RATE, STEP, Update
from timlet.network import Network
from timlet.network.graph import INPUT
from timlet.network.plan import Plan
from timlet.trainer.optimizers import Optimizer

_PROGRAMS_KEPT = 8  # one is recorded for each batch size


class Stepper:
    """Holds the optimizer's state and the current batch, which `step` trains on and `replay` traces."""

    def __init__(self, network: Network, optimizer: Optimizer, batch_size: int) -> None:
        self._network, self._optimizer, self._batch_size = network, optimizer, batch_size
        self.moments = {name: network.storage.parameters.zeros_like() for name in optimizer.moment_names()}
        self._control = np.zeros(3)
        self._control[LEARNING_RATE] = optimizer.learning_rate
        self.samples = 0
        self._make_room(batch_size)

    @property
    def steps(self) -> int:
        return int(self._control[STEP])

    @property
    def totals(self) -> list[float]:
        """The last step's sums of cost and accuracy over its samples."""
        return self._plan.totals.tolist()

    def load(self, x: NDArray[Any], labels: NDArray[np.int32]) -> None:
        if len(x) > self._plan.capacity:
            self._make_room(len(x))
        self.samples = len(x)
        self._plan.raw[: len(x)] = x
        self._plan.labels[: len(x)] = labels

    def step(self) -> None:
        self._step_program(self.samples)()
        if not self._control[APPLIED]:
            has_bad_sample = not np.isfinite(self._plan.raw[: self.samples]).all()
            cause = "the batch holds a value that is not finite" if has_bad_sample else "try a lower learning rate"
            raise DivergedError(
                f"step {self.steps + 1}: the cost or a gradient is not finite, so the step was not applied; {cause}"
            )

    def replay(self) -> dict[str, Record]:
        """The trace of the current batch, then the moments, as views. Making them changes no lasting state."""
        if self.samples:
            self._trace_program(self.samples)()
        records = dict(self._plan.trace(self.samples, padded_to=max(self.samples, self._batch_size)))
        for moment, arrays in self.moments.items():
            records |= {f"{name}_{moment}": arrays.record(name, 3) for name in arrays.views}
        return records

    def restore(self, snapshot: Snapshot, steps: int) -> None:
        """Take up a checkpoint's moments, and the batch that it traced."""
        for moment, arrays in self.moments.items():
            for name, view in arrays.views.items():
                snapshot.copy_into(f"{name}_{moment}", view)
        self._control[STEP] = steps
        self.samples = 0
        if samples := snapshot.traced_samples:
            rows = max(samples, self._batch_size)
            x = snapshot.array(f"{INPUT}/raw", (rows, *self._plan.raw.shape[1:]))
            labels = snapshot.array(f"{self._network.nodes[-1].name}/label", (rows, *self._plan.labels.shape[1:]))
            self.load(*self._network.checked_batch(x[:samples], labels[:samples]))

    def _make_room(self, capacity: int) -> None:
        storage = self._network.storage
        self._plan = plan = Plan(self._network.nodes, storage, capacity, training=True)
        lasting = storage.parameters.flat, plan.gradients.flat, storage.statistics.flat, plan.next_statistics.flat
        update = Update(*lasting, plan.totals, self._control)
        moments = {name: arrays.flat for name, arrays in self.moments.items()}
        optimizer = self._optimizer

        @lru_cache(_PROGRAMS_KEPT)
        def step_program(samples: int) -> Callable[[], None]:
            ops = plan.forward(samples, scored=True)
            plan.backward(ops)
            optimizer.record(ops, update, moments)
            return ops.finish()

        @lru_cache(2)
        def trace_program(samples: int) -> Callable[[], None]:
            ops = plan.forward(samples, scored=True)
            plan.backward(ops, to_input=True)
            return ops.finish()

        self._step_program, self._trace_program = step_program, trace_program
