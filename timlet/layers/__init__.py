"""Each layer's configuration, declared arrays, and forward and backward passes."""

from timlet.layers.activations import ReLU
from timlet.layers.base import CostLayer, Frame, Kept, Layer, Parameter, Spec, Uniform
from timlet.layers.convolution import Conv2D
from timlet.layers.costs import SoftmaxCost
from timlet.layers.dense import Dense
from timlet.layers.pooling import AvgPool, MaxPool
from timlet.layers.views import Flatten, Reshape

__all__ = [
    "AvgPool",
    "Conv2D",
    "CostLayer",
    "Dense",
    "Flatten",
    "Frame",
    "Kept",
    "Layer",
    "MaxPool",
    "Parameter",
    "ReLU",
    "Reshape",
    "SoftmaxCost",
    "Spec",
    "Uniform",
]
