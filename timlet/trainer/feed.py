"""What checkpoints say about their data, and how that is kept true while `fit` reads it."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.encoding import Encodable
from timlet.datasets import Augment, Dataset, DataSettings, Split
from timlet.datasets.loader import Seal
from timlet.datasets.own import Items
from timlet.errors import TimletError
from timlet.inputs.learning import prepare, with_targets
from timlet.network import Network
from timlet.network.labels import ignored_by
from timlet.network.manifest import NetworkSettings
from timlet.support import randomness
from timlet.support.arrays import digest_of
from timlet.support.messages import say

if TYPE_CHECKING:
    from timlet.datasets.loader import Augmenter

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


# JOINED The data of one `fit`: checked against the network before any training, then served in shuffled batches.


class Feed:
    """`settings` is the [data] table for level 1, and `logged` has the paths, which are for the run's log."""

    def __init__(
        self,
        data: Dataset,
        network: Network,
        needs_validation: bool = False,
        augment: Augment | None = None,
        head: NetworkSettings | None = None,
    ) -> None:
        from timlet.datasets.loader import Loader  # loads LLVM

        prepared = prepare(network, data, needs_validation, head)
        self.train, self.validation, self.test = prepared.train, prepared.validation, prepared.test
        self.network_settings = prepared.settings
        self._held, self._stored = prepared.held, data.train and data.train.x
        self._has_labels = network.cost.labels != "none"
        self.claims = Claims(data, prepared.held)
        x, y = self.claims.seal("train", self.train, network.cost.labels)
        if self.validation:
            held_x, held_y = self.claims.seal("validation", self.validation, network.cost.labels)
            self.validation = with_targets(network, held_x.checked(), held_y and held_y.checked())

        options = data.settings or DataSettings(data.source)
        self.source, self.settings = data.source, options.without_paths()
        other_paths = {key: path for key, path in options.paths().items() if key != "source"}
        self.logged = {"data": data.source, "data_paths": other_paths}

        augmenter = self._augmenter_for(network, augment) if augment and augment != Augment() else None
        self._loader = Loader(x, y, augmenter)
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
            self._order = randomness.permutation(len(self.train), self.network_settings.seed, "sample order", epoch)
            self._order_epoch = epoch
        return self._order[position : position + size]

    def in_source(self, rows: NDArray[np.intp]) -> tuple[list[int], list[str]]:
        """Their numbers before any samples were held out, and their lines or files if they have such."""
        numbers, x = np.flatnonzero(~self._held)[rows].tolist(), self._stored
        return numbers, [x.place(number) for number in numbers] if isinstance(x, Encodable) else []

    def load(self, epoch: int, position: int, size: int, into: NDArray[np.float32]) -> NDArray[Any] | None:
        """Put a batch at the start of `into`, and give its labels. An auto-encoder's has none."""
        return self._loader(self.rows(epoch, position, size), into, epoch, position)

    def _augmenter_for(self, network: Network, augment: Augment) -> "Augmenter":
        from timlet.datasets.loader import Augmenter, Masks

        settings, masks = self.network_settings, None
        if self._has_labels and np.prod(network.output_shape[:-1]) > 1:
            dtype = np.int32 if network.cost.labels == "classes" else np.float32
            masks = Masks(network.label_shape(), dtype, ignored_by(network.cost))
        scaling = settings.applied_scaling
        return Augmenter(augment, network.input_shape, settings.seed, scaling.mean, scaling.std, masks)
