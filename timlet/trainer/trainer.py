from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias, cast

from msgspec import Meta
from numpy.typing import ArrayLike

from timlet import io
from timlet.codec.learning import check_needs_no_scaling
from timlet.datasets import Augment, Data
from timlet.datasets.sources import paths_of
from timlet.errors import DivergedError, TimletError
from timlet.io.outputs import CHECKPOINT, check_output
from timlet.io.run_folder import RunFolder
from timlet.io.runs import is_run
from timlet.io.snapshot import checked_level
from timlet.keywords import explains_keywords
from timlet.network import Network
from timlet.settings import Count, Rate, checked
from timlet.support.annotations import Indexable, MaybeNone
from timlet.support.messages import counted, option, say
from timlet.support.paths import PathLike
from timlet.trainer.callbacks import Callback
from timlet.trainer.data_arguments import DataChanges, feed_for
from timlet.trainer.detecting import feed_as_detector
from timlet.trainer.failures import explain_divergence
from timlet.trainer.feed import Feed
from timlet.trainer.fine_tuning import Transfer, frozen_by_default, load_parameters
from timlet.trainer.fit import Fit
from timlet.trainer.history import FitResult, History
from timlet.trainer.optimizers import Optimizer
from timlet.trainer.own_loop import steps_until
from timlet.trainer.recorded_input import as_recorded
from timlet.trainer.resuming import Loaded, reopen, run_of
from timlet.trainer.run_writer import Keeping
from timlet.trainer.schedules import EarlyStopping, ReduceOnPlateau, Schedule
from timlet.trainer.settings import TrainingSettings
from timlet.trainer.state import TrainingState
from timlet.trainer.watching import Watcher, separate

_Steps: TypeAlias = Annotated[int, Meta(ge=0, description="a whole number of steps")]
_FIXED = {*TrainingSettings.__annotations__, "start_from"}


