"""Signs as +1 and -1 in float32, as binary networks train with them."""

import numpy as np
from numpy.typing import ArrayLike

from timlet.kernels.passes.sums import as_rows
from timlet.kernels.runtime.buffers import blocks
from timlet.kernels.runtime.language import Floats, Matrix, kernel, single
from timlet.kernels.schedule.recorder import Recorder

_VALUES_IN_TASK = 16384


@kernel
def _signs(latent: Floats, signs: Floats) -> None:
    for i in range(len(latent)):
        signs[i] = single(1) if latent[i] >= 0 else single(-1)


@kernel
def _forward(x: Floats, rows: Matrix, y: Floats) -> None:
    threshold, above = rows[0], rows[1]
    for start in range(0, len(x), len(above)):
        source, target = x[start:], y[start:]
        for i in range(min(len(above), len(source))):
            target[i] = above[i] if source[i] > threshold[i] else -above[i]


@kernel
def _backward(x: Floats, rows: Matrix, dy: Floats, dx: Floats) -> None:
    threshold, above = rows[0], rows[1]
    for start in range(0, len(x), len(above)):
        source, gradient, target = x[start:], dy[start:], dx[start:]
        for i in range(min(len(above), len(source))):
            passed = gradient[i] * above[i]
            target[i] = single(0) if abs(source[i] - threshold[i]) > 1 else passed


def derive_signs(ops: Recorder, latent: Floats, signs: Floats) -> None:
    """The weights that a binary layer uses. The sign of 0 is +1, as in Larq."""
    ops.derive(
        [[_signs(latent.ravel()[block], signs.ravel()[block])] for block in blocks(latent.size, _VALUES_IN_TASK)]
    )


def forward(ops: Recorder, x: Floats, y: Floats, threshold: ArrayLike, mask: ArrayLike) -> None:
    rows = as_rows(x, threshold, np.where(mask, 1, -1))
    ops.for_each_block(lambda b: [_forward(x[b.samples], rows, y[b.samples])])


def backward(ops: Recorder, x: Floats, dy: Floats, dx: Floats, threshold: ArrayLike, mask: ArrayLike) -> None:
    rows = as_rows(x, threshold, np.where(mask, 1, -1))
    ops.for_each_block(lambda b: [_backward(x[b.samples], rows, dy[b.samples], dx[b.samples])])
