"""`quantize`: make a network for a device from a checkpoint and data, and measure what that cost."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from timlet import io
from timlet.codec.codec import Batch
from timlet.codec.learning import select
from timlet.datasets import Data, Dataset, DataSettings
from timlet.datasets.sources import load_for, paths_of
from timlet.deploy.candidates import LayerLoss
from timlet.deploy.freezing import freeze, is_simulated
from timlet.deploy.packing import is_binary, pack
from timlet.deploy.sampling import calibration_samples
from timlet.deploy.schemes import DEFAULT_SCHEME, scheme_named
from timlet.deploy.scores import Scorer, Scores
from timlet.deploy.simulation import Simulation, simulate
from timlet.deploy.thresholds import carry_thresholds
from timlet.errors import TimletError
from timlet.io.outputs import check_output, checkpoint_kind
from timlet.io.snapshot import Manifest
from timlet.network import Network
from timlet.network.loading import load_with_path
from timlet.settings import Count, checked
from timlet.support.annotations import MaybeNone
from timlet.support.messages import command, option, say
from timlet.support.paths import PathLike
from timlet.trainer.optimizers import Adam
from timlet.trainer.trainer import Trainer

CALIBRATION_SAMPLES = 512
FINE_TUNING_RATE = 1e-4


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
    per_channel: bool = False
    wild_samples: int = 0
    fine_tuned: bool = False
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
    """Turn a trained network into an int8 one, or pack a binary one into bits.

    The int8 network is calibrated on `samples` of the training data, and scored on the test data if there is any.

    The `scheme` is "tflite" or "nnom". TFLite's always has a scale for each filter, and NNoM's if `per_channel`.
    With `epochs`, it is first fine-tuned in its own arithmetic, in the run `run_dir`; the same call again resumes that.
    Fine-tuning that lowers the scores is not kept.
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
    if is_binary(before) or is_simulated(before):
        after = pack(before) if is_binary(before) else freeze(before)
        scores = None if dataset is None else Scorer(before, dataset)(after)
    elif dataset is None:
        raise TimletError(f"say what to calibrate on: {option('data')}. It needs no labels")
    else:
        training = _training_samples(before, dataset)
        x = calibration_samples(before, training, checked("samples", samples, Count))
        score = Scorer(before, dataset)
        simulation, after, scores = _calibrated(before, x, score, scheme, per_channel)
        details = {key: value for key, value in vars(simulation).items() if key != "network"}
        details["calibration_samples"] = x.size
        if epochs is not None:
            run_dir = run_dir or (out and f"{Path(out).expanduser()}-run")
            optimizer = Adam(FINE_TUNING_RATE if learning_rate is None else learning_rate)
            Trainer(simulation.network, optimizer, run_dir=run_dir).fit(data, epochs=epochs, progress=progress)
            tuned = freeze(simulation.network)
            if (tuned_scores := score(tuned)).is_worse_than(scores):
                say(_not_kept(tuned_scores, scores))
            else:
                after, scores, details["fine_tuned"] = tuned, tuned_scores, True
        if not details.get("fine_tuned"):  # or else its validation has chosen them
            carry_thresholds(before, after, training)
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


def _calibrated(
    network: Network, x: Batch, score: Scorer, scheme: str, per_channel: bool
) -> tuple[Simulation, Network, Scores]:
    """The usual method's result, or where that loses much, the best of all methods on the samples `x`."""
    for thorough in (False, True):
        simulation = simulate(network, x, scheme=scheme, per_channel=per_channel, thorough=thorough)
        frozen = freeze(simulation.network)
        if not (scores := score(frozen)).loses_much:
            break
    return simulation, frozen, scores


def _training_samples(network: Network, dataset: Dataset) -> Batch:
    """With their labels, if they have any that suit the network."""
    try:
        return select(network.codec, dataset, prefer="train").batch
    except TimletError:
        return select(network.codec, dataset, labels="unused", prefer="train").batch


def _not_kept(tuned: Scores, calibrated: Scores) -> str:
    figure = "accuracy" if tuned.accuracy_after != calibrated.accuracy_after else "cost"
    was, now = (getattr(scores, f"{figure}_after") for scores in (calibrated, tuned))
    return (
        f"Fine-tuning took the {figure} from {was:.4g} to {now:.4g}, so the network is kept as it was calibrated. "
        f"A lower rate may do better: {option('learning_rate')}"
    )


def _bytes(network: Network) -> int:
    return sum(values.nbytes for values in network.parameters.values())
