"""The passes of a recurrent layer. One task takes a group of samples through all the time steps of one direction.

So the weights stay in that core's cache, and no step waits at a barrier. The products that need no earlier step are
made for a run of steps at a time. The weights' gradient has one partial result for each group, which shapes alone fix.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlet.kernels import numerics
from timlet.kernels.matmul.product import TASK_WORK, Product, transposing
from timlet.kernels.matmul.tile import ACCUMULATE, OVERWRITE
from timlet.kernels.operands import GRU_RESET_AFTER, GRU_RESET_BEFORE, Recurrence, RecurrentWeights
from timlet.kernels.passes import elementwise, time_steps
from timlet.kernels.passes.sums import sum_rows
from timlet.kernels.runtime.buffers import blocks, buffer, by_pixel, ceil_div, cut, offsets, uncrowded
from timlet.kernels.runtime.language import Call, Floats, Ints, Matrix
from timlet.kernels.runtime.program import Stage
from timlet.kernels.runtime.vectors import clear, copy_columns
from timlet.kernels.schedule.recorder import Recorder
from timlet.support.threads import thread_count

_NOTHING = buffer(0)
_VALUES_IN_TASK = 16384
_LEAST_SAMPLES_IN_GROUP = 2  # of those that are made only to keep threads busy
_LEAST_ROWS_PACKED = 16  # fewer steps of all samples together don't repay a copy of the weights


class _Layout:
    """How one layer's work is cut, and where its arrays have each step of each sample."""

    def __init__(self, r: Recurrence, x: Floats, threads: int = 1) -> None:
        """A pass that sums nothing over its groups may have one for each of so many `threads`."""
        self.samples, self.length, self.channels = x.shape
        self.directions, self.units, self.width = r.weights.recurrent.shape
        self.cell = r.cell
        self.settings = self.cell, r.is_relu, r.holds, self.length, self.directions * self.units
        self.is_small = self.samples * self.length * self.width * (self.units + self.channels) < TASK_WORK
        for_threads = 1 if self.is_small else min(threads // self.directions, self.samples // _LEAST_SAMPLES_IN_GROUP)
        self.groups = _in_whole_tiles(self.samples, max(self._group_count(), for_threads))
        self.group_size = self.groups[0].stop
        self.run_length = min(self.length, ceil_div(numerics.RECURRENT_ROWS_IN_RUN, self.group_size))
        self.onward = [-1 if r.reverse else 1, -1][: self.directions]

    def _group_count(self) -> int:
        """A power of two, which shares out evenly. Weights that outgrow the cache need more samples for each fetch."""
        is_cached = self.units * self.width <= numerics.RECURRENT_WEIGHTS_IN_CACHE
        most = numerics.RECURRENT_SAMPLES_IN_GROUP * (1 if is_cached else 4)
        count = 1 << (ceil_div(self.samples, most) - 1).bit_length()
        return 1 if self.is_small else min(max(count, 2 // self.directions), numerics.MAX_MICRO_BATCHES, self.samples)

    def runs(self, onward: int) -> list[Ints]:
        steps = np.arange(self.length, dtype=np.int32)[::onward].copy()
        return [steps[run] for run in blocks(self.length, self.run_length)]

    def x_rows(self, steps: Ints, samples: int) -> Ints:
        return np.add.outer(steps * self.channels, offsets((samples, self.length * self.channels))).ravel()

    def part(self, batch: NDArray[Any] | None, group: slice, direction: int = 0) -> Floats:
        """An array by sample and step, from a group's first value for a direction on."""
        if batch is None:
            return _NOTHING
        return batch[group].ravel()[direction * batch[0, 0].size // self.directions :]

    def kept(self, r: Recurrence, group: slice, direction: int) -> tuple[Floats, Floats, Floats, Floats]:
        """A group's part of the mask, and of what the forward pass keeps."""
        gates, memory, state = (self.part(batch, group, direction) for batch in (r.gates, r.memory, r.state))
        return self.part(r.real_steps, group), gates, memory, state

    def joined(self, tasks: Stage) -> Stage:
        """Small work stays with one thread."""
        return [[call for task in tasks for call in task]] if self.is_small else tasks


def _in_whole_tiles(samples: int, count: int) -> list[slice]:
    """That many groups. Large ones are of a multiple of four samples, which fills the product's tiles."""
    unit = 4 if samples >= 12 * count else 1
    return [slice(unit * g.start, min(unit * g.stop, samples)) for g in cut(ceil_div(samples, unit), count)]


def _packed(ops: Recorder, layout: _Layout, weights: Floats) -> list[Matrix]:
    """Each direction's weights, in rows that start on cache lines and spread over the cache's sets."""
    depth, width = weights.shape[1:]
    if layout.samples * layout.length < _LEAST_ROWS_PACKED:
        return list(weights)
    packed = buffer(len(weights), depth, uncrowded(width))
    source, target = by_pixel(weights), by_pixel(packed)
    copies = [
        copy_columns(source[rows], width, target[rows], target.shape[1], rows.stop - rows.start, width)
        for rows in blocks(len(source), ceil_div(8 * _VALUES_IN_TASK, width))
    ]
    ops.prepare(layout.joined([[copy] for copy in copies]))
    return list(packed)


def _transposed(ops: Recorder, layout: _Layout, weights: Floats) -> list[Matrix]:
    targets = list(buffer(len(weights), weights.shape[2], uncrowded(weights.shape[1])))
    ops.prepare(layout.joined([task for pair in zip(weights, targets, strict=True) for task in transposing(*pair)]))
    return targets


def _rows_of(matrix: Matrix) -> Ints:
    return offsets((len(matrix), matrix.shape[1]))


def forward(ops: Recorder, r: Recurrence, x: Floats, y: Floats, carried: Floats | None = None) -> None:
    """`y` has every step, or only the last. `carried` is the state and the memory, to start from and to leave."""
    layout, w = _Layout(r, x, thread_count()), r.weights
    units, width, size = layout.units, layout.width, layout.group_size
    input_weights, weights = _packed(ops, layout, w.input), _packed(ops, layout, w.recurrent)
    input_rows, weight_rows = _rows_of(input_weights[0]), _rows_of(weights[0])
    bias = buffer(layout.directions, width) if w.bias is None else w.bias
    recurrent_bias = buffer(layout.directions, width)
    if w.candidate_bias is not None:
        target = recurrent_bias.ravel()[2 * units :]
        ops.prepare([[copy_columns(w.candidate_bias, units, target, width, layout.directions, units)]])
    sums, recurrent, spare = (ops.transient(steps * size, uncrowded(width)) for steps in (layout.run_length, 1, 1))
    states = ops.transient(2, size, uncrowded(units))
    (hidden, memory), pitch = states, states.shape[2]
    row_starts, hidden_rows = _rows_of(sums), _rows_of(hidden)
    channels, columns = offsets((layout.channels, 1)), offsets((units, 1))

    def task(group: slice, direction: int) -> Iterator[Call]:
        samples = group.stop - group.start
        factors = weights[direction], weight_rows, recurrent_bias[direction], columns
        scratch = hidden, memory, hidden_rows[:samples], recurrent, row_starts, spare
        kept = layout.kept(r, group, direction)
        batches = *kept, layout.part(y if y.ndim == 3 else None, group, direction)
        pairs = [] if carried is None else list(zip(carried[:, group], states, strict=True))
        yield clear(states)
        yield from (copy_columns(lasting, units, own, pitch, samples, units) for lasting, own in pairs)
        for steps in layout.runs(layout.onward[direction]):
            a = x[group], layout.x_rows(steps, samples), channels
            yield Product(*a, input_weights[direction], input_rows, sums, row_starts, bias[direction]).call()
            arguments = *layout.settings, steps, sums, *factors, *scratch, *batches
            yield time_steps.forward(*arguments)
        yield from (copy_columns(own, pitch, lasting, units, samples, units) for lasting, own in pairs)
        if y.ndim == 2:
            yield copy_columns(hidden, pitch, y[group].ravel()[direction * units :], y.shape[1], samples, units)

    tasks = [list(task(group, direction)) for direction in range(layout.directions) for group in layout.groups]
    ops.parallel_stage(layout.joined(tasks))


class _Piece(NamedTuple):
    """One product of a weights' gradient: these columns of `factors`, by the `dsums` from a column on."""

    factor_columns: Ints
    first_dsum: int
    targets: Ints  # where each row of the result starts in the partial gradient
    zeros: Floats  # as wide as the result


def _pieces_of(layout: _Layout, recalled_at: int) -> list[_Piece]:
    """A GRU's candidate needs products of its own: its recurrent weights have other factors, or another gradient."""
    channels, units, width = layout.channels, layout.units, layout.width
    rows = np.arange(channels + 1 + units, dtype=np.int32)
    input_rows, recurrent_rows = rows[: channels + 1], rows[channels + 1 :]  # the former with the bias
    candidate = 2 * units

    def for_candidate(factor_columns: Ints, first_dsum: int, target_rows: Ints) -> _Piece:
        return _Piece(factor_columns, first_dsum, target_rows * width + candidate, buffer(units))

    if layout.cell == GRU_RESET_BEFORE:
        own = [for_candidate(np.append(input_rows, recurrent_rows + units), candidate, rows)]
    elif layout.cell == GRU_RESET_AFTER:
        with_own_bias = np.append(np.int32(len(rows)), recurrent_rows)
        own = [for_candidate(input_rows, candidate, input_rows)]
        own.append(for_candidate(rows[channels:], recalled_at, with_own_bias))
    else:
        own = []
    return [_Piece(rows, 0, rows * width, buffer(candidate if own else width)), *own]


class _WeightGradients:
    """Each task's partial gradient, as one matrix.

    Its rows are those of the input weights, the bias, the recurrent weights and a GRU's candidate bias. They are
    products of `factors` and `dsums`, which have a row for each sample at each step of a run.
    """

    def __init__(self, ops: Recorder, layout: _Layout, dsums: Matrix, recalled_at: int, totals: RecurrentWeights):
        channels, units, width = layout.channels, layout.units, layout.width
        height = channels + 1 + units
        reset_state = units if layout.cell == GRU_RESET_BEFORE else 0
        self.factors = ops.transient(len(dsums), uncrowded(height + reset_state))
        self._partials = buffer(layout.directions, len(layout.groups), uncrowded((height + 1) * width))
        factor_rows, dsum_rows, partial = _rows_of(self.factors), _rows_of(dsums), self._partials[0, 0]
        self._products: list[Product] = []
        for columns, first, targets, zeros in _pieces_of(layout, recalled_at):
            operands = self.factors, columns, factor_rows, dsums.ravel()[first:], dsum_rows
            self._products.append(Product(*operands, partial, targets, zeros).packed(ops))
        for total, start in (
            (totals.input, 0),
            (totals.recurrent, (channels + 1) * width),
            (totals.bias, channels * width),
            (totals.candidate_bias, height * width + 2 * units),
        ):
            if total is not None:
                ops.defer(layout.joined(list(self._adding(start, total))))

    def _adding(self, start: int, total: Floats) -> Iterator[list[Call]]:
        for partials, flat in zip(self._partials, total.reshape(len(total), -1), strict=True):
            for block in blocks(len(flat), _VALUES_IN_TASK):
                source = partials.ravel()[start + block.start :]
                yield [sum_rows(source, len(partials), partials.shape[1], flat[block], False)]

    def add_run(self, direction: int, group: int, rows: int, is_first: bool) -> Iterator[Call]:
        partial, mode = self._partials[direction, group], OVERWRITE if is_first else ACCUMULATE
        for product in self._products:
            yield replace(product, a_columns=product.a_columns[:rows], c=partial, mode=mode).call()


def backward(
    ops: Recorder, r: Recurrence, x: Floats, dy: Floats, dx: Floats | None, dweights: RecurrentWeights | None
) -> None:
    layout = _Layout(r, x)
    units, width, size = layout.units, layout.width, layout.group_size
    all_columns = columns = offsets((width, 1))
    recalled_at, dsum_width = uncrowded(width), width
    if layout.cell == GRU_RESET_AFTER:  # the candidate's recurrent product has a gradient of its own
        columns, dsum_width = np.append(columns[: 2 * units], columns[:units] + recalled_at), recalled_at + units
    dsums = ops.transient(layout.run_length * size, uncrowded(dsum_width))
    states = ops.transient(2, size, uncrowded(units))
    dsum_rows, hidden_rows, zeros = _rows_of(dsums), _rows_of(states[0]), buffer(max(units, layout.channels))
    weights = _transposed(ops, layout, r.weights.recurrent)
    weight_rows = _rows_of(weights[0])
    gradients = _WeightGradients(ops, layout, dsums, recalled_at, dweights) if dweights else None
    factors = gradients.factors if gradients else buffer(0, 0)
    dxs = [] if dx is None else [dx, *(ops.temporary(buffer(*dx.shape)) for _ in layout.onward[1:])]
    input_weights = _transposed(ops, layout, r.weights.input) if dxs else []

    def task(number: int, group: slice, direction: int) -> Iterator[Call]:
        samples, onward = group.stop - group.start, layout.onward[direction]
        product = dsums, dsum_rows[:samples], columns, weights[direction], weight_rows, zeros
        kept = layout.kept(r, group, direction)
        batches = *kept, layout.part(dy if dy.ndim == 3 else None, group, direction)
        scratch = states[0], states[1], hidden_rows[:samples]
        operands = onward, units, *product, *scratch, *batches, by_pixel(x[group]), factors
        yield clear(states)
        if dy.ndim == 2:
            last = dy[group].ravel()[direction * units :]
            yield copy_columns(last, dy.shape[1], states[0], states.shape[2], samples, units)
        for run, steps in enumerate(layout.runs(-onward)):
            rows = len(steps) * samples
            arguments = *layout.settings, steps, *operands
            yield time_steps.backward(*arguments)
            if gradients:
                yield from gradients.add_run(direction, number, rows, run == 0)
            if dxs:
                b = input_weights[direction], _rows_of(input_weights[direction])
                c = dxs[direction][group], layout.x_rows(steps, samples)
                yield Product(dsums, dsum_rows[:rows], all_columns, *b, *c, zeros[: layout.channels]).call()

    directions = range(layout.directions)
    ops.parallel_stage(layout.joined([list(task(*group, d)) for d in directions for group in enumerate(layout.groups)]))
    if len(dxs) > 1:
        elementwise.add(ops, dxs, dxs[0])
