"""The coarse operations that layers and optimizers call. Each call is recorded once and replayed at every step."""

from timlet.kernels.integer.ops import IntegerOps
from timlet.kernels.passes import (
    activations,
    batch_norm,
    binary,
    convolution,
    costs,
    depthwise,
    elementwise,
    layer_norm,
    log_softmax,
    lrn,
    moves,
    pooling,
    softmax,
    sums,
    winograd,
)
from timlet.kernels.passes import elementwise as gating
from timlet.kernels.passes import moves as padding
from timlet.kernels.passes import updates as optimizers


class Ops(IntegerOps):
    convolve = convolution.forward
    convolve_grad_weights = convolution.grad_weights
    convolve_grad_input = convolution.grad_input
    tiling_pays = winograd.pays
    convolve_tiled = winograd.forward
    convolve_tiled_backward = winograd.backward
    convolve_depthwise = depthwise.forward
    depthwise_grad_weights = depthwise.grad_weights
    depthwise_grad_input = depthwise.grad_input

    max_pool = pooling.max_forward
    max_pool_backward = pooling.max_backward
    average_pool = pooling.average_forward
    average_pool_backward = pooling.average_backward

    normalise_channels = batch_norm.forward
    normalise_batch = batch_norm.forward_in_training
    keep_statistics = batch_norm.keep_statistics
    normalise_backward = batch_norm.backward
    normalise_pixels = layer_norm.forward
    normalise_pixels_grad_input = layer_norm.grad_input
    normalise_pixels_grad_parameters = layer_norm.grad_parameters
    normalise_locally = lrn.forward
    normalise_locally_backward = lrn.backward

    activate = activations.forward
    activate_backward = activations.backward
    channel_softmax = softmax.forward
    channel_softmax_backward = softmax.backward
    channel_log_softmax = log_softmax.forward
    channel_log_softmax_backward = log_softmax.backward
    binarize = binary.forward
    binarize_backward = binary.backward
    derive_signs = binary.derive_signs

    add = elementwise.add
    add_into_first = elementwise.add_into_first
    copy_before_pass = elementwise.copy_before_pass
    scale = elementwise.scale
    multiply = gating.multiply
    multiply_grad_gate = gating.grad_gate
    drop = elementwise.drop
    rescale = sums.rescale
    fetch = elementwise.fetch
    standardize = elementwise.standardize
    unstandardize = elementwise.unstandardize

    copy = moves.copy
    gather = moves.gather
    gather_backward = moves.gather_backward
    join = moves.join
    join_backward = moves.join_backward
    pad = padding.pad
    crop = padding.crop

    score_classes = costs.score
    score_classes_backward = costs.backward
    score_squared_error = costs.squared_error
    score_flags = costs.sigmoid_cross_entropy
    scaled_difference = costs.scaled_difference

    sgd = optimizers.sgd
    sgd_with_momentum = optimizers.sgd_with_momentum
    adam = optimizers.adam
    rmsprop = optimizers.rmsprop
