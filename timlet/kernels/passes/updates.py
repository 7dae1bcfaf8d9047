"""Apply an optimizer to the flat parameter array. Nothing changes unless the whole step was finite.

A large gradient would go out to memory and come back twice, to be checked and to be applied. A *fused update* makes it
a few rows at a time, in the cache, just before the optimizer takes them. Its two factors are checked in its place.
So it is with an embedding's gradient, of which plain SGD visits only the rows that the batch used.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from timlet.kernels import numerics
from timlet.kernels.matmul.panels import FewRowsAtATime
from timlet.kernels.matmul.product import Product, row_blocks
from timlet.kernels.operands import COST, TOTALS
from timlet.kernels.passes import embedding
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div
from timlet.kernels.runtime.language import Call, Doubles, Floats, Ints, Matrix, inline, kernel, power, single
from timlet.kernels.runtime.program import Task
from timlet.kernels.runtime.scalars import fma, sqrt
from timlet.kernels.runtime.vectors import dot
from timlet.kernels.schedule.recorder import Recorder, TableGradient

_VALUES_IN_CHECK = 16384
_VALUES_IN_TABLE_BLOCK = 32768  # at least. Each block of rows goes through all the ids
_FUSED_ROWS = 48  # at a time, so that the product's other factor is fetched seldom
_FEW_TERMS = 8  # so short a sum has little to fetch, and is faster in blocks that fit L1
_LARGEST_GRADIENT = 2.0**63  # the square of a larger one overflows in Adam
_LARGEST_CHANGE = 2.0**100  # with room for momentum, so that no parameter overflows

# Positions in the `control` array that the trainer shares with the update.
# The update counts the step itself, so that no interrupt can fall between the two.
STEP, LEARNING_RATE, APPLIED, CLIPPED_BY = range(CONTROLS := 4)

_Apply: TypeAlias = Callable[[slice, Floats], list[Call]]  # updates a slice of the parameters, given its gradients


@dataclass(frozen=True, slots=True)
class GroupSpan:
    """A slice of the parameters with its own rate and decay. Its `control` gets a copy of the step's, at that rate."""

    span: slice
    rate_factor: float
    decay: float
    control: Doubles


@dataclass(frozen=True, slots=True)
class Update:
    """What every optimizer works on. Only the `trained` slices of parameters and `moving` ones of statistics change.

    `limits` gives slices of the parameters that are then clipped to [-limit, limit]. In a fused update, `gradients`
    is left incomplete, and a step with huge but harmless factors is refused too: try that again without.
    """

    parameters: Floats
    gradients: Floats
    statistics: Floats
    next_statistics: Floats
    totals: Doubles
    control: Doubles
    trained: Sequence[slice]
    moving: Sequence[slice]
    limits: Sequence[tuple[slice, float]]
    clip_norm: float | None
    may_fuse: bool
    groups: Sequence[GroupSpan] = ()  # none, or else they cover all the parameters


@kernel
def _find_faults(values: Floats, terms: int, control: Doubles, faults: Ints) -> None:
    """Flag values that are too large: gradients, or else factors of gradients that are each a sum of `terms`."""
    limit, found = single(min(_LARGEST_GRADIENT, _LARGEST_CHANGE / control[LEARNING_RATE])), False
    if terms:
        limit = sqrt(limit / single(4 * terms))  # with room for the sum's rounding
    for i in range(len(values)):
        found |= not abs(values[i]) < limit
    faults[0] = found


@kernel
def _sum_squares(gradients: Floats, squares: Floats) -> None:
    squares[0] = dot(gradients, gradients, len(gradients))


@kernel
def _decide(
    faults: Ints, squares: Floats, clip_norm: float, totals: Doubles, next_statistics: Floats, control: Doubles
) -> None:
    """Whether the step counts, and by what its gradient is scaled down."""
    square = 0.0
    for value in squares:
        square += value
    sound = math.isfinite(single(square))
    for cost in totals[COST::TOTALS]:  # of each head
        sound &= math.isfinite(cost)
    for fault in faults:
        sound &= not fault
    for value in next_statistics:
        sound &= math.isfinite(value)
    control[APPLIED], control[CLIPPED_BY] = sound, min(1.0, clip_norm / (sqrt(single(square)) + 1e-6))
    control[STEP] += sound


