"""The constants of a layer with weights, in NNoM's order and structs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet.interop.nnom import c_text
from timlet.kernels.window import Window
from timlet.layers.integer.int8_weighted import Int8Weighted


def interleaved(rows: NDArray[Any]) -> NDArray[Any]:
    """A dense layer's [out, in] weights as NNoM's fastest loop reads them: in squares of 4 x 4, and the rest in order."""
    height, width = rows.shape[0] // 4 * 4, rows.shape[1] // 4 * 4
    bands = rows[:height].reshape(height // 4, 4, rows.shape[1])
    # By band, pair of rows, row, square, pair of columns and column.
    squares = bands[..., :width].reshape(len(bands), 2, 2, width // 4, 2, 2).transpose(0, 3, 5, 1, 4, 2)
    ends = bands[..., width:].transpose(0, 2, 1)
    parts = [part.reshape(len(bands), part.size // max(1, len(bands))) for part in (squares, ends)]
    return np.concatenate([np.hstack(parts).ravel(), rows[height:].ravel()])


def tensor(name: str, data: str, shape: ArrayLike, decs: ArrayLike) -> list[str]:
    kind = "NNOM_QTYPE_PER_AXIS" if np.size(decs) > 1 else "NNOM_QTYPE_PER_TENSOR"
    return [
        c_text.array("nnom_shape_data_t", f"{name}_dim", shape),
        c_text.array("nnom_qformat_param_t", f"{name}_dec", decs),
        c_text.array("nnom_qformat_param_t", f"{name}_offset", np.zeros_like(decs)),
        f"static const nnom_tensor_t {name} = {{\n"
        f"    .p_data = (void *){data}, .dim = (nnom_shape_data_t *){name}_dim,\n"
        f"    .q_dec = (nnom_qformat_param_t *){name}_dec, .q_offset = (nnom_qformat_param_t *){name}_offset,\n"
        f"    .qtype = {kind}, .num_dim = {np.size(shape)}, .bitwidth = 8\n}};",
    ]


def constants(
    name: str, layer: Int8Weighted, ordered: NDArray[Any], shape: tuple[int, ...], bias: NDArray[Any], geometry: str
) -> tuple[list[str], int]:
    """The declarations that end in `<name>_config`, and the bytes of their arrays. A dense layer has no `geometry`."""
    formats = np.broadcast_arrays(layer.weights_dec, layer.bias_dec, layer.output_shift, layer.bias_shift)
    weights_dec, bias_dec, output_shift, bias_shift = formats
    lines = [
        c_text.array("int8_t", f"{name}_weights_data", ordered),
        *tensor(f"{name}_weights", f"{name}_weights_data", shape, weights_dec),
        c_text.array("int8_t", f"{name}_bias_data", bias),
        *tensor(f"{name}_bias", f"{name}_bias_data", bias.shape, bias_dec),
        c_text.array("nnom_qformat_param_t", f"{name}_output_shift", output_shift),
        c_text.array("nnom_qformat_param_t", f"{name}_bias_shift", bias_shift),
        f"static const nnom_{'conv2d' if geometry else 'dense'}_config_t {name}_config = {{\n"
        f"    .super = {{{c_text.string(str(layer.name))}}},\n"
        f"    .qtype = NNOM_QTYPE_PER_{'AXIS' if weights_dec.size > 1 else 'TENSOR'},\n"
        f"    .weight = (nnom_tensor_t *)&{name}_weights, .bias = (nnom_tensor_t *)&{name}_bias,\n"
        f"    .output_shift = (nnom_qformat_param_t *){name}_output_shift,\n"
        f"    .bias_shift = (nnom_qformat_param_t *){name}_bias_shift,\n{geometry}}};",
    ]
    return lines, ordered.size + bias.size + 6 * 4 * weights_dec.size


def geometry_of(window: Window, filters: int, padding: str) -> str:
    size, stride, dilation = (c_text.braces(pair) for pair in (window.size, window.stride, window.dilation))
    return (
        f"    .filter_size = {filters}, .kernel_size = {size}, .stride_size = {stride}, .dilation_size = {dilation},\n"
        f"    .padding_type = {padding}\n"
    )
