"""`quantize`: make a network for a device from a checkpoint and data, and measure what that cost."""

from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from timlet import io
from timlet.codec.classes import Classes
from timlet.codec.codec import Batch
from timlet.codec.learning import Selection, select
from timlet.codec.targets import Target
from timlet.datasets import Data, Dataset, DataSettings
from timlet.datasets.sources import load_for, paths_of
from timlet.deploy.formats import batches, energy
from timlet.deploy.freezing import freeze, is_simulated
from timlet.deploy.packing import is_binary, pack
from timlet.deploy.schemes import DEFAULT_SCHEME, scheme_named
from timlet.deploy.simulation import LayerLoss, simulate
from timlet.errors import TimletError
from timlet.io.outputs import check_output, checkpoint_kind
from timlet.io.snapshot import Manifest
from timlet.network import Network
from timlet.network.loading import load_with_path
from timlet.settings import Count, checked
from timlet.support import randomness
from timlet.support.annotations import MaybeNone
from timlet.support.messages import command, option, say
from timlet.support.paths import PathLike
from timlet.tools.scoring import evaluate
from timlet.trainer.optimizers import Adam
from timlet.trainer.trainer import Trainer

CALIBRATION_SAMPLES = 512
FINE_TUNING_RATE = 1e-4
_MOST_CALIBRATION_VALUES = 1 << 25  # in one feature map, since several are held whole


@dataclass(frozen=True)
class Scores:
    """A network before and after quantising, on the same samples.

    `output_error` is the change in the outputs, as a share of their root mean square.
    `agreement` is the share of samples that keep their likeliest class. Of several heads, those two are the worst
    one's. Only accuracy and cost need labels.
    """

    description: str
    samples: int
    output_error: float
    agreement: float | None
    accuracy_before: float | None = None
    accuracy_after: float | None = None
    cost_before: float | None = None
    cost_after: float | None = None


@dataclass(frozen=True)
class Quantized:
    """What `quantize` made: an "int8" or a "packed" network. `losses`, worst first, is from before fine-tuning."""

    network: Network
    kind: str
    bytes_before: int
    bytes_after: int
    path: Path | None = None
    scores: Scores | MaybeNone = None
    calibration_samples: int = 0
    equalised: bool = False
    corrected_biases: bool = False
    losses: list[LayerLoss] = field(default_factory=list)


def quantize(
    source: io.Source | Network,
    data: Data | None = None,
    out: PathLike | None = None,
    *,
    scheme: str = DEFAULT_SCHEME,
    per_channel: bool = False,
    samples: int = CALIBRATION_SAMPLES,
    epochs: int | None = None,
    run_dir: PathLike | None = None,
    learning_rate: float | None = None,
    progress: bool = True,
    force: bool = False,
) -> Quantized:
    """An int8 network, calibrated on `samples` of the training data, and scored on the test data if there is any.

    The `scheme` is "tflite" or "nnom". TFLite's always has a scale for each filter, and NNoM's if `per_channel`.
    With `epochs`, it is first fine-tuned in its own arithmetic, in the run `run_dir`; the same call again resumes that.
    A binary network is packed instead, and a fine-tuning run only frozen. Neither of those needs data.
    """
    before, checkpoint = load_with_path(source, "quantising")
    scheme_named(scheme)
    _check_request(before, epochs)
    if epochs is None and (run_dir is not None or learning_rate is not None):
        raise TimletError(
            f"a run and a learning rate are only for fine-tuning, so say for how many epochs: {option('epochs')}"
        )
    if out is not None:
        kind_of_output = checkpoint_kind("a quantised checkpoint", _is_quantised)
        check_output(out, kind_of_output, [checkpoint, run_dir, *paths_of(data)], level=2, force=force)
    encoding = before.codec.known
    dataset = data if data is None or isinstance(data, Dataset) else load_for(encoding, data, DataSettings())
    details: dict[str, Any] = {}
    if is_binary(before):
        after = pack(before)
    elif is_simulated(before):
        after = freeze(before)
    elif dataset is None:
        raise TimletError(f"say what to calibrate on: {option('data')}. It needs no labels")
    else:
        x = _some_samples(before, select(before.codec, dataset, labels="unused", prefer="train"), samples)
        simulation = simulate(before, x, scheme=scheme, per_channel=per_channel)
        if epochs is not None:
            run_dir = run_dir or (out and f"{Path(out).expanduser()}-run")
            trainer = Trainer(
                simulation.network, Adam(FINE_TUNING_RATE if learning_rate is None else learning_rate), run_dir=run_dir
            )
            trainer.fit(data, epochs=epochs, progress=progress)
        after = freeze(simulation.network)
        details = {key: value for key, value in vars(simulation).items() if key != "network"}
        details["calibration_samples"] = x.size
    scores = None if dataset is None else _score_both(before, after, dataset)
    kind, path = "packed" if is_binary(before) else "int8", None if out is None else after.save(out, force=force)
    return Quantized(after, kind, _bytes(before), _bytes(after), path, scores, **details)


