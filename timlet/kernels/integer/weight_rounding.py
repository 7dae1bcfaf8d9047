"""Round weights so that their errors cancel on typical inputs (Frantar et al., 2022, in the form of Chee et al., 2023).

Two inputs that move together can trade errors: where one's weight is rounded up, the other's leans down.
"""

import numpy as np

from timlet.kernels.runtime.language import Floats, Matrix, inline, kernel, single


@inline
def _add_scaled(total: Floats, terms: Floats, factor: float, count: int) -> None:
    for column in range(count):
        total[column] += factor * terms[column]


@kernel
def error_shares(inputs: Matrix, damping: float, floor: float, shares: Matrix) -> None:
    """shares[k, i], for i < k, becomes the part of weight i's error that weight k should make up for.

    `inputs` has a row for each observation, and columns of mean 0. `shares` starts at 0. Each input counts as
    having noise of its own: `damping` times its sum of squares, plus `floor`.
    """
    size = shares.shape[0]
    for i in range(size):  # the lower half of the covariance
        for row in range(inputs.shape[0]):
            _add_scaled(shares[i], inputs[row], inputs[row, i], i + 1)
        shares[i, i] = shares[i, i] * (single(1) + damping) + floor
    for k in range(size - 1, 0, -1):  # Gaussian elimination, from the last input
        for i in range(k - 1, -1, -1):
            share = shares[k, i] / shares[k, k]
            _add_scaled(shares[i], shares[k], -share, i + 1)
            shares[k, i] = share


@kernel
def round_with_feedback(shares: Matrix, largest: float, errors: Matrix, weights: Matrix) -> None:
    """Make `weights`, which are (inputs, filters) in steps, whole numbers up to `largest` in size.

    `errors` starts as a copy of them.
    """
    size, filters = weights.shape
    for k in range(size):
        for i in range(k):
            _add_scaled(weights[k], errors[i], shares[k, i], filters)
        for f in range(filters):
            weights[k, f] = min(max(np.rint(weights[k, f]), -largest), largest)
            errors[k, f] -= weights[k, f]
