"""Look up rows of a table by their ids. The codec checks the ids, and the kernels still touch no row past the end."""

import numpy as np

from timlet.kernels.runtime.buffers import blocks, buffer, by_pixel, ceil_div
from timlet.kernels.runtime.language import Call, Floats, Ints, Matrix, kernel, single
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import add, clear, copy_slice, fill_slice, load, store
from timlet.kernels.schedule.recorder import Recorder, TableGradient

_VALUES_IN_TASK, _MOST_TASKS = 65536, 16


@kernel
def _look_up(ids: Ints, table: Matrix, y: Matrix, real_steps: Floats) -> None:
    for place, row in enumerate(ids):
        if 0 <= row < len(table):
            copy_slice(table[row], 0, y[place], 0, y.shape[1])
        else:
            fill_slice(y[place], 0, y.shape[1], single(np.nan))
        if len(real_steps):
            real_steps[place] = row != 0


@kernel
def _add_to_rows(ids: Ints, dy: Matrix, first: int, rows: Matrix) -> None:
    """Add to the gradient of the table's rows from `first` on. Each is summed in the order of the batch."""
    size = rows.shape[1]
    for place, row in enumerate(ids):
        if first <= row < first + len(rows):
            source, target = dy[place], rows[row - first]
            for i in range(0, size, LANES):
                store(target, i, add(load(target, i), load(source, i)), size - i)


@kernel
def _clear_rows(ids: Ints, first: int, rows: Matrix) -> None:
    for row in ids:
        if first <= row < first + len(rows):
            fill_slice(rows[row - first], 0, rows.shape[1], 0)


def gradient_of_rows(gradient: TableGradient, first: int, rows: Matrix, only_used: bool = False) -> list[Call]:
    """Put the gradient of the table's rows from `first` on in `rows`: of all, or of those that the batch used."""
    start = _clear_rows(gradient.ids, first, rows) if only_used else clear(rows)
    return [start, _add_to_rows(gradient.ids, gradient.dy, first, rows)]


def shares_of(dtable: Matrix) -> list[slice]:
    """The rows of each task."""
    height = max(ceil_div(_VALUES_IN_TASK, dtable.shape[1]), ceil_div(len(dtable), _MOST_TASKS))
    return blocks(len(dtable), height)


def look_up(ops: Recorder, ids: Ints, table: Matrix, y: Floats, real_steps: Floats | None) -> None:
    """`real_steps` gets 0 where the id is 0, and 1 elsewhere."""
    real = buffer(len(ids), 0) if real_steps is None else real_steps
    ops.for_each_block(lambda b: [_look_up(ids[b.samples], table, by_pixel(y[b.samples]), real[b.samples])])


def grad_table(ops: Recorder, ids: Ints, dy: Floats, dtable: Matrix) -> None:
    gradient = TableGradient(ids.ravel(), by_pixel(dy), dtable)
    tasks = [gradient_of_rows(gradient, rows.start, dtable[rows]) for rows in shares_of(dtable)]
    if len(dtable) > ids.size:  # most rows may be zeros, so the update can do without writing them out
        ops.defer_table(gradient, tasks)
    else:
        ops.defer(tasks)
