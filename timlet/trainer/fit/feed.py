"""The data of one `fit`: checked against the network before any training, then served in shuffled batches."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlet import randomness
from timlet.datasets import Augment, Dataset, DataSettings
from timlet.encoding import Encodable
from timlet.inputs.learning import prepare, with_targets
from timlet.network import Network
from timlet.network.labels import ignored_by
from timlet.network.manifest import NetworkSettings

if TYPE_CHECKING:
    from timlet.datasets.augmenter import Augmenter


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
        from timlet.trainer.fit.claims import Claims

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
        from timlet.datasets.augmenter import Augmenter, Masks

        settings, masks = self.network_settings, None
        if self._has_labels and np.prod(network.output_shape[:-1]) > 1:
            dtype = np.int32 if network.cost.labels == "classes" else np.float32
            masks = Masks(network.label_shape(), dtype, ignored_by(network.cost))
        scaling = settings.applied_scaling
        return Augmenter(augment, network.input_shape, settings.seed, scaling.mean, scaling.std, masks)
