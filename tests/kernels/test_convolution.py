"""The three passes against plain float64 loops, on shapes that reach every way of splitting them."""

import numpy as np
import pytest

from timlet.kernels.operands import Window
from timlet.kernels.ops import Ops
from timlet.kernels.runtime.buffers import buffer


def reference(x, weights, bias, dy, window):
    top, bottom, left, right = window.pads
    padded = np.pad(x.astype(np.float64), ((0, 0), (top, bottom), (left, right), (0, 0)))
    y, dweights, dpadded = np.zeros(dy.shape) + bias, np.zeros(weights.shape), np.zeros(padded.shape)
    for row, column in np.ndindex(window.size):
        down, across = row * window.dilation[0], column * window.dilation[1]
        rows = slice(down, down + (dy.shape[1] - 1) * window.stride[0] + 1, window.stride[0])
        columns = slice(across, across + (dy.shape[2] - 1) * window.stride[1] + 1, window.stride[1])
        y += padded[:, rows, columns] @ weights[row, column]
        dweights[row, column] = np.tensordot(padded[:, rows, columns], dy, ([0, 1, 2], [0, 1, 2]))
        dpadded[:, rows, columns] += dy @ weights[row, column].T
    dx = dpadded[:, top : top + x.shape[1], left : left + x.shape[2]]
    return y, dweights, dy.sum((0, 1, 2), dtype=np.float64), dx


def check(x_shape, filters, window, largest_map=0, tiled=False):
    random = np.random.default_rng(0)

    def whole_numbers(*shape):  # their sums are exact in float32, so the results must be equal, not just close
        array = buffer(*shape)
        array[...] = random.integers(-4, 5, shape)
        return array

    y_shape = (x_shape[0], *window.output(*x_shape[1:3]), filters)
    shapes = x_shape, (*window.size, x_shape[3], filters), (filters,), y_shape
    x, weights, bias, dy = (whole_numbers(*shape) for shape in shapes)
    dx, dweights, dbias, y = (whole_numbers(*shape) for shape in shapes)  # stale values, which must not show
    ops = Ops(len(x), max(x[0].size, y[0].size, largest_map))
    if tiled:
        ops.convolve_tiled(x, weights, bias, y, window)
        ops.convolve_tiled_backward(x, dy, weights, dweights, dbias, dx, window)
    else:
        ops.convolve(x, weights, bias, y, window)
        ops.convolve_grad_weights(x, dy, dweights, dbias, window)
        ops.convolve_grad_input(dy, weights, dx, window)
    run = ops.finish()
    for _ in range(2):
        run()
        for got, expected in zip((y, dweights, dbias, dx), reference(x, weights, bias, dy, window), strict=True):
            np.testing.assert_allclose(got, expected, rtol=0, atol=2e-5 * np.abs(expected).max() if tiled else 0)


@pytest.mark.parametrize(
    ("x_shape", "filters", "window", "largest_map"),
    [
        pytest.param((64, 12, 12, 20), 50, Window((5, 5)), 0, id="by groups, with partial sums"),
        pytest.param((50, 14, 9, 7), 33, Window((3, 3), pads=(1, 1, 1, 1)), 30000, id="several groups in a part"),
        pytest.param((2, 40, 37, 16), 70, Window((3, 3), pads=(1, 0, 2, 1)), 0, id="too few samples to go by groups"),
        pytest.param((1, 30, 27, 20), 70, Window((3, 3), pads=(4, 1, 2, 0)), 0, id="one sample, in bands"),
        pytest.param((3, 40, 37, 16), 50, Window((2, 2), (2, 2)), 0, id="bands with no padding"),
        pytest.param((20, 3, 3, 130), 140, Window((3, 3), pads=(1, 1, 1, 1)), 0, id="small maps and a deep sum"),
        pytest.param((40, 2, 3, 150), 200, Window((3, 3), pads=(1, 1, 1, 1)), 0, id="dx by strips"),
        pytest.param((3, 5, 4, 99), 300, Window((3, 3), (2, 3), (3, 0, 0, 2)), 0, id="strips, with strides"),
        pytest.param((2, 4, 7, 99), 300, Window((3, 3), (1, 1), (2, 2, 0, 3), (2, 3)), 0, id="dilated strips"),
        pytest.param((9, 3, 4, 257), 260, Window((2, 2), (2, 2), (1, 0, 0, 0)), 0, id="strips of windows that tile"),
        pytest.param((2, 1, 1, 330), 420, Window((3, 3), pads=(1, 1, 1, 1)), 0, id="strips of a lone padded pixel"),
        pytest.param((37, 1, 1, 1301), 203, Window((1, 1)), 0, id="wide dense"),
        pytest.param((1, 1, 1, 2500), 1100, Window((1, 1)), 0, id="wide dense on one sample"),
        pytest.param((37, 1, 1, 2051), 2, Window((1, 1)), 0, id="a narrow head on many inputs"),
        pytest.param((600, 1, 1, 1024), 1, Window((1, 1)), 0, id="one output on a large batch"),
        pytest.param((3, 4, 5, 1100), 2, Window((1, 1), (2, 3), (1, 0, 0, 2)), 0, id="a narrow strided head"),
        pytest.param((2100, 1, 1, 9), 3, Window((1, 1)), 0, id="tiny dense on a large batch"),
        pytest.param((5, 8, 6, 3), 4, Window((2, 2), (2, 2)), 0, id="windows that tile the input"),
        pytest.param((5, 7, 6, 3), 4, Window((2, 2), (2, 2), (1, 0, 0, 0)), 0, id="windows that tile the padding"),
        pytest.param((5, 9, 7, 3), 4, Window((2, 2), (2, 2)), 0, id="windows that leave a border"),
        pytest.param((3, 9, 9, 2), 5, Window((1, 2), (3, 4), (4, 0, 0, 5)), 0, id="gaps, and windows of only padding"),
    ],
)
def test_each_way_of_splitting(x_shape, filters, window, largest_map):
    check(x_shape, filters, window, largest_map)


