import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from timlet import datasets, io
from timlet.datasets import Dataset, Split
from timlet.errors import TimletError, at
from timlet.io.sources import is_run
from timlet.network import Network
from timlet.network.samples import as_numbers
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
        self._state = TrainingState(network, TrainingSettings(batch_size, epochs, optimizer))
        self.run_dir = None if run_dir is None else Path(run_dir).expanduser()
        self.save_every = save_every
        self._loaded_from: Path | None = None

    @classmethod
    def load(cls, source: io.Source, run_dir: str | os.PathLike[str] | None = None) -> Self:
        """A trainer that goes on exactly from a level-3 checkpoint, or from a run's newest sound one.

        Loaded from a run, it goes on saving there unless `run_dir` names another folder.
        """
        snapshot = io.read(source)
        snapshot.require_level(3, "resuming")
        if run_dir is None and not isinstance(source, io.Snapshot) and is_run(Path(source).expanduser()):
            run_dir = source
        with at(f"{snapshot.place}: [training]"):
            settings = TrainingSettings.from_table(snapshot.manifest.get("training", {}))
        trainer = cls(Network.from_snapshot(snapshot), run_dir=run_dir, **vars(settings))
        trainer._state.restore(snapshot)
        trainer._loaded_from = Path(snapshot.place)
        return trainer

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
        epochs = self._state.settings.epochs if epochs is None else checked("epochs", epochs, Count)
        if epochs is None:
            raise TimletError("say how many epochs to train: `epochs` in [training] or in fit, or --epochs")
        save_every = checked("save_every", self.save_every if save_every is None else save_every, Count | None)
        dataset = self._dataset(data, y)
        if validation is not None:
            with at("the validation data"):
                dataset = replace(dataset, validation=_split(*validation), source=None)  # no longer what it names
        feed = Feed(dataset, self.network)
        check_same_data(self._state, feed, self._loaded_from)
        run = RunFolder(Path(self.run_dir)) if self.run_dir else None
        return Fit(self._state, feed, epochs, run, save_every, progress)()

    def step(self, x: ArrayLike, y: ArrayLike) -> float:
        """One update on a batch of any size. Returns its mean cost before the update.

        It sets no scaling: a network that has none yet takes its input as it is from now on.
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

    def _dataset(self, data: Any, y: ArrayLike | None) -> Dataset:
        if y is not None:
            with at("the train data"):
                return Dataset(_split(data, y))
        if data is None:
            data = self._known_source()
        if isinstance(data, str | os.PathLike):
            return datasets.load(data)
        if isinstance(data, Split):
            return Dataset(data)
        if not isinstance(data, Dataset):
            raise TimletError("fit takes a data set, or the samples and the labels as two arguments: fit(x, y)")
        return data

    def _known_source(self) -> str:
        runs = [self.run_dir, self._loaded_from and self._loaded_from.parent]
        for source in (self._state.data.source, *(RunFolder(Path(run)).logged_source() for run in runs if run)):
            if source:
                return source
        place = f"{self._loaded_from}: it doesn't record where its data is, so " if self._loaded_from else ""
        raise TimletError(f"{place}say what to train on: --data, or the first argument of fit")


def _split(x: ArrayLike, y: ArrayLike) -> Split:
    return Split(as_numbers(x, "the samples"), as_numbers(y, "the labels"))
