"""The steps of int8 convolutions and dense layers, with their weights in the order that the kernels read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.deploy.c.elementwise import look_up_in
from timlet.deploy.c.steps import WORD, Definition, Step, Use, lead_for, rounded_up
from timlet.deploy.c.windows import Sliding

TILE = 3  # the output pixels that a convolution works on at once

_PAIRED = [0, 2, 1, 3]  # the order in which the DSP instructions unpack four bytes
_MOST_SHIFT = 22  # with more, a shifted zero point could overflow
_FINISH_INSTRUCTIONS = {"finish_rectified": 8.5, "finish_signed": 11.5, "finish_general": 28}


def convolution(use: Use) -> Step:
    window, weights = Sliding.of(use), _matrix(use)
    terms, pixels = len(weights), use.values // use.output[-1]
    is_whole = (window.rows, window.columns, window.top, window.left) == (window.height, window.width, 0, 0)
    if pixels == 1 and is_whole and window.row_dilation == window.column_dilation == 1:
        return dense(use)
    if weights.size == 1 and _visits_each_pixel(window, pixels):  # as the scaling of a grey image is
        steps = use.layer.rescaling(use.arrays["weight_scales"])(
            np.arange(-128, 128) * weights[0] + _biases(use, weights)
        )
        return look_up_in(use, use.array("table", (steps + use.layer.zero_point).clip(*use.layer.limits), np.int8))
    padded = _padded(weights, 4, 2)
    first, second = padded[:, ::2], padded[:, 1::2]
    if is_mixed := padded.min() > -128 and 128 * np.abs(second).sum(0).max() < 2**23:
        at_once = next(count for count in (16, 8, 4) if len(padded) % count == 0)
        multiply = f"multiply_by_{at_once}"
    else:
        at_once, multiply = 4, "multiply_unmixed"
    both = (first if is_mixed else first & 255) + 256 * second
    packed = use.array("weight_pairs", both.T.reshape(-1, 4)[:, _PAIRED], np.int16, shared=True)
    scratch = TILE * (WORD * padded.shape[1] + 2 * len(padded))
    gathering: float
    if terms == window.channels and _visits_each_pixel(window, pixels):
        gather, gathering = "gather_pixel", 15 + 2 * terms
    elif window.channels % 4 == 0:
        gather, gathering = "gather_words", 50 + 16 * window.rows + 2 * terms
    else:
        gather, gathering = "gather_bytes", 60 + 16 * window.rows + 3.5 * terms
        scratch += len(padded) + 3 * WORD
    finish, scalings = _scalings(use, weights)
    layer = _struct(use, window, len(padded), packed, scalings, gather, multiply, finish)
    per_output = len(padded) * (0.8 + 0.6 / at_once) + 3 + _FINISH_INSTRUCTIONS[finish]
    instructions = rounded_up(pixels, TILE) * (gathering + 20 + padded.shape[1] * per_output)
    code = f"convolve({layer}, $x0, $first, $count, $y, $scratch);"
    return _in_tiles(use, window, code, ["convolve", gather, multiply, finish], instructions, scratch)


def depthwise_convolution(use: Use) -> Step:
    window, weights = Sliding.of(use), _matrix(use)
    if window.channels == 1:
        return convolution(use)
    (taps, filters), padded = weights.shape, _padded(weights, 1, 4)
    by_four = padded.reshape(taps, -1, 4).swapaxes(0, 1)[..., _PAIRED]
    finish, scalings = _scalings(use, weights)
    layer = _struct(use, window, taps, use.array("weights", by_four, np.int16, shared=True), scalings, 0, 0, finish)
    if filters > window.channels:
        summing, per_tap = "sum_shared_taps", 4.5
    else:
        summing, per_tap = ("sum_nine_taps", 2.25) if taps == 9 else ("sum_any_taps", 3)
    scratch = WORD * (2 * taps + TILE * padded.shape[1]) + padded.shape[1]
    instructions = use.values * (taps * per_tap + 3 + _FINISH_INSTRUCTIONS[finish] + 100 / filters)
    code = f"convolve_depthwise({layer}, {summing}, $x0, $first, $count, $y, $scratch);"
    return _in_tiles(use, window, code, ["convolve_depthwise", summing, finish], instructions, scratch)


def dense(use: Use) -> Step:
    weights = _matrix(use)
    padded, units = _padded(weights, 4, 1), weights.shape[1]
    in_fours = units - units % 4
    blocks = padded[:, :in_fours].reshape(len(padded) // 4, 4, in_fours // 4, 4).transpose(2, 0, 3, 1)
    scales = use.arrays["weight_scales"]
    has_scales = bool((scales != scales[0]).any())
    multipliers, shifts = use.layer.rescaling(scales if has_scales else scales[:1])
    arrays = (
        use.array("weights", np.append(blocks, padded[:, in_fours:].T), np.int8, shared=True),
        use.array("biases", _biases(use, weights), np.int32, shared=_shares_biases(use)),
        use.array("multipliers", multipliers, np.int32),
        use.array("shifts", shifts, np.int8),
    )
    layer = use.struct("Dense", len(padded), units, use.layer.zero_point, *use.layer.limits, has_scales, *arrays)
    instructions = len(padded) * (1.6 * in_fours + 2.5 * (units - in_fours)) + 45 * units
    return Step(f"dense({layer}, $x0, $y);", ["dense"], instructions)


def matrix_product(use: Use) -> Step:
    (matrices, rows, terms), layer = use.shapes[0], use.layer
    numbers = *layer.input_zero_points, *layer.multiplier, layer.zero_point
    product = use.struct("MatrixProduct", matrices, rows, terms, use.output[-1], *numbers)
    return Step(f"multiply_matrices({product}, $x0, $x1, $y);", ["multiply_matrices"], use.values * (8 * terms + 35))


def _matrix(use: Use) -> NDArray[np.int64]:
    """The weights as terms x filters."""
    return use.arrays["weights"].reshape(-1, use.output[-1]).astype(np.int64)


def _padded(matrix: NDArray[np.int64], rows: int, columns: int) -> NDArray[np.int64]:
    return np.pad(matrix, [(0, -matrix.shape[0] % rows), (0, -matrix.shape[1] % columns)])


def _biases(use: Use, weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """With the input's zero point folded in, so that the kernels multiply the bytes as they are."""
    return use.arrays["bias"] - use.layer.input_zero_points[0] * weights.sum(0)


