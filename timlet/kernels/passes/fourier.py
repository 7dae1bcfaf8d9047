"""The power spectrum of a signal's frames, by a radix-2 fast Fourier transform (Cooley and Tukey, 1965).

Each lane of a vector holds another frame, so a frame's arithmetic is that of a plain scalar loop, which a device can
repeat bit for bit. docs/reference/features.md gives the order of the operations.

A *column* is one frame of one channel of one sample. An array *in lanes* has the shape (groups, rows * LANES), with
LANES columns in each group. A complex number takes two rows: its real part, and then its imaginary part.
"""

import numpy as np

from timlet.kernels.runtime.language import Floats, Ints, Matrix, Vector, inline, kernel, single
from timlet.kernels.runtime.target import LANES
from timlet.kernels.runtime.vectors import add, fill_slice, fused, load, multiply, splat, store, subtract


@inline
def _get(z: Floats, index: int) -> tuple[Vector, Vector]:
    return load(z, 2 * index * LANES), load(z, (2 * index + 1) * LANES)


@inline
def _put(z: Floats, index: int, real: Vector, imaginary: Vector) -> None:
    store(z, 2 * index * LANES, real, LANES)
    store(z, (2 * index + 1) * LANES, imaginary, LANES)


@inline
def _rotate(real: Vector, imaginary: Vector, cos: float, sin: float) -> tuple[Vector, Vector]:
    """Multiply by cos - i sin."""
    return (
        fused(splat(cos), real, multiply(splat(sin), imaginary)),
        fused(splat(cos), imaginary, multiply(splat(-sin), real)),
    )


@inline
def _transform(z: Floats, points: int, cos: Floats, sin: Floats) -> None:
    """In place, of complex values that are in bit-reversed order."""
    half = 1
    while half < points:
        stride = (len(cos) - 1) // half
        for j in range(half):
            c, s = cos[j * stride], sin[j * stride]
            for pair in range(points // (2 * half)):
                upper = pair * 2 * half + j
                ar, ai = _get(z, upper)
                br, bi = _get(z, upper + half)
                tr, ti = _rotate(br, bi, c, s)
                _put(z, upper, add(ar, tr), add(ai, ti))
                _put(z, upper + half, subtract(ar, tr), subtract(ai, ti))
        half *= 2


@inline
@inline
def _transform_frames(
    x: Floats, starts: Ints, channels: int, window: Floats, order: Ints, cos: Floats, sin: Floats, z: Floats
) -> None:
    """Neighbouring real values pair up as complex ones, which halves the transform. `_bin` parts them again."""
    fill_slice(z, 0, 2 * len(order) * LANES, 0)
    for lane in range(min(LANES, len(starts))):
        source, target = x[starts[lane] :], z[lane:]
        for pair in range(len(window) // 2):
            place, n = np.uint32(order[pair] * 2 * LANES), 2 * pair
            target[place] = source[np.uint32(n * channels)] * window[np.uint32(n)]
            target[place + np.uint32(LANES)] = source[np.uint32((n + 1) * channels)] * window[np.uint32(n + 1)]
        if len(window) % 2:
            target[order[len(window) // 2] * 2 * LANES] = source[(len(window) - 1) * channels] * window[-1]
    _transform(z, len(order), cos, sin)


@inline
def _bin(z: Floats, k: int, cos: Floats, sin: Floats) -> tuple[Vector, Vector]:
    """Bin k of the real frames' transform, from the transforms of their even and their odd values."""
    last, half = len(cos) - 2, splat(single(0.5))
    ar, ai = _get(z, k & last)
    br, bi = _get(z, -k & last)
    tr, ti = _rotate(add(ai, bi), subtract(br, ar), cos[k], sin[k])
    return multiply(add(add(ar, br), tr), half), multiply(add(subtract(ai, bi), ti), half)


@kernel
def take_power(
    x: Floats,
    starts: Ints,
    channels: int,
    window: Floats,
    order: Ints,
    cos: Floats,
    sin: Floats,
    z: Floats,
    power: Matrix,
) -> None:
    """`starts` has each column's place in `x`, and `z` is room for one group's transforms."""
    for group in range(len(power)):
        _transform_frames(x, starts[group * LANES :], channels, window, order, cos, sin, z)
        target = power[group]
        for k in range(len(cos)):
            real, imaginary = _bin(z, k, cos, sin)
            store(target, k * LANES, fused(real, real, multiply(imaginary, imaginary)), LANES)


@kernel
def add_power_gradient(
    x: Floats,
    starts: Ints,
    channels: int,
    window: Floats,
    order: Ints,
    cos: Floats,
    sin: Floats,
    z: Floats,
    dz: Floats,
    dpower: Matrix,
    dx: Floats,
) -> None:
    """A frame's gradient is the real part of the transform of its bins' conjugate gradients.

    That transform is of the whole length, so `dz` has twice the room of `z`.
    """
    for group in range(len(dpower)):
        _transform_frames(x, starts[group * LANES :], channels, window, order, cos, sin, z)
        fill_slice(dz, 0, len(dz), 0)
        slopes = dpower[group]
        for k in range(len(cos)):
            real, imaginary = _bin(z, k, cos, sin)
            slope, place = load(slopes, k * LANES), 2 * order[k] if k < len(order) else 1
            _put(dz, place, multiply(add(real, real), slope), multiply(multiply(imaginary, splat(single(-2))), slope))
        _transform(dz, 2 * len(order), cos, sin)
        for lane in range(min(LANES, len(starts) - group * LANES)):
            target = dx[starts[group * LANES + lane] :]
            for n in range(len(window)):
                target[n * channels] += dz[2 * n * LANES + lane] * window[n]
