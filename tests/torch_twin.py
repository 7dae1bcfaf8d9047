"""The same network in PyTorch, which is the tests' oracle and the benchmark's peer. Its tensors are channels first."""

import math
from functools import partial

import torch
from torch import nn
from torch.nn import functional as F

import timlet
from timlet import layers as L
from timlet.layers.base import CostLayer


def to_torch(batch, dtype=None):
    return torch.tensor(batch, dtype=dtype).movedim(-1, 1)


def to_torch_labels(network, x, y, dtype=None):
    *_, labels = network.codec.batch(x, y).values()  # an auto-encoder's are its samples
    return (
        torch.tensor(labels).long()
        if isinstance(network.cost, L.SoftmaxCost)
        else to_torch(labels[:].reshape(-1, *network.output_shape), dtype)
    )


def to_torch_layout(network, name, array):
    """One of the network's arrays, or its gradient. PyTorch's weights start with (outputs, inputs)."""
    (layer,) = (node.layer for node in network.nodes if node.name == name.rpartition("/")[0])
    tensor = torch.tensor(array)
    if not name.endswith("/weights"):
        return tensor
    if isinstance(layer, L.DepthwiseConv2D):
        tensor = tensor.flatten(2).unsqueeze(2)
    tensor = tensor.movedim((-1, -2), (0, 1))
    return (tensor.flatten(1) if isinstance(layer, L.Dense) else tensor).contiguous()


def torch_optimizer(optimizer, parameters, **options):
    options |= {"lr": optimizer.learning_rate, "weight_decay": optimizer.weight_decay}
    match optimizer:
        case timlet.SGD():
            return torch.optim.SGD(parameters, momentum=optimizer.momentum, nesterov=optimizer.nesterov, **options)
        case timlet.RMSprop(alpha=alpha, epsilon=epsilon, momentum=momentum):
            return torch.optim.RMSprop(parameters, alpha=alpha, eps=epsilon, momentum=momentum, **options)
    kind = torch.optim.AdamW if isinstance(optimizer, timlet.AdamW) else torch.optim.Adam
    return kind(parameters, betas=(optimizer.beta1, optimizer.beta2), eps=optimizer.epsilon, **options)


class Twin(nn.Module):
    """Calling it gives the input of the cost layer."""

    def __init__(self, network, dtype=torch.float64, frozen=()):
        super().__init__()
        self.names, self.last, self.frozen = list(network.parameters), network.nodes[-1].layer, frozen
        trained = {f"{node.name}/{slot}" for node in network.nodes for slot in node.spec.parameters}
        for number, name in enumerate(self.names):
            tensor = to_torch_layout(network, name, network.parameters[name]).to(dtype)
            if name in trained:
                self.register_parameter(f"array{number}", nn.Parameter(tensor, name.rpartition("/")[0] not in frozen))
            else:
                self.register_buffer(f"array{number}", tensor)
        self.steps = [
            (
                node.name,
                node.sources,
                _function(node.layer, node.spec.output),
                {
                    slot: f"array{self.names.index(f'{node.name}/{slot}')}"
                    for slot in (*node.spec.parameters, *node.spec.statistics)
                },
                isinstance(node.layer, L.BatchNorm | L.Dropout),
            )
            for node in network.nodes
            if not isinstance(node.layer, CostLayer)
        ]

    @property
    def arrays(self):
        return {name: getattr(self, f"array{number}") for number, name in enumerate(self.names)}

    def feature_maps(self, x):
        maps = {"input": x}
        for name, sources, function, slots, has_modes in self.steps:
            arrays = {slot: getattr(self, attribute) for slot, attribute in slots.items()}
            mode = {"training": self.training and name not in self.frozen} if has_modes else {}
            maps[name] = function(*[maps[source] for source in sources], **arrays, **mode)
        return maps

    def forward(self, x):
        return self.feature_maps(x)[self.steps[-1][0] if self.steps else "input"]

    def predict(self, x):
        outputs = self(x)
        return {"softmax_cost": outputs.softmax(1), "sigmoid_cost": outputs.sigmoid()}.get(self.last.type, outputs)

    def cost(self, outputs, labels):
        match self.last:
            case L.SigmoidCost():
                return F.binary_cross_entropy_with_logits(outputs, labels)
            case L.MeanSquaredError():
                return F.mse_loss(outputs, labels)
        weights, ignored = self.last.class_weights, self.last.ignore_label
        return F.cross_entropy(
            outputs,
            labels,
            weights and torch.tensor(weights, dtype=outputs.dtype),
            ignore_index=-100 if ignored is None else ignored,
            label_smoothing=self.last.label_smoothing,
        )


