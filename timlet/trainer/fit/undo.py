"""Take back what callbacks and the end of an epoch have done, if an error cuts them short."""

import contextlib
import copy
import pickle
from collections.abc import Iterator

import msgspec
import numpy as np

from timlet.trainer.state import TrainingState

_SPARE_STATE_BYTES = 1 << 16  # besides twice the weights


class Undo:
    """Copies all that may change between two steps, so that it changes wholly or not at all.

    A callback's state may grow with every step, and copying it each time would then take quadratic time. So once it is
    large, it is copied only at the end of an epoch. An error at another step marks that step as torn.
    """

    def __init__(self, state: TrainingState) -> None:
        self._state = state
        storage = state.network.storage
        self._weights = [storage.parameters.flat, storage.statistics.flat] if state.settings.callbacks else []
        self._copies = [np.empty_like(values) for values in self._weights]
        self._most_state_bytes = _SPARE_STATE_BYTES + 2 * sum(values.nbytes for values in self._weights)
        self._copies_state_each_step = True

    @contextlib.contextmanager
    def on_error(self, ends_epoch: bool) -> Iterator[None]:
        state, progress = self._state, self._state.progress
        waits = {"plateau": copy.copy(progress.plateau), "early_stopping": copy.copy(progress.early_stopping)}
        before, epochs = msgspec.structs.replace(progress, **waits), progress.epoch
        best_weights, confusion = state.best_weights, state.confusion
        pickled = self._pickled_states() if ends_epoch or self._copies_state_each_step else None
        for values, kept in zip(self._weights, self._copies, strict=True):
            kept[...] = values
        try:
            yield
        except BaseException:
            for values, kept in zip(self._weights, self._copies, strict=True):
                values[...] = kept
            for name, value in msgspec.structs.asdict(before).items():
                setattr(progress, name, value)
            del progress.history[epochs:]
            state.best_weights, state.confusion = best_weights, confusion
            if pickled:
                progress.callbacks = pickle.loads(pickled)
            elif progress.unfinished:
                progress.unfinished.is_torn = True
            raise

    def _pickled_states(self) -> bytes | None:
        """Pickling is the quickest deep copy. These bytes never leave the process."""
        try:
            pickled = pickle.dumps(self._state.progress.callbacks, pickle.HIGHEST_PROTOCOL)
        except Exception:  # a trainer that never saves may keep anything there
            pickled = None
        self._copies_state_each_step = pickled is not None and len(pickled) <= self._most_state_bytes
        return pickled
