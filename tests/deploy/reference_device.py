"""NNoM's arithmetic in plain NumPy integers, with room to make one mistake in it."""

import numpy as np


def windows(x, window, fill):
    """(samples, rows, columns, channels, window rows, window columns)"""
    images = x.reshape(len(x), x.shape[1], -1, x.shape[-1])
    padded = np.pad(images, [(0, 0), window.pads[:2], window.pads[2:], (0, 0)], constant_values=fill)
    views = np.lib.stride_tricks.sliding_window_view(padded, window.reach, (1, 2))
    return views[:, :: window.stride[0], :: window.stride[1], :, :: window.dilation[0], :: window.dilation[1]]


def shifted(sums, shift, mistake):
    shift = np.maximum(shift + (mistake == "wrong_scale"), 0)
    steps = (sums + (0 if mistake == "truncation" else 2**shift // 2)) >> shift
    return steps.astype(np.int8) if mistake == "wrap_around" else steps.clip(-128, 127)


def weighted(layer, arrays, x, mistake):
    weights, bias = arrays["weights"].astype(int), arrays["bias"].astype(int) * (mistake != "missing_bias")
    if mistake == "transposed_weights":  # stored with the filters first, and read as if they were last
        weights = np.moveaxis(weights, -1 if weights.shape[-1] > 1 else -2, 0).reshape(weights.shape)
    if layer.type == "int8_dense":
        sums = x.reshape(len(x), -1) @ weights.reshape(-1, len(bias))
    else:
        formula = "nhwcij,ijcf->nhwf" if layer.type == "int8_conv2d" else "nhwcij,ijcm->nhwcm"
        sums = np.einsum(formula, windows(x, layer.window(x.shape[1:]), 0), weights).reshape(len(x), -1, len(bias))
    sums_dec = layer.input_dec + np.array(layer.weights_dec)
    return shifted(sums + bias * 2 ** (sums_dec - layer.bias_dec), sums_dec - layer.dec, mistake)


def output(layer, arrays, xs, mistake):
    x = xs[0]

    def over(values, fill):
        return windows(values, layer.window(x.shape[1:]), fill)

    match layer.type.removeprefix("int8_"):
        case "input":
            return np.rint(x * 2.0**layer.dec).clip(-128, 127)
        case "conv2d" | "depthwise_conv2d" | "dense":
            return weighted(layer, arrays, x, mistake)
        case "relu" | "lookup" if mistake == "missing_activation":
            return x
        case "relu":
            return np.maximum(x, 0)
        case "lookup":
            return arrays["table"][x + 128]
        case "add":
            return shifted(sum(xs), layer.input_dec - layer.dec, mistake)
        case "multiply":
            products = x.reshape(len(x), -1, xs[1][0].size) * xs[1].reshape(len(x), 1, -1)
            shift = layer.input_dec + layer.gate_dec - layer.dec
            return shifted(products * 2 ** max(-shift, 0), max(shift, 0), mistake)
        case "slice":
            return x.take(range(layer.start, layer.stop, layer.step), layer.axis + 1)
        case "concat":
            return np.concatenate(xs, layer.axis + 1)
        case "max_pool" | "global_max_pool":
            return over(x, -999).max((4, 5))
        case "avg_pool" | "global_avg_pool":
            sums, counts = over(x, 0).sum((4, 5)), over(np.ones_like(x), 0).sum((4, 5))
            return np.trunc(sums * 2.0 ** (layer.dec - layer.input_dec) / counts).clip(-128, 127)
        case "zero_pad":
            return over(x, 0)
        case "upsample":
            return x.reshape(len(x), x.shape[1], -1, x.shape[-1]).repeat(layer.size[0], 1).repeat(layer.size[1], 2)
        case "permute":
            return x.transpose(0, *np.add(layer.axes, 1))
        case "flatten" | "reshape":
            return x
    raise NotImplementedError(layer.type)


def misplaced(y, mistake):
    """Mistakes that can be made with any layer's output."""
    match mistake:
        case "channels_first":
            return np.moveaxis(y, -1, 1).reshape(y.shape)
        case "rgb_bgr":
            return y[..., ::-1]
        case "spatial_shift":
            return np.roll(y, 1, 1)
        case "signedness":
            return (y + 128).astype(np.int8)
    return y


def device_maps(network, x, mistake=None, at=None):
    """Each int8 layer's output."""
    maps = network.feature_maps(x, ["input"])
    for node in network.nodes:
        if node.spec.dtype == np.int8:
            own = mistake if node.name == at else None
            arrays = {slot: network.parameters[f"{node.name}/{slot}"] for slot in node.spec.statistics}
            y = output(node.layer, arrays, [maps[source] for source in node.sources], own)
            maps[node.name] = misplaced(y.reshape(len(x), *node.spec.output), own).astype(int)
    return {name: values.astype(np.int8) for name, values in maps.items() if name != "input"}