def _function(layer, shape):
    match layer:
        case L.Conv2D() | L.DepthwiseConv2D():
            return _on_images(partial(_convolve, layer))
        case L.Dense():
            return lambda x, weights, bias=None: F.linear(
                x.flatten(1), _signs(weights) if layer.binary else weights, bias
            )
        case L.MaxPool() | L.AvgPool():
            return _on_images(partial(_pool, layer))
        case L.GlobalAvgPool():
            return _on_images(lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1))
        case L.GlobalMaxPool():
            return _on_images(lambda x: F.adaptive_max_pool2d(x, 1).flatten(1))
        case L.BatchNorm():
            return partial(_batch_norm, layer)
        case L.LayerNorm(epsilon=epsilon):
            return _channels_last(lambda x, gamma=None, beta=None: F.layer_norm(x, shape[-1:], gamma, beta, epsilon))
        case L.LRN():
            return _on_images(lambda x: F.local_response_norm(x, layer.size, layer.alpha, layer.beta, layer.k))
        case L.Dropout():
            return partial(F.dropout, p=layer.rate)
        case L.ReLU():
            return F.relu if layer.ceiling is None else partial(F.hardtanh, min_val=0, max_val=layer.ceiling)
        case L.LeakyReLU():
            return partial(F.leaky_relu, negative_slope=layer.slope)
        case L.Rescale():
            return _channels_last(lambda x: x * x.new_tensor(layer.scale) + x.new_tensor(layer.offset))
        case L.Binarize(threshold=0, mask=True):
            return lambda x: _straight_through(torch.where(x > 0, 1.0, -1.0), F.hardtanh(x))
        case L.ZeroPad():
            return _on_images(lambda x: _pad(x, layer.padding, 0))
        case L.Upsample():
            return _on_images(partial(F.interpolate, scale_factor=layer.size))
        case L.Permute():
            return _channels_last(lambda x: x.permute(0, *(axis + 1 for axis in layer.axes)).clone())
        case L.Flatten() | L.Reshape():
            return _channels_last(lambda x: x.reshape(len(x), *shape))
        case L.Concat():
            return lambda *xs: torch.cat(xs, (layer.axis + 1) % len(shape) + 1)
        case L.Add():
            return lambda first, *others: sum(others, first)
        case L.Multiply():
            return lambda x, gate: x * gate.reshape(*gate.shape, *[1] * (x.ndim - gate.ndim))
        case L.GELU():
            return partial(F.gelu, approximate="tanh" if layer.approximate else "none")
        case L.Layer(type="numpy_sine"):
            return _channels_last(lambda x, gain: gain * x.sin())
    plain = {"sigmoid": torch.sigmoid, "tanh": torch.tanh, "hard_swish": F.hardswish, "softmax": lambda x: x.softmax(1)}
    return plain[layer.type]


def _on_images(function):
    def on_signal(x, **arrays):
        y = function(x.unsqueeze(3), **arrays)
        return y.squeeze(3) if y.ndim == 4 else y

    return lambda x, **arrays: function(x, **arrays) if x.ndim == 4 else on_signal(x, **arrays)


def _channels_last(function):
    return lambda x, **arrays: function(x.movedim(1, -1), **arrays).movedim(-1, 1)


def _straight_through(value, smooth):
    return value.to(smooth.dtype) + (smooth - smooth.detach())


def _signs(weights):
    return _straight_through(torch.where(weights >= 0, 1.0, -1.0), weights)


def _pad(x, pads, value):
    top, bottom, left, right = pads
    return F.pad(x, (left, right, top, bottom), value=value)


def _convolve(layer, x, weights, bias=None):
    top, bottom, left, right = layer.padding
    if (top, left) != (bottom, right) or layer.pad_value:
        x, top, left = _pad(x, layer.padding, layer.pad_value), 0, 0
    groups = x.shape[1] if isinstance(layer, L.DepthwiseConv2D) else 1
    weights = _signs(weights) if layer.binary else weights
    return F.conv2d(x, weights, bias, layer.stride, (top, left), layer.dilation, groups)


def _pool(layer, x):
    """PyTorch's own padding is even and at most half the window. Any other is put on first."""
    top, bottom, left, right = pads = layer.padding
    is_max, window = (
        isinstance(layer, L.MaxPool),
        {"kernel_size": layer.size, "stride": layer.stride, "ceil_mode": layer.ceil_mode},
    )
    if (top, left) == (bottom, right) and 2 * top <= layer.size[0] and 2 * left <= layer.size[1]:
        rule = F.max_pool2d if is_max else partial(F.avg_pool2d, count_include_pad=layer.count_padding)
        return rule(x, padding=(top, left), **window)
    y = F.max_pool2d(_pad(x, pads, -math.inf), **window) if is_max else F.avg_pool2d(_pad(x, pads, 0), **window)
    rows, columns = (math.ceil((n + pad) / s) for n, pad, s in zip(x.shape[2:], (top, left), layer.stride, strict=True))
    y = y[:, :, :rows, :columns]  # a window must start before the end of the input
    if is_max or layer.count_padding:
        return y
    return y / F.avg_pool2d(_pad(torch.ones_like(x), pads, 0), **window)[:, :, :rows, :columns]


def _batch_norm(layer, x, mean, variance, training, gamma=None, beta=None):
    training = training and x.numel() > len(mean)
    if gamma is None and beta is not None:  # PyTorch has no gradient for a beta alone
        gamma = torch.ones_like(beta)
    return F.batch_norm(x, mean, variance, gamma, beta, training, 1 - layer.momentum, layer.epsilon)
