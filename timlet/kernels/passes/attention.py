"""Scaled dot-product attention and its gradient, as products around a softmax, and the learned position embedding.

`projections` is (samples, steps, 3, heads, size), and has each step's query, key and value. `weights` is (samples,
heads, queries, keys), and `context` (samples, steps, heads, size).

A sample is worked through in pieces: some heads and a band of queries, whose scores stay in the cache. Each sum is one
chain in the order of the steps, so the size of a piece changes no bit.
"""

from collections.abc import Callable, Iterable, Iterator
from math import inf, sqrt
from typing import NamedTuple

from timlet.kernels.matmul.product import Product, transpose
from timlet.kernels.matmul.tile import CONTINUE, OVERWRITE
from timlet.kernels.passes.elementwise import add_values
from timlet.kernels.passes.sums import PartialSums, sum_rows
from timlet.kernels.runtime.buffers import blocks, buffer, ceil_div, offsets, uncrowded
from timlet.kernels.runtime.language import Call, Floats, Ints, Matrix, kernel, single
from timlet.kernels.runtime.scalars import exp
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import (
    clear,
    copy_columns,
    dot,
    equal,
    fill_slice,
    largest_of,
    load,
    multiply,
    splat,
    store,
    subtract,
    sum_of,
    where,
)
from timlet.kernels.schedule.recorder import Recorder

_QUERY, _KEY, _VALUE = range(3)
_LOWEST = single(-3e38)
_SCORES_IN_PIECE = 1 << 14
_QUERIES_IN_BAND = 48  # at least. A causal band skips the keys after its last query, so it is no taller than that


@kernel
def _exponentiate(scores: Floats, scale: float, seen: Ints, real: Floats) -> None:
    """Each row's e^(scale * (score - the largest)), over its first `seen` keys. It is 0 where a key is not `real`."""
    width = len(scores) // len(seen)
    for index in range(len(seen)):
        row = scores[index * width :]
        for i in range(0, len(real), LANES):
            store(row, i, where(equal(load(real, i), splat(0)), splat(-inf), load(row, i)), LANES)
        top = splat(max(largest_of(row, seen[index]), _LOWEST))
        for i in range(0, width, LANES):
            store(row, i, multiply(subtract(load(row, i), top), splat(scale)), LANES)
    for i in range(len(scores)):
        scores[i] = exp(scores[i])


@kernel
def _share_out(scores: Matrix, seen: Ints, weights: Floats, rows: Ints, steps: int) -> None:
    """Divide each row by its sum. Keys that it doesn't see get 0, and so do all where none is real."""
    for index in range(len(scores)):
        row, count, start = scores[index], seen[index], rows[index]
        total = sum_of(row, count)
        share = splat(single(1) / total if total else total)
        for i in range(0, count, LANES):
            store(weights, start + i, multiply(load(row, i), share), count - i)
        fill_slice(weights, start + count, steps - count, 0)


@kernel
def _softmax_gradient(scores: Matrix, scale: float, keys: int, weights: Floats, rows: Ints) -> None:
    """Turn the gradient of the weights into that of the scores, in place."""
    for index in range(len(scores)):
        row, shares = scores[index], weights[rows[index] :]
        mean = splat(dot(shares, row, keys))
        for i in range(0, keys, LANES):
            store(row, i, multiply(multiply(subtract(load(row, i), mean), load(shares, i)), splat(scale)), LANES)


class _Operand(NamedTuple):
    """One matrix for each head: value [head, m, n] is values[head * step + rows[m] + columns[n]]."""

    values: Floats
    rows: Ints
    columns: Ints
    step: int

    @property
    def transposed(self) -> "_Operand":
        return _Operand(self.values, self.columns, self.rows, self.step)


class _Piece:
    """Some heads and a band of queries, with the keys that those can see. It gives the operands in any sample."""

    def __init__(self, projections: Floats, heads: slice, queries: slice, causal: bool) -> None:
        _, self.steps, _, all_heads, self._size = projections.shape
        self._first, self._heads, self._inner = heads.start, heads.stop - heads.start, all_heads * self._size
        self.band, self.keys = queries.stop - queries.start, queries.stop if causal else self.steps
        self.seen = offsets((self._heads, 0), (self.band, causal)) + (queries.start + 1 if causal else self.steps)
        self.width = 16 * ceil_div(self.keys, 16)
        self._queries, self._zeros = queries, buffer(max(self.keys, self._size))
        self._counting, self._features = offsets((self.keys, 1)), offsets((self._size, 1))
        self._projected, self._mixed = (offsets((self.steps, n * self._inner)) for n in (3, 1))
        self._turned, self._scored = offsets((self._size, uncrowded(self.steps))), offsets((self.band, self.width))
        start = (self._first * self.steps + queries.start) * self.steps
        self.weight_rows = offsets((self._heads, self.steps**2), (self.band, self.steps)) + start

    def projected(self, sample: Floats, kind: int) -> _Operand:
        rows = self._projected[self._queries if kind == _QUERY else slice(self.keys)]
        values = sample.ravel()[kind * self._inner + self._first * self._size :]
        return _Operand(values, rows, self._features, self._size)

    def context(self, sample: Floats) -> _Operand:
        values = sample.ravel()[self._first * self._size :]
        return _Operand(values, self._mixed[self._queries], self._features, self._size)

    def turned(self, room: Matrix) -> _Operand:
        """The transposed keys or values."""
        return _Operand(room[self._first * self._size :], self._turned, self._counting, self._size * room.shape[1])

    def weights(self, sample: Floats) -> _Operand:
        return _Operand(sample, self.weight_rows[: self.band], self._counting, self.steps**2)

    def scores(self, room: Floats) -> _Operand:
        values = room[: self._heads * self.band * self.width].reshape(-1, self.width)
        return _Operand(values, self._scored, self._counting, self.band * self.width)

    def product(self, a: _Operand, b: _Operand, c: _Operand, mode: int = OVERWRITE) -> Call:
        """c = a @ b for each head. The columns of b and c are neighbours."""
        operands = a.values, a.rows, a.columns, b.values, b.rows, c.values, c.rows, self._zeros[: len(c.columns)]
        return Product(*operands, mode, repeats=self._heads, steps=(a.step, b.step, c.step)).call()


