"""Convolutions and dense layers, with their constants in NNoM's order and structs."""

from dataclasses import replace
from math import prod
from string import Template

import numpy as np
from numpy.typing import ArrayLike

from timlet.deploy import c_text
from timlet.deploy.nnom.device_layers import DeviceLayer, DeviceModel, fills_as_same
from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.layers.base import Shape
from timlet.layers.integer.int8_weighted import Int8Dense, Int8DepthwiseConv2D, Int8Weighted
from timlet.network.editor import Array, Arrays

MOST_WINDOW = 127
_FORMAT_BYTES = 6 * 4  # two decs, two offsets and two shifts
_MOST_CMSIS_EXTENT = 32767  # it counts rows and columns in int16,
_MOST_CMSIS_TAPS = 65535  # and a filter's weights in uint16

_PORTABLE = Template("""
/* NNoM's portable loop, also where it is built with CMSIS-NN. That needs no scratch. */
static nnom_status_t timlet_${kind}_build(nnom_layer_t *layer)
{
    nnom_status_t status = ${kind}_build(layer);
    layer->comp = NULL;
    return status;
}

static nnom_status_t timlet_${kind}_run(nnom_layer_t *layer)
{
    const nnom_conv2d_layer_t *conv = (const nnom_conv2d_layer_t *)layer;
    const nnom_tensor_t *x = layer->in->tensor, *y = layer->out->tensor;
    local_${loop}_HWC_q7_nonsquare(
        (const int8_t *)x->p_data, x->dim[1], x->dim[0], x->dim[2], (const int8_t *)conv->weight->p_data, y->dim[2],
        conv->kernel.w, conv->kernel.h, conv->pad.w, conv->pad.h, conv->stride.w, conv->stride.h,
        conv->dilation.w, conv->dilation.h, (const int8_t *)conv->bias->p_data, conv->bias_lshift, conv->output_rshift,
        conv->weight->qtype, (int8_t *)y->p_data, y->dim[1], y->dim[0], NULL, NULL);
    return NN_SUCCESS;
}""")


