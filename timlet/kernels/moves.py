"""Passes that only move values: copy, gather and join."""

from math import prod

from timlet.kernels.recorder import Recorder
from timlet.kernels.runtime.language import Floats, Ints, inline, kernel
from timlet.kernels.runtime.target import LANES
from timlet.kernels.vectors import add, load, splat, store

_SHORTEST_VECTOR_RUN = 3  # a masked store costs about as much as that many plain ones


@inline
def fill_run(target: Floats, start: int, count: int, value: float) -> None:
    for i in range(0, count, LANES):
        store(target, start + i, splat(value), count - i)


@inline
def copy_run(source: Floats, source_start: int, target: Floats, target_start: int, count: int) -> None:
    for i in range(0, count, LANES):
        store(target, target_start + i, load(source, source_start + i), count - i)


@kernel
def clear(target: Floats) -> None:
    fill_run(target, 0, len(target), 0)


@kernel
def copy_values(source: Floats, target: Floats) -> None:
    copy_run(source, 0, target, 0, len(target))


@kernel
def copy_columns(source: Floats, source_stride: int, target: Floats, target_stride: int, rows: int, run: int) -> None:
    for row in range(rows):
        copy_run(source, row * source_stride, target, row * target_stride, run)


@kernel
def _gather(x: Floats, y: Floats, starts: Ints, run: int, samples: int) -> None:
    for sample in range(samples):
        source, target = x[sample * (len(x) // samples) :], y[sample * len(starts) * run :]
        for index, start in enumerate(starts):
            if run >= _SHORTEST_VECTOR_RUN:
                copy_run(source, start, target, index * run, run)
            else:
                for i in range(run):
                    target[index * run + i] = source[start + i]


@kernel
def _scatter_adding(dy: Floats, dx: Floats, starts: Ints, run: int, samples: int) -> None:
    for sample in range(samples):
        source, target = dy[sample * len(starts) * run :], dx[sample * (len(dx) // samples) :]
        for index, start in enumerate(starts):
            if run >= _SHORTEST_VECTOR_RUN:
                for i in range(0, run, LANES):
                    store(target, start + i, add(load(target, start + i), load(source, index * run + i)), run - i)
            else:
                for i in range(run):
                    target[start + i] += source[index * run + i]


def copy(ops: Recorder, x: Floats, y: Floats) -> None:
    ops.for_each_group(lambda g: [copy_values(x[g.samples], y[g.samples])])


def gather(ops: Recorder, x: Floats, y: Floats, starts: Ints) -> None:
    """Each sample of y is runs of equal length, which begin at `starts` in that sample of x."""
    run = y[0].size // starts.size
    ops.for_each_group(lambda g: [_gather(x[g.samples], y[g.samples], starts, run, g.size)])


def gather_backward(ops: Recorder, dy: Floats, dx: Floats, starts: Ints) -> None:
    run = dy[0].size // starts.size
    ops.for_each_group(
        lambda g: [clear(dx[g.samples]), _scatter_adding(dy[g.samples], dx[g.samples], starts, run, g.size)]
    )


def join(ops: Recorder, xs: list[Floats], y: Floats, axis: int) -> None:
    """y = concatenate(xs, axis). Axis 0 is the samples'."""
    _move_pieces(ops, xs, y, axis, joining=True)


def join_backward(ops: Recorder, dy: Floats, dxs: list[Floats], axis: int) -> None:
    _move_pieces(ops, dxs, dy, axis, joining=False)


def _move_pieces(ops: Recorder, pieces: list[Floats], whole: Floats, axis: int, joining: bool) -> None:
    rows, stride = prod(whole.shape[1:axis]), prod(whole.shape[axis:])

    def move(piece: Floats, start: int, run: int) -> None:
        def ends(samples: slice) -> tuple[Floats, int, Floats, int]:
            inside, apart = (whole[samples].ravel()[start:], stride), (piece[samples], run)
            return (*apart, *inside) if joining else (*inside, *apart)

        ops.for_each_group(lambda g: [copy_columns(*ends(g.samples), g.size * rows, run)])

    start = 0
    for piece in pieces:
        move(piece, start, prod(piece.shape[axis:]))
        start += prod(piece.shape[axis:])
