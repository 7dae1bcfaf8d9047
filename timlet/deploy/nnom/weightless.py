"""Pools, activations, products and moves. Where NNoM's own loop won't do, its layer gets a short one of ours."""

from math import prod
from string import Template

import numpy as np

from timlet.deploy import c_text
from timlet.deploy.nnom.device_layers import DeviceLayer, DeviceModel, check_extents, fills_as_same
from timlet.errors import TimletError
from timlet.kernels.operands import Window
from timlet.layers.base import Shape
from timlet.layers.integer.int8 import Int8Average, Int8Multiply, Int8Pool, is_whole_image
from timlet.network.editor import Array
from timlet.support.messages import shape_text

MOST_POOLED_EXTENT = 32767
_MOST_CMSIS_RELU = 65535  # it counts the values in uint16

_LOOK_UP = Template("""\
static nnom_status_t ${name}_run(nnom_activation_t *activation)
{
    int8_t *values = (int8_t *)activation->tensor->p_data;
    for (size_t i = 0, count = tensor_size(activation->tensor); i < count; i++)
        values[i] = ${name}_table[values[i] + 128];
    return NN_SUCCESS;
}""")

_PORTABLE_POOL = Template("""
/* NNoM's portable loop, also where it is built with CMSIS-NN. */
static nnom_status_t timlet_${loop}_run(nnom_layer_t *layer)
{
    const nnom_maxpool_layer_t *pool = (const nnom_maxpool_layer_t *)layer;
    const nnom_tensor_t *x = layer->in->tensor, *y = layer->out->tensor;
    local_${loop}_q7_HWC(
        (const int8_t *)x->p_data, x->dim[1], x->dim[0], x->dim[2], pool->kernel.w, pool->kernel.h,
        pool->pad.w, pool->pad.h, pool->stride.w, pool->stride.h, y->dim[1], y->dim[0],$zero NULL, (int8_t *)y->p_data);
    return NN_SUCCESS;
}""")

_FINER_MEAN = Template("""
/* NNoM's own output shift would wrap around, and divide by a rounded count. */
static nnom_status_t ${name}_run(nnom_layer_t *layer)
{
    const int8_t *x = (const int8_t *)layer->in->tensor->p_data;
    int8_t *y = (int8_t *)layer->out->tensor->p_data;
    for (size_t channel = 0; channel < $channels; channel++) {
        int32_t sum = 0;
        for (size_t pixel = 0; pixel < $pixels; pixel++)
            sum += x[pixel * $channels + channel];
        int64_t mean = (int64_t)sum * $factor / $divisor;
        y[channel] = mean > 127 ? 127 : mean < -128 ? -128 : (int8_t)mean;
    }
    return NN_SUCCESS;
}""")

_PRODUCT = Template("""
/* NNoM's own product takes inputs of one size, and with CMSIS-NN needs a shift to the right. */
static nnom_status_t ${name}_run(nnom_layer_t *layer)
{
    const int8_t *x = (const int8_t *)layer->in->tensor->p_data;
    const int8_t *gate = (const int8_t *)layer->in->aux->tensor->p_data;
    int8_t *y = (int8_t *)layer->out->tensor->p_data;
    for (size_t start = 0; start < $size; start += $gates)
        for (size_t i = 0; i < $gates; i++) {
            int32_t product = ((int32_t)x[start + i] * gate[i] * $factor + $half) >> $shift;
            y[start + i] = product > 127 ? 127 : product < -128 ? -128 : (int8_t)product;
        }
    return NN_SUCCESS;
}""")

_GATHER = Template("""
static nnom_status_t ${name}_build(nnom_layer_t *layer)
{
    nnom_shape_data_t dim[] = {$dim};
    layer->in->tensor = layer->in->hook.io->tensor;
    layer->out->tensor = new_tensor(NNOM_QTYPE_PER_TENSOR, 3, dim[2]);
    tensor_set_attr(layer->out->tensor, layer->in->tensor->q_dec, layer->in->tensor->q_offset, dim, 3, 8);
    return NN_SUCCESS;
}

static nnom_status_t ${name}_run(nnom_layer_t *layer)
{
    const int8_t *x = (const int8_t *)layer->in->tensor->p_data;
    int8_t *y = (int8_t *)layer->out->tensor->p_data;
$loops
    return NN_SUCCESS;
}""")


def activation(model: DeviceModel, name: str, table: Array | None, x: DeviceLayer) -> DeviceLayer:
    """A ReLU, or else what the table says."""
    adjust = []
    if table is None and prod(x.shape) > _MOST_CMSIS_RELU:
        table = np.arange(-128, 128).clip(0)
    if table is not None:
        name = model.prefix(name)
        model.constants += ["", c_text.array("int8_t", f"{name}_table", table), _LOOK_UP.substitute(name=name)]
        model.flash_bytes += table.size
        adjust.append(f"((nnom_activation_layer_t *){{0}})->act->run = {name}_run;")
    return model.add("ReLU()", [x], in_place=True, adjust=adjust)


