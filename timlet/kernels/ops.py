"""The coarse operations that layers and optimizers call. Each call is recorded once and replayed at every step."""

from timlet.kernels.integer import affine, bits, rescaling, rounding
from timlet.kernels.integer import convolution as int8_convolution
from timlet.kernels.integer import elementwise as int8_elementwise
from timlet.kernels.integer import moves as int8_moves
from timlet.kernels.integer import pooling as int8_pooling
from timlet.kernels.passes import (
    activations,
    attention,
    batch_norm,
    binary,
    convolution,
    cost_slopes,
    costs,
    depthwise,
    elementwise,
    embedding,
    features,
    layer_norm,
    lrn,
    matrix_products,
    moves,
    padding,
    pooling,
    recurrent,
    resizing,
    sample_norms,
    sums,
    updates,
    weighting,
    winograd,
)
from timlet.kernels.schedule.recorder import Recorder


class Ops(Recorder):
    """A recorder with every operation as a method."""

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
    normalise_groups = sample_norms.groups_forward
    normalise_groups_grad_input = sample_norms.groups_grad_input
    normalise_length = sample_norms.length_forward
    normalise_length_backward = sample_norms.length_backward
    normalise_locally = lrn.forward
    normalise_locally_backward = lrn.backward

    recur = recurrent.forward
    recur_backward = recurrent.backward
    look_up = embedding.look_up
    look_up_backward = embedding.grad_table
    find_padding = padding.find_padding
    zero_padding = padding.zero_padding
    mean_of_real_steps = padding.mean
    mean_of_real_steps_backward = padding.mean_backward
    max_of_real_steps = padding.maximum

    attend = attention.forward
    attend_backward = attention.backward
    multiply_matrices = matrix_products.forward
    multiply_matrices_backward = matrix_products.backward
    add_positions = attention.add_positions
    grad_positions = attention.grad_positions

    take_features = features.forward
    take_features_backward = features.backward
    mask_stripes = features.mask_stripes

    activate = activations.forward
    activate_backward = activations.backward
    channel_softmax = activations.softmax
    channel_softmax_backward = activations.softmax_backward
    channel_log_softmax = activations.log_softmax
    channel_log_softmax_backward = activations.log_softmax_backward
    binarize = binary.forward
    binarize_backward = binary.backward
    derive_signs = binary.derive_signs

    add = elementwise.add
    add_into_first = elementwise.add_into_first
    copy_before_pass = elementwise.copy_before_pass
    scale = elementwise.scale
    multiply = elementwise.multiply
    multiply_grad_gate = elementwise.grad_gate
    drop = elementwise.drop
    rescale = sums.rescale
    standardize = elementwise.standardize
    unstandardize = elementwise.unstandardize

    copy = moves.copy
    gather = moves.gather
    gather_backward = moves.gather_backward
    join = moves.join
    join_backward = moves.join_backward
    pad = moves.pad
    crop = moves.crop
    resize = resizing.forward
    resize_backward = resizing.backward

    score_classes = costs.score
    score_classes_backward = costs.backward
    score_squared_error = costs.squared_error
    score_multi_label = costs.sigmoid_cross_entropy
    scaled_difference = costs.scaled_difference
    score_huber = cost_slopes.huber
    score_softmax_blend = cost_slopes.softmax_blend
    score_sigmoid_blend = cost_slopes.sigmoid_blend
    add_up_costs = cost_slopes.add_up
    slope_backward = cost_slopes.backward
    weigh = weighting.weigh
    add_weighed = weighting.add_weighed

    sgd = updates.sgd
    sgd_with_momentum = updates.sgd_with_momentum
    adam = updates.adam
    rmsprop = updates.rmsprop

    quantize = rounding.quantize
    dequantize = rounding.dequantize
    round_to_format = rounding.round_to_format
    pass_unsaturated = rounding.pass_unsaturated
    derive_rounded = rounding.derive_rounded

    affine_quantize = affine.quantize
    affine_dequantize = affine.dequantize
    affine_round = affine.round_to_format
    affine_rescaling = rescaling.rescaling
    affine_mean = affine.mean
    affine_softmax = affine.softmax
    affine_matrix_product = affine.matrix_product
    look_up_int8_pairs = affine.look_up_pairs
    normalise_in_order = affine.normalise_in_place

    int8_shifting = int8_convolution.shifting
    convolve_int8 = int8_convolution.convolve
    convolve_depthwise_int8 = int8_convolution.convolve_depthwise
    max_pool_int8 = int8_pooling.max_pool
    average_pool_int8 = int8_pooling.average_pool
    add_int8 = int8_elementwise.add
    clamp_int8 = int8_elementwise.clamp
    look_up_int8 = int8_elementwise.look_up
    gather_int8 = int8_moves.gather
    join_int8 = int8_moves.join

    pack_bits = bits.pack
    convolve_bits = bits.convolve
