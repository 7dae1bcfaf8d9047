"""Where a tensor's samples lie. PyTorch's sequence layers put the steps first, and merge the batch with other axes."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from timlet.errors import TimletError

ACROSS_SAMPLES = "it works across the samples of a batch"


class BatchAxis(NamedTuple):
    """The samples lie along `axis`. That many `outer` positions of the same axis each hold all of them."""

    axis: int = 0
    outer: int = 1

    def reshaped(self, before: Sequence[int], after: Sequence[int], batch: int) -> "BatchAxis":
        """Its place once a batch of that size has the shape `after`."""
        outside = prod(before[: self.axis]) * self.outer
        for axis, extent in enumerate(after):
            if extent % (outside * batch) == 0:
                return BatchAxis(axis, outside)
            if outside % extent:
                break
            outside //= extent
        raise TimletError(ACROSS_SAMPLES)

    def without(self, axes: Sequence[int]) -> "BatchAxis":
        return self._replace(axis=self.axis - sum(axis < self.axis for axis in axes))

    def whole(self, shape: Sequence[int], batch: int) -> tuple[int, ...]:
        """The shape of a batch of that size, where one sample has this shape."""
        return tuple(extent * batch if axis == self.axis else extent for axis, extent in enumerate(shape))


FIRST = BatchAxis()