@kernel
def _copy_control(control: Doubles, rate_factor: Doubles, own: Doubles) -> None:
    for i in range(CONTROLS):
        own[i] = control[i]
    own[LEARNING_RATE] *= rate_factor[0]


@kernel
def _take_statistics(statistics: Floats, next_statistics: Floats, control: Doubles) -> None:
    if control[APPLIED]:
        for i in range(len(statistics)):
            statistics[i] = next_statistics[i]


@kernel
def _limit(parameters: Floats, limit: float, control: Doubles) -> None:
    if control[APPLIED]:
        for i in range(len(parameters)):
            parameters[i] = -limit if parameters[i] < -limit else limit if parameters[i] > limit else parameters[i]


def record_update(ops: Recorder, u: Update, decay: float, optimizer: Callable[..., Call], *settings: Any) -> None:
    """Record the check of a step and its update. Float32 arrays in `settings` are moments, sliced for each task."""

    def apply(piece: slice, gradients: Floats) -> list[Call]:
        calls = []
        for group in u.groups or [GroupSpan(piece, 1.0, decay, u.control)]:
            start, stop = max(group.span.start, piece.start), min(group.span.stop, piece.stop)
            if start < stop:
                own = [s[start:stop] if getattr(s, "dtype", None) == np.float32 else s for s in settings]
                theirs = gradients[start - piece.start : stop - piece.start]
                calls.append(optimizer(u.parameters[start:stop], theirs, group.control, group.decay, *own))
        limited = [(slice(max(span.start, piece.start), min(span.stop, piece.stop)), limit) for span, limit in u.limits]
        limits = [_limit(u.parameters[span], limit, u.control) for span, limit in limited if span.start < span.stop]
        return calls + limits

    products, tables = (ops.withdraw_products(), ops.withdraw_tables()) if u.may_fuse and not u.clip_norm else ([], [])
    fused = [_FusedProduct(ops, *labelled) for labelled in products]
    ops.settle()
    spans = [_slice_of(product.c, u.gradients) for product, _ in products]
    table_spans = [_slice_of(table.dtable, u.gradients) for table in tables]
    pieces = _pieces(u, _without(u.trained, spans + table_spans))
    factors = [(factor, len(product.a_columns)) for product, _ in products for factor in (product.a, product.b)]
    _record_check(ops, u, pieces, factors + [(table.dy, len(table.ids)) for table in tables])

    tasks = {piece.start: apply(piece, u.gradients[piece]) for piece in pieces}
    for each, span in zip(fused, spans, strict=True):
        tasks |= each.tasks(span, apply)
    for table, span in zip(tables, table_spans, strict=True):
        group = next((g for g in u.groups if span.start in range(g.span.start, g.span.stop)), None)
        group = group or GroupSpan(span, 1.0, decay, u.control)
        if optimizer is _sgd and not group.decay:
            tasks |= _sparse_tasks(table, u.parameters, span, group.control)
        else:
            tasks |= _table_tasks(ops, table, span, apply)
    ops.parallel_stage([tasks[start] for start in sorted(tasks)])


def record_check(ops: Recorder, u: Update) -> None:
    """Record the check of a step alone, for an update that is made in Python."""
    ops.settle()
    _record_check(ops, u, _pieces(u, u.trained), [])


def _pieces(u: Update, spans: Sequence[slice]) -> list[slice]:
    size = max(numerics.UPDATE_VALUES_IN_TASK, ceil_div(len(u.parameters), numerics.UPDATE_MOST_TASKS * 16) * 16)
    return [_within(span, block) for span in spans for block in blocks(span.stop - span.start, size)]


def _record_check(ops: Recorder, u: Update, pieces: Sequence[slice], factors: Sequence[tuple[Floats, int]]) -> None:
    """`factors` stand in for gradients that are not written out. Each comes with the number of terms in their sums."""
    checked = [(u.gradients[piece], 0) for piece in pieces]
    for factor, terms in factors:
        checked += [(factor.ravel()[block], terms) for block in blocks(factor.size, _VALUES_IN_CHECK)]
    faults, squares = buffer(len(checked), dtype=np.int32), buffer(len(checked))

    def check(index: int, values: Floats, terms: int) -> list[Call]:
        norm = [_sum_squares(values, squares[index:])] if u.clip_norm else []
        return [_find_faults(values, terms, u.control, faults[index:]), *norm]

    ops.parallel_stage([check(index, *what) for index, what in enumerate(checked)])
    decide = _decide(faults, squares, u.clip_norm or math.inf, u.totals, u.next_statistics, u.control)
    controls = [_copy_control(u.control, np.array([group.rate_factor]), group.control) for group in u.groups]
    statistics = [_take_statistics(u.statistics[r], u.next_statistics[r], u.control) for r in u.moving]
    ops.parallel_stage([[decide, *controls, *statistics]])


