"""Each layer's configuration, declared arrays, and forward and backward passes."""

from timlet.layers import integer
from timlet.layers.activations import (
    ELU,
    GELU,
    Binarize,
    HardSwish,
    LeakyReLU,
    LogSoftmax,
    Mish,
    ReLU,
    Rescale,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)
from timlet.layers.attention import Attention, PositionEmbedding, TransformerEncoder
from timlet.layers.base import Frame, Kept, Layer, Normal, Parameter, Spec, Uniform
from timlet.layers.blocks import Branches, Residual, Shared
from timlet.layers.convolution import Conv1D, Conv2D, DepthwiseConv2D
from timlet.layers.costs import Huber, MeanAbsoluteError, MeanSquaredError, SigmoidCost, SoftmaxCost
from timlet.layers.dense import Dense
from timlet.layers.dropout import Dropout
from timlet.layers.features import MFCC, FeatureLayer, LogMel, SpecAugment, Spectrum
from timlet.layers.joins import Add, Concat, Multiply
from timlet.layers.normalisation import LRN, BatchNorm, GroupNorm, InstanceNorm, L2Norm, LayerNorm
from timlet.layers.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from timlet.layers.rearranging import Flatten, Permute, Reshape, Slice, Upsample, ZeroPad
from timlet.layers.recurrent import GRU, LSTM, RNN
from timlet.layers.resizing import Resize
from timlet.layers.sequences import Embedding, Masking, Unmask

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LRN",
    "LSTM",
    "MFCC",
    "RNN",
    "Add",
    "Attention",
    "AvgPool",
    "BatchNorm",
    "Binarize",
    "Branches",
    "Concat",
    "Conv1D",
    "Conv2D",
    "Dense",
    "DepthwiseConv2D",
    "Dropout",
    "Embedding",
    "FeatureLayer",
    "Flatten",
    "Frame",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "HardSwish",
    "Huber",
    "InstanceNorm",
    "Kept",
    "L2Norm",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LogMel",
    "LogSoftmax",
    "Masking",
    "MaxPool",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Mish",
    "Multiply",
    "Normal",
    "Parameter",
    "Permute",
    "PositionEmbedding",
    "ReLU",
    "Rescale",
    "Reshape",
    "Residual",
    "Resize",
    "Shared",
    "Sigmoid",
    "SigmoidCost",
    "Slice",
    "Softmax",
    "SoftmaxCost",
    "Softplus",
    "Spec",
    "SpecAugment",
    "Spectrum",
    "Tanh",
    "TransformerEncoder",
    "Uniform",
    "Unmask",
    "Upsample",
    "ZeroPad",
    "integer",
]
