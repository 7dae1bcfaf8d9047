"""The gradients of one batch: in one pass, or shard by shard."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.errors import at
from timlet.io import Record
from timlet.kernels.operands import WEIGHT
from timlet.kernels.ops import Ops
from timlet.kernels.runtime.buffers import CACHE_LINE, buffer, ceil_div, cut
from timlet.kernels.schedule.timing import Timer
from timlet.layers.base import CostLayer
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.network.plan import Arrays, Plan
from timlet.network.recording import Recording
from timlet.ranks import Communicator
from timlet.trainer.bounded_trace import TraceFile, TracingPass, row_bytes, zeroed_file
from timlet.trainer.tree_sum import TreeSum

_PROGRAMS_KEPT = 8  # one is recorded for each batch size
_LARGE_PASS = 8_000_000  # bytes of parameters and trace: the scratch memory of a second pass would then be felt
Fetch: TypeAlias = Callable[[slice, Arrays], None]  # puts some of a batch's samples at the start of these arrays


@dataclass(frozen=True)
class StepParts:
    """What a step is recorded from."""

    network: Network
    frozen: Collection[str]
    record_update: Callable[[Ops, Plan, bool], None]  # told whether gradients may be made late
    timer: Timer | None


class WholeBatch:
    """Holds up to `capacity` samples. After a pass, the plan has their totals, and the unfused gradients."""

    def __init__(self, parts: StepParts, capacity: int) -> None:
        self.plan = plan = Plan(
            parts.network.nodes, parts.network.storage, capacity, training=True, frozen=parts.frozen
        )
        self.capacity, self.load, self.load_and_run = capacity, plan.load, plan.run_on

        @lru_cache(_PROGRAMS_KEPT)
        def program(samples: int, is_traced: bool, is_late: bool = False) -> Callable[[], None]:
            recording = Recording(plan, samples, None if is_traced else (), parts.timer)
            recording.forward(scored=True).backward(to_input=is_traced)
            if not is_traced:
                parts.record_update(recording.ops, plan, is_late)
            return recording.finish()

        self._program = program
        self._tracing_passes: dict[tuple[int, int], TracingPass] = {}

    def load_from(self, fetch: Fetch, samples: int, first: int = 0) -> None:
        fetch(slice(first, first + samples), self.plan.batch)

    def step(self, samples: int, fused_update: bool = False) -> None:
        self._program(samples, False, fused_update)()

    def trace(self, samples: int, padded_to: int) -> dict[str, Record]:
        if samples:
            self._program(samples, True)()
        return dict(self.plan.trace(samples, padded_to))

    def bounded_trace(self, samples: int, padded_to: int, folder: Path) -> dict[str, Record]:
        """As `trace`, with only the first samples of a large batch. It lies in a temporary file in `folder`."""
        with self.in_place_of_steps():
            file = TraceFile(self.plan, padded_to, folder)
            return file.records() | (self.trace_into(file, samples, fused_update=True) if samples else {})

    def trace_into(self, file: TraceFile, samples: int, fused_update: bool) -> dict[str, Record]:
        """Fill the file, and give the gradients that a fused update leaves out of the plan."""
        if (key := (samples, file.rows)) not in self._tracing_passes:
            self._tracing_passes[key] = TracingPass(self.plan, samples, file.places, fused_update)
        self._tracing_passes[key](file)
        return self._tracing_passes[key].gradients

    @contextlib.contextmanager
    def in_place_of_steps(self) -> Iterator[None]:
        """Where passes are large, the steps give back their memory before this block, and the block its own after."""
        plan = self.plan
        size = plan.capacity * sum(row_bytes(dict(plan.trace(0, 0))).values()) + plan.gradients.flat.nbytes
        if size < _LARGE_PASS:
            yield
            return
        self._forget_passes()
        try:
            yield
        finally:
            self._forget_passes()

    def _forget_passes(self) -> None:
        self._program.cache_clear()
        self._tracing_passes.clear()
        self.plan.renew()


class ShardedBatch:
    """The same, with the memory of one shard. The ranks share out a step's shards, but each can trace alone."""

    def __init__(self, parts: StepParts, capacity: int, shards: int, world: Communicator) -> None:
        self.capacity, self._shards, self._world = capacity, shards, world
        self._shard = WholeBatch(replace(parts, record_update=lambda *_: None), ceil_div(capacity, shards))
        self.plan = plan = self._shard.plan
        self._batch = {name: buffer(capacity, *room.shape[1:], dtype=room.dtype) for name, room in plan.batch.items()}
        self._costs = {node.name: node.layer for node in plan.nodes if isinstance(node.layer, CostLayer)}
        self._batch_weight = 0.0
        self._fetch: Fetch | None = None  # where the batch is not held here
        self._digest = ""
        self._tree_sum = TreeSum([plan.gradients.flat, plan.next_statistics.flat], plan.totals.size + 1)

        @cache
        def update() -> Callable[[], None]:
            ops = Ops(1, 1, parts.timer)
            ops.label = TRAINER, "update"
            parts.record_update(ops, plan, False)
            return ops.finish()

        self._update = update

    def load(self, batch: Arrays) -> None:
        self._fetch, digest = None, xxhash.xxh3_64()
        for name, values in batch.items():
            self._batch[name][: len(values)] = values
            if self._world.size > 1:  # ranks that were given different batches would each drop most of theirs
                digest.update(self._batch[name][: len(values)].data)
        self._digest = digest.hexdigest() if self._world.size > 1 else ""

    def load_from(self, fetch: Fetch, samples: int) -> None:
        """Of several ranks, each fetches only the shards that it runs, unless several heads need all the labels."""
        self._fetch, self._digest = fetch, ""
        if self._world.size == 1 or len(self._costs) > 1:
            self._fetch = None
            fetch(slice(0, samples), self._batch)

    def load_and_run(self, batch: Arrays, run: Callable[[], None]) -> None:
        self.load(batch)
        run()

    def step(self, samples: int, fused_update: bool = False) -> None:
        """The shards' gradients must be added up, so none is ever late."""
        self._combine(self._world, samples, lambda rows: self._shard.step(rows.stop - rows.start))
        self._update()()

    def trace(self, samples: int, padded_to: int) -> dict[str, Record]:
        whole = _room_for(self._shard.trace(0, 0), padded_to)

        def trace_shard(rows: slice) -> None:
            count = rows.stop - rows.start
            for name, record in self._shard.trace(count, count).items():
                if record.axes[:1] == ("samples",):
                    whole[name].values[rows] = record.values

        scales = self._trace_shards(samples, padded_to, trace_shard)
        for name, record in whole.items():
            if name.endswith("/gradient"):
                record.values.reshape(padded_to, -1)[...] *= scales[:, None]
        return whole

    def bounded_trace(self, samples: int, padded_to: int, folder: Path) -> dict[str, Record]:
        with self._shard.in_place_of_steps():
            file = TraceFile(self.plan, padded_to, folder)

            def trace_shard(rows: slice) -> None:
                self._shard.trace_into(file, rows.stop - rows.start, fused_update=False)

            return file.records(self._trace_shards(samples, padded_to, trace_shard))

    def _trace_shards(self, samples: int, padded_to: int, trace_shard: Callable[[slice], None]) -> NDArray[np.float32]:
        """Gives, for each sample, what turns a gradient of its shard's mean cost into one of the batch's."""
        weights = np.zeros(padded_to)

        def run(rows: slice) -> None:
            trace_shard(rows)
            weights[rows] = self._weight_of_shard(rows)

        if samples:
            self._combine(Communicator(), samples, run)
        return (weights / (self._batch_weight or 1)).astype(np.float32)

    def _held(self, rows: slice, into: Arrays) -> None:
        for name, room in into.items():
            room[: rows.stop - rows.start] = self._batch[name][rows]

    def _combine(self, world: Communicator, samples: int, run: Callable[[slice], None]) -> None:
        plan, cuts = self.plan, cut(samples, min(self._shards, samples))
        in_batch = self._mean_label_weights(slice(0, samples))

        def run_shard(number: int) -> tuple[NDArray[np.float64], int]:
            rows = cuts[number]
            self._shard.load_from(self._fetch or self._held, rows.stop - rows.start, rows.start)
            plan.clock[1] = rows.start
            for name, weight in self._mean_label_weights(rows).items():
                share = weight / in_batch[name] if weight else 0
                plan.head_weights[plan.costs.index(name)] = self._costs[name].weight * share
            run(rows)
            return np.append(plan.totals, self._weight_of_shard(rows)), rows.stop - rows.start

        purpose = f"step {plan.clock[0] + 1}" + (self._digest and f", with the batch {self._digest}")
        totals = self._tree_sum(world, len(cuts), samples, run_shard, purpose)
        plan.totals[...], self._batch_weight = totals[:-1].reshape(plan.totals.shape), totals[-1]

    def _weight_of_shard(self, rows: slice) -> float:
        """What the last shard's gradient counts for. With several heads, their own weights allow for their labels."""
        return self.plan.totals[0, WEIGHT] if len(self._costs) == 1 else rows.stop - rows.start

    def _mean_label_weights(self, rows: slice) -> dict[str, float]:
        """Of several heads: what a sample counts for in each, which class weights and ignored labels change."""
        labelled = self._costs.keys() & self._batch.keys() if len(self._costs) > 1 else ()
        count = rows.stop - rows.start
        return {name: self._costs[name].total_weight(self._batch[name][rows]) / count for name in labelled}


def _room_for(records: dict[str, Record], rows: int) -> dict[str, Record]:
    """The records, with zeros for `rows` samples in those that go by sample.

    Those lie in a temporary file, since shards are for batches whose feature maps would not fit in memory.
    """
    sizes = {name: rows * size for name, size in row_bytes(records).items()}
    starts = list(accumulate((ceil_div(size, CACHE_LINE) * CACHE_LINE for size in sizes.values()), initial=0))
    with at(tempfile.gettempdir()), zeroed_file(starts[-1]) as file:
        room = np.asarray(np.memmap(file, np.uint8, "r+"))
    for (name, size), start in zip(sizes.items(), starts, strict=False):
        like = records[name].values
        values = room[start : start + size].view(like.dtype).reshape(rows, *like.shape[1:])
        records[name] = replace(records[name], values=values)
    return records
