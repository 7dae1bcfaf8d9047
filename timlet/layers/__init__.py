"""Each layer's configuration, declared arrays, and forward and backward passes."""

from timlet.layers import integer
from timlet.layers.activations import (
    ELU,
    GELU,
    Binarize,
    HardSwish,
    LeakyReLU,
    LogSoftmax,
    ReLU,
    Rescale,
    Sigmoid,
    Softmax,
    Tanh,
)
from timlet.layers.base import CostLayer, Frame, Kept, Layer, Normal, Parameter, Spec, Uniform
from timlet.layers.blocks import Branches, Residual, Shared
from timlet.layers.convolution import Conv1D, Conv2D, DepthwiseConv2D
from timlet.layers.costs import MeanSquaredError, SigmoidCost, SoftmaxCost
from timlet.layers.dense import Dense
from timlet.layers.dropout import Dropout
from timlet.layers.joins import Add, Concat, Multiply
from timlet.layers.normalisation import LRN, BatchNorm, LayerNorm
from timlet.layers.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from timlet.layers.rearranging import Flatten, Permute, Reshape, Slice, Upsample, ZeroPad

__all__ = [
    "ELU",
    "GELU",
    "LRN",
    "Add",
    "AvgPool",
    "BatchNorm",
    "Binarize",
    "Branches",
    "Concat",
    "Conv1D",
    "Conv2D",
    "CostLayer",
    "Dense",
    "DepthwiseConv2D",
    "Dropout",
    "Flatten",
    "Frame",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "HardSwish",
    "Kept",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LogSoftmax",
    "MaxPool",
    "MeanSquaredError",
    "Multiply",
    "Normal",
    "Parameter",
    "Permute",
    "ReLU",
    "Rescale",
    "Reshape",
    "Residual",
    "Shared",
    "Sigmoid",
    "SigmoidCost",
    "Slice",
    "Softmax",
    "SoftmaxCost",
    "Spec",
    "Tanh",
    "Uniform",
    "Upsample",
    "ZeroPad",
    "integer",
]