def test_a_narrow_head_gets_the_bits_of_a_wide_one():
    """The vector width decides what is narrow, so both ways must round alike."""
    random = np.random.default_rng(0)
    x, errors = buffer(37, 1, 1, 2051), random.normal(size=(37, 1, 1, 20))
    x[...] = random.normal(size=x.shape)

    def gradient(filters):
        dy, dweights = buffer(37, 1, 1, filters), buffer(1, 1, 2051, filters)
        dy[...] = errors[..., :filters]
        ops = Ops(len(x), x[0].size)
        ops.convolve_grad_weights(x, dy, dweights, None, Window((1, 1)))
        ops.finish()()
        return dweights

    assert gradient(2).tobytes() == gradient(20)[..., :2].tobytes()


@pytest.mark.parametrize("width", [*range(1, 20), 31, 32, 33, 48, 49, 64, 65, 81, 113, 129])
def test_every_tile_shape_and_remainder(width):
    for rows in (1, 4, 5, 6, 7, 9, 10, 11, 19):
        check((rows, 1, 1, rows + 1), width, Window((1, 1)))


@pytest.mark.parametrize("seed", range(40))
def test_random_geometry(seed):
    random = np.random.default_rng(seed)
    size, stride, pads = (tuple(random.integers(*bounds).tolist()) for bounds in ((1, 6, 2), (1, 4, 2), (0, 3, 4)))
    x_shape = tuple(random.integers((1, 5, 5, 1), (40, 18, 18, 40)).tolist())
    check(x_shape, int(random.integers(1, 80)), Window(size, stride, pads))


@pytest.mark.parametrize(
    ("x_shape", "filters", "window"),
    [
        pytest.param((64, 12, 12, 20), 50, Window((5, 5)), id="LeNet"),
        pytest.param((35, 16, 16, 32), 32, Window((5, 5), pads=(2, 2, 2, 2)), id="several chunks in a part"),
        pytest.param((9, 7, 5, 70), 130, Window((3, 3), pads=(1, 1, 1, 1)), id="staged"),
        pytest.param((3, 33, 41, 17), 7, Window((3, 3), pads=(0, 9, 4, 1)), id="tiles of only padding"),
        pytest.param((5, 99, 1, 19), 33, Window((5, 1), pads=(2, 2, 0, 0)), id="a signal"),
        pytest.param((5, 9, 14, 5), 16, Window((3, 7), pads=(1, 0, 3, 3)), id="an oblong kernel"),
    ],
)
def test_winograds_tiles(x_shape, filters, window):
    check(x_shape, filters, window, tiled=True)


@pytest.mark.parametrize(("inputs", "outputs"), [(300, 1024), (700, 203)])
def test_a_large_matrix_is_packed(monkeypatch, inputs, outputs):
    monkeypatch.setattr("timlet.kernels.matmul.product._HAS_SMALL_TILES", True)
    check((70, 1, 1, inputs), outputs, Window((1, 1)))
