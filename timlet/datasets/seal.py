"""Notice samples that change after their digest was taken, before anything is learned from them."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.arrays import chunks
from timlet.kernels import samples as kernels
from timlet.kernels.runtime.language import Call
from timlet.kernels.runtime.pool import as_function
from timlet.rows import Positions, Rows, Samples


class Seal:
    """A fingerprint of each sample, or of each label, as the 32-bit values that the network gets.

    `on_change` is given the number of one that no longer has its fingerprint.
    """

    def __init__(self, values: Samples, on_change: Callable[[int], None], are_classes: bool = False) -> None:
        self.values, self._on_change = values, on_change
        self.dtype = np.int32 if are_classes else np.float32
        self._keys = np.random.default_rng(0).integers(1, 1 << 32, prod(values.shape[1:]), np.uint32)
        self._fingerprints = np.zeros(len(values), np.uint64)
        self._changed = np.full(1, -1, np.int64)

    def taking(self) -> Iterator[NDArray[Any]]:
        """Take the fingerprints, and give the very values that they are of, a few samples at a time."""
        for start, chunk in chunks(self.values):
            copy = self._converted(np.require(chunk, requirements="O"))
            call = kernels.take_fingerprints(copy.view(np.uint32), self._keys, self._fingerprints[start:][: len(copy)])
            as_function(call)()
            yield copy

    def comparison(self, batch: NDArray[Any], rows: NDArray[np.int64]) -> Call:
        """For a program that has put those rows into `batch`. Call `check` after it has run."""
        return kernels.compare_fingerprints(batch.view(np.uint32), self._keys, rows, self._fingerprints, self._changed)

    def check(self) -> None:
        if (row := self._changed.item()) >= 0:
            self._changed[0] = -1
            self._on_change(row)

    def checked(self) -> Rows:
        """Copies of the values, checked whenever they are read."""
        return Rows(len(self.values), self._read)

    def _read(self, chosen: Positions) -> NDArray[Any]:
        batch, count = np.require(self.values[chosen], requirements="O"), len(self.values)
        rows = np.arange(*chosen.indices(count)) if isinstance(chosen, slice) else chosen.astype(np.int64) % count
        for start, chunk in chunks(batch):
            call = self.comparison(self._converted(chunk), rows[start : start + len(chunk)])
            as_function(call)()
        self.check()
        return batch

    def _converted(self, values: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):  # only a value that has changed can be too large
            return np.ascontiguousarray(values, self.dtype)