def pool(model: DeviceModel, layer: Int8Pool, x: DeviceLayer, window: Window, may_overwrite: bool) -> DeviceLayer:
    """Any pool. A global one too, since NNoM's own reserves 2 x channels^2 bytes that it never uses."""
    check_extents(x.shape, MOST_POOLED_EXTENT)
    height, width, channels = x.shape
    size = window.output(height, width)
    is_valid = size == Window(window.size, window.stride).output(height, width)
    if not is_valid and not fills_as_same(x, window):
        raise TimletError(f'NNoM pools to the size that "valid" or "same" gives, not to {shape_text(size)}')
    adjust = ["{0}->comp->size = 4;"]  # NNoM gives no memory to the blocks after an empty one
    if any(window.pads):
        adjust.append(f"((nnom_maxpool_layer_t *){{0}})->pad = shape({window.pads[0]}, {window.pads[2]}, 0);")
    if is_average := isinstance(layer, Int8Average):
        adjust.append("{0}->build = maxpool_build;")  # the same, less CMSIS-NN's scratch
    if isinstance(layer, Int8Average) and layer.shift:
        if not is_whole_image(window, x.shape):
            raise TimletError("in NNoM, only the mean of a whole image can have a format of its own")
        name, pixels = model.prefix(str(layer.name)), height * width
        scale = {"factor": 1 << max(layer.shift, 0), "divisor": pixels << max(-layer.shift, 0)}
        model.constants.append(_FINER_MEAN.substitute(scale, name=name, channels=channels, pixels=pixels))
        adjust.append(f"{{0}}->run = {name}_run;")
    elif is_average or not (may_overwrite and _suits_cmsis(window, channels)):  # CMSIS-NN's average truncates twice
        loop, zero = ("avepool", " 0,") if is_average else ("maxpool", "")  # the average takes a shift
        model.define(_PORTABLE_POOL.substitute(loop=loop, zero=zero))
        adjust.append(f"{{0}}->run = timlet_{loop}_run;")
    kind, padding = "AvgPool" if is_average else "MaxPool", "VALID" if is_valid else "SAME"
    create = f"{kind}(kernel{window.size}, stride{window.stride}, PADDING_{padding})"
    return model.add(create, [x], (*size, channels), scratch=4, adjust=adjust)


def _suits_cmsis(window: Window, channels: int) -> bool:
    """Whether CMSIS-NN's max pool is right for this window.

    It has one size and stride, and works in its input, where a padded window meets earlier results.
    Its early releases also skip the channels after the last group of four.
    """
    is_square = window.size[0] == window.size[1] and window.stride[0] == window.stride[1]
    return is_square and not any(window.pads) and channels % 4 == 0


def product(model: DeviceModel, layer: Int8Multiply, x: DeviceLayer, gate: DeviceLayer) -> DeviceLayer:
    shift, adjust = max(layer.shift, 0), []
    if gate.shape != x.shape or layer.shift <= 0:
        name, sizes = model.prefix(str(layer.name)), {"size": prod(x.shape), "gates": prod(gate.shape)}
        scale = {"factor": 1 << shift - layer.shift, "half": 1 << shift >> 1, "shift": shift}
        model.constants.append(_PRODUCT.substitute(sizes | scale, name=name))
        adjust.append(f"{{0}}->run = {name}_run;")
    return model.add(f"Mult({shift})", [x, gate], adjust=adjust)


def gathered(model: DeviceModel, name: str, places: Array, x: DeviceLayer, shape: Shape) -> DeviceLayer:
    """A copy of the values at these places, which are evenly spaced along each axis."""
    name = model.prefix(name)
    axes = [axis for axis, extent in enumerate(places.shape) if extent > 1]
    terms = [str(places.flat[0]), *(f"i{axis} * {np.diff(places, axis=axis).flat[0]}" for axis in axes)]
    lines = [f"for (size_t i{axis} = 0; i{axis} < {places.shape[axis]}; i{axis}++)" for axis in axes]
    lines.append(f"*y++ = x[{' + '.join(terms)}];")
    loops = "\n".join("    " * depth + line for depth, line in enumerate(lines, 1))
    model.constants.append(_GATHER.substitute(name=name, dim=", ".join(map(str, shape)), loops=loops))
    adjust = [f"{{0}}->{method} = {name}_{method};" for method in ("build", "run")]
    return model.add("ZeroPadding(border(0, 0, 0, 0))", [x], shape, adjust=adjust)
