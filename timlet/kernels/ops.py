"""The coarse operations that layers and optimizers call. Each call is recorded once and replayed at every step."""

from timlet.kernels import convolution, elementwise, pooling, softmax, updates
from timlet.kernels.recorder import Recorder


class Ops(Recorder):
    convolve = convolution.forward
    convolve_grad_weights = convolution.grad_weights
    convolve_grad_input = convolution.grad_input

    max_pool = pooling.max_forward
    max_pool_backward = pooling.max_backward
    average_pool = pooling.average_forward
    average_pool_backward = pooling.average_backward

    relu = elementwise.relu_forward
    relu_backward = elementwise.relu_backward
    standardize = elementwise.standardize

    channel_softmax = softmax.forward
    cross_entropy = softmax.cross_entropy
    cross_entropy_backward = softmax.cross_entropy_backward
    score_classes = softmax.score

    sgd = updates.sgd
    sgd_with_momentum = updates.sgd_with_momentum
    adam = updates.adam
