"""Features of a signal: its frames' power spectra, then mel bands, a logarithm and a cosine transform, as asked.

The steps pass arrays in lanes, as fourier.py describes them.
"""

import numpy as np

from timlet.kernels.operands import Filterbank
from timlet.kernels.passes import fourier
from timlet.kernels.passes.loading import below, sample_key
from timlet.kernels.runtime.buffers import ceil_div, offsets
from timlet.kernels.runtime.language import Call, Floats, Images, Ints, Matrix, Words, inline, kernel, single
from timlet.kernels.runtime.scalars import log, sqrt
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import clear, copy_values, fused, load, splat, store
from timlet.kernels.schedule.recorder import Block, Recorder
from timlet.support.randomness import Draws


@kernel
def _mix(x: Matrix, weights: Matrix, spans: Ints, y: Matrix) -> None:
    """Each row of y is a weighted sum of the rows of x that are in its span, as one chain of FMAs."""
    for group in range(len(x)):
        source, target = x[group], y[group]
        for row in range(len(weights)):
            total, factors = splat(0), weights[row]
            for k in range(spans[2 * row], spans[2 * row + 1]):
                total = fused(splat(factors[np.uint32(k)]), load(source, k * LANES), total)
            store(target, row * LANES, total, LANES)


@kernel
def _add_mix_gradient(dy: Matrix, weights: Matrix, spans: Ints, dx: Matrix) -> None:
    for group in range(len(dy)):
        source, target = dy[group], dx[group]
        for row in range(len(weights)):
            gradient = load(source, row * LANES)
            for k in range(spans[2 * row], spans[2 * row + 1]):
                store(target, k * LANES, fused(splat(weights[row, k]), gradient, load(target, k * LANES)), LANES)


@kernel
def _compress(x: Floats, floor: float, y: Floats) -> None:
    """ln(x + floor), or with a floor of 0 the square root."""
    if floor:
        for i in range(len(x)):
            y[i] = log(x[i] + floor)
    else:
        for i in range(len(x)):
            y[i] = sqrt(x[i])


@kernel
def _compress_gradient(x: Floats, floor: float, dy: Floats, dx: Floats) -> None:
    for i in range(len(x)):
        divisor = x[i] + floor if floor else single(2) * sqrt(x[i])
        dx[i] = dy[i] / divisor if divisor else single(0)


