import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet import datasets, io
from timlet.datasets import Dataset, Split
from timlet.datasets.sources import name_of
from timlet.errors import TimletError, at
from timlet.io.sources import is_run
from timlet.messages import say
from timlet.network import Network
from timlet.settings import Count, checked
from timlet.trainer.feed import Feed
from timlet.trainer.fitting import Fit, FitResult
from timlet.trainer.optimizers import Optimizer
from timlet.trainer.progress import Epoch
from timlet.trainer.resuming import check_same_data
from timlet.trainer.run_folder import RunFolder
from timlet.trainer.state import TrainingSettings, TrainingState

Data: TypeAlias = Dataset | Split | str | os.PathLike[str]


class Trainer:
    """Trains a network. With a `run_dir`, `fit` saves there and resumes from there.

    A run saves at the end of each epoch, and also after every `save_every` steps.
    """

    def __init__(
        self,
        network: Network,
        optimizer: Optimizer,
        batch_size: int = 64,
        run_dir: str | os.PathLike[str] | None = None,
        *,
        epochs: int | None = None,
        save_every: int | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise TimletError(f"Trainer takes a Network, not {network!r}; to go on from a checkpoint, use Trainer.load")
        self._state = TrainingState(network, TrainingSettings(batch_size, epochs, optimizer))
        self.run_dir = run_dir
        self.save_every = save_every
        self._loaded_from: Path | None = None
        self._planned_epochs = self._state.settings.epochs

    @classmethod
    def load(cls, source: io.Source, run_dir: str | os.PathLike[str] | None = None) -> Self:
        """A trainer that goes on exactly from a level-3 checkpoint, or from a run's newest sound one.

        Loaded from a run, it goes on saving there unless `run_dir` names another folder.
        """
        snapshot = io.read(source)
        snapshot.require_level(3, "resuming")
        if run_dir is None and not isinstance(source, io.Snapshot) and is_run(source):
            run_dir = source
        with at(f"{snapshot.place}: [training]"):
            settings = TrainingSettings.from_table(snapshot.manifest.get("training", {}))
        trainer = cls(Network.from_snapshot(snapshot), run_dir=run_dir, **vars(settings))
        trainer._state.restore(snapshot)
        trainer._loaded_from = snapshot.path
        # A run that was extended may have lost, or not yet made, the first checkpoint that says so.
        if trainer.run_dir and (epochs := RunFolder(trainer.run_dir).last_logged("epochs", int)):
            trainer._planned_epochs = epochs
        return trainer

    @property
    def run_dir(self) -> Path | None:
        """It stays the same folder if the current one changes."""
        run = self._run_dir
        return run.relative_to(Path.cwd()) if run and run.is_relative_to(Path.cwd()) else run

    @run_dir.setter
    def run_dir(self, path: str | os.PathLike[str] | None) -> None:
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
    def history(self) -> list[Epoch]:
        return list(self._state.progress.history)

    def fit(
        self,
        data: Data | ArrayLike | None = None,
        y: ArrayLike | None = None,
        *,
        epochs: int | None = None,
        validation: Split | tuple[ArrayLike, ArrayLike] | None = None,
        save_every: int | None = None,
        progress: bool = True,
    ) -> FitResult:
        """Train until `epochs` are done in all: `fit(dataset)`, `fit("digits")` or `fit(x, y)`.

        Every training sample is used, and none is held out. A loaded trainer knows its epochs, and its data if that
        has a name or is in the run's log. A signal to stop ends the step, saves, and then raises.
        """
        dataset = self._dataset(data, y)
        if validation is not None:
            with at("validation"):
                dataset = replace(dataset, validation=Split.of(validation), source=None)  # no longer what it names
        epochs = self._planned_epochs if epochs is None else checked("epochs", epochs, Count)
        if epochs is None:
            raise TimletError("say how many epochs to train: --epochs, or the argument epochs= of fit")
        save_every = checked("save_every", self.save_every if save_every is None else save_every, Count | None)
        feed = Feed(dataset, self.network)
        check_same_data(self._state, feed, self._loaded_from)
        if self._loaded_from and not self.run_dir and progress:
            say("This trainer has no run_dir, so fit saves nothing.")
        self._planned_epochs = epochs
        run = RunFolder(self.run_dir) if self.run_dir else None
        return Fit(self._state, feed, epochs, run, save_every, progress)()

    def step(self, x: ArrayLike, y: ArrayLike) -> float:
        """One update on a batch of any size. Returns its mean cost before the update.

        It learns no scaling: a network that has none yet takes its input as it is from now on.
        """
        network, stepper = self.network, self._state.stepper
        stepper.load(*network.checked_batch(x, y))
        stepper.step()
        if network.scaling == "standardize":
            network.adopt(replace(network.settings, scaling="none"))
        return stepper.totals[0] / stepper.samples

    def predict(self, x: ArrayLike) -> NDArray[np.float32]:
        return self.network.predict(x)

    def save(
        self,
        path: str | os.PathLike[str],
        level: int = 3,
        *,
        float_format: str | None = None,
        int_format: str | None = None,
    ) -> Path:
        """Write a checkpoint. Level 3 traces one batch, so it holds real samples; level 2 is the one to share."""
        return io.write(self._state.live_snapshot(level), path, float_format, int_format)

    def snapshot(self, level: int = 3) -> io.Snapshot:
        """What `save` would write."""
        return self._state.live_snapshot(level).copy()

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies go through a snapshot, because compiled passes hold the addresses of these very arrays."""
        attributes = {name: value for name, value in vars(self).items() if name != "_state"}
        return type(self).load, (self.snapshot(),), attributes

    def _dataset(self, data: Any, y: ArrayLike | None) -> Dataset:
        is_source = isinstance(data, Dataset | Split | str | os.PathLike)
        if data is not None and is_source == (y is not None):
            raise TimletError("fit takes a data set, as in fit(data, epochs=5), or two arrays: fit(x, y, epochs=5)")
        if data is None:
            return self._known_data()
        if isinstance(data, str | os.PathLike):
            return datasets.load(data)
        with at("the train data"):
            return data if isinstance(data, Dataset) else Dataset(data if is_source else Split.of((data, y)))

    def _known_data(self) -> Dataset:
        if self._state.data.source:
            return datasets.load(self._state.data.source)
        for run in filter(None, [self.run_dir, self._loaded_from and self._loaded_from.parent]):
            if source := RunFolder(run).last_logged("data", str):
                if not name_of(source) and not Path(source).exists():
                    raise TimletError(f"{run}: its data is no longer at {source}; say where it is now with --data")
                return datasets.load(source)
        place = f"{self._loaded_from}: it doesn't record where its data is, so " if self._loaded_from else ""
        raise TimletError(f"{place}say what to train on: --data, or the first argument of fit")
