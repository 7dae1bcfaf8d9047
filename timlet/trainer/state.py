"""Everything that a level-3 checkpoint holds, alive: the network, the optimizer's state and the progress."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from timlet import io
from timlet.errors import at
from timlet.io.snapshot import Manifest, checked_level
from timlet.network import Network
from timlet.network.network import NetworkSettings
from timlet.settings import Count, Settings
from timlet.trainer.feed import digest_of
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

    @cached_property
    def stepper(self) -> "Stepper":
        from timlet.trainer.stepper import Stepper  # loads LLVM, which only running needs

        return Stepper(self.network, self.settings.optimizer, self.settings.batch_size)

    def parameter_digest(self) -> str:
        return digest_of(view.ravel() for view in self.network.parameters.values())

    def note_start(self) -> None:
        """Call before a step. Until the first one, the user may still set the parameters."""
        if not self.stepper.steps:
            self.progress.start_digest = self.parameter_digest()

    def recipe(self, network_settings: NetworkSettings | None = None) -> Manifest:
        network = (network_settings or self.network.settings).table()
        data = {"data": self.data.table()} if self.data.source else {}
        layers = [node.table() for node in self.network.nodes]
        return {"network": network, "training": self.settings.table(), **data, "layer": layers}

    def snapshot(self, level: int) -> io.Snapshot:
        """The arrays are views of the live ones."""
        if (level := checked_level(level)) < 3:
            return replace(self.network.snapshot(level), manifest=self.recipe())
        state = {"state": self.progress.table(self.stepper.steps), "trace": {"samples": self.stepper.samples}}
        records = self.network.snapshot(2).records | self.stepper.records() | self.progress.records()
        return io.Snapshot(3, self.recipe() | state, records)

    def restore(self, snapshot: io.Snapshot) -> None:
        """Become a level-3 checkpoint of the same layers and settings."""
        progress, steps = Progress.from_snapshot(snapshot)
        with at(snapshot.place):
            self.network.adopt(NetworkSettings.from_table(snapshot.manifest["network"]))
            self.data = DataSettings.from_table(snapshot.manifest.get("data", {}))
        self.network.restore_parameters(snapshot)
        self.stepper.restore(snapshot, steps)
        self.progress = progress
