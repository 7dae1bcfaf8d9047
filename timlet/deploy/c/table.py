"""The emitter of each layer type. Views, such as `flatten`, need none."""

from timlet.deploy.c import elementwise, ends, moves, pools, weighted
from timlet.deploy.c.steps import Emitter

EMITTERS: dict[str, Emitter] = {
    "affine_add": elementwise.add,
    "affine_add_constant": elementwise.add,
    "affine_avg_pool": pools.average_pool,
    "affine_concat": moves.concat,
    "affine_conv2d": weighted.convolution,
    "affine_dense": weighted.dense,
    "affine_depthwise_conv2d": weighted.depthwise_convolution,
    "affine_dequantize": ends.dequantize,
    "affine_embedding": ends.embedding,
    "affine_global_avg_pool": pools.global_average_pool,
    "affine_global_max_pool": pools.max_pool,
    "affine_layer_norm": elementwise.layer_norm,
    "affine_lookup": elementwise.lookup,
    "affine_matrix_product": weighted.matrix_product,
    "affine_max_pool": pools.max_pool,
    "affine_multiply": elementwise.multiply,
    "affine_multiply_constant": elementwise.multiply,
    "affine_permute": moves.permute,
    "affine_quantize": ends.quantize,
    "affine_sigmoid_cost": ends.probabilities,
    "affine_slice": moves.slice_,
    "affine_softmax": elementwise.softmax,
    "affine_softmax_cost": ends.probabilities,
    "affine_upsample": moves.upsample,
    "affine_zero_pad": moves.zero_pad,
    "huber": ends.regression,
    "mean_absolute_error": ends.regression,
    "mean_squared_error": ends.regression,
}