def _check_request(network: Network, epochs: int | None) -> None:
    if not all(node.layer.trainable for node in network.nodes):
        raise TimletError("this network is quantised already")
    if epochs is not None and (is_binary(network) or is_simulated(network)):
        raise TimletError(
            f"this network trains in its device's arithmetic already; {command('resume')} trains it further"
        )
    if epochs is not None and not network.codec.scored:
        raise TimletError(
            f"fine-tuning needs a cost layer at the end; {command('import_model')} adds one with {option('cost')}"
        )


def _is_quantised(manifest: Manifest) -> bool:
    return any(layer["type"].startswith(("int8_", "affine_", "packed_")) for layer in manifest.get("layer", ()))


def _some_samples(network: Network, found: Selection, wanted: int) -> Batch:
    largest = max(map(prod, network.map_shapes().values()))
    count = min(checked("samples", wanted, Count), max(1, _MOST_CALIBRATION_VALUES // largest))
    order = randomness.permutation(found.batch.size, network.settings.seed, "calibration", 0)
    return found.batch.take(np.sort(order[:count]))


def _bytes(network: Network) -> int:
    return sum(values.nbytes for values in network.parameters.values())


def _score_both(before: Network, after: Network, dataset: Dataset) -> Scores:
    found = _select(before, dataset)
    scores = Scores(found.description, found.batch.size, *_output_changes(before, after, found.batch))
    if found.is_scored:
        was, now = (network.evaluate_batch(found.batch) for network in (before, after))
    elif not before.codec.scored:  # an imported network may end in logits or a softmax, which `evaluate` can score
        try:
            was, now = (evaluate(network, dataset)[1] for network in (before, after))
        except TimletError:
            return scores
    else:
        return scores
    return replace(
        scores, accuracy_before=was.accuracy, accuracy_after=now.accuracy, cost_before=was.cost, cost_after=now.cost
    )


def _output_changes(before: Network, after: Network, batch: Batch) -> tuple[float, float | None]:
    """The largest relative error of a head, and the least agreement of one that chooses a class."""
    shapes, heads = before.map_shapes(), list(before.heads)
    per_sample = sum(prod(shapes[name]) for name in before.inputs) + 4 * sum(prod(shapes[name]) for name in heads)
    same, change, total = (dict.fromkeys(heads, 0.0) for _ in range(3))
    for chunk in batches(batch.size, per_sample):
        x = Batch({name: batch[name][chunk] for name in before.inputs})
        olds, news = before.run_batch(x, heads), after.run_batch(x, list(after.heads))
        for (name, old), new in zip(olds.items(), news.values(), strict=True):
            same[name] += float((old.argmax(-1) == new.argmax(-1)).mean()) * len(old)
            change[name] += energy(new - old)
            total[name] += energy(old)
    choosing = [name for name, head in before.heads.items() if _chooses_a_class(head.target)]
    error = max((change[name] / (total[name] or 1)) ** 0.5 for name in heads)
    return error, min((same[name] / batch.size for name in choosing), default=None)


def _chooses_a_class(target: Target) -> bool:
    return target.shape[-1] > 1 and (isinstance(target, Classes) or not target.is_scored)


def _select(network: Network, dataset: Dataset) -> Selection:
    """The samples to score on. They will do also if their labels are for another task."""
    try:
        return select(network.codec, dataset)
    except TimletError as error:
        found = select(network.codec, dataset, labels="unused")
        say(f"The labels don't suit the network, so there is no accuracy or cost. {error}")
        return found
