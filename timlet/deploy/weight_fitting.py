"""Round a layer's weights with an eye on its inputs, so that its outputs change least."""

from collections.abc import Sequence

import numpy as np

from timlet import layers as L
from timlet.deploy.values import energy, some_places
from timlet.kernels.integer.weight_rounding import error_shares, round_with_feedback
from timlet.kernels.runtime.buffers import blocks
from timlet.kernels.runtime.program import as_function
from timlet.layers.integer.simulated import Simulated
from timlet.layers.windows import as_images
from timlet.network.editor import Array

_PATCHES = 1024
_INPUTS_IN_A_BLOCK = 128  # only within a block do weights trade errors, which keeps the cost linear in their number


def fitted_weights(layer: Simulated, shares: Array, inputs: Sequence[Array], step: float) -> Array:
    """A simulated layer's weights, on its grid. `inputs` are batches of its input, whose format has this `step`."""
    count = max(1, _PATCHES // len(inputs))
    patches = np.concatenate([_some_patches(layer, batch, count) for batch in inputs]) / np.float32(step)
    patches -= patches.mean(0, np.float64).astype(np.float32)  # the bias makes up for the mean's error
    observations, cells, channels = patches.shape
    weights: Array = np.asarray(shares * 128, np.float32).reshape(cells, channels, -1)

    # A channel's cells are the most alike, so they go in one block.
    patches = patches.transpose(0, 2, 1).reshape(observations, -1)
    weights = weights.transpose(1, 0, 2).reshape(channels * cells, -1)
    size = cells if isinstance(layer, L.DepthwiseConv2D) else _INPUTS_IN_A_BLOCK
    spread = np.square(patches, dtype=np.float64).sum(0)
    for block in blocks(len(weights), size):
        order = block.start + np.argsort(-spread[block], kind="stable")  # the last errors stay, so they should be small
        weights[order] = _rounded(weights[order], np.ascontiguousarray(patches[:, order]))
    return weights.reshape(channels, cells, -1).transpose(1, 0, 2).reshape(shares.shape) / 128


def _rounded(weights: Array, patches: Array) -> Array:
    observations, size = patches.shape
    damping = 0.01 + 0.2 * size / observations  # few observations show likenesses that are not there
    floor = 1 + 0.02 * energy(patches) / size  # or a nearly silent input would get a huge weight to help the others
    shares = np.zeros((size, size), np.float32)
    calls = error_shares(patches, damping, floor, shares), round_with_feedback(shares, 127, weights.copy(), weights)
    for call in calls:
        as_function(call)()
    return weights


def _some_patches(layer: Simulated, batch: Array, count: int) -> Array:
    """What the layer's window sees in up to `count` places, as (places, cells, channels)."""
    if not isinstance(layer, L.Conv2D | L.DepthwiseConv2D):
        return batch[:count].reshape(-1, 1, batch[0].size)
    images, window = as_images(batch), layer.window(batch.shape[1:])
    _, height, width, _ = images.shape
    grid = len(images), *window.output(height, width)
    samples, *place = np.unravel_index(some_places(int(np.prod(grid)), count), grid)
    rows, columns = (
        place[axis][:, None] * window.stride[axis] - window.pads[2 * axis] + cell.ravel() * window.dilation[axis]
        for axis, cell in enumerate(np.indices(window.size))
    )
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return images[samples[:, None], rows % height, columns % width] * is_inside[..., None]
