"""Everything that a level-3 checkpoint holds, alive: the network, the optimizer's state and the progress."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

import numpy as np
from msgspec import Meta

from timlet import io
from timlet.arrays import digest_of
from timlet.errors import at
from timlet.io.snapshot import Manifest, checked_level
from timlet.network import Network
from timlet.network.manifest import NetworkSettings, describe
from timlet.settings import Count, Settings
from timlet.trainer.optimizers import Adam, Optimizer
from timlet.trainer.progress import Progress

if TYPE_CHECKING:
    from timlet.trainer.stepper import Stepper


class TrainingSettings(Settings):
    """The [training] table."""

    batch_size: Annotated[int, Meta(ge=1, le=1 << 20, description="a whole number from 1 to 1,048,576")] = 64
    epochs: Count | None = None
    optimizer: Optimizer = Adam()


class DataSettings(Settings):
    """The [data] table. A checkpoint records only a name there: a path belongs in the run's log."""

    source: str | None = None


class TrainingState:
    def __init__(self, network: Network, settings: TrainingSettings) -> None:
        network.label_shape()  # refuses a network that has no cost layer
        self.network, self.settings = network, settings
        self.progress = Progress()
        self.data = DataSettings()
        self._left_by_fit = ""

    @cached_property
    def stepper(self) -> "Stepper":
        from timlet.trainer.stepper import Stepper  # loads LLVM, which only running needs

        return Stepper(self.network, self.settings.optimizer, self.settings.batch_size)

    def origin(self) -> str:
        """A digest of the state as it was when something other than `fit` last made or changed it.

        From there on, the recipe and the data fix every step. So two states with one origin lie on one path.
        """
        now = self.digest()
        return self.progress.origin_digest if now == self._left_by_fit else now

    def mark_on_path(self) -> None:
        """Note that `fit` led here from the origin."""
        self._left_by_fit = self.digest()

    def digest(self) -> str:
        storage = self.network.storage
        roles = storage.parameters, storage.statistics, *self.stepper.moments.values()
        arrays = [view.ravel() for role in roles for view in role.views.values()]
        return digest_of([np.array(divmod(self.stepper.steps, 1 << 24)), *arrays])

    def recipe(self) -> Manifest:
        network = describe(self.network.settings, self.network.nodes)
        data = {"data": self.data.table()} if self.data.source else {}
        return {"network": network["network"], "training": self.settings.table(), **data, "layer": network["layer"]}

    def live_snapshot(self, level: int, origin: str | None = None) -> io.Snapshot:
        """A snapshot whose arrays are the live ones. `fit` passes the origin, which it knows."""
        if (level := checked_level(level)) < 3:
            return replace(self.network.live_snapshot(level), manifest=self.recipe())
        progress = replace(self.progress, origin_digest=origin or self.origin())
        tables = {"state": progress.table(self.stepper.steps), "trace": {"samples": self.stepper.samples}}
        records = self.network.storage.records | self.stepper.replay() | progress.records()
        return io.Snapshot(3, self.recipe() | tables, records)

    def restore(self, snapshot: io.Snapshot) -> None:
        """Become a level-3 checkpoint of the same layers and settings."""
        progress, steps = Progress.from_snapshot(snapshot)
        with at(snapshot.place):
            self.network.adopt(NetworkSettings.from_table(snapshot.manifest["network"]))
            self.data = DataSettings.from_table(snapshot.manifest.get("data", {}))
        self.network.restore_parameters(snapshot)
        self.stepper.restore(snapshot, steps)
        self.progress = progress
        self.mark_on_path()
