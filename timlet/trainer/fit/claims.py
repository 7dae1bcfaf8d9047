"""What checkpoints say about their data, and how that is kept true while `fit` reads it."""

from collections.abc import Callable
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from timlet.arrays import digest_of
from timlet.datasets import Dataset, Split
from timlet.datasets.own import Items
from timlet.datasets.seal import Seal
from timlet.errors import TimletError
from timlet.messages import say

_VOID = "void-"  # put before a digest, so that no data is taken to be the same


class Claims:
    """The `digests` of the splits. A sample that is not as they found it is refused before it is used.

    Only a source of the user's own may vary. That voids its digest, and calls `on_void`.
    """

    def __init__(self, data: Dataset, held: NDArray[np.bool_]) -> None:
        self.digests: dict[str, str] = {}
        self.on_void: Callable[[], None] = lambda: None
        self._data, self._held = data, held

    def seal(self, name: str, split: Split, labels: str) -> tuple[Seal, Seal | None]:
        """Of the samples and of the labels. `labels` is the kind that the cost layer takes."""
        x = Seal(split.x, partial(self._changed, name, "sample"))
        y = None
        if labels != "none":
            y = Seal(split.y, partial(self._changed, name, "the label of sample"), are_classes=labels == "classes")
        self.digests[name] = digest_of(chain(x.taking(), y.taking() if y else ()))
        return x, y

    def _changed(self, name: str, what: str, row: int) -> None:
        source = name if self._data.splits.get(name) else "train"
        if isinstance(self._data.splits[source].x, Items):
            self._void(name)
            return
        if source == "train":
            row = np.flatnonzero(self._held == (name == "validation"))[row]
        raise TimletError(
            f"{self._data.source or 'the data'}: {what} {row} of the {source} split has changed since training began. "
            "Nothing was learned from the change. To resume, put the data back as it was"
        )

    def _void(self, name: str) -> None:
        if not self.digests[name].startswith(_VOID):
            self.digests[name] = _VOID + self.digests[name]
            self.on_void()
            say(f"The source of the {name} split now gives other values than at first, so this run can't be resumed.")