class _Attention:
    """The pieces of a sample, and a thread's room for working on them."""

    def __init__(self, ops: Recorder, projections: Floats, causal: bool) -> None:
        _, steps, _, heads, size = projections.shape
        tallest = _QUERIES_IN_BAND if causal else max(_QUERIES_IN_BAND, _SCORES_IN_PIECE // steps)
        self.bands = blocks(steps, tallest)
        scores_in_band = self.bands[0].stop * 16 * ceil_div(steps, 16)
        groups = blocks(heads, max(1, _SCORES_IN_PIECE // scores_in_band))
        self.pieces = [_Piece(projections, group, band, causal) for group in groups for band in self.bands]
        self.scale = 1 / sqrt(size)
        self.scores = ops.transient(groups[0].stop * scores_in_band)
        self.turned = ops.transient(heads * size, uncrowded(steps))
        self._gathered = ops.transient(steps, heads * size)

    def turn(self, sample: Floats, kind: int) -> Iterator[Call]:
        """Put a sample's keys or values into `turned`, with the steps along each row."""
        steps, inner = self._gathered.shape
        yield copy_columns(sample.ravel()[kind * inner :], 3 * inner, self._gathered, inner, steps, inner)
        yield transpose(self._gathered, self.turned)


def forward(
    ops: Recorder, projections: Floats, weights: Floats, context: Floats, causal: bool, real: Floats | None
) -> None:
    """weights = softmax(query . key / sqrt(size)) over the keys, and context = weights @ values.

    `real` is (samples, steps), and is 0 at the steps that are padding.
    """
    a = _Attention(ops, projections, causal)

    def calls(projections: Floats, weights: Floats, context: Floats, real: Floats) -> Iterator[Call]:
        yield from a.turn(projections, _KEY)
        for p in a.pieces:
            scores = p.scores(a.scores)
            yield p.product(p.projected(projections, _QUERY), p.turned(a.turned), scores)
            yield _exponentiate(scores.values, a.scale, p.seen, real[: p.keys])
            yield _share_out(scores.values, p.seen, weights, p.weight_rows, p.steps)
            yield p.product(p.weights(weights), p.projected(projections, _VALUE), p.context(context))

    _for_each_sample(ops, calls, projections, weights, context, buffer(len(weights), 0) if real is None else real)


def backward(
    ops: Recorder, projections: Floats, weights: Floats, dcontext: Floats, dprojections: Floats, causal: bool
) -> None:
    a = _Attention(ops, projections, causal)
    mode = OVERWRITE if len(a.bands) == 1 else CONTINUE  # of the keys' and values' gradients, which sum over queries

    def calls(projections: Floats, weights: Floats, dcontext: Floats, dprojections: Floats) -> Iterator[Call]:
        if mode == CONTINUE:
            yield clear(dprojections)
        yield from a.turn(projections, _VALUE)
        for p in a.pieces:
            dscores, dmixed = p.scores(a.scores), p.context(dcontext)
            dqueries, dkeys, dvalues = (p.projected(dprojections, kind) for kind in (_QUERY, _KEY, _VALUE))
            yield p.product(p.weights(weights).transposed, dmixed, dvalues, mode)
            yield p.product(dmixed, p.turned(a.turned), dscores)
            yield _softmax_gradient(dscores.values, a.scale, p.keys, weights, p.weight_rows)
            yield p.product(dscores, p.projected(projections, _KEY), dqueries)
            yield p.product(dscores.transposed, p.projected(projections, _QUERY), dkeys, mode)

    _for_each_sample(ops, calls, projections, weights, dcontext, dprojections)


def _for_each_sample(ops: Recorder, calls: Callable[..., Iterable[Call]], *batches: Floats) -> None:
    ops.for_each_block(
        lambda b: [
            call for sample in zip(*(batch[b.samples] for batch in batches), strict=True) for call in calls(*sample)
        ]
    )


def add_positions(ops: Recorder, x: Floats, positions: Floats, y: Floats) -> None:
    _for_each_sample(ops, lambda x, y: [add_values(x, positions, y, 0)], x, y)


def grad_positions(ops: Recorder, dy: Floats, dpositions: Floats) -> None:
    sums = PartialSums(ops, dpositions)
    ops.for_each_block(lambda b: [sum_rows(dy[b.samples], b.size, dpositions.size, sums.of(b), not b.is_first)])
