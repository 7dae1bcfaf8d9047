"""The coarse operations on int8 values and on packed bits."""

from timlet.kernels.integer import bits, convolution, elementwise, moves, pooling, rounding
from timlet.kernels.schedule.recorder import Recorder


class IntegerOps(Recorder):
    quantize = rounding.quantize
    dequantize = rounding.dequantize
    round_to_format = rounding.round_to_format
    pass_unsaturated = rounding.pass_unsaturated
    derive_rounded = rounding.derive_rounded

    convolve_int8 = convolution.convolve
    convolve_depthwise_int8 = convolution.convolve_depthwise
    max_pool_int8 = pooling.max_pool
    average_pool_int8 = pooling.average_pool
    add_int8 = elementwise.add
    clamp_int8 = elementwise.clamp
    look_up_int8 = elementwise.look_up
    gather_int8 = moves.gather
    join_int8 = moves.join

    pack_bits = bits.pack
    convolve_bits = bits.convolve
