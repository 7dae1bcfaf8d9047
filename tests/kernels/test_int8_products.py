"""int8 convolutions against NumPy, in each form of the product and at the values where one could saturate."""

import numpy as np

from tests.kernels.widths import OTHER_WIDTHS, WIDEST_OTHER
from tests.support import python, x86_only
from timlet.kernels.integer.fixed_point import Multiplier
from timlet.kernels.operands import Window
from timlet.kernels.ops import Ops
from timlet.kernels.runtime.buffers import buffer


def check_convolution(seed):
    rng = np.random.default_rng(seed)
    is_depthwise, is_one_row, is_rectified = seed % 3 == 0, seed % 3 == 1, seed % 2
    samples, side, size = (1, 1, 1) if is_one_row else (rng.integers(1, 4), rng.integers(3, 7), 3)
    channels = int(rng.choice([1, 3, 17, 70]))
    filters = channels if is_depthwise else int(rng.choice([1, 7, 16, 33, 64, 150]))
    extremes = [-128, -128, 127, 127, -1, 0, *rng.integers(-128, 128, 2)]
    x = buffer(samples, side, side, channels, dtype=np.int8)
    x[...] = rng.choice(extremes, x.shape)
    weights = rng.choice(extremes, (size, size, channels, 1 if is_depthwise else filters)).astype(np.int8)
    x_zero, y_zero = map(int, rng.choice([-128, -3, 0, 127], 2))
    bias, pad = rng.integers(-9999, 9999, filters, np.int32), size // 2

    padded = np.pad(x.astype(np.int64) - x_zero, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    sums = bias + np.einsum("nyxcij,ijcf->nyx" + ("c" if is_depthwise else "f"), windows, weights.astype(np.int64))
    multiplier = Multiplier.of(rng.uniform(30, 150, filters) / np.abs(sums).max((0, 1, 2)).clip(400))
    y_zero = min(y_zero, 0)
    low = y_zero if is_rectified else -128

    ops, y = Ops(samples, x[0].size), buffer(*sums.shape, dtype=np.int8)
    convolve = ops.convolve_depthwise_int8 if is_depthwise else ops.convolve_int8
    finish = ops.affine_rescaling(multiplier, y_zero, low, 127)
    convolve(x, weights, bias, finish, y, Window((size, size), pads=(pad,) * 4), x_zero)
    ops.finish()()
    np.testing.assert_array_equal(y, (multiplier(sums) + y_zero).clip(low, 127), f"seed {seed}")


def check_convolutions():
    for seed in range(120):
        check_convolution(seed)


def test_convolutions_give_numpys_integers():
    check_convolutions()


@x86_only
def test_so_they_do_at_another_width():
    script = "from tests.kernels.test_int8_products import check_convolutions; check_convolutions()"
    python("-c", script, **OTHER_WIDTHS[WIDEST_OTHER])
