"""Whole jobs from files to results. The commands `train`, `resume`, `eval` and `predict` are these."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import datasets, io
from timlet.datasets import Dataset
from timlet.datasets.sources import name_of
from timlet.errors import TimletError, at
from timlet.io.sources import checkpoints_of, is_run
from timlet.network import Evaluation, Network
from timlet.network.samples import as_samples, check_finite
from timlet.trainer.feed import checked_split
from timlet.trainer.fitting import FitResult
from timlet.trainer.state import DataSettings, TrainingSettings
from timlet.trainer.trainer import Data, Trainer

PathLike = str | os.PathLike[str]


def default_run(recipe: PathLike) -> Path:
    return Path("runs", Path(recipe).stem)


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
    manifest = io.read_recipe(recipe)
    with at(recipe):
        network = Network.from_manifest(manifest)
        with at("[training]"):
            settings = TrainingSettings.from_table(manifest.get("training", {}))
        with at("[data]"):
            source = DataSettings.from_table(manifest.get("data", {})).source
        trainer = Trainer(network, run_dir=out or default_run(recipe), save_every=save_every, **vars(settings))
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
    trainer, path = Trainer.load(source, out), Path(source).resolve()
    if trainer.run_dir is None:
        if not is_run(path.parent) or path != list(checkpoints_of(path.parent).values())[-1]:
            raise TimletError(f"{source}: this is not a run or its newest step, so name a new run for it with --out")
        trainer.run_dir = path.parent
    return trainer.fit(data, epochs=epochs, save_every=save_every, progress=progress)


def evaluate(source: io.Source, data: Dataset | PathLike, split: str | None = None) -> tuple[str, Evaluation]:
    """Score a checkpoint on one split of the data, by default the test split. Also returns the split's name."""
    network = _trained(source, "evaluating")
    dataset = data if isinstance(data, Dataset) else datasets.load(data)
    name, found = dataset.reported(split)
    return name, network.evaluate(*checked_split(network, found, name, dataset.source))


@dataclass(frozen=True)
class Prediction:
    """For each sample of one input, or for each of its pixels: the likeliest class, and the network's outputs."""

    input: str
    classes: NDArray[Any]
    outputs: NDArray[np.float32]


def predict(source: io.Source, *inputs: PathLike) -> list[Prediction]:
    """Classify the samples in each input. A file may also hold one sample with no batch axis."""
    network = _trained(source, "predicting")
    predictions = []
    for name in inputs:
        x = datasets.load_samples(name)
        with at(name):
            x = as_samples(x, network.input_shape, may_be_single=True)
            check_finite(x)
        outputs = network.predict(x)
        predictions.append(Prediction(str(name), np.array(network.classes, object)[outputs.argmax(-1)], outputs))
    return predictions


def _trained(source: io.Source, purpose: str) -> Network:
    snapshot = io.read(source, level=2)
    snapshot.require_level(2, purpose)
    return Network.from_snapshot(snapshot)
