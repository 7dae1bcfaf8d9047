"""K-fold cross-validation of a recipe, with the folds dealt by the rules that hold samples out."""

import statistics
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.codec.encoder import Encoder
from timlet.codec.encoding import Encodable
from timlet.codec.learning import finder_for, prepare
from timlet.codec.splits.finding import Finder
from timlet.codec.splits.holding_out import recognise
from timlet.codec.splits.pool import Mask, Sides
from timlet.codec.splits.rules import deal_folds
from timlet.codec.targets.masks import Masks
from timlet.codec.targets.scores import Evaluation
from timlet.datasets import Data
from timlet.datasets.sources import load_for
from timlet.errors import TimletError, at
from timlet.network import Network
from timlet.settings import Count, checked
from timlet.support.arrays import select_rows
from timlet.support.messages import option, say
from timlet.support.paths import PathLike
from timlet.trainer import jobs
from timlet.trainer.run_names import default_run

_OF_THE_TRAINER = "epochs", "start_from", "frozen", "input_size", "changes"


@dataclass(frozen=True)
class CrossValidation:
    """Each fold's scores on the samples that it left out, and each figure's `mean` and `std` over the folds."""

    by: str
    runs: list[str]
    folds: list[Evaluation]
    mean: dict[str, float]
    std: dict[str, float]


def cross_validate(
    recipe: PathLike, data: Data | None = None, out: PathLike | None = None, *, folds: int = 5, **options: Any
) -> CrossValidation:
    """Train a recipe once for each fold of the training samples, into `out`/fold-1 and so on.

    The `options` are those of `train`. The same call again resumes it.
    """
    folder = default_run(recipe, options.get("changes"), "-folds") if out is None else Path(out)
    trainer, data = jobs.trainer_for(recipe, data, folder, **{k: options[k] for k in _OF_THE_TRAINER if k in options})
    whole = data if isinstance(data, Dataset) else load_for(trainer.network.codec.known, data, DataSettings())
    whole = Encoder(trainer.network.codec, whole).cut_data()
    by, sides = _deal(trainer.network, whole, checked("folds", folds, Count))
    runs, scores = [str(folder / f"fold-{number + 1}") for number in range(len(sides))], []
    for number, (run, fold) in enumerate(zip(runs, sides, strict=True), start=1):
        say(f"Fold {number} of {len(sides)}, by {by}: {np.count_nonzero(fold.held):,} samples are left out.")
        result = jobs.train(recipe, _fold_of(whole, fold), run, **options)
        assert result.test is not None
        scores.append(result.test)
    figures = [_figures(each) for each in scores]
    columns = {name: [each[name] for each in figures] for name in figures[0] if all(name in each for each in figures)}
    mean, std = ({name: f(values) for name, values in columns.items()} for f in (statistics.fmean, statistics.stdev))
    return CrossValidation(by, runs, scores, mean, std)


def _deal(network: Network, data: Dataset, count: int) -> tuple[str, list[Sides]]:
    """What the folds go by, in a word, and their sides."""
    options = data.settings or DataSettings()
    data = replace(data, validation=None, test=None, settings=replace(options, hold_out=0))
    prepared = prepare(network.codec, data)
    if _was_trained_on(network, data):
        raise TimletError(
            f"the weights of {option('start_from')} were trained on this data, so each fold would be scored on samples "
            "that they have seen. Start from weights that were trained on other data, or from none"
        )
    pool = Finder(Encoder(prepared.codec, data), "train", prepared.train).pool
    asked = options.split_by or ("group" if options.has_groups else None)
    with at(data.source or "the data"):
        if asked == "group" and 0 < pool.group_count < count:
            raise TimletError(f"it has only {pool.group_count:,} groups, so give fewer {option('folds')}")
        rule, sides = deal_folds(pool, count, options.split_seed or 0, asked)
    if asked is None and pool.group_count > 1 and rule.by not in ("group", "time"):
        say(f"The folds can't go by {pool.origins.noun}, so the score says nothing about a new one.")
    return pool.origins.noun if rule.by == "group" else rule.by, sides


def _was_trained_on(network: Network, data: Dataset) -> bool:
    if not (record := network.codec.held_out):
        return False
    finder = finder_for(network.codec, data)
    return record.samples == len(finder.content) if record.is_by_position else bool(recognise(finder))


def _fold_of(data: Dataset, sides: Sides) -> Dataset:
    """The fold is its test split, so nothing steers by it. A rule that needs validation holds out some of the rest."""
    assert data.train is not None
    options = (data.settings or DataSettings()).without(["source", "validation", "test", "group", "names", "split_by"])
    train, test = _part_of(data.train, sides.train), _part_of(data.train, sides.held)
    return replace(data, train=train, test=test, source=None, settings=options, may_hold_out=False)


def _part_of(split: Split, chosen: Mask) -> Split:
    rows = np.flatnonzero(chosen)
    return Split(_rows_of(split.x, rows), _rows_of(split.y, rows), split.names)


def _rows_of(values: Any, rows: NDArray[np.intp]) -> Any:
    if isinstance(values, dict):
        return {name: _rows_of(each, rows) for name, each in values.items()}
    if values is None:
        return None
    return values[rows] if isinstance(values, np.ndarray | Encodable | Masks) else select_rows(values, rows)  # type: ignore[index]


def _figures(scores: Evaluation) -> dict[str, float]:
    """The network's scores, and then each head's under its name."""
    of_heads = {f"{head}_{name}": x for head, own in scores.heads.items() for name, x in own.figures().items()}
    return scores.figures() | of_heads