class Trainer:
    """Trains a network. With a `run_dir`, `fit` saves there and resumes from there.

    A run saves by elapsed time, or else every `save_every` steps, and keeps its `keep_last` newest checkpoints.
    `start_from` loads another network's parameters, for fine-tuning. The other keywords are the keys of [training].
    `frozen` is by default the layers that an imported model had frozen.
    """

    @explains_keywords
    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        batch_size: int = 64,
        run_dir: PathLike | None = None,
        *,
        epochs: int | None = None,
        shards: int = 1,
        frozen: Sequence[str] | None = None,
        schedule: Schedule | Callable[[int], float] | None = None,
        metrics: Sequence[str | Callable[..., Any]] = (),
        monitor: str = "validation_cost",
        plateau: ReduceOnPlateau | None = None,
        early_stopping: EarlyStopping | None = None,
        augment: Augment | None = None,
        callbacks: Sequence[Callback | Watcher] = (),
        trace: Literal["all"] | None = None,
        start_from: io.Source | Network | None = None,
        save_every: int | None = None,
        keep_last: int | str | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise TimletError(f"Trainer takes a Network, not {network!r}; to go on from a checkpoint, use Trainer.load")
        recorded, self._watchers = separate(callbacks)
        steering = cast(Schedule | None, schedule), monitor, plateau, early_stopping, augment, recorded
        settings = TrainingSettings(
            batch_size, epochs, optimizer, shards, frozen or (), *steering, trace, metrics=metrics
        )
        self._state = TrainingState(network, settings)
        self.run_dir, self.save_every, self.keep_last = run_dir, save_every, keep_last
        self._loaded: Loaded | None = None
        self._planned_epochs, self._has_stepped = settings.epochs, False
        self._data_paths: list[Path] = []
        self.transfer: Transfer | MaybeNone = None
        if start_from is not None:
            self.transfer = load_parameters(network, start_from, self._state.frozen)
            for line in self.transfer.lines():
                say(line)
        if frozen is None and (kept := frozen_by_default(network)):
            self._state = TrainingState(network, replace(settings, frozen=kept))
        self._state.started_from = self.transfer.source if self.transfer else None

    @classmethod
    def load(
        cls,
        source: io.Source,
        run_dir: PathLike | None = None,
        *,
        changes: Mapping[str, Any] | None = None,
    ) -> Self:
        """A trainer that goes on exactly from a level-3 checkpoint, or from a run's newest sound one.

        Loaded from a run, it goes on saving there unless `run_dir` names another folder. `changes` are deliberate
        ones to its settings, as in {"learning_rate": 1e-4}.
        """
        state, loaded = reopen(source, changes or {})
        if run_dir is None and (run := run_of(source)):
            run_dir = run.path
        trainer = cls(state.network, run_dir=run_dir, **vars(state.settings))
        trainer._state, trainer._loaded = state, loaded if loaded.snapshot.path or changes else None
        saved_epochs = loaded.snapshot.manifest.get("training", {}).get("epochs")
        if state.settings.epochs != saved_epochs:  # a change of epochs is for `fit` to make, and to explain
            state.settings = replace(state.settings, epochs=saved_epochs)
        elif trainer.run_dir:  # a run that was extended may have lost, or not yet made, a checkpoint that says so
            trainer._planned_epochs = RunFolder(trainer.run_dir).last_logged("epochs", int) or saved_epochs
        return trainer

    def __setattr__(self, name: str, value: object) -> None:
        if name in _FIXED:
            raise TimletError(
                f"a trainer's {name} can't be assigned. Give it to a new Trainer, or to go on with other settings, "
                "use Trainer.load(trainer.snapshot(), changes={...})"
            )
        super().__setattr__(name, value)

    @property
    def run_dir(self) -> Path | None:
        """The run's folder, or None. It stays the same folder if the current one changes."""
        return self._run_dir and RunFolder(self._run_dir).path

    @run_dir.setter
    def run_dir(self, path: PathLike | None) -> None:
        if path == "":
            raise TimletError("the name of the run's folder is empty")
        self._run_dir = None if path is None else Path(path).expanduser().absolute()

    @property
    def network(self) -> Network:
        return self._state.network

    @property
    def optimizer(self) -> Optimizer:
        return self._state.settings.optimizer

    @property
    def batch_size(self) -> int:
        return self._state.settings.batch_size

    @property
    def steps(self) -> int:
        """How many updates have been made."""
        return self._state.stepper.steps

    @property
    def learning_rate(self) -> float:
        """The learning rate of the next step.

        Setting it is a recorded change, and a schedule goes on from there in proportion.
        """
        return self._state.next_rate(self._state.curve())

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._state.set_rate(checked("learning_rate", rate, Rate))

    @property
    def history(self) -> History:
        return History(self._state.progress.history)

    @explains_keywords
    def fit(
        self,
        data: Data | ArrayLike | Indexable | Mapping[str, Any] | None = None,
        y: ArrayLike | Mapping[str, Any] | None = None,
        *,
        epochs: int | None = None,
        validation: Any = None,
        sample_weight: ArrayLike | None = None,
        save_every: int | None = None,
        keep_last: int | str | None = None,
        tensorboard: bool = False,
        progress: bool = True,
        callbacks: Sequence[Watcher] = (),
    ) -> FitResult:
        """Train until `epochs` are done in all: `fit(dataset)`, `fit("digits")`, `fit(x, y)` or `fit(x)`.

        A loaded trainer knows its epochs, and its data if that has a name or is in the run's log. A signal to stop
        ends the step, saves, and then raises.
        """
        with self._state.world.sharing_errors(), as_recorded(self._state, self.run_dir, data) as data:
            make_feed = partial(self._feed, data, y, validation, sample_weight)
            feed = make_feed() if self._loaded else feed_as_detector(self._state, self.run_dir, make_feed)
            self._check_scaling(feed)
            self._data_paths = [Path(path).expanduser().absolute() for path in paths_of(data, validation)]
            epochs = checked("epochs", self._planned_epochs if epochs is None else epochs, Count | None)
            if epochs is None:
                raise TimletError(f"say how many epochs to train: {option('epochs')}")
            save_every = self.save_every if save_every is None else save_every
            keeping = Keeping(save_every, self.keep_last if keep_last is None else keep_last, tensorboard)
            if tensorboard and not self.run_dir:
                raise TimletError("TensorBoard's files go into the run, so give the trainer a run_dir")
            if self._loaded and not self.run_dir and progress:
                say("This trainer has no run_dir, so fit saves nothing.")
            recorded, watchers = separate(callbacks)
            if recorded:
                raise TimletError(
                    "fit takes only functions as callbacks. Any other is part of the run: give it to Trainer"
                )
            self._planned_epochs = epochs
            run = RunFolder(self.run_dir) if self.run_dir else None
            return Fit(self._state, feed, epochs, run, self._loaded, keeping, progress, [*self._watchers, *watchers])()

    def steps_until(self, total: int) -> Iterator[int]:
        """For a loop of your own: `for done in trainer.steps_until(1000): trainer.step(...)`.

        With a `run_dir`, the loop starts where the run is, and is saved and stopped by signals as `fit` is.
        """
        run, keeping = RunFolder(self.run_dir) if self.run_dir else None, Keeping(self.save_every, self.keep_last)
        return steps_until(self._state, checked("total", total, _Steps), run, self._loaded, keeping)

    def step(self, x: Any, y: Any = None, sample_weight: ArrayLike | None = None) -> float:
        """One update on a batch of any size. Returns its mean cost before the update.

        It calls no callback, and learns no scaling: a network that has none yet takes its input as it is from now on.
        """
        state = self._state
        if state.world.size == 1:
            return self._step(x, y, sample_weight)
        with state.world.sharing_errors():
            if not self._has_stepped:
                state.check_ranks_agree()
            self._has_stepped = True
            return self._step(x, y, sample_weight)

    def _step(self, x: Any, y: Any, sample_weight: ArrayLike | None) -> float:
        state, network, stepper = self._state, self.network, self._state.stepper
        try:
            state.step_on(network.codec.batch(x, y, sample_weight))
        except DivergedError as error:
            raise (
                explain_divergence(error, state.live_snapshot(3), self.run_dir) if state.world.leads else error
            ) from None
        network.settle()
        return stepper.totals[0] / stepper.samples

    def predict(self, x: Any) -> Any:
        return self.network.predict(x)

    def save(
        self,
        path: PathLike,
        level: int = 3,
        *,
        float_format: str | None = None,
        int_format: str | None = None,
        force: bool = False,
    ) -> Path:
        """Write a checkpoint. Level 3 traces one batch, so it holds real samples; level 2 is the one to share."""
        state, sources = self._state, [self.run_dir, *self._data_paths]

        def check_and_write() -> None:
            check_output(path, CHECKPOINT, sources, level=checked_level(level), force=force)  # before the trace
            io.save(state.live_snapshot(level), path, float_format, int_format, force=force)

        state.world.run_on_lead(check_and_write)
        return Path(path).expanduser()

    def snapshot(self, level: int = 3) -> io.Snapshot:
        """The checkpoint that `save` would write, in memory."""
        return self._state.live_snapshot(level).copy()

    def __repr__(self) -> str:
        saved = f", in {self.run_dir}" if self.run_dir else ""
        done = f"{counted(len(self.history), 'epoch')} and {counted(self.steps, 'step')}"
        return f"<Trainer of {self.network.settings.name!r} with {self.optimizer.type}: {done}{saved}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies go through a snapshot, because compiled passes hold the addresses of these very arrays."""
        attributes = {name: value for name, value in vars(self).items() if name != "_state"}
        return type(self).load, (self.snapshot(),), attributes

    def _check_scaling(self, feed: Feed) -> None:
        """A run that is under way has made its choice."""
        network, run = self.network, self.run_dir
        if network.unsettled and not self._state.world.broadcast("the run", bool(run and is_run(run))):
            check_needs_no_scaling(network.unsettled, feed.train)
        network.unsettled = None

    def _feed(self, data: Any, y: Any, validation: Any, sample_weight: ArrayLike | None) -> Feed:
        state, loaded = self._state, self._loaded
        heads = self.transfer.heads if self.transfer else {}
        if self.steps:  # by now the weights have been trained with the target scaling as it is
            heads = {name: replace(head, target_scaling=None) for name, head in heads.items()}
        return feed_for(
            self.network,
            data,
            y,
            validation,
            needs_validation=state.settings.needs_validation or bool(self.network.codec.threshold_rules),
            augment=state.settings.augment,
            inherited=heads,
            sample_weight=sample_weight,
            recorded=state.data,
            changes=loaded.data_changes if loaded else DataChanges(),
            run_dir=self.run_dir,
            loaded_from=loaded.snapshot.path if loaded else None,
        )
