"""The digests by which a run knows its data, and what happens when a sample changes under them."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from timlet.codec.codec import Batch, Codec
from timlet.codec.splits.pool import Sides
from timlet.datasets import Dataset
from timlet.datasets.own import Items
from timlet.errors import TimletError
from timlet.support.messages import say
from timlet.trainer.evidence import SplitMoments

if TYPE_CHECKING:
    from timlet.datasets.loader import Seal


_VOID = "void-"  # put before a digest, so that no data is taken to be the same


class Claims:
    """The `digests` of the splits. A sample that is not as they found it is refused before it is used.

    Only a source of the user's own may vary. That voids its digest, and calls `on_void`.
    """

    def __init__(self, data: Dataset, sides: Sides) -> None:
        self.digests: dict[str, str] = {}
        self.moments = SplitMoments()  # it sees the values as the digests do, so that no sample is read once more
        self.on_void: Callable[[], None] = lambda: None
        self._data, self._sides = data, sides

    def seal(self, name: str, batch: Batch, codec: Codec) -> dict[str, "Seal"]:
        """A seal for each input and each head's labels in the split of this name."""
        from timlet.datasets.loader import Seal  # loads LLVM

        seals = {}
        for key, values in batch.items():
            if key in codec.inputs:
                seals[key] = Seal(values, partial(self._changed, name, "sample"), codec.inputs[key].dtype)
            else:
                dtype = codec.heads[key].target.label_dtype
                seals[key] = Seal(values, partial(self._changed, name, "the label of sample"), dtype)
        taking = {key: self.moments.watch(key, batch.size, seal.taking()) for key, seal in seals.items()}
        self.digests[name] = codec.digest((key, chunk) for key, chunks in taking.items() for chunk in chunks)
        return seals

    def _changed(self, name: str, what: str, row: int) -> None:
        source = name if self._data.splits.get(name) else "train"
        x = self._data.splits[source].x
        if any(isinstance(each, Items) for each in (x.values() if isinstance(x, dict) else [x])):
            self._void(name)
            return
        if source == "train":
            row = np.flatnonzero(self._sides.held if name == "validation" else self._sides.train)[row]
        raise TimletError(
            f"{self._data.source or 'the data'}: {what} {row} of the {source} split has changed since training began. "
            "Nothing was learned from the change. To resume, put the data back as it was"
        )

    def _void(self, name: str) -> None:
        if not self.digests[name].startswith(_VOID):
            self.digests[name] = _VOID + self.digests[name]
            self.on_void()
            say(f"The source of the {name} split now gives other values than at first, so this run can't be resumed.")