def _shares_biases(use: Use) -> bool:
    owner: Any = next(node.layer for node in use.network.nodes if node.name == (use.layer.weights_of or use.name))
    return bool(owner.input_zero_points == use.layer.input_zero_points)


def _scalings(use: Use, weights: NDArray[np.int64]) -> tuple[str, str]:
    """The quickest function that finishes this layer's sums exactly, and the name of its constants."""
    layer, biases = use.layer, _biases(use, weights)
    multiplier = layer.rescaling(use.arrays["weight_scales"])
    reach = 128 * np.abs(weights).sum(0)
    lowest, highest = ((multiplier(biases + end) + layer.zero_point).clip(*layer.limits) for end in (-reach, reach))
    is_dead = lowest == highest  # as pruning leaves them, often with extreme scales
    bits, zero_points = np.where(is_dead, 1, -multiplier.shift), np.where(is_dead, lowest, layer.zero_point)
    doubled, values = np.where(is_dead, 0, 2 * biases), np.where(is_dead, 0, multiplier.value)
    fits = (np.abs(doubled) + 2 * reach < 2**31 - 2**_MOST_SHIFT * 256) & (bits >= 1) & (bits <= _MOST_SHIFT)
    if fits.all() and layer.limits == (-128, 127):
        finish = "finish_rectified" if layer.zero_point == -128 else "finish_signed"
        columns = [doubled, values, (2 * zero_points + 1) << (bits - 1), bits]
    else:
        finish = "finish_general"
        columns = [biases, multiplier.value, np.full_like(biases, layer.zero_point), multiplier.shift]
    table = np.stack(columns, axis=1).astype(np.int32)
    name, rows = f"{use.prefix}_scalings", "".join("    {{{}, {}, {}, {}}},\n".format(*row) for row in table.tolist())
    use.definitions.append(Definition(f"static const Scaling {name}[{len(table)}] = {{\n{rows}}};", table.nbytes))
    return finish, name


def _struct(use: Use, window: Sliding, terms: int, *pointers: str | int) -> str:
    numbers = use.output[-1], terms, *use.layer.input_zero_points, *use.layer.limits
    return use.struct("Convolution", window, *numbers, *pointers)


def _in_tiles(use: Use, window: Sliding, code: str, kernels: list[str], instructions: float, scratch: int) -> Step:
    filters = use.output[-1]
    first_reads = window.first_reads(use.values // filters)
    later_tiles = np.arange(TILE, len(first_reads), TILE)
    lead = lead_for(later_tiles * filters, first_reads[later_tiles])
    return Step(code, kernels, instructions, scratch, lead, first_reads=first_reads)


def _visits_each_pixel(window: Sliding, pixels: int) -> bool:
    return window.row_stride == window.column_stride == 1 and pixels == window.height * window.width
