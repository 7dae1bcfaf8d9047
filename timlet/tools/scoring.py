"""Run a checkpoint on files: the commands `eval` and `predict`."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet import io
from timlet.codec.classes import YesOrNo
from timlet.codec.codec import Batch
from timlet.codec.encoder import Encoder
from timlet.codec.learning import select
from timlet.datasets import Dataset, DataSettings, Split
from timlet.datasets.images import ImageFiles
from timlet.datasets.sources import load_for, samples_for
from timlet.layers import Softmax, SoftmaxCost
from timlet.network import Evaluation, Network
from timlet.network.editor import Draft
from timlet.network.loading import load_trained

_OUTPUTS_IN_PIECE, _INPUTS_IN_PIECE = 1 << 17, 1 << 22  # values


@dataclass(frozen=True)
class Score:
    """`description` says in words which samples were scored. `labels` names the rows of the confusion matrix."""

    split: str
    description: str
    evaluation: Evaluation
    labels: list[str]


def score(source: io.Source | Network, data: Any, split: str | None = None, **options: Any) -> Score:
    """As `evaluate`, and it also says which samples those were."""
    network = _with_cost(load_trained(source, "evaluating"))
    if options or not isinstance(data, Dataset):
        data = load_for(network.codec.known, data, DataSettings.from_table(options))
    found = select(network.codec, data, split, labels="required")
    evaluation, target = network.evaluate_batch(found.batch), list(network.heads.values())[-1].target
    labels = target.names
    if isinstance(target, YesOrNo) and evaluation.classes:
        labels = list(target.no_and_yes)
        evaluation = replace(evaluation, classes=[replace(evaluation.classes[0], name=labels[1])])
    return Score(found.split, found.description, evaluation, labels)


def evaluate(
    source: io.Source | Network, data: Any, split: str | None = None, **options: Any
) -> tuple[str, Evaluation]:
    """Score a checkpoint on one split: by default test, or else the validation split or the held-out samples.

    Also returns the split's name. The options are the keys of [data].
    """
    found = score(source, data, split, **options)
    return found.split, found.evaluation


@dataclass(frozen=True)
class Prediction:
    """For each sample of one input, or for each of its pixels: the likeliest class, and the network's outputs.

    `classes` is None unless the network chooses one. `files` names the samples, where they are images.
    """

    input: str
    classes: NDArray[Any] | None
    outputs: NDArray[np.float32]
    output_names: list[str] = field(default_factory=list)
    files: list[str] | None = None


def predict(source: io.Source | Network, *inputs: Any, **options: Any) -> list[Prediction]:
    """Run on tables, images, folders of them, arrays or single samples. The options are the keys of [data]."""
    network, settings = load_trained(source, "predicting"), DataSettings.from_table(options)
    return [_prediction(network, *_prepared(network, given, settings)) for given in inputs]


def predict_in_pieces(network: Network, given: Any, settings: DataSettings) -> Iterator[tuple[int, Prediction]]:
    """One input's prediction a few samples at a time, each piece with the number of its first sample."""
    name, x, files = _prepared(network, given, settings)
    step = max(1, min(_OUTPUTS_IN_PIECE // prod(network.output_shape), _INPUTS_IN_PIECE // prod(network.input_shape)))
    for start in range(0, max(1, x.size), step):
        yield (
            start,
            _prediction(network, name, x.take(slice(start, start + step)), files and files[start : start + step]),
        )


def _prepared(network: Network, given: Any, settings: DataSettings) -> tuple[str, Batch, list[str] | None]:
    """An input's name, its samples as the network takes them, and their files if they are images."""
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else "samples"
    split = Split(samples_for(network.codec.known, given, settings))
    encoder = Encoder(network.codec, Dataset(split, source=name, settings=settings))
    files = list(split.x.paths) if isinstance(split.x, ImageFiles) else None
    return name, encoder.samples("train", may_be_single=True), files


def _prediction(network: Network, name: str, x: Batch, files: list[str] | None) -> Prediction:
    (outputs,) = network.run_batch(x, list(network.heads)).values()
    return Prediction(name, network.codec.head.target.decode(outputs), outputs, network.classes, files)


def _with_cost(network: Network) -> Network:
    """An imported classifier ends in logits or a softmax. It is scored as if softmax_cost came after its logits."""
    if network.codec.scored or network.output_shape[-1] < 2:
        return network
    draft, head = Draft.of(network), network.nodes[-1]
    logits = head.sources[0]
    if not isinstance(head.layer, Softmax):
        draft.rename(head.name, logits := draft.unused_name("logits"))
    draft.add(head.name, SoftmaxCost(), [logits])
    return draft.network()
