"""Everything that a level-3 checkpoint holds, alive: the network, the optimizer's state and the progress."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from timlet import io, ranks
from timlet.codec.codec import Batch
from timlet.datasets import DataSettings
from timlet.dumps.review import review_arrays
from timlet.errors import TimletError, at
from timlet.io.snapshot import EARLY_STOPPING, Manifest, best_name, checked_level
from timlet.layers import Layer
from timlet.network import Network
from timlet.network.graph import TRAINER
from timlet.network.manifest import NetworkSettings, describe
from timlet.support.arrays import digest_of
from timlet.support.own_code import code_digest
from timlet.trainer import callbacks
from timlet.trainer.evidence import WeightCourse, copied_records, restored_moments
from timlet.trainer.progress import Progress
from timlet.trainer.review import Review
from timlet.trainer.schedules import Curve
from timlet.trainer.scoreboard import Scoreboard
from timlet.trainer.settings import TrainingSettings
from timlet.version import NUMERICS, __version__

if TYPE_CHECKING:
    from timlet.trainer.step import Stepper


_UNFINISHED = f"{TRAINER}/unfinished:"  # before the name of a parameter, for its gradient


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
        own_code = settings.own_code([node.layer for node in network.nodes])
        self.code = {name: code_digest(own) for name, own in own_code.items()}
        self.progress = Progress.start()
        self.progress.code = self.code
        self.data = DataSettings()
        self.best_weights: dict[str, io.Record] = {}  # level 2 as it was at `progress.best`
        self.confusion: dict[str, io.Record] | None = None  # the latest validation's matrices, by array name
        self.review: Review | dict[str, io.Record] = {}  # of the same validation; a checkpoint has only its records
        self.course = WeightCourse(network.storage.records)
        self.split_moments: dict[str, io.Record] = {}
        self.findings_said: set[tuple[str, str | None]] = set()  # by kind and layer
        self.unsaved_changes: list[str] = []
        self.started_from: str | None = None  # a path, so it is for the run's log and for no checkpoint
        self._last_weights: dict[str, io.Record] = {}  # while the network has the best or the averaged ones
        self._left_by_fit = ""
        self.kept_gradients: dict[str, io.Record] = {}  # of an unfinished step, since a save's trace makes others
        self.is_in_own_loop = False
        self._rate_set: tuple[int, float] | None = None  # the step, and the rate that it was given by hand

    @cached_property
    def stepper(self) -> "Stepper":
        from timlet.trainer.step import Stepper  # loads LLVM, which only running needs

        settings = self.settings
        return Stepper(
            self.network, settings.optimizer, settings.batch_size, settings.shards, self.frozen, world=self.world
        )

    def replace_layers(self, layers: Sequence[Layer]) -> None:
        """Before the first step, give the network other settings for its layers, and forget what was made of it."""
        self.network.replace_layers(layers)
        self.scoreboard = Scoreboard(self.network.codec, self.settings.metrics, self.settings.monitor)
        self.columns, self.course = self.scoreboard.columns, WeightCourse(self.network.storage.records)
        vars(self).pop("stepper", None)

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
        return self.progress.rate_scale * self._scheduled_rate(curve)

    def _scheduled_rate(self, curve: Curve) -> float:
        counts_steps = self.settings.schedule and self.settings.schedule.unit == "steps"
        return curve(self.stepper.steps if counts_steps else self.batches_done)

    def set_rate(self, rate: float) -> None:
        """Give the next step this rate, as a recorded change. Later rates keep their proportion to it."""
        progress, steps = self.progress, self.stepper.steps
        scheduled = self._scheduled_rate(self.curve())
        if rate == progress.rate_scale * scheduled:
            return
        if not scheduled:
            raise TimletError("the optimizer and its schedule give a rate of 0 here, so no later rate could follow")
        progress.rate_scale = rate / scheduled
        if not self.is_in_own_loop:
            self._rate_set = steps, rate
            self.note_change(_rate_change(rate))
            return
        # Of changes at every step only the last is kept, so that level 1 doesn't grow with the run.
        said = "the loop sets the learning rate to"
        if progress.changes and progress.changes[-1].startswith((f"step {steps - 1}: {said}", f"step {steps}: {said}")):
            progress.changes.pop()
        progress.changes.append(f"step {steps}: {said} {rate:g}")

    def _rate_to_set_again(self, saved: Progress, snapshot: io.Snapshot) -> float | None:
        """A rate that was set by hand outlasts going on from the run, unless the run has gone on without it."""
        if not self._rate_set or self._rate_set[0] != self.stepper.steps:
            return None
        step, rate = self._rate_set
        if f"step {step}: {_rate_change(rate)}" in saved.changes:
            return None
        if snapshot.step > step:
            raise TimletError(
                f"{snapshot.place}: the run went on from step {step:,} without the learning rate {rate:g} that is set "
                "there now. Train into another folder"
            )
        return rate

    def gradients(self) -> dict[str, NDArray[np.float32]]:
        """Those of the step just taken, for callbacks."""
        kept = {name.removeprefix(_UNFINISHED): record.values for name, record in self.kept_gradients.items()}
        return callbacks.read_only(kept or self.stepper.gradients)

    def keep_gradients(self) -> None:
        like = self.network.storage.records
        self.kept_gradients = {
            _UNFINISHED + name: io.Record(values.copy(), 3, like[name].axes)
            for name, values in self.gradients().items()
        }

    def step_on(self, batch: Batch) -> None:
        """One update outside `fit`, on a batch that the codec has made."""
        if self._last_weights and self.settings.optimizer.average:
            self.return_to_last_weights()
        self.progress.ends_on_best = None
        self.stepper.learning_rate = self.next_rate(self.curve())
        self.stepper.step_on(batch if batch.is_in_memory else batch.take(slice(None)))

    def keep_best_weights(self) -> None:
        with self.averaged():
            self.best_weights = self._copy_of_weights()

    def averaged(self) -> contextlib.AbstractContextManager[None]:
        """Inside, the network has the moving average of its weights, if the optimizer keeps one."""
        return self._lent(self.stepper.averages if self.stepper.steps else {})

    def take_average(self) -> None:
        """Leave the network with that average, until training goes on. The state must be on its path."""
        if self.stepper.averages and self.stepper.steps and not self._last_weights:
            self._last_weights = self._copy_of_weights()
            self._take(self.stepper.averages)
            self.mark_on_path()

    def end_on_best_weights(self) -> bool:
        """Give the network the best weights, if a run with early stopping has ended, and else any average."""
        progress = self.progress
        if not (progress.best and (progress.stopped_by == EARLY_STOPPING or progress.ends_on_best)):
            self.take_average()
            return False
        self._last_weights = self._copy_of_weights()
        self._take(self.best_weights)
        return True

    def return_to_last_weights(self) -> None:
        """Undo that, since it is the last weights that a run saves. Weights that were edited since then stay."""
        if self._last_weights and self.digest() == self._left_by_fit:
            self._take(self._last_weights)
            self.mark_on_path()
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
        arrays += [record.values.ravel() for record in self.stepper.averages.values()]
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
        origin = origin or self.origin()
        if not (self._last_weights and self.stepper.averages and self.digest() == self._left_by_fit):
            return self._level3(self.stepper.replay(), origin)
        with self._lent(self._last_weights):  # training goes on from these, and not from their average
            snapshot = self._level3(self.stepper.replay(), origin)
        last = {name: record.with_level(2) for name, record in self._last_weights.items()}
        return replace(snapshot, records=snapshot.records | last)

    def run_snapshot(self, run: Path) -> io.Snapshot:
        """What the run in this folder saves: unless `trace` is "all", the trace is of bounded size."""
        trace = self.stepper.replay(None if self.settings.trace == "all" else run)
        return self._level3(trace, self.progress.origin_digest or self.origin())

    def evidence_snapshot(self) -> io.Snapshot:
        """The part of level 3 that findings read where they have no trace."""
        state = self.progress.table(self.stepper.steps, self.columns, callbacks={})
        records = self.network.storage.records | self._evidence() | (self.confusion or {})
        return io.Snapshot(3, self.recipe() | {"state": state}, records | self.progress.records(self.columns))

    def _evidence(self) -> dict[str, io.Record]:
        return self.course.records(self.stepper.steps) | self.split_moments

    def review_records(self) -> dict[str, io.Record]:
        """The worst samples, the doubted labels and the curves of the latest validation."""
        if self.confusion is None:
            return {}
        return self.review.records if isinstance(self.review, Review) else self.review

    def _level3(self, trace: dict[str, io.Record], origin: str) -> io.Snapshot:
        progress, stepper = self.progress, self.stepper
        plain_values, callbacks_arrays = callbacks.store_states(progress.callbacks)
        table = progress.table(stepper.steps, self.columns, origin_digest=origin, callbacks=plain_values)
        records = self.network.storage.records | trace | stepper.moment_records()
        if progress.best:
            records |= {best_name(name): record for name, record in self.best_weights.items()}
        records |= self._evidence() | self.review_records()
        records |= callbacks_arrays | (self.confusion or {}) | progress.records(self.columns)
        if progress.unfinished:
            records |= self.kept_gradients
        samples = stepper.samples if trace else 0
        return io.Snapshot(3, self.recipe() | {"state": table, "trace": {"samples": samples}}, records)

    def restore(self, snapshot: io.Snapshot) -> None:
        """Become a level-3 checkpoint of the same layers and settings."""
        progress, manifest = Progress.from_snapshot(snapshot), snapshot.manifest
        rate = self._rate_to_set_again(progress, snapshot)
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
        self.review = copied_records(snapshot, review_arrays(snapshot, self.network.heads))
        self.split_moments = restored_moments(snapshot, self.network.codec)
        self.course.restore(snapshot)
        self.unsaved_changes, self._last_weights, self._rate_set = [], {}, None
        unfinished = {name: record for name, record in snapshot.records.items() if name.startswith(_UNFINISHED)}
        self.kept_gradients = {name: io.Record(r.values, 3, r.axes) for name, r in unfinished.items()}
        self.mark_on_path()
        if rate is not None:
            self.set_rate(rate)

    def _copy_of_weights(self) -> dict[str, io.Record]:
        return {name: io.Record(r.values.copy(), 3, r.axes) for name, r in self.network.storage.records.items()}

    def _take(self, weights: Mapping[str, io.Record]) -> None:
        for name, record in weights.items():
            self.network.storage.records[name].values[...] = record.values

    @contextlib.contextmanager
    def _lent(self, weights: Mapping[str, io.Record]) -> Iterator[None]:
        own = {name: record for name, record in self._copy_of_weights().items() if name in weights} if weights else {}
        try:
            self._take(weights)
            yield
        finally:
            self._take(own)


def _rate_change(rate: float) -> str:
    return f"the learning rate is set to {rate!r}"
