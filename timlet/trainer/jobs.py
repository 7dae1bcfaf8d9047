"""Train from files: the commands `train` and `resume`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from timlet import io
from timlet.codec.encoder import Encoder
from timlet.datasets import Data, Dataset, DataSettings
from timlet.datasets.sources import load_for
from timlet.errors import TimletError, at
from timlet.io.hdf5 import is_timlet_hdf5
from timlet.io.runs import checkpoints_of, is_run, step_folder
from timlet.io.snapshot import file_name
from timlet.io.sources import Which, is_recipe
from timlet.layers.base import Extents
from timlet.network import Network
from timlet.network.adapting import size_of_arrays, with_classes_of, with_size
from timlet.settings import checked, spelled
from timlet.support.messages import command, either, in_recipe, option, say
from timlet.support.paths import PathLike, relative_if_possible
from timlet.trainer.changes import change_recipe
from timlet.trainer.fine_tuning import settings_of, source_snapshot
from timlet.trainer.history import FitResult
from timlet.trainer.recipe_inputs import recipe_data
from timlet.trainer.recorded_input import with_recorded_shape
from timlet.trainer.run_names import default_run
from timlet.trainer.settings import TrainingSettings
from timlet.trainer.trainer import Trainer


@in_recipe(dict.fromkeys(vars(DataSettings()), "data"))
def train(
    recipe: PathLike,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    epochs: int | None = None,
    start_from: io.Source | None = None,
    frozen: Sequence[str] | None = None,
    input_size: Sequence[int] | None = None,
    changes: Mapping[str, Any] | None = None,
    **options: Any,
) -> FitResult:
    """Train a recipe into the run `out`, by default runs/<the recipe's name>. The same call again resumes it.

    `epochs`, `start_from` and `frozen` override the recipe's. The `options` are those of `Trainer.fit`. Where the
    recipe is a checkpoint, its last layer follows the data's classes. `input_size` is the shape less its channels.
    `changes`, such as {"learning_rate": 0.01, "conv1.filters": 16}, edit the recipe, and go into the default `out`.
    """
    trainer, data = trainer_for(recipe, data, out, epochs, start_from, frozen, input_size, changes)
    return trainer.fit(data, epochs=epochs, **options)


def trainer_for(
    recipe: PathLike,
    data: Any,
    out: PathLike | None,
    epochs: int | None = None,
    start_from: io.Source | None = None,
    frozen: Sequence[str] | None = None,
    input_size: Sequence[int] | None = None,
    changes: Mapping[str, Any] | None = None,
) -> tuple[Trainer, Any]:
    """The trainer that `train` makes, and its data."""
    _check_is_recipe(recipe, may_have_weights=start_from is not None)
    manifest = io.read_recipe(recipe)
    with at(recipe):
        manifest = change_recipe(manifest, changes) if changes else manifest
        with at("[training]"):
            settings, written_start = _training_of(manifest.get("training", {}), Path(recipe).expanduser().parent)
        source = written_start if start_from is None else start_from
        start = None if source is None else source_snapshot(source)
        learned = None if start is None else settings_of(start)
    run = default_run(recipe, changes) if out is None else out
    manifest, data = recipe_data(recipe, with_recorded_shape(manifest, run), data, learned)
    with at(recipe):
        network = Network.from_manifest(manifest)
        if input_size is not None:
            network = with_size(network, checked("input_size", input_size, Extents))
    if start and (Path(recipe).expanduser() / file_name(2)).exists():  # nobody chose its layers for this data
        data = load_for(network.codec.known, data, DataSettings()) if isinstance(data, DataSettings) else data
        if isinstance(data, Dataset):
            if input_size is None and (size := size_of_arrays(network, data)):
                network = with_size(network, size)
            network, start = with_classes_of(network, Encoder(network.codec, data).cut_data(), start)
    with at(recipe):
        if epochs is None and settings.epochs is None:
            raise TimletError(f"say how many epochs to train: {option('epochs')}, or `epochs` in [training]")
        if frozen is not None:
            settings = replace(settings, frozen=frozen)
        is_open = frozen is None and not spelled("frozen", manifest.get("training", {}))
        keys: dict[str, Any] = vars(settings) | ({"frozen": None} if is_open else {})
        trainer = Trainer(network, run_dir=run, start_from=start, **keys)
    if settings.frozen and start is None:
        say(f"The frozen layers keep their untrained weights, since no {option('start_from')} gives them others.")
    return trainer, data


def resume(
    source: io.Source,
    out: PathLike | None = None,
    data: Data | None = None,
    *,
    changes: Mapping[str, Any] | None = None,
    which: Which = None,
    **options: Any,
) -> FitResult:
    """Continue a run where it is, or any level-3 checkpoint into the run `out`.

    `changes` are as for `Trainer.load`, and the `options`, such as `epochs`, are those of `Trainer.fit`.
    """
    if which == "best":
        source = _best_checkpoint(source)
    if out is None and isinstance(source, str | os.PathLike):
        path = Path(source).expanduser().resolve()
        if path.is_dir() and is_run(path.parent) and path == max(checkpoints_of(path.parent).items())[1]:
            source = relative_if_possible(path.parent)  # the newest step stands for its run
    trainer = Trainer.load(source, out, changes=changes)
    if trainer.run_dir is None:
        raise TimletError(
            f"{source}: this is not a run or its newest step, so name a new run for it with {option('out')}"
        )
    return trainer.fit(data, **options)


def _check_is_recipe(recipe: PathLike, may_have_weights: bool) -> None:
    path = Path(recipe).expanduser()
    if is_run(recipe):
        raise TimletError(f"{recipe}: this is a run, not a recipe; {command('resume')} continues it")
    if path.is_file() and not is_recipe(recipe):
        importing = f"{command('import_model')} makes a checkpoint of a Keras model, and then "
        first = "" if is_timlet_hdf5(path) else importing
        raise TimletError(
            f"{recipe}: this is an HDF5 file, not a recipe; {first}{option('start_from')} trains its weights further"
        )
    if (path / file_name(2)).exists() and not may_have_weights:
        raise TimletError(
            f"{recipe}: a recipe gives no weights, but this checkpoint has some. To train them further, add "
            f"{option('start_from', str(recipe))}; to start anew, name {Path(recipe, file_name(1))}"
        )


def _training_of(table: Any, folder: Path) -> tuple[TrainingSettings, Path | None]:
    """`start_from` is a key of recipes alone, since a checkpoint holds no path."""
    if not isinstance(table, dict) or not (key := spelled("start_from", table)):
        return TrainingSettings.from_table(table), None
    start = folder / Path(checked(key, table[key], str)).expanduser()
    return TrainingSettings.from_table({name: value for name, value in table.items() if name != key}), start


def _best_checkpoint(source: io.Source) -> Path:
    best = io.read(source, which="best")
    if best.path is None or not (folder := step_folder(best.path.parent, best.step)).is_dir():
        start = either(
            python="start_from=timlet.io.read(RUN, which='best')",
            shell=f"{option('start_from')} with {option('which', 'best')}",
        )
        raise TimletError(
            f"{source}: its best step, {best.step:,}, was not saved whole, so it lacks the optimizer's state. "
            f"To train those weights further, give {command('train')} {start}"
        )
    return folder
