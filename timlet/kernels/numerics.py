"""The constants that fix the order of sums, and so the bits of a run.

Changing one changes what the same recipe and data give, so raise `NUMERICS` in `version.py` with it. Every other task
size and tile shape in the kernels is free to tune.
"""

# How a batch is cut. A sum over the batch has one partial result for each micro-batch.
MAX_MICRO_BATCHES = 16
FEW_MICRO_BATCHES = 1, 3  # counts of micro-batches that even two cores can't share well
LEAST_VALUES_IN_MICRO_BATCH = 4096  # of the largest feature map: less is not worth another core
MOST_VALUES_IN_BLOCK = 32768  # of the largest feature map: a layer's input and output then stay in L2

# Long sums. A float32 total that has grown large drops the low digits of each new term, so terms are summed in blocks.
SUM_BLOCK = 512  # terms
LONGEST_CHAIN = 4096  # a product's sum of up to so many terms is one chain, which a device can repeat with a plain loop
CHAINS = 16  # interleaved partial sums along a vector, whatever the processor's width
LEAST_CHANNELS_IN_CHAINS = 32  # a softmax over fewer is faster one by one
LEAST_ROW_WIDTH = 128  # of sums by channel, so that a sum has been stored by the time the next row adds to it

# A convolution's gradient of the weights goes by micro-batches, unless one of these says that it is one product.
LEAST_PIXELS_IN_MICRO_BATCH = 128  # with fewer, adding up the micro-batches' gradients costs too much
LEAST_WORK_SPLIT = 1 << 24  # multiply-adds, from which a batch of few micro-batches is split within its samples

# A convolution's gradient of the input goes by strips of channels where all three hold.
LEAST_WEIGHTS_FOR_STRIPS = 1 << 18
LEAST_CHANNELS_FOR_STRIPS = 64
MOST_PIXELS_FOR_STRIPS = 64  # in a cache block

# Winograd's convolution.
WINOGRAD_MOST_COST = 0.8  # as a share of the direct sum's operations
WINOGRAD_WEIGHTS_IN_CACHE = 1 << 21  # at the points. With more, each trip over them takes about four times as long
WINOGRAD_LEAST_CHANNELS_STAGED = 64  # with few micro-batches, the products are then worth a stage of their own
WINOGRAD_VALUES_IN_CHUNK = 1 << 16  # at the points, for the input and the output together: they stay in L2
WINOGRAD_LEAST_TILES_IN_CHUNK = 18

# A recurrent layer's gradient of the weights is summed by groups of samples, and in each by runs of time steps.
RECURRENT_SAMPLES_IN_GROUP = 12  # at most, unless that makes more groups than there may be micro-batches
RECURRENT_WEIGHTS_IN_CACHE = 1 << 17  # with more, a group is four times as large
RECURRENT_ROWS_IN_RUN = 192  # samples times steps

# The update's tasks, over which the gradient's norm is summed.
UPDATE_VALUES_IN_TASK = 16384
UPDATE_MOST_TASKS = 64
