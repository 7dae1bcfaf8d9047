"""Train from files: the commands `train` and `resume`."""

import os
from pathlib import Path

from timlet import io
from timlet.datasets.sources import name_of
from timlet.errors import TimletError, at
from timlet.io.sources import checkpoints_of, is_run
from timlet.network import Network
from timlet.trainer.fitting import FitResult
from timlet.trainer.state import DataSettings, TrainingSettings
from timlet.trainer.trainer import Data, Trainer

PathLike = str | os.PathLike[str]


def train(
    recipe: PathLike,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    epochs: int | None = None,
    save_every: int | None = None,
    progress: bool = True,
) -> FitResult:
    """Train a recipe into the run `out`, by default runs/<the recipe's name>. The same call again resumes it."""
    if is_run(recipe):
        raise TimletError(f"{recipe}: this is a run, not a recipe; `timlet resume` continues it")
    manifest = io.read_recipe(recipe)
    with at(recipe):
        network = Network.from_manifest(manifest)
        with at("[training]"):
            settings = TrainingSettings.from_table(manifest.get("training", {}))
        with at("[data]"):
            source = DataSettings.from_table(manifest.get("data", {})).source
        if data is None and not source:
            raise TimletError("say what to train on: --data, or `source` in [data]")
        if epochs is None and settings.epochs is None:
            raise TimletError("say how many epochs to train: --epochs, or `epochs` in [training]")
        run = Path("runs", Path(recipe).stem) if out is None else out
        trainer = Trainer(network, run_dir=run, save_every=save_every, **vars(settings))
    if data is None and source:  # a path in a recipe starts from the recipe's folder
        data = name_of(source) or Path(recipe).parent / Path(source).expanduser()
    return trainer.fit(data, epochs=epochs, progress=progress)


def resume(
    source: PathLike,
    out: PathLike | None = None,
    data: Data | None = None,
    *,
    epochs: int | None = None,
    save_every: int | None = None,
    progress: bool = True,
) -> FitResult:
    """Continue a run where it is, or any level-3 checkpoint into the run `out`."""
    trainer, path = Trainer.load(source, out), Path(source).expanduser().resolve()
    if trainer.run_dir is None:
        if not is_run(path.parent) or path != list(checkpoints_of(path.parent).values())[-1]:
            raise TimletError(f"{source}: this is not a run or its newest step, so name a new run for it with --out")
        trainer.run_dir = path.parent
    return trainer.fit(data, epochs=epochs, save_every=save_every, progress=progress)
