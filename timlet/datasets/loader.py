"""Put a batch where the network reads it: gathered, made float32, checked and augmented, on all the cores."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.datasets.augmenter import Augmenter
from timlet.datasets.seal import Seal
from timlet.kernels.buffers import buffer, cut
from timlet.kernels.runtime.program import Program
from timlet.kernels.samples import TAKERS

_VALUES_IN_TASK = 8192
_MOST_TASKS = 64


@dataclass(frozen=True)
class _Pass:
    """For one size of batch. `staged` takes the samples first, unless the kernels can read them where they are."""

    rows: NDArray[np.int64]
    staged: NDArray[Any] | None
    labels: tuple[NDArray[Any], NDArray[Any]] | None  # as they are taken, and after any moves
    run: Program


class Loader:
    """`x` and `y` must still be as their seals found them. An auto-encoder has no `y`."""

    def __init__(self, x: Seal, y: Seal | None, augmenter: Augmenter | None) -> None:
        self._x, self._y, self._augmenter = x, y, augmenter
        self._passes: dict[tuple[int, int], _Pass] = {}

    def __call__(self, rows: NDArray[np.intp], into: NDArray[np.float32], epoch: int, position: int) -> Any:
        """Fill the start of `into` with these samples. Gives their labels, which are valid until the next call."""
        if (step := self._passes.get(key := (id(into), len(rows)))) is None:
            step = self._passes[key] = self._record(into, len(rows))
        step.rows[:] = rows
        if step.staged is not None:
            step.staged[...] = self._x.values[rows]
        if self._y and step.labels:
            step.labels[0][...] = self._y.values[rows]
        if self._augmenter:
            self._augmenter.clock[:] = epoch, position
        step.run()
        self._x.check()
        if self._y:
            self._y.check()
        return step.labels and step.labels[1]

    def _record(self, into: NDArray[np.float32], samples: int) -> _Pass:
        x, augmenter, target, staged = self._x.values, self._augmenter, into[:samples], None
        rows = sources = np.zeros(samples, np.int64)
        if not (isinstance(x, np.ndarray) and x.dtype in TAKERS and x.flags.c_contiguous and x.flags.aligned):
            x = staged = buffer(*target.shape, dtype=x.dtype if x.dtype in TAKERS else np.float32)
            sources = np.arange(samples, dtype=np.int64)
        taken = buffer(*target.shape) if augmenter and augmenter.moves else target
        labels = masks = augmenter.room_for_masks(samples) if augmenter else None
        if self._y and not masks:
            unmoved = buffer(samples, *self._y.values.shape[1:], dtype=self._y.dtype)
            labels = unmoved, unmoved
        tasks = [
            [
                TAKERS[x.dtype](x, sources[part], taken[part]),
                self._x.comparison(taken[part], rows[part]),
                *([self._y.comparison(labels[0][part], rows[part])] if self._y and labels else ()),
                *(augmenter.calls((taken, target), masks, part) if augmenter else ()),
            ]
            for part in cut(samples, max(1, min(prod(target.shape) // _VALUES_IN_TASK, samples, _MOST_TASKS)))
        ]
        return _Pass(rows, staged, labels, Program([tasks], private=[], max_threads=len(tasks)))
