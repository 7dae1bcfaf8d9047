"""Put a batch where the network reads it: gathered, made float32 and augmented, on all the cores."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.augmenter import Augmenter
from timlet.kernels.buffers import buffer, cut
from timlet.kernels.runtime.program import Program
from timlet.kernels.samples import TAKERS
from timlet.rows import Samples

_VALUES_IN_TASK = 8192
_MOST_TASKS = 64


@dataclass(frozen=True)
class _Pass:
    """For one size of batch. `staged` takes the samples first, unless the kernels can read them where they are."""

    rows: NDArray[np.int64]
    staged: NDArray[Any] | None
    masks: tuple[NDArray[Any], NDArray[Any]] | None
    run: Program


class Loader:
    def __init__(self, x: Samples, y: Samples | None, augmenter: Augmenter | None) -> None:
        self._x, self._y, self._augmenter = x, y, augmenter
        self._passes: dict[tuple[int, int], _Pass] = {}

    def __call__(self, rows: NDArray[np.intp], into: NDArray[np.float32], epoch: int, position: int) -> Any:
        """Fill the start of `into` with these samples. Gives their labels, which are valid until the next call."""
        if (step := self._passes.get(key := (id(into), len(rows)))) is None:
            step = self._passes[key] = self._record(into, len(rows))
        if step.staged is None:
            step.rows[:] = rows
        else:
            step.staged[...] = self._x[rows]
        labels = None if self._y is None else self._y[rows]
        if self._augmenter:
            self._augmenter.clock[:] = epoch, position
        if step.masks:
            step.masks[0][...], labels = labels, step.masks[1]
        step.run()
        return labels

    def _record(self, into: NDArray[np.float32], samples: int) -> _Pass:
        x, augmenter, target, staged = self._x, self._augmenter, into[:samples], None
        if not (isinstance(x, np.ndarray) and x.dtype in TAKERS and x.flags.c_contiguous and x.flags.aligned):
            x = staged = buffer(*target.shape, dtype=x.dtype if x.dtype in TAKERS else np.float32)
        rows = np.arange(samples, dtype=np.int64)
        taken = buffer(*target.shape) if augmenter and augmenter.moves else target
        masks = augmenter.room_for_masks(samples) if augmenter else None
        tasks = [
            [
                TAKERS[x.dtype](x, rows[part], taken[part]),
                *(augmenter.calls((taken, target), masks, part) if augmenter else ()),
            ]
            for part in cut(samples, max(1, min(prod(target.shape) // _VALUES_IN_TASK, samples, _MOST_TASKS)))
        ]
        return _Pass(rows, staged, masks, Program([tasks], private=[], max_threads=len(tasks)))
