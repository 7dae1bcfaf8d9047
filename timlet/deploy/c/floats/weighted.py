"""The steps of float convolutions and dense layers, and of those whose weights, or inputs too, are signs."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.deploy.c.steps import WORD, Step, Use, lead_for, rounded_up
from timlet.deploy.c.windows import Sliding
from timlet.errors import TimletError
from timlet.kernels import numerics
from timlet.kernels.runtime.buffers import ceil_div
from timlet.layers.integer.packed import Packed, bytes_for, pack_weights


def dense(use: Use) -> Step:
    weights = _weights(use).reshape(-1, use.values)
    if bits := getattr(use.layer, "input_bits", None):
        pixels = len(weights) // bits
        return _on_bits(use, Sliding(1, pixels, bytes_for(bits), 1, pixels, 1, 1, 1, 1, 0, 0, 1), 0.0)
    kernel, fields, instructions = _product(use, weights)
    return Step(f"{kernel}({use.struct('Matrix', *fields)}, $x0, $y);", [kernel], instructions)


def convolution(use: Use) -> Step:
    window, filters = Sliding.of(use), use.output[-1]
    if getattr(use.layer, "input_bits", None):
        return _on_bits(use, window, use.layer.pad_value)
    weights = _weights(use).reshape(-1, filters)
    kernel, fields, per_pixel = _product(use, weights)
    layer = use.struct("FloatConvolution", window, fields, float(use.layer.pad_value))
    code = f"convolve_floats({layer}, {kernel}, $x0, $first, $count, $y, $scratch);"
    per_pixel += 4 * len(weights) + 18 * window.rows * window.columns + 30
    return _by_pixel(use, window, code, ["convolve_floats", kernel], per_pixel, WORD * len(weights))


def depthwise_convolution(use: Use) -> Step:
    window, weights = Sliding.of(use), _weights(use).reshape(-1, use.output[-1])
    if len(weights) > numerics.LONGEST_CHAIN:
        raise TimletError(f"its window has {len(weights):,} cells, and the C takes up to {numerics.LONGEST_CHAIN:,}")
    fields = matrix(use, "", weights, use.arrays.get("bias"))
    layer = use.struct("FloatConvolution", window, fields, float(use.layer.pad_value))
    code = f"convolve_floats_depthwise({layer}, $x0, $first, $count, $y);"
    return _by_pixel(use, window, code, ["convolve_floats_depthwise"], 7 * weights.size + 30 * len(weights) + 30)


def matrix(use: Use, slot: str, weights: NDArray[Any], bias: NDArray[Any] | None) -> tuple[Any, ...]:
    """The fields of the C type `Matrix`, for weights of (terms, columns)."""
    return _matrix_of(use, slot, weights, use.floats(f"{slot}weights", weights), bias)


def multiplying(terms: int, columns: int) -> float:
    """The instructions of `multiply_matrix`."""
    return 30 + columns * 8 + terms * (columns // 8 * 21 + columns % 8 * 4.5)


def _matrix_of(use: Use, slot: str, weights: NDArray[Any], array: str, bias: NDArray[Any] | None) -> tuple[Any, ...]:
    terms, columns = weights.shape
    block = terms if terms <= numerics.LONGEST_CHAIN else ceil_div(terms, ceil_div(terms, numerics.SUM_BLOCK))
    return terms, block, columns, array, 0 if bias is None else use.floats(f"{slot}bias", bias)


def _weights(use: Use) -> NDArray[np.float32]:
    """As the layer multiplies by them."""
    weights = use.arrays["weights"]
    if isinstance(use.layer, Packed):
        return use.layer.signs(use.shapes[0], weights)
    return np.where(weights >= 0, 1, -1).astype(np.float32) if use.layer.binary else weights


def _product(use: Use, weights: NDArray[Any]) -> tuple[str, tuple[Any, ...], float]:
    """The kernel that multiplies floats by these weights, its matrix, and its instructions."""
    bias = use.arrays.get("bias")
    if not use.layer.binary:
        return "multiply_matrix", matrix(use, "", weights, bias), multiplying(*weights.shape)
    signs = use.array("signs", pack_weights(weights), np.uint8, shared=True)
    return "multiply_signs", _matrix_of(use, "", weights, signs, bias), 15 * weights.size


def _on_bits(use: Use, window: Sliding, pad_value: float) -> Step:
    """Each filter is whole words, with its bits where the input's are."""
    if float(np.float32(pad_value + 1)) != pad_value + 1:
        raise TimletError(f"packed bits can't be padded with {pad_value:g} in the C; use 1, 0 or -1")
    cells, bits, filters = window.rows * window.columns, use.layer.input_bits, use.output[-1]
    signs = np.moveaxis(_weights(use), -1, 0).reshape(filters, cells, bits)
    packed = np.packbits(signs > 0, axis=-1, bitorder="little").reshape(filters, -1)
    size = rounded_up(packed.shape[1])
    words = np.ascontiguousarray(np.pad(packed, [(0, 0), (0, size - packed.shape[1])])).view("<u4")
    weights = use.array(f"words_of_{bits}", words, np.uint32, shared=True)
    bias = use.floats("bias", use.arrays["bias"]) if use.layer.bias else 0
    layer = use.struct("BitConvolution", window, bits, size // WORD, filters, weights, bias, pad_value + 1.0)
    code = f"convolve_bits({layer}, $x0, $first, $count, $y, $scratch);"
    per_pixel = 18 * words.size + 32 * filters + 16 * size + 30 * cells
    return _by_pixel(use, window, code, ["convolve_bits"], per_pixel, 2 * size)


def _by_pixel(use: Use, window: Sliding, code: str, kernels: list[str], per_pixel: float, scratch: int = 0) -> Step:
    pixels = prod(use.output[:-1])
    first_reads = window.first_reads(pixels) * use.inputs[0].dtype.itemsize
    lead = lead_for(np.arange(1, pixels + 1) * use.output[-1] * WORD, first_reads)
    return Step(code, kernels, pixels * per_pixel, scratch, lead=lead, first_reads=first_reads)