class _FusedProduct:
    """A product that the update makes a few rows at a time. Its time counts for its layer, under `label`."""

    def __init__(self, ops: Recorder, product: Product, label: tuple[str, str]) -> None:
        self._ops, self._product, self._label = ops, product, label
        self._height = _FUSED_ROWS if len(product.a_columns) > _FEW_TERMS else _FUSED_ROWS // 4
        self._rows = FewRowsAtATime(ops, product, self._height)
        ops.defer([ops.timed_as(label, task) for task in self._rows.packing])

    def tasks(self, span: slice, apply: _Apply) -> dict[int, Task]:
        """By their start in the flat array, in which the gradient's place is `span`."""
        width = self._product.bias.size
        room = self._ops.transient(self._height * width)

        def calls(rows: slice) -> Iterator[Call]:
            for block in blocks(rows.stop - rows.start, self._height):
                few = _within(rows, block)
                yield from self._ops.timed_as(self._label, list(self._rows.calls(few, room)))
                yield from apply(_within(span, slice(few.start * width, few.stop * width)), room)

        return {span.start + rows.start * width: list(calls(rows)) for rows in row_blocks(self._product, width)}


def _table_tasks(ops: Recorder, table: TableGradient, span: slice, apply: _Apply) -> dict[int, Task]:
    """The fused update of an embedding, for an optimizer that moves every row."""
    size = table.dtable.shape[1]
    room = ops.transient(ceil_div(max(_VALUES_IN_TABLE_BLOCK, 4 * len(table.ids)), size), size)

    def calls(rows: slice) -> Iterator[Call]:
        for block in blocks(rows.stop - rows.start, len(room)):
            few = _within(rows, block)
            yield from embedding.gradient_of_rows(table, few.start, room[: few.stop - few.start])
            yield from apply(_within(span, slice(few.start * size, few.stop * size)), room.ravel())

    return {span.start + rows.start * size: list(calls(rows)) for rows in embedding.shares_of(table.dtable)}


def _sparse_tasks(table: TableGradient, parameters: Floats, span: slice, control: Doubles) -> dict[int, Task]:
    """The same for plain SGD, under which a row with no gradient stays as it is."""
    weights, tasks = parameters[span].reshape(table.dtable.shape), {}
    for rows in embedding.shares_of(table.dtable):
        summing = embedding.gradient_of_rows(table, rows.start, table.dtable[rows], only_used=True)
        update = _sgd_of_rows(table.ids, rows.start, weights[rows], table.dtable[rows], control)
        tasks[span.start + rows.start * table.dtable[0].size] = [*summing, update]
    return tasks


def _slice_of(view: Floats, flat: Floats) -> slice:
    start = (view.ctypes.data - flat.ctypes.data) // flat.itemsize
    return slice(start, start + view.size)


def _within(span: slice, block: slice) -> slice:
    return slice(span.start + block.start, span.start + block.stop)


def _without(spans: Sequence[slice], holes: Sequence[slice]) -> list[slice]:
    """The slices with the holes cut out. Each hole lies within one slice."""
    starts = sorted([span.start for span in spans] + [hole.stop for hole in holes])
    stops = sorted([span.stop for span in spans] + [hole.start for hole in holes])
    return [slice(start, stop) for start, stop in zip(starts, stops, strict=True) if start < stop]


@inline
def _decayed_gradient(gradient: float, clipped_by: float, parameter: float, decay: float) -> float:
    """The gradient that the optimizer sees."""
    return fma(decay, parameter, gradient * clipped_by) if decay else gradient * clipped_by


@kernel
def _sgd(parameters: Floats, gradients: Floats, control: Doubles, decay: float) -> None:
    if control[APPLIED]:
        rate, clipped_by = single(control[LEARNING_RATE]), single(control[CLIPPED_BY])
        for i in range(len(parameters)):
            parameters[i] = fma(-rate, _decayed_gradient(gradients[i], clipped_by, parameters[i], decay), parameters[i])


