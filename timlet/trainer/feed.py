"""The data of one `fit`: checked before any training, then served in shuffled batches."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.codec import Codec, HeadSettings
from timlet.codec.encoding import Encodable
from timlet.codec.learning import prepare
from timlet.codec.recordings.windows import Windows
from timlet.codec.tables.table import Table
from timlet.codec.targets.weights import Weighting, checked_sample_weights, training_weights
from timlet.datasets import Augment, Dataset, DataSettings
from timlet.errors import TimletError, at
from timlet.network import Network
from timlet.network.graph import twin_inputs
from timlet.support import randomness
from timlet.support.arrays import digest_of
from timlet.support.messages import option
from timlet.trainer.claims import Claims

if TYPE_CHECKING:
    from timlet.datasets.weighting import Load


class Feed:
    """A data set as one network trains on it.

    `settings` is the [data] table for level 1, and `logged` has the paths, which are for the run's log. `codec` stands
    in for the network's own.
    """

    def __init__(
        self,
        data: Dataset,
        network: Network,
        needs_validation: bool = False,
        augment: Augment | None = None,
        inherited: Mapping[str, HeadSettings] | None = None,
        codec: Codec | None = None,
        sample_weight: Any = None,
    ) -> None:
        from timlet.datasets.loader import Loader, SealedBatch  # loads LLVM

        codec = codec or network.codec
        prepared = prepare(codec, data, needs_validation, inherited, twin_inputs(network.nodes, network.inputs))
        self.train, self.validation, self.test = prepared.train, prepared.validation, prepared.test
        self.network_settings = network.settings.with_codec(codec := prepared.codec)
        self.sides, self._source = prepared.sides, prepared.source
        self.claims = Claims(data, prepared.sides)
        options = data.settings or DataSettings(data.source)
        seals = self.claims.seal("train", self.train, codec)
        loader = Loader(seals, codec, augment, network.settings.seed, options.background)
        if loader.noises:  # they decide the steps, as the samples do
            self.claims.digests["train"] += f"+{digest_of(loader.noises.values())}"
        if options.sample_weight:
            if sample_weight is not None:
                raise TimletError(f"the weights are in the column {options.sample_weight}, so fit takes no others")
            sample_weight = _weights_in(options.sample_weight, data, prepared.source)
        self.weighting, self._loader = self._weighed(loader, codec, sample_weight, augment.mixup if augment else None)
        if self.validation:
            self.validation = SealedBatch(self.claims.seal("validation", self.validation, codec), codec)
        self.split_moments = self.claims.moments.records(codec)
        self.validation_positions, self._validation_source = np.flatnonzero(self.sides.held), self._source
        if data.validation and self.validation:  # it was not held out of the train split
            x = data.validation.x
            self._validation_source = next(iter(x.values())) if isinstance(x, dict) else x
            self.validation_positions = np.arange(self.validation.size)
        self.source, self.settings = data.source, options.without_paths()
        other_paths = {key: path for key, path in options.paths().items() if key != "source"}
        self.logged = {"data": data.source, "data_paths": other_paths}
        self._order_epoch, self._order = -1, np.empty(0, np.intp)

    def _weighed(self, load: "Load", codec: Codec, given: Any, mixup: float | None) -> tuple[Weighting, "Load"]:
        """What a batch has besides its samples and labels, and a loader that adds that to what `load` gives."""
        from timlet.datasets.weighting import MixingLoader, WeighingLoader  # loads LLVM

        if given is None and not mixup:
            return "none", load
        weights = np.ones(self.train.size, np.float32)
        if given is not None:
            weights = training_weights(given, self.sides.train)
            self.claims.digests["train"] += f"-{digest_of([weights])}"
        if mixup:
            return "mixup", MixingLoader(load, codec, weights, mixup, self.network_settings.seed)
        return "samples", WeighingLoader(load, codec, weights)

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
        numbers, x = np.flatnonzero(self.sides.train)[rows].tolist(), self._source
        return numbers, [x.place(number) for number in numbers] if isinstance(x, Encodable) else []

    def validation_places(self, positions: Iterable[int]) -> dict[int, str]:
        """The lines or files of the validation samples with these numbers in their source, if they have such."""
        x = self._validation_source
        return {number: x.place(number) for number in positions if number < len(x)} if isinstance(x, Encodable) else {}

    def load(self, epoch: int, position: int, size: int, into: Mapping[str, NDArray[Any]]) -> None:
        """Put a batch at the start of these arrays."""
        self._loader(self.rows(epoch, position, size), into, epoch, position)


def _weights_in(column: str, data: Dataset, samples: Any) -> NDArray[np.float64]:
    """A column of the training table, for the rows that have become these `samples`."""
    table = data.splits["train"].x
    with at(data.source or "the data"):
        if not isinstance(table, Table) or isinstance(samples, Windows):
            raise TimletError(f"{option('sample_weight')} names a column, so each sample must be one row of a table")
        if isinstance(samples, Table):  # of several heads, each may have left out rows that lack its label
            table = table[np.isin(table.rows, samples.rows)]
        (name,) = table.names_of((column,))
        place = table.place_in(name)
        return checked_sample_weights(table.columns[name].numbers(place), len(table), place)
