"""One update on one batch, and the replay of it that level 3 stores."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Batch
from timlet.codec.targets.weights import MIXED_LABEL, MIXED_WEIGHT, SAMPLE_WEIGHT, Weighting, weighting_of
from timlet.errors import DivergedError, OutOfMemoryError, TimletError
from timlet.io import Record, Snapshot
from timlet.io.snapshot import average_name
from timlet.kernels.passes.updates import APPLIED, CONTROLS, LEARNING_RATE, STEP
from timlet.kernels.schedule.timing import Timer
from timlet.network import Network
from timlet.network.graph import check_can_learn
from timlet.ranks import Communicator
from timlet.trainer.batches import Fetch, StepParts, WholeBatch
from timlet.trainer.optimizers import Optimizer
from timlet.trainer.shards import ShardedBatch
from timlet.trainer.updating import Updating


def traced_batch(network: Network, snapshot: Snapshot, needs_labels: bool = True) -> Batch:
    """The batch that a level-3 checkpoint traced."""
    codec, samples = network.codec, snapshot.traced_samples
    wanted = {name: (f"{name}/raw", each.shape) for name, each in codec.inputs.items()}
    for name, head in codec.labelled.items():
        if needs_labels or f"{name}/label" in snapshot.records:
            wanted[name] = f"{name}/label", head.target.label_shape
    first = snapshot.records.get(next(iter(wanted.values()))[0])
    rows = max([samples, *(first.shape[:1] if first else ())])
    batch = codec.checked(
        {name: snapshot.array(key, (rows, *shape))[:samples] for name, (key, shape) in wanted.items()}
    )
    weights = map(codec.batch_key, (SAMPLE_WEIGHT, MIXED_WEIGHT) if codec.scored else ())
    batch |= {key: snapshot.array(key, (rows,))[:samples] for key in weights if key in snapshot.records}
    for name, head in codec.labelled.items() if weighting_of(batch) == "mixup" else ():
        key, target = f"{name}/{MIXED_LABEL}", head.target
        batch[key] = target.checked(snapshot.array(key, (rows, *target.label_shape))[:samples], samples)
    return batch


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
        world: Communicator | None = None,
        timer: Timer | None = None,
    ) -> None:
        self._world, self._timer = world or Communicator(), timer
        if (ranks := self._world.size) > min(shards, batch_size):
            raise TimletError(
                f"{ranks} ranks need a shard each, but there are only {min(shards, batch_size)}. In [training], set "
                f"shards = {ranks} or a multiple of that, with a batch_size of at least as many"
            )
        check_can_learn(network.nodes)
        if frozen and all(node.owner in frozen for node in network.nodes if node.spec.parameters):
            raise TimletError("every layer that has parameters is frozen, so there is nothing to train")
        self._network, self._optimizer, self._batch_size = network, optimizer, batch_size
        self._shards, self._frozen = shards, frozenset(frozen)
        self.moments = {name: network.storage.parameters.zeros_like() for name in optimizer.moment_names()}
        kinds = network.storage.parameters, network.storage.statistics
        self._averages = tuple(kind.zeros_like() for kind in kinds) if optimizer.average else ()
        self.averages = {name: kind.record(name, 3) for kind in self._averages for name in kind.views}
        optimizer.rules_for(list(kinds[0].views))  # refuses a group that matches nothing
        self._head_weights = [head.weight for head in network.codec.scored.values()]
        self._plain_arrays = len(network.codec.inputs) + len(network.codec.labelled)  # of a batch without weights
        self._control = np.zeros(CONTROLS)
        self.learning_rate = optimizer.learning_rate
        self.samples = 0
        self._make_room(batch_size, "none")

    @property
    def steps(self) -> int:
        return int(self._control.item(STEP))

    @property
    def learning_rate(self) -> float:
        """That of the next step."""
        return self._control.item(LEARNING_RATE)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._control[LEARNING_RATE] = rate

    @property
    def totals(self) -> tuple[float, float]:
        """The last step's mean cost and accuracy, each times its samples. Without an accuracy, that is 0."""
        if len(self._head_weights) == 1:
            cost, accuracy = self._sums_of(self._batch.plan.totals[0])
            return self._head_weights[0] * cost, accuracy
        heads = self._sums_by_head()
        cost = sum(weight * sums["cost"] for weight, sums in zip(self._head_weights, heads.values(), strict=True))
        classifier = self._network.codec.classifier
        return cost, heads[classifier]["accuracy"] if classifier else 0.0

    @property
    def head_totals(self) -> dict[str, float]:
        """Of several heads, the same for each, under its name in the history."""
        if len(self._head_weights) == 1:
            return {}
        metrics, heads = self._network.codec.head_metrics, self._sums_by_head()
        return {metric: heads[head][figure] for metric, (head, figure) in metrics.items()}

    def _sums_by_head(self) -> dict[str, dict[str, float]]:
        plan = self._batch.plan
        pairs = zip(plan.costs, map(self._sums_of, plan.totals), strict=True)
        return {name: {"cost": cost, "accuracy": accuracy} for name, (cost, accuracy) in pairs}

    def _sums_of(self, totals: NDArray[np.float64]) -> tuple[float, float]:
        cost, weight, hits, counted = totals.tolist()
        return weight and cost * (self.samples / weight), counted and hits * (self.samples / counted)

    def load(self, batch: Batch) -> None:
        self._expect(batch.size, self._weighting_of(batch))
        self._batch.load(batch)

    def load_from(self, fetch: Fetch, samples: int, weighting: Weighting = "none") -> None:
        """For a batch of at most the batch size. `fetch` may be called until another is loaded."""
        self._expect(samples, weighting)
        self._batch.load_from(fetch, samples)

    @property
    def gradients(self) -> dict[str, NDArray[np.float32]]:
        """The trained parameters', from the last pass. They are whole only after a step that `keeps_gradients`."""
        views = self._batch.plan.gradients.views
        return {name: view for name, view in views.items() if name.rpartition("/")[0] not in self._frozen}

    def step(self, keeps_gradients: bool = False) -> None:
        self._batch.plan.clock[0] = self._control.item(STEP)
        # A fused update is faster, but refuses a few steps that are sound.
        for fused_update in (False,) if keeps_gradients else (True, False):
            try:
                self._batch.step(self.samples, fused_update)
            except MemoryError as error:
                raise self._out_of_memory(self.samples) from error
            if self._control.item(APPLIED):
                return
        raise DivergedError(f"step {self.steps + 1} is not finite, so it was not applied")

    def step_on(self, batch: Batch) -> None:
        """As `load` and then `step`, but the threads share the copying."""
        self._expect(batch.size, self._weighting_of(batch))
        self._batch.load_and_run(batch, self.step)

    def replay(self, folder: Path | None = None) -> dict[str, Record]:
        """The trace of the current batch, valid until the next pass. Making it changes no lasting state.

        Given a `folder` for a temporary file, it is of bounded size.
        """
        batch, rows = self._batch, max(self.samples, self._batch_size)
        batch.plan.clock[0] = self._control[STEP]
        try:
            return batch.bounded_trace(self.samples, rows, folder) if folder else batch.trace(self.samples, rows)
        except MemoryError as error:
            raise self._out_of_memory(rows) from error

    def moment_records(self) -> dict[str, Record]:
        moments = {
            f"{name}_{moment}": arrays.record(name, 3)
            for moment, arrays in self.moments.items()
            for name in arrays.views
        }
        return moments | {average_name(name): record for name, record in self.averages.items()}

    def restore(self, snapshot: Snapshot, steps: int) -> None:
        """Take up a checkpoint's moments, and the batch that it traced."""
        for name, record in self.moment_records().items():
            snapshot.copy_into(name, record.values)
        self._control[STEP] = steps
        self.samples = 0
        if snapshot.traced_samples:
            self.load(traced_batch(self._network, snapshot))

    def _weighting_of(self, batch: Batch) -> Weighting:
        return "none" if len(batch) == self._plain_arrays else weighting_of(batch)

    def _expect(self, samples: int, weighting: Weighting) -> None:
        if samples > self._batch.capacity or weighting != self._weighting:
            self._make_room(max(samples, self._batch.capacity), weighting)
        self.samples = samples

    def _make_room(self, capacity: int, weighting: Weighting) -> None:
        updating, shards = Updating(self._optimizer, self.moments, self._control, self._averages), self._shards
        parts = StepParts(self._network, self._frozen, updating, self._timer, weighting)
        try:
            self._batch = (
                ShardedBatch(parts, capacity, shards, self._world) if shards > 1 else WholeBatch(parts, capacity)
            )
        except MemoryError as error:
            raise self._out_of_memory(capacity) from error
        self._weighting: Weighting = weighting

    def _out_of_memory(self, samples: int) -> OutOfMemoryError:
        if samples == 1:
            return OutOfMemoryError("out of memory, even for a batch of 1. Make the network or its input smaller")
        shards = min(4 * self._shards, samples)
        cure = f", or set shards = {shards} in [training] to run each batch in pieces" if shards > self._shards else ""
        return OutOfMemoryError(
            f"out of memory: a batch of {samples:,} doesn't fit in memory. Use a smaller batch_size{cure}"
        )