@kernel
def _sgd_of_rows(ids: Ints, first: int, parameters: Matrix, gradients: Matrix, control: Doubles) -> None:
    """The arrays have a table's rows from `first` on. A gradient is cleared once used, since its id may come again."""
    if control[APPLIED]:
        rate = single(control[LEARNING_RATE])
        for row in ids:
            if first <= row < first + len(parameters):
                weights, gradient = parameters[row - first], gradients[row - first]
                for i in range(len(weights)):
                    weights[i], gradient[i] = fma(-rate, gradient[i], weights[i]), 0


@kernel
def _sgd_with_momentum(
    parameters: Floats,
    gradients: Floats,
    control: Doubles,
    decay: float,
    velocity: Floats,
    momentum: float,
    nesterov: bool,
) -> None:
    if control[APPLIED]:
        rate, clipped_by = single(control[LEARNING_RATE]), single(control[CLIPPED_BY])
        for i in range(len(parameters)):
            g = _decayed_gradient(gradients[i], clipped_by, parameters[i], decay)
            v = fma(momentum, velocity[i], g)
            velocity[i], parameters[i] = v, fma(-rate, fma(momentum, v, g) if nesterov else v, parameters[i])


@kernel
def _adam(
    parameters: Floats,
    gradients: Floats,
    control: Doubles,
    decay: float,
    first: Floats,
    second: Floats,
    betas: Doubles,
    epsilon: float,
    decoupled: bool,
) -> None:
    if control[APPLIED]:
        step, clipped_by = int(control[STEP]), single(control[CLIPPED_BY])
        rate = single(control[LEARNING_RATE] / (1 - power(betas[0], step)))
        unbias = single(1) / sqrt(single(1 - power(betas[1], step)))
        beta1, rest1, beta2, rest2 = single(betas[0]), single(1 - betas[0]), single(betas[1]), single(1 - betas[1])
        kept, coupled = (single(1 - control[LEARNING_RATE] * decay), single(0)) if decoupled else (single(1), decay)
        for i in range(len(parameters)):
            g = _decayed_gradient(gradients[i], clipped_by, parameters[i], coupled)
            m, v = fma(beta1, first[i], rest1 * g), fma(beta2, second[i], rest2 * g * g)
            first[i], second[i] = m, v
            parameters[i] = fma(-rate, m / fma(sqrt(v), unbias, epsilon), parameters[i] * kept)


@kernel
def _rmsprop(
    parameters: Floats,
    gradients: Floats,
    control: Doubles,
    decay: float,
    second: Floats,
    velocity: Floats,
    alpha: Doubles,
    epsilon: float,
    momentum: float,
) -> None:
    if control[APPLIED]:
        rate, clipped_by = single(control[LEARNING_RATE]), single(control[CLIPPED_BY])
        kept, rest = single(alpha[0]), single(1 - alpha[0])
        for i in range(len(parameters)):
            g = _decayed_gradient(gradients[i], clipped_by, parameters[i], decay)
            second[i] = v = fma(kept, second[i], rest * g * g)
            change = g / (sqrt(v) + epsilon)
            if momentum:
                velocity[i] = change = fma(momentum, velocity[i], change)
            parameters[i] = fma(-rate, change, parameters[i])


def sgd(ops: Recorder, u: Update, decay: float) -> None:
    record_update(ops, u, decay, _sgd)


def sgd_with_momentum(
    ops: Recorder, u: Update, decay: float, velocity: Floats, momentum: float, nesterov: bool
) -> None:
    record_update(ops, u, decay, _sgd_with_momentum, velocity, momentum, nesterov)


def adam(
    ops: Recorder,
    u: Update,
    decay: float,
    moments: tuple[Floats, Floats],
    betas: tuple[float, float],
    epsilon: float,
    decoupled: bool,
) -> None:
    exact = np.array(betas, np.float64)  # in float32, 1 - beta would lose half its digits
    record_update(ops, u, decay, _adam, *moments, exact, epsilon, decoupled)


def rmsprop(
    ops: Recorder,
    u: Update,
    decay: float,
    second: Floats,
    velocity: Floats | None,
    alpha: float,
    epsilon: float,
    momentum: float,
) -> None:
    moments = second, buffer(0) if velocity is None else velocity
    record_update(ops, u, decay, _rmsprop, *moments, np.array([alpha]), epsilon, momentum)
