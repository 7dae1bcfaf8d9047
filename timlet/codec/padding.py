"""Which steps of given sequences are padding, for what is counted before the network runs: scalings and labels.

`network/masks.py` follows the same steps through the layers.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.support.arrays import Samples, chunks


def real_steps_in(sequences: NDArray[Any], padding: float) -> NDArray[np.bool_]:
    """(samples, length): whether a step has any value but `padding`. A step is one id, or a row of channels."""
    differs = np.asarray(sequences, np.float32) != np.float32(padding)
    return np.asarray(differs.reshape(*differs.shape[:2], -1).any(axis=-1))


class Padding(NamedTuple):
    """Of a head with a label at every step: a step is padding where `source`, an input or a layer, has only `value`."""

    source: str
    value: float

    def real_steps(self, batch: Mapping[str, Samples], rows: slice) -> NDArray[np.bool_]:
        return real_steps_in(self._sequences(batch)[rows], self.value)

    def real_labels(self, labels: Samples, batch: Mapping[str, Samples]) -> Iterator[NDArray[Any]]:
        """The labels of the real steps, a chunk of samples at a time."""
        for start, x in chunks(self._sequences(batch)):
            yield np.asarray(labels[start : start + len(x)])[real_steps_in(x, self.value)]

    def _sequences(self, batch: Mapping[str, Samples]) -> Samples:
        if self.source not in batch:
            raise TimletError(
                f"the labels of real steps are counted before the network runs, but padding is only found after "
                f"{self.source}; put the masking layer first"
            )
        return batch[self.source]
