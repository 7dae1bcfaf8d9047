"""The same network in PyTorch, which is the tests' oracle and the benchmark's peer."""

import torch
from torch import nn

import timlet
from timlet import layers as L


class _ChannelsLastReshape(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def forward(self, x):
        return x.movedim(1, -1).reshape(len(x), *self.shape).movedim(-1, 1)


def to_torch_layout(array):
    """Our weights end in (inputs, outputs); PyTorch's start with (outputs, inputs)."""
    tensor = torch.tensor(array)
    return tensor if tensor.ndim == 1 else tensor.movedim((-1, -2), (0, 1))


def torch_twin(network, dtype=torch.float64):
    """One module for each layer, on channels-first tensors. It ends before the softmax."""
    modules = []
    for node in network.nodes:
        parameters = [to_torch_layout(network.parameters[f"{node.name}/{slot}"]) for slot in node.spec.parameters]
        modules.append(_module(node, *parameters))
    return nn.Sequential(*modules).to(dtype)


def torch_optimizer(optimizer, parameters, **options):
    if isinstance(optimizer, timlet.SGD):
        return torch.optim.SGD(parameters, optimizer.learning_rate, optimizer.momentum, **options)
    betas = optimizer.beta1, optimizer.beta2
    return torch.optim.Adam(parameters, optimizer.learning_rate, betas, optimizer.epsilon, **options)


def _module(node, weights=None, bias=None):
    match layer := node.layer:
        case L.Conv2D(padding=(top, bottom, left, right)):
            even = (top, left) == (bottom, right)
            conv = nn.Conv2d(weights.shape[1], layer.filters, layer.kernel, layer.stride, (top, left) if even else 0)
            conv = _with_parameters(conv, weights, bias)
            return conv if even else nn.Sequential(nn.ZeroPad2d((left, right, top, bottom)), conv)
        case L.Dense():
            linear = _with_parameters(nn.Linear(weights[0].numel(), layer.units), weights.flatten(1), bias)
            return linear if weights.ndim == 2 else nn.Sequential(nn.Flatten(), linear)
        case L.MaxPool():
            return nn.MaxPool2d(layer.size, layer.stride)
        case L.AvgPool():
            return nn.AvgPool2d(layer.size, layer.stride)
        case L.ReLU():
            return nn.ReLU()
        case L.Flatten() | L.Reshape():
            return _ChannelsLastReshape(node.spec.output)
        case L.SoftmaxCost():
            return nn.Identity()
    raise NotImplementedError(f"no twin for {layer.type}")


def _with_parameters(module, weights, bias):
    module.weight, module.bias = nn.Parameter(weights.contiguous()), nn.Parameter(bias)
    return module
