"""What quantising cost: a network before and after, on the same samples."""

from dataclasses import dataclass, replace
from math import prod

from timlet.datasets import Dataset
from timlet.deploy.calibration import batches
from timlet.deploy.formats import energy
from timlet.errors import TimletError
from timlet.inputs import Inputs, inputs_for
from timlet.messages import say
from timlet.network import Network
from timlet.trainer.tools.scoring import evaluate


@dataclass(frozen=True)
class Scores:
    """`output_error` is the change in the outputs, as a share of their root mean square.

    `agreement` is the share of samples that keep their likeliest class. Only accuracy and cost need labels.
    """

    description: str
    samples: int
    output_error: float
    agreement: float | None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    cost_before: float | None = None
    cost_after: float | None = None


def score_both(before: Network, after: Network, dataset: Dataset) -> Scores:
    found, labels = _inputs(before, dataset), getattr(before.nodes[-1].layer, "labels", None)
    same = change = total = 0.0
    for chunk in batches(len(found.x), prod(before.input_shape) + 4 * prod(before.output_shape)):
        old, new = before.predict(found.x[chunk]), after.predict(found.x[chunk])
        same += float((old.argmax(-1) == new.argmax(-1)).mean()) * len(old)
        change, total = change + energy(new - old), total + energy(old)
    has_classes = before.output_shape[-1] > 1 and labels in ("classes", None)
    agreement = same / len(found.x) if has_classes else None
    scores = Scores(found.description, len(found.x), (change / (total or 1)) ** 0.5, agreement)
    if found.y is not None:
        was, now = (network.evaluate_checked(found.x, found.y) for network in (before, after))
    elif labels is None:  # an imported network may end in logits or a softmax, which `evaluate` can score
        try:
            was, now = (evaluate(network, dataset)[1] for network in (before, after))
        except TimletError:
            return scores
    else:
        return scores
    return replace(
        scores, accuracy_before=was.accuracy, accuracy_after=now.accuracy, cost_before=was.cost, cost_after=now.cost
    )


def _inputs(network: Network, dataset: Dataset) -> Inputs:
    """Samples of the right kind will do, also if their labels are for another task."""
    try:
        return inputs_for(network, dataset)
    except TimletError as error:
        found = inputs_for(network, dataset, labels="unused")
        say(f"The labels don't suit the network, so there is no accuracy or cost. {error}")
        return found
