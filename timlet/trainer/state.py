"""Everything that a level-3 checkpoint holds, alive: the network, the optimizer's state and the progress."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from timlet import io, ranks
from timlet.codec.codec import Batch
from timlet.datasets import DataSettings
from timlet.errors import at
from timlet.io.snapshot import EARLY_STOPPING, Manifest, best_name, checked_level
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.network.manifest import NetworkSettings, describe
from timlet.support.arrays import digest_of
from timlet.trainer import callbacks
from timlet.trainer.progress import Progress
from timlet.trainer.schedules import Curve
from timlet.trainer.scoreboard import Scoreboard
from timlet.trainer.settings import TrainingSettings
from timlet.version import NUMERICS, __version__

if TYPE_CHECKING:
    from timlet.trainer.step import Stepper


class TrainingState:
    def __init__(self, network: Network, settings: TrainingSettings) -> None:
        codec = network.codec
        codec.check_is_scored()
        self.network, self.settings = network, settings
        self.scoreboard = Scoreboard(codec, settings.metrics, settings.monitor)
        self.has_accuracy, self.columns = codec.classifier is not None, self.scoreboard.columns
        owners = {node.name: node.owner for node in network.nodes}
        self.frozen = tuple(owners[name] for name in settings.frozen_among(list(owners)))
        self.world = ranks.world()
        self.progress = Progress.start()
        self.data = DataSettings()
        self.best_weights: dict[str, io.Record] = {}  # level 2 as it was at `progress.best`
        self.confusion: dict[str, io.Record] | None = None  # the latest validation's matrices, by array name
        self.unsaved_changes: list[str] = []
        self._last_weights: dict[str, io.Record] = {}  # while the network has the best ones
        self._left_by_fit = ""

    @cached_property
    def stepper(self) -> "Stepper":
        from timlet.trainer.step import Stepper  # loads LLVM, which only running needs

        settings = self.settings
        return Stepper(
            self.network, settings.optimizer, settings.batch_size, settings.shards, self.frozen, world=self.world
        )

    @property
    def steps_per_epoch(self) -> int:
        """0 until `fit` has seen the data."""
        return -(-self.progress.epoch_samples // self.settings.batch_size)

    @property
    def batches_done(self) -> int:
        """The steps that the place in the data stands for. Calls of `step` don't move it."""
        return self.progress.epoch * self.steps_per_epoch - (-self.progress.position // self.settings.batch_size)

    def curve(self) -> Curve:
        """The schedule's rates, for the data and the epochs as they are now."""
        rate, schedule = self.settings.optimizer.learning_rate, self.settings.schedule
        return schedule.curve(rate, self.steps_per_epoch, self.settings.epochs or 0) if schedule else lambda _: rate

    def next_rate(self, curve: Curve) -> float:
        counts_steps = self.settings.schedule and self.settings.schedule.unit == "steps"
        return self.progress.rate_scale * curve(self.stepper.steps if counts_steps else self.batches_done)

    def step_on(self, batch: Batch) -> None:
        """One update outside `fit`, on a batch that the codec has made."""
        self.stepper.learning_rate = self.next_rate(self.curve())
        self.stepper.step_on(batch if batch.is_in_memory else batch.take(slice(None)))

    def keep_best_weights(self) -> None:
        self.best_weights = self._copy_of_weights()

    def end_on_best_weights(self) -> bool:
        """Give the network the best weights, if early stopping has ended the run."""
        if self.progress.stopped_by != EARLY_STOPPING or not self.progress.best:
            return False
        self._last_weights = self._copy_of_weights()
        self._take(self.best_weights)
        return True

    def return_to_last_weights(self) -> None:
        """Undo that, since it is the last weights that a run saves. Weights that were edited since then stay."""
        if self._last_weights and self.digest() == self._left_by_fit:
            self._take(self._last_weights)
        self._last_weights = {}

    def note_change(self, change: str) -> None:
        self.progress.changes.append(f"step {self.stepper.steps}: {change}")
        self.unsaved_changes.append(change)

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
        kinds = storage.parameters, storage.statistics, *self.stepper.moments.values()
        arrays = [view.ravel() for kind in kinds for view in kind.views.values()]
        return digest_of([np.array(divmod(self.stepper.steps, 1 << 24)), *arrays])

    def check_ranks_agree(self, **more: object) -> None:
        if self.world.size > 1:
            facts = {"version of timlet": (__version__, NUMERICS), "recipe": self.recipe(), "weights": self.digest()}
            self.world.require_same(facts | {name.replace("_", " "): value for name, value in more.items()})

    def follow_lead(self) -> None:
        """Only the first rank reads the run, and the others take their state from it."""
        if self.world.size > 1:
            own = self._level3({}, self.progress.origin_digest) if self.world.leads else None
            snapshot = self.world.broadcast("resuming", own)
            if snapshot and not self.world.leads:
                self.restore(snapshot)

    def recipe(self) -> Manifest:
        network = describe(self.network.settings, self.network.nodes)
        data = {"data": table} if (table := self.data.without_paths().table()) else {}
        return {"network": network["network"], "training": self.settings.table(), **data, "layer": network["layer"]}

    def live_snapshot(self, level: int, origin: str | None = None) -> io.Snapshot:
        """A snapshot whose arrays are the live ones. `fit` passes the origin, which it knows."""
        if (level := checked_level(level)) < 3:
            return replace(self.network.live_snapshot(level), manifest=self.recipe())
        return self._level3(self.stepper.replay(), origin or self.origin())

    def run_snapshot(self, run: Path) -> io.Snapshot:
        """What the run in this folder saves: unless `trace` is "all", the trace is of bounded size."""
        trace = self.stepper.replay(None if self.settings.trace == "all" else run)
        return self._level3(trace, self.progress.origin_digest or self.origin())

    def _level3(self, trace: dict[str, io.Record], origin: str) -> io.Snapshot:
        progress, stepper = self.progress, self.stepper
        plain_values, callbacks_arrays = callbacks.store_states(progress.callbacks)
        table = progress.table(stepper.steps, self.columns, origin_digest=origin, callbacks=plain_values)
        records = self.network.storage.records | trace | stepper.moment_records()
        if progress.best:
            records |= {best_name(name): record for name, record in self.best_weights.items()}
        records |= callbacks_arrays | (self.confusion or {}) | progress.records(self.columns)
        samples = stepper.samples if trace else 0
        return io.Snapshot(3, self.recipe() | {"state": table, "trace": {"samples": samples}}, records)

    def restore(self, snapshot: io.Snapshot) -> None:
        """Become a level-3 checkpoint of the same layers and settings."""
        progress, manifest = Progress.from_snapshot(snapshot), snapshot.manifest
        progress.callbacks = callbacks.restore_states(self.settings.callbacks, progress.callbacks, snapshot)
        with at(snapshot.place):
            self.network.adopt(NetworkSettings.from_table(manifest["network"]))
            # A path belongs in the run's log, so a checkpoint is not believed about one.
            self.data = DataSettings.from_table(manifest.get("data", {})).without_paths()
            self.settings = replace(self.settings, epochs=manifest.get("training", {}).get("epochs"))
        self.network.restore_parameters(snapshot)
        self.stepper.restore(snapshot, snapshot.step)
        if progress.best:
            self.keep_best_weights()
            for name, record in self.best_weights.items():
                snapshot.copy_into(best_name(name), record.values)
        self.progress, self.confusion = progress, {}
        self.columns = progress.widen_history(self.scoreboard.columns)
        for name in (f"{owner}/confusion" for owner in (TRAINER, *self.network.heads)):
            if kept := snapshot.records.get(name):
                self.confusion[name] = io.Record(kept.values, 3, kept.axes)
        self.unsaved_changes, self._last_weights = [], {}
        self.mark_on_path()

    def _copy_of_weights(self) -> dict[str, io.Record]:
        return {name: io.Record(r.values.copy(), 3, r.axes) for name, r in self.network.storage.records.items()}

    def _take(self, weights: dict[str, io.Record]) -> None:
        for name, values in self.network.parameters.items():
            values[...] = weights[name].values