@kernel
def _out_of_lanes(lanes: Matrix, starts: Ints, channels: int, y: Floats) -> None:
    for column in range(len(starts)):
        source, target = lanes[column // LANES][column % LANES :], y[starts[column] :]
        for row in range(lanes.shape[1] // LANES):
            target[np.uint32(row * channels)] = source[np.uint32(row * LANES)]


@kernel
def _into_lanes(y: Floats, starts: Ints, channels: int, lanes: Matrix) -> None:
    for column in range(len(starts)):
        source, target = y[starts[column] :], lanes[column // LANES][column % LANES :]
        for row in range(lanes.shape[1] // LANES):
            target[row * LANES] = source[row * channels]


class _Steps:
    """The calls of a filterbank's passes over one cache block of `x`, whose features have the shape of `y`."""

    def __init__(self, ops: Recorder, x: Floats, y: Images, bank: Filterbank) -> None:
        _, frames, values, channels = y.shape
        self._ops, self._bank, self._channels, self._columns = ops, bank, channels, frames * channels
        self._in_x = offsets((ops.block_size, x[0].size), (frames, bank.hop * channels), (channels, 1))
        self._in_y = offsets((ops.block_size, y[0].size), (frames, values * channels), (channels, 1))
        self._z = ops.transient(2 * len(bank.order), LANES)
        self._power = self._room(len(bank.cos))
        self._bands = self._room(len(bank.mel.weights)) if bank.mel else self._power
        self._levels = self._room(self._bands.shape[1] // LANES)
        self._features = self._room(values) if bank.dct else self._levels

    def _room(self, rows: int) -> Matrix:
        return self._ops.transient(ceil_div(len(self._in_x), LANES), rows * LANES)

    def _take_bands(self, x: Floats) -> list[Call]:
        bank, groups = self._bank, self._groups(x)
        calls = [fourier.take_power(*self._framing(x), self._power[groups])]
        return calls + ([_mix(self._power[groups], *bank.mel, self._bands[groups])] if bank.mel else [])

    def _framing(self, x: Floats) -> tuple[Floats, Ints, int, Floats, Ints, Floats, Floats, Floats]:
        bank, starts = self._bank, self._in_x[: len(x) * self._columns]
        return x, starts, self._channels, bank.window, bank.order, bank.cos, bank.sin, self._z

    def _groups(self, x: Floats) -> slice:
        return slice(ceil_div(len(x) * self._columns, LANES))

    def forward(self, x: Floats, y: Images) -> list[Call]:
        bank, groups = self._bank, self._groups(x)
        levels, features = self._levels[groups], self._features[groups]
        calls = [*self._take_bands(x), _compress(self._bands[groups], bank.floor, levels)]
        if bank.dct:
            calls.append(_mix(levels, *bank.dct, features))
        return [*calls, _out_of_lanes(features, self._in_y[: len(x) * self._columns], self._channels, y)]

    def backward(self, x: Floats, dy: Images, dz: Floats, dx: Floats) -> list[Call]:
        """Each step's gradient takes the place of its values."""
        bank, groups = self._bank, self._groups(x)
        power, bands, levels, features = (a[groups] for a in (self._power, self._bands, self._levels, self._features))
        calls = [*self._take_bands(x), clear(features)]
        calls.append(_into_lanes(dy, self._in_y[: len(x) * self._columns], self._channels, features))
        if bank.dct:
            calls += clear(levels), _add_mix_gradient(features, *bank.dct, levels)
        calls.append(_compress_gradient(bands, bank.floor, levels, bands))
        if bank.mel:
            calls += clear(power), _add_mix_gradient(bands, *bank.mel, power)
        return [*calls, clear(dx), fourier.add_power_gradient(*self._framing(x), dz, power, dx)]


def forward(ops: Recorder, x: Floats, y: Images, bank: Filterbank) -> None:
    steps = _Steps(ops, x, y, bank)
    ops.for_each_block(lambda b: steps.forward(x[b.samples], y[b.samples]))


def backward(ops: Recorder, x: Floats, dy: Images, dx: Floats, bank: Filterbank) -> None:
    steps, dz = _Steps(ops, x, dy, bank), ops.transient(4 * len(bank.order), LANES)
    ops.for_each_block(lambda b: steps.backward(x[b.samples], dy[b.samples], dz, dx[b.samples]))


@inline
def _stripe(key: np.uint64, which: int, widest: int, extent: int) -> tuple[np.int64, np.int64]:
    """Where a stripe of a random width starts and ends."""
    width = below(key, 2 * which, widest + 1)
    start = below(key, 2 * which + 1, extent - width + 1)
    return np.int64(start), np.int64(start + width)


@kernel
def _clear_stripes(y: Images, key: int, clock: Words, first: int, time: int, frequency: int, count: int) -> None:
    samples, frames, bins, channels = y.shape
    for sample in range(samples):
        own = sample_key(key, clock, first + sample)
        for stripe in range(count):
            start, end = _stripe(own, 2 * stripe, time, frames)
            low, high = _stripe(own, 2 * stripe + 1, frequency, bins)
            for frame in range(frames):
                for k in range(bins) if start <= frame < end else range(low, high):
                    for channel in range(channels):
                        y[sample, frame, k, channel] = 0


def mask_stripes(ops: Recorder, x: Images, y: Images, time: int, frequency: int, count: int, draws: Draws) -> None:
    """Zero `count` runs of frames and as many of bins. The same step and sample give the same mask."""

    def calls(b: Block) -> list[Call]:
        when = draws.key, draws.clock, b.samples.start
        return [copy_values(x[b.samples], y[b.samples]), _clear_stripes(y[b.samples], *when, time, frequency, count)]

    ops.for_each_block(calls)
