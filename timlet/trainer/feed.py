"""The data of one `fit`: checked against the network before any training, then served in shuffled batches."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Batch, Codec, HeadSettings
from timlet.codec.encoding import Encodable
from timlet.codec.learning import prepare
from timlet.datasets import Augment, Dataset, DataSettings
from timlet.datasets.own import Items
from timlet.errors import TimletError
from timlet.network import Network
from timlet.support import randomness
from timlet.support.arrays import digest_of
from timlet.support.messages import say

if TYPE_CHECKING:
    from timlet.datasets.loader import Seal

_VOID = "void-"  # put before a digest, so that no data is taken to be the same


class Feed:
    """A data set as one network trains on it.

    `settings` is the [data] table for level 1, and `logged` has the paths, which are for the run's log.
    """

    def __init__(
        self,
        data: Dataset,
        network: Network,
        needs_validation: bool = False,
        augment: Augment | None = None,
        inherited: Mapping[str, HeadSettings] | None = None,
    ) -> None:
        from timlet.datasets.loader import Loader  # loads LLVM

        prepared = prepare(network.codec, data, needs_validation, inherited)
        self.train, self.validation, self.test = prepared.train, prepared.validation, prepared.test
        self.network_settings = network.settings.with_codec(codec := prepared.codec)
        self._held, self._source = prepared.held, prepared.source
        self.claims = Claims(data, prepared.held)
        self._loader = Loader(self.claims.seal("train", self.train, codec), codec, augment, network.settings.seed)
        if self.validation:
            seals = self.claims.seal("validation", self.validation, codec)
            self.validation = Batch({name: seal.checked() for name, seal in seals.items()})
        options = data.settings or DataSettings(data.source)
        self.source, self.settings = data.source, options.without_paths()
        other_paths = {key: path for key, path in options.paths().items() if key != "source"}
        self.logged = {"data": data.source, "data_paths": other_paths}
        self._order_epoch, self._order = -1, np.empty(0, np.intp)

    @property
    def digest(self) -> str:
        return self.claims.digests["train"]

    @property
    def validation_digest(self) -> str:
        return self.claims.digests.get("validation", "")

    def rows(self, epoch: int, position: int, size: int) -> NDArray[np.intp]:
        """Which samples of the train split a batch has."""
        if epoch != self._order_epoch:
            self._order = randomness.permutation(self.train.size, self.network_settings.seed, "sample order", epoch)
            self._order_epoch = epoch
        return self._order[position : position + size]

    def in_source(self, rows: NDArray[np.intp]) -> tuple[list[int], list[str]]:
        """Their numbers before any samples were held out, and their lines or files if they have such."""
        numbers, x = np.flatnonzero(~self._held)[rows].tolist(), self._source
        return numbers, [x.place(number) for number in numbers] if isinstance(x, Encodable) else []

    def load(self, epoch: int, position: int, size: int, into: Mapping[str, NDArray[Any]]) -> None:
        """Put a batch at the start of these arrays."""
        self._loader(self.rows(epoch, position, size), into, epoch, position)


class Claims:
    """The `digests` of the splits. A sample that is not as they found it is refused before it is used.

    Only a source of the user's own may vary. That voids its digest, and calls `on_void`.
    """

    def __init__(self, data: Dataset, held: NDArray[np.bool_]) -> None:
        self.digests: dict[str, str] = {}
        self.on_void: Callable[[], None] = lambda: None
        self._data, self._held = data, held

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
        self.digests[name] = digest_of(chain.from_iterable(seal.taking() for seal in seals.values()))
        return seals

    def _changed(self, name: str, what: str, row: int) -> None:
        source = name if self._data.splits.get(name) else "train"
        x = self._data.splits[source].x
        if any(isinstance(each, Items) for each in (x.values() if isinstance(x, dict) else [x])):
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
