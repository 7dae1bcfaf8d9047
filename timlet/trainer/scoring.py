"""Run a checkpoint on files: the commands `eval` and `predict`."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import datasets, io
from timlet.datasets import Dataset
from timlet.errors import at
from timlet.loading import load_trained
from timlet.network import Evaluation, Network
from timlet.network.samples import as_samples, check_finite
from timlet.trainer.feed import checked_split, note_other_classes

PathLike = str | os.PathLike[str]


def evaluate(source: io.Source | Network, data: Dataset | PathLike, split: str | None = None) -> tuple[str, Evaluation]:
    """Score a checkpoint on one split of the data, by default the test split. Also returns the split's name."""
    network = load_trained(source, "evaluating")
    dataset = data if isinstance(data, Dataset) else datasets.load(data)
    name, found = dataset.reported(split)
    note_other_classes(network, dataset)
    return name, network.evaluate_checked(*checked_split(network, dataset, found, name))


@dataclass(frozen=True)
class Prediction:
    """For each sample of one input, or for each of its pixels: the likeliest class, and the network's outputs."""

    input: str
    classes: NDArray[Any]
    outputs: NDArray[np.float32]


def predict(source: io.Source | Network, *inputs: PathLike) -> list[Prediction]:
    """Classify the samples in each input. A file may also hold one sample with no batch axis."""
    network = load_trained(source, "predicting")
    predictions = []
    for name in inputs:
        x = datasets.load_samples(name)
        with at(name):
            x = as_samples(x, network.input_shape, may_be_single=True)
            check_finite(x)
        outputs = network.predict(x)
        predictions.append(Prediction(str(name), np.array(network.classes, object)[outputs.argmax(-1)], outputs))
    return predictions
