"""The gradients of one batch: in one pass, or shard by shard."""

import contextlib
import tempfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from timlet.errors import at
from timlet.io import Record
from timlet.kernels.operands import WEIGHT
from timlet.kernels.ops import Ops
from timlet.kernels.runtime.buffers import CACHE_LINE, buffer, ceil_div, cut
from timlet.kernels.schedule.timing import Timer
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.network.plan import Plan
from timlet.network.recording import Recording
from timlet.ranks import Team
from timlet.trainer.bounded_trace import TraceFile, TracingPass, row_bytes, zeroed_file
from timlet.trainer.tree_sum import TreeSum

_PROGRAMS_KEPT = 8  # one is recorded for each batch size
_LARGE_PASS = 8_000_000  # bytes of parameters and trace: the scratch memory of a second pass would then be felt
# Puts some of a batch's samples at the start of an array, and gives their labels.
Fetch: TypeAlias = Callable[[slice, NDArray[np.float32]], NDArray[Any] | None]


@dataclass(frozen=True)
class StepParts:
    """What a step is recorded from."""

    network: Network
    frozen: Collection[str]
    record_update: Callable[[Ops, Plan, bool], None]  # told whether gradients may be made late
    timer: Timer | None


class WholeBatch:
    """Holds up to `capacity` samples. After a pass, the plan has their totals, and all but late gradients."""

    def __init__(self, parts: StepParts, capacity: int) -> None:
        self.plan = plan = Plan(
            parts.network.nodes, parts.network.storage, capacity, training=True, frozen=parts.frozen
        )
        self.capacity, self.load = capacity, plan.load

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
        self.plan.load_labels(samples, fetch(slice(first, first + samples), self.plan.raw))

    def load_and_run(self, x: NDArray[Any], labels: NDArray[Any], run: Callable[[], None]) -> None:
        self.plan.labels[: len(x)] = labels
        self.plan.run_on(x, run)

    def step(self, samples: int, late_gradients: bool = False) -> None:
        self._program(samples, False, late_gradients)()

    def trace(self, samples: int, padded_to: int) -> dict[str, Record]:
        if samples:
            self._program(samples, True)()
        return dict(self.plan.trace(samples, padded_to))

    def bounded_trace(self, samples: int, padded_to: int, folder: Path) -> dict[str, Record]:
        """As `trace`, with only the first samples of a large batch. It lies in a temporary file in `folder`."""
        with self.in_place_of_steps():
            file = TraceFile(self.plan, padded_to, folder)
            return file.records() | (self.trace_into(file, samples, late_gradients=True) if samples else {})

    def trace_into(self, file: TraceFile, samples: int, late_gradients: bool) -> dict[str, Record]:
        """Gives the late gradients."""
        if (key := (samples, file.rows)) not in self._tracing_passes:
            self._tracing_passes[key] = TracingPass(self.plan, samples, file.places, late_gradients)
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
    """The same, with the memory of one shard. The team's ranks share out a step's shards, but each can trace alone."""

    def __init__(self, parts: StepParts, capacity: int, shards: int, team: Team) -> None:
        self.capacity, self._shards, self._team = capacity, shards, team
        self._shard = WholeBatch(replace(parts, record_update=lambda *_: None), ceil_div(capacity, shards))
        self.plan = plan = self._shard.plan
        self._x, self._labels = (buffer(capacity, *a.shape[1:], dtype=a.dtype) for a in (plan.raw, plan.labels))
        self._fetch: Fetch | None = None  # where the batch is not held here
        self._digest = ""
        self._tree_sum = TreeSum([plan.gradients.flat, plan.next_statistics.flat])

        @cache
        def update() -> Callable[[], None]:
            ops = Ops(1, 1, parts.timer)
            ops.label = TRAINER, "update"
            parts.record_update(ops, plan, False)
            return ops.finish()

        self._update = update

    def load(self, x: NDArray[Any], labels: NDArray[Any] | None) -> None:
        self._x[: len(x)], self._fetch = x, None
        if labels is not None:
            self._labels[: len(x)] = labels
        if self._team.size > 1:  # ranks that were given different batches would each drop most of theirs
            self._digest = xxhash.xxh3_64_hexdigest(self._x[: len(x)].data)

    def load_from(self, fetch: Fetch, samples: int) -> None:
        """Of several ranks, each fetches only the shards that it runs."""
        if self._team.size == 1:
            self.load(self._x[:samples], fetch(slice(0, samples), self._x))
        else:
            self._fetch, self._digest = fetch, ""

    def load_and_run(self, x: NDArray[Any], labels: NDArray[Any], run: Callable[[], None]) -> None:
        self.load(x, labels)
        run()

    def step(self, samples: int, late_gradients: bool = False) -> None:
        """The shards' gradients must be added up, so none is ever late."""
        self._combine(self._team, samples, lambda rows: self._shard.step(rows.stop - rows.start))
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
                self._shard.trace_into(file, rows.stop - rows.start, late_gradients=False)

            return file.records(self._trace_shards(samples, padded_to, trace_shard))

    def _trace_shards(self, samples: int, padded_to: int, trace_shard: Callable[[slice], None]) -> NDArray[np.float32]:
        """Gives, for each sample, what turns a gradient of its shard's mean cost into one of the batch's."""
        weights = np.zeros(padded_to)

        def run(rows: slice) -> None:
            trace_shard(rows)
            weights[rows] = self.plan.totals[WEIGHT]

        if samples:
            self._combine(Team(), samples, run)
        return (weights / (self.plan.totals[WEIGHT] or 1)).astype(np.float32)

    def _held(self, rows: slice, into: NDArray[np.float32]) -> NDArray[Any]:
        into[: rows.stop - rows.start] = self._x[rows]
        return self._labels[rows]

    def _combine(self, team: Team, samples: int, run: Callable[[slice], None]) -> None:
        plan, cuts = self.plan, cut(samples, min(self._shards, samples))

        def run_shard(number: int) -> tuple[NDArray[np.float64], int]:
            rows = cuts[number]
            self._shard.load_from(self._fetch or self._held, rows.stop - rows.start, rows.start)
            plan.clock[1] = rows.start
            run(rows)
            return plan.totals, rows.stop - rows.start

        purpose = f"step {plan.clock[0] + 1}" + (self._digest and f", with the batch {self._digest}")
        plan.totals[:] = self._tree_sum(team, len(cuts), samples, run_shard, purpose)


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
