"""Score a checkpoint on labelled files: the command `eval`."""

from dataclasses import dataclass, replace
from typing import Any

from timlet import io
from timlet.codec.anomalies import UnclearNormalError, anomalies_in, detection_figures, labels_in
from timlet.codec.learning import Selection, select
from timlet.codec.targets.classes import YesOrNo
from timlet.codec.targets.metrics import Metric, as_metrics
from timlet.datasets import Dataset, DataSettings
from timlet.datasets.sources import load_for
from timlet.errors import TimletError
from timlet.layers import Softmax, SoftmaxCost
from timlet.network import Evaluation, Network
from timlet.network.editor import Draft
from timlet.network.loading import load_trained
from timlet.support.messages import say


@dataclass(frozen=True)
class Score:
    """An evaluation, with which samples it is of in words. `labels` names the rows of each head's confusion matrix."""

    split: str
    description: str
    evaluation: Evaluation
    labels: dict[str, list[str]]


def score(
    source: io.Source | Network, data: Any, split: str | None = None, metrics: Any = None, **options: Any
) -> Score:
    """As `evaluate`, and it also says which samples those were."""
    stored = source if isinstance(source, Network) else io.read(source, level=2)
    network = _with_cost(load_trained(stored, "evaluating"))
    metrics = _metrics_of_training(stored) if metrics is None else as_metrics(metrics)
    if options or not isinstance(data, Dataset):
        data = load_for(network.codec.known, data, DataSettings.from_table(options))
    found = select(network.codec, data, split, labels="required")
    evaluation, labels = network.evaluate_batch(found.batch, metrics=metrics), {}
    if not network.codec.labelled:  # every cost is an auto-encoder's
        evaluation = _with_detection(evaluation, network, found, _normal_labels(network, data))
    for name, head in network.codec.scored.items():
        target = head.target
        labels[name] = list(target.no_and_yes) if isinstance(target, YesOrNo) else target.names
    if found.split == "validation" and network.codec.threshold_rules:
        say(
            "The threshold was chosen on the validation split of training, so on that split the figures that depend "
            "on it may be too good. Score other data for fair ones."
        )
    return Score(found.split, found.description, evaluation, labels)


def evaluate(
    source: io.Source | Network, data: Any, split: str | None = None, metrics: Any = None, **options: Any
) -> tuple[str, Evaluation]:
    """Score a checkpoint on one split: by default test, or else the validation split or the held-out samples.

    Also returns the split's name. `metrics` are by default those that it was trained with. The options
    are the keys of [data].
    """
    found = score(source, data, split, metrics, **options)
    return found.split, found.evaluation


def _normal_labels(network: Network, data: Dataset) -> tuple[str, ...]:
    """As the user says now, or said for the training, or else the only label of the data's train split."""
    learned = next(iter(network.inputs.values())).encoding
    if normal := (data.settings or DataSettings()).normal_labels or (learned.normal if learned else None):
        return normal
    found = labels_in(data.train) if data.train and len(data.splits) > 1 else None
    return tuple(found[0]) if found and len(found[0]) == 1 else ()


def _with_detection(evaluation: Evaluation, network: Network, found: Selection, normal: tuple[str, ...]) -> Evaluation:
    """Add how well an auto-encoder's scores tell the anomalies from the normal samples."""
    try:
        is_anomaly = anomalies_in(found.source, normal)
    except UnclearNormalError as error:
        if normal:
            raise
        say(f"The labels are not used. To score the detection of anomalies, {error}")
        is_anomaly = None
    if is_anomaly is None and not network.codec.detectors:
        return evaluation
    heads = dict(evaluation.heads)
    for head, scores in network.score_batch(found.batch).items():
        own = heads.get(head, evaluation)
        figures = detection_figures(scores, None if is_anomaly is None else is_anomaly[found.rows], own.threshold)
        heads[head] = replace(own, metrics=own.metrics | figures)
    return replace(evaluation, heads=heads) if evaluation.heads else next(iter(heads.values()))


def _metrics_of_training(stored: io.Snapshot | Network) -> list[Metric]:
    """A function that is not defined here is left out, since the other scores don't need it."""
    found: list[Metric] = []
    for entry in () if isinstance(stored, Network) else stored.manifest.get("training", {}).get("metrics", ()):
        try:
            found += as_metrics([entry])
        except TimletError as error:
            say(f"A metric is left out: {error}")
    return found


def _with_cost(network: Network) -> Network:
    """An imported classifier ends in logits or a softmax. It is scored as if softmax_cost came after its logits."""
    if network.codec.scored or len(network.heads) > 1 or network.output_shape[-1] < 2:
        return network
    draft, head = Draft.of(network), network.nodes[-1]
    logits = head.sources[0]
    if not isinstance(head.layer, Softmax):
        draft.rename(head.name, logits := draft.unused_name("logits"))
    draft.add(head.name, SoftmaxCost(), [logits])
    return draft.network()
