"""A batch that runs in one pass, and its trace of bounded size, which is made in about the memory of a step.

The whole batch runs, since batch norm and the parameters' gradients depend on all of it. But only the first samples'
arrays are kept, and the pass writes those to a temporary file as it goes. A large gradient is made as it is saved.
"""

import contextlib
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from math import prod
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from timlet.codec.targets.weights import Weighting
from timlet.errors import TimletError, at
from timlet.io import Record
from timlet.io.snapshot import StreamedRecord
from timlet.kernels.matmul.product import Product, by_rows
from timlet.kernels.ops import Ops
from timlet.kernels.passes.moves import FAILED, FILE_WORDS, HANDLE, write_rows
from timlet.kernels.runtime.buffers import blocks, buffer
from timlet.kernels.runtime.vectors import copy_values
from timlet.kernels.schedule.timing import Timer
from timlet.network import Network
from timlet.network.plan import Arrays, Plan
from timlet.network.recording import Recording
from timlet.support import system
from timlet.support.files import bytes_at, folder_for_nameless_files

TRACE_BYTES = 16_000_000  # of the arrays that are cut to the first samples
_PIECE_BYTES = 1 << 20


def zeroed_file(size: int, folder: Path | None = None) -> IO[bytes]:
    """A temporary file of zeros. It is filled at once, so that a full disk shows here and not in a kernel."""
    file = tempfile.TemporaryFile(prefix=".", dir=folder)  # noqa: SIM115
    try:
        file.writelines(bytes(block.stop - block.start) for block in blocks(size, _PIECE_BYTES))
        file.flush()
    except BaseException:
        _discard(file)
        raise
    return file


def _discard(file: IO[bytes]) -> None:
    with contextlib.suppress(OSError):  # nothing in it is wanted any more
        file.close()


def row_bytes(records: Mapping[str, Record]) -> dict[str, int]:
    """What one sample takes in each of the arrays that go by sample."""
    return {name: prod(r.shape[1:]) * r.dtype.itemsize for name, r in records.items() if r.axes[:1] == ("samples",)}


class TraceFile:
    """The arrays of a trace that go by sample, back to back in a temporary file in `folder`.

    The batch itself and the cost layers' records have all their `rows`, and the others as many as fit in `TRACE_BYTES`.
    """

    def __init__(self, plan: Plan, rows: int, folder: Path) -> None:
        self.rows, self._like = rows, dict(plan.trace(0, 0))
        self._row_bytes = sizes = row_bytes(self._like)
        whole = {f"{name}/raw" for name in plan.raw} | {name for name in sizes if name.rpartition("/")[0] in plan.costs}
        fitting = TRACE_BYTES // sum(size for name, size in sizes.items() if name not in whole)
        self._rows = {name: rows if name in whole else min(rows, max(1, fitting)) for name in sizes}
        starts = list(accumulate((self._rows[name] * size for name, size in sizes.items()), initial=0))
        self.places = {name: slice(*ends) for name, ends in zip(sizes, pairwise(starts), strict=True)}
        folder = folder_for_nameless_files(folder)
        with at(folder):
            file = zeroed_file(starts[-1], folder)
        weakref.finalize(self, _discard, file)
        self.descriptor = file.fileno()

    def records(self, gradient_scales: NDArray[np.float32] | None = None) -> dict[str, Record]:
        """The whole trace, in order. Each sample's gradients are multiplied by its scale as they are read."""
        records = dict(self._like)
        for name, rows in self._rows.items():
            like, scales = records[name], gradient_scales if name.endswith("/gradient") else None
            pieces = partial(self._pieces, name, scales)
            records[name] = StreamedRecord((rows, *like.shape[1:]), like.dtype, 3, like.axes, pieces)
        return records

    def _pieces(self, name: str, scales: NDArray[np.float32] | None) -> Iterator[NDArray[Any]]:
        place = self.places[name]
        size = place.stop - place.start if scales is None else self._row_bytes[name]
        for row, start in enumerate(range(place.start, place.stop, size)):
            for block in blocks(size, _PIECE_BYTES):
                content = bytes_at(self.descriptor, block.stop - block.start, start + block.start)
                values = np.frombuffer(content, self._like[name].dtype)
                yield values if scales is None else values * scales[row]


class TracingPass:
    """The forward and backward pass on a plan's first `samples`, which fills a `TraceFile` that has these `places`.

    With `fused_update`, it leaves the large gradients out of the plan, and `gradients` has them instead.
    """

    def __init__(self, plan: Plan, samples: int, places: Mapping[str, slice], fused_update: bool) -> None:
        self._file = file = buffer(FILE_WORDS, dtype=np.int64)
        recording = Recording(
            plan, samples, (), tap=lambda ops, name, batch: write_rows(ops, batch, plan.clock, file, places[name])
        )
        recording.forward(scored=True).backward(to_input=True)
        self.gradients = dict(_deferred_gradients(recording.ops, plan)) if fused_update else {}
        self._run = recording.finish()

    def __call__(self, file: TraceFile) -> None:
        self._file[HANDLE], self._file[FAILED] = system.handle_of(file.descriptor), 0
        self._run()
        if self._file[FAILED]:
            raise TimletError("the trace could not be written to its temporary file; the disk may be full")


def _deferred_gradients(ops: Ops, plan: Plan) -> Iterator[tuple[str, Record]]:
    """Keep the two factors of each large gradient, which take less memory than their product."""
    names = {view.ctypes.data: name for name, view in plan.gradients.views.items()}
    for product, _ in ops.withdraw_products():
        a, b = buffer(*product.a.shape), buffer(*product.b.shape)
        ops.defer([[copy_values(product.a, a)], [copy_values(product.b, b)]])
        name = names[product.c.ctypes.data]
        like, pieces = plan.gradients.record(name, 3), partial(_rows_of, replace(product, a=a, b=b))
        yield f"{name}_gradient", StreamedRecord(like.shape, like.dtype, 3, like.axes, pieces)


def _rows_of(product: Product) -> Iterator[NDArray[np.float32]]:
    width = product.bias.size
    height = max(1, _PIECE_BYTES // (4 * width))
    room = buffer(height * width)
    for rows in blocks(len(product.a_rows), height):
        count, ops = rows.stop - rows.start, Ops(1, 1)
        ops.parallel_stage(by_rows(ops, replace(product.rows(rows), c=room, c_rows=product.c_rows[:count])))
        ops.finish()()
        yield room[: count * width]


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
    weighting: Weighting = "none"


class WholeBatch:
    """Holds up to `capacity` samples. After a pass, the plan has their totals, and the unfused gradients."""

    def __init__(self, parts: StepParts, capacity: int) -> None:
        self.plan = plan = Plan(
            parts.network.nodes,
            parts.network.storage,
            capacity,
            training=True,
            frozen=parts.frozen,
            weighting=parts.weighting,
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