def convolution(model: DeviceModel, layer: Int8Weighted, arrays: Arrays, x: DeviceLayer, window: Window) -> DeviceLayer:
    if max(*window.size, *window.stride, *window.dilation) > MOST_WINDOW:
        raise TimletError(f"NNoM takes a kernel, a stride and a dilation of at most {MOST_WINDOW}")
    is_same = window.pads[::2] == tuple((reach - 1) // 2 for reach in window.reach) and fills_as_same(x, window)
    is_depthwise, filters = isinstance(layer, Int8DepthwiseConv2D), arrays["bias"].size
    suits_cmsis = _suits_cmsis(layer, x.shape, window, filters)
    if suits_cmsis and not is_depthwise and _fast_loop_overruns(x.shape, window, filters):
        is_same = False
    if any(window.pads) and not is_same:  # at a stride of 2, NNoM's "same" is not Keras's
        x, window = model.padded(x, window.pads), replace(window, pads=(0, 0, 0, 0))
    weights = arrays["weights"].reshape(*window.size, x.shape[2], -1)
    size, stride, dilation = map(c_text.braces, (window.size, window.stride, window.dilation))
    geometry = (
        f"    .filter_size = {weights.shape[-1]}, .kernel_size = {size}, .stride_size = {stride},\n"
        f"    .dilation_size = {dilation}, .padding_type = PADDING_{'SAME' if any(window.pads) else 'VALID'}\n"
    )
    ordered = weights if is_depthwise else np.moveaxis(weights, -1, 0)
    config = _declare(model, layer, ordered, weights.shape, arrays["bias"], geometry)
    shape = (*window.output(*x.shape[:2]), filters)
    kind, loop = ("dw_conv2d", "depthwise_separable_conv") if is_depthwise else ("conv2d", "convolve")
    if suits_cmsis:  # it unrolls two windows into int16
        return model.add(f"{kind}_s({config})", [x], shape, cmsis_scratch=4 * prod(window.size) * x.shape[2])
    model.define(_PORTABLE.substitute(kind=kind, loop=loop))
    adjust = [f"{{0}}->{method} = timlet_{kind}_{method};" for method in ("build", "run")]
    return model.add(f"{kind}_s({config})", [x], shape, adjust=adjust)


def _suits_cmsis(layer: Int8Weighted, x: Shape, window: Window, filters: int) -> bool:
    """Whether NNoM gives this convolution to CMSIS-NN, and that can compute it."""
    height, width, channels = x
    if isinstance(layer, Int8DepthwiseConv2D) and (filters != channels or channels % 2):
        return False
    has_one_format = np.size(layer.weights_dec) == np.size(layer.bias_dec) == 1
    is_small = max(window.padded(height, width)) <= _MOST_CMSIS_EXTENT
    return (
        has_one_format and window.dilation == (1, 1) and is_small and prod(window.size) * channels <= _MOST_CMSIS_TAPS
    )


def _fast_loop_overruns(x: Shape, window: Window, filters: int) -> bool:
    """CMSIS-NN's fast loop checks the image's bounds for as many outputs at each edge as the first pad is wide."""
    if x[2] % 4 or filters % 2:  # another loop runs these
        return False
    axes = zip(x[:2], window.output(*x[:2]), window.size, window.stride, window.pads[::2], strict=True)
    return any(
        outputs < pad or (outputs - pad - 1) * stride - pad + size > extent
        for extent, outputs, size, stride, pad in axes
    )


def dense(model: DeviceModel, layer: Int8Dense, arrays: Arrays, x: DeviceLayer) -> DeviceLayer:
    """A dense layer, or the convolution of one pixel where NNoM's dense layer would be wrong.

    That has one format for all units, and gives those after the last group of four the biases of the first ones.
    """
    inputs = prod(x.shape)
    if (layer.units > 4 and layer.units % 4) or np.ndim(layer.weights_dec) or np.ndim(layer.bias_dec):
        return convolution(model, layer, arrays, model.reshaped(x, (1, 1, inputs)), Window((1, 1)))
    x = x if len(x.shape) == 1 else model.add("Flatten()", [x], (inputs,), in_place=True)
    weights = arrays["weights"].reshape(inputs, -1)
    config = _declare(model, layer, interleaved(weights.T), weights.shape, arrays["bias"], "")
    return model.add(f"dense_s({config})", [x], (layer.units,), scratch=2 * inputs)


def interleaved(rows: Array) -> Array:
    """A dense layer's [out, in] weights as NNoM reads them: in squares of 4 x 4, and the rest in order."""
    height, width = rows.shape[0] // 4 * 4, rows.shape[1] // 4 * 4
    bands = rows[:height].reshape(height // 4, 4, rows.shape[1])
    # Before the transposing: band, pair of rows, row, square, pair of columns, column.
    squares = bands[..., :width].reshape(len(bands), 2, 2, width // 4, 2, 2).transpose(0, 3, 5, 1, 4, 2)
    ends = bands[..., width:].transpose(0, 2, 1)
    parts = [part.reshape(len(bands), prod(part.shape[1:])) for part in (squares, ends)]
    return np.concatenate([np.hstack(parts).ravel(), rows[height:].ravel()])


def tensor(name: str, data: str, shape: Shape, decs: ArrayLike) -> list[str]:
    return [
        c_text.array("nnom_shape_data_t", f"{name}_dim", shape),
        c_text.array("nnom_qformat_param_t", f"{name}_dec", decs),
        c_text.array("nnom_qformat_param_t", f"{name}_offset", np.zeros_like(decs)),
        f"static const nnom_tensor_t {name} = {{\n"
        f"    .p_data = (void *){data}, .dim = (nnom_shape_data_t *){name}_dim,\n"
        f"    .q_dec = (nnom_qformat_param_t *){name}_dec, .q_offset = (nnom_qformat_param_t *){name}_offset,\n"
        f"    .qtype = {_qtype(decs)}, .num_dim = {len(shape)}, .bitwidth = 8\n}};",
    ]


def _qtype(decs: ArrayLike) -> str:
    return "NNOM_QTYPE_PER_AXIS" if np.size(decs) > 1 else "NNOM_QTYPE_PER_TENSOR"


def _declare(model: DeviceModel, layer: Int8Weighted, ordered: Array, shape: Shape, bias: Array, geometry: str) -> str:
    """Declare the layer's constants, and give the address of its config. A dense layer has no `geometry`."""
    name = model.prefix(str(layer.name))
    weights_dec, bias_dec, output_shift, bias_shift = np.broadcast_arrays(
        layer.weights_dec, layer.bias_dec, layer.output_shift, layer.bias_shift
    )
    model.constants += [
        "",
        c_text.array("int8_t", f"{name}_weights_data", ordered),
        *tensor(f"{name}_weights", f"{name}_weights_data", shape, weights_dec),
        c_text.array("int8_t", f"{name}_bias_data", bias),
        *tensor(f"{name}_bias", f"{name}_bias_data", bias.shape, bias_dec),
        c_text.array("nnom_qformat_param_t", f"{name}_output_shift", output_shift),
        c_text.array("nnom_qformat_param_t", f"{name}_bias_shift", bias_shift),
        f"static const nnom_{'conv2d' if geometry else 'dense'}_config_t {name}_config = {{\n"
        f"    .super = {{{c_text.string(str(layer.name))}}}, .qtype = {_qtype(weights_dec)},\n"
        f"    .weight = (nnom_tensor_t *)&{name}_weights, .bias = (nnom_tensor_t *)&{name}_bias,\n"
        f"    .output_shift = (nnom_qformat_param_t *){name}_output_shift,\n"
        f"    .bias_shift = (nnom_qformat_param_t *){name}_bias_shift,\n{geometry}}};",
    ]
    model.flash_bytes += ordered.size + bias.size + _FORMAT_BYTES * weights_dec.size
    return f"&{name}_config"
