"""One update on one batch, and the replay of it that level 3 stores."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import DivergedError, TimletError
from timlet.io import Record, Snapshot
from timlet.kernels.ops import Ops
from timlet.kernels.timing import Timer
from timlet.kernels.updates import APPLIED, CONTROLS, LEARNING_RATE, STEP, Update
from timlet.network import Network
from timlet.network.graph import INPUT, check_can_learn
from timlet.network.plan import Plan
from timlet.ranks import Team
from timlet.trainer.step.batches import Fetch, ShardedBatch, StepParts, WholeBatch
from timlet.trainer.step.optimizers import Optimizer


class Stepper:
    """Holds the optimizer's state and the current batch, which `step` trains on and `replay` traces."""

    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        batch_size: int,
        shards: int = 1,
        frozen: Collection[str] = (),
        *,
        team: Team | None = None,
        timer: Timer | None = None,
    ) -> None:
        self._team, self._timer = team or Team(), timer
        if (ranks := self._team.size) > min(shards, batch_size):
            raise TimletError(
                f"{ranks} ranks need a shard each, but there are only {min(shards, batch_size)}. In [training], set "
                f"shards = {ranks} or a multiple of that, with a batch_size of at least as many"
            )
        check_can_learn(network.nodes)
        if frozen and all(node.name in frozen for node in network.nodes if node.spec.parameters):
            raise TimletError("every layer that has parameters is frozen, so there is nothing to train")
        self._network, self._optimizer, self._batch_size = network, optimizer, batch_size
        self._shards, self._frozen = shards, frozenset(frozen)
        self.moments = {name: network.storage.parameters.zeros_like() for name in optimizer.moment_names()}
        self._control = np.zeros(CONTROLS)
        self.learning_rate = optimizer.learning_rate
        self.samples = 0
        self._make_room(batch_size)

    @property
    def steps(self) -> int:
        return int(self._control[STEP])

    @property
    def learning_rate(self) -> float:
        """That of the next step."""
        return float(self._control[LEARNING_RATE])

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._control[LEARNING_RATE] = rate

    @property
    def totals(self) -> tuple[float, float]:
        """The last step's mean cost and accuracy, each times its samples. Without an accuracy, that is 0."""
        cost, weight, hits, counted = self._batch.plan.totals.tolist()
        return weight and cost * (self.samples / weight), counted and hits * (self.samples / counted)

    def load(self, x: NDArray[Any], labels: NDArray[Any] | None) -> None:
        self._expect(len(x))
        self._batch.load(x, labels)

    def load_from(self, fetch: Fetch, samples: int) -> None:
        """For a batch of at most the batch size. `fetch` may be called until another is loaded."""
        self.samples = samples
        self._batch.load_from(fetch, samples)

    def step(self) -> None:
        self._batch.plan.clock[0] = self._control[STEP]
        for late_gradients in (True, False):  # the first way is faster, but refuses a few steps that are sound
            self._batch.step(self.samples, late_gradients)
            if self._control[APPLIED]:
                return
        raise DivergedError(f"step {self.steps + 1} is not finite, so it was not applied")

    def step_on(self, x: NDArray[Any], labels: NDArray[Any]) -> None:
        """As `load` and then `step`, but the threads share the copying."""
        self._expect(len(x))
        self._batch.load_and_run(x, labels, self.step)

    def replay(self) -> dict[str, Record]:
        """The trace of the current batch, then the moments, as views. Making them changes no lasting state."""
        self._batch.plan.clock[0] = self._control[STEP]
        records = self._batch.trace(self.samples, padded_to=max(self.samples, self._batch_size))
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
            rows = max(samples, len(snapshot.arrays.get(f"{INPUT}/raw", ())))
            x = snapshot.array(f"{INPUT}/raw", (rows, *self._network.input_shape))
            labels = snapshot.array(f"{self._network.nodes[-1].name}/label", (rows, *self._network.label_shape()))
            self.load(*self._network.checked_batch(x[:samples], labels[:samples]))

    def _expect(self, samples: int) -> None:
        if samples > self._batch.capacity:
            self._make_room(samples)
        self.samples = samples

    def _make_room(self, capacity: int) -> None:
        parts, shards = StepParts(self._network, self._frozen, self._record_update, self._timer), self._shards
        self._batch = ShardedBatch(parts, capacity, shards, self._team) if shards > 1 else WholeBatch(parts, capacity)

    def _record_update(self, ops: Ops, plan: Plan, late_gradients: bool) -> None:
        storage = self._network.storage
        parameters, statistics = storage.parameters, storage.statistics
        limits = [(run, limit) for name, run in parameters.runs.items() if (limit := storage.declared[name].limit)]
        update = Update(
            parameters=parameters.flat,
            gradients=plan.gradients.flat,
            statistics=statistics.flat,
            next_statistics=plan.next_statistics.flat,
            totals=plan.totals,
            control=self._control,
            trained=parameters.runs_where(lambda layer: layer not in self._frozen),
            moving=statistics.runs_where(lambda layer: layer not in self._frozen),
            limits=limits,
            clip_norm=self._optimizer.clip_norm,
            allows_late_gradients=late_gradients,
        )
        self._optimizer.record(ops, update, {name: arrays.flat for name, arrays in self.moments.items()})
