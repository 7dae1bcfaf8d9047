"""How much each sample and each class counts in the cost."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from timlet.errors import TimletError, suggest
from timlet.support.arrays import as_numbers
from timlet.support.messages import counted
from timlet.support.names import positions_in

Weight: TypeAlias = Annotated[float, Meta(ge=0, le=1e30)]
ClassWeights: TypeAlias = Annotated[
    Sequence[Weight] | dict[str, Weight] | Literal["balanced"],
    Meta(description='a list of numbers of 0 or more, a table of them by class, or "balanced"'),
]

# What a batch may have besides its samples and labels. A head keeps each, and the first head those of the batch.
SAMPLE_WEIGHT, MIXED_WEIGHT, MIXED_LABEL = "sample_weight", "mixed_weight", "mixed_label"
Weighting: TypeAlias = Literal["none", "samples", "mixup"]


def weighting_of(batch: Collection[str]) -> Weighting:
    """What a batch with arrays of these names has."""
    slots = {name.rpartition("/")[2] for name in batch if "/" in name}
    return "mixup" if MIXED_WEIGHT in slots else "samples" if SAMPLE_WEIGHT in slots else "none"


def checked_sample_weights(
    given: Any, samples: int, place: Callable[[int], str] = "sample {}".format
) -> NDArray[np.float64]:
    weights = np.asarray(as_numbers(given, "sample_weight"), np.float64)
    if weights.shape not in ((samples,), (samples, 1)):
        wanted = counted(samples, "sample")
        raise TimletError(f"sample_weight needs a number for each of {wanted}, but has the shape {weights.shape}")
    if not (sound := (weights >= 0) & (weights <= 1e30)).all():
        row = int(sound.argmin())
        raise TimletError(f"{place(row)} has the weight {weights.flat[row]}, but a weight is a number from 0 to 1e30")
    return weights.ravel()


def training_weights(given: Any, is_trained_on: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Those of the samples that are not held out, scaled to a mean of 1."""
    weights = checked_sample_weights(given, len(is_trained_on))[is_trained_on]
    if not weights.any():
        raise TimletError("sample_weight is 0 for every training sample")
    return (weights / (math.fsum(weights) / len(weights))).astype(np.float32)


def balanced(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Weights with which the classes along the first axis count alike, as in scikit-learn. An absent class gets 1."""
    present = counts > 0
    return np.where(present, counts.sum(0) / np.where(present, present.sum(0) * counts, 1), 1)


def by_name(weights: Mapping[str, float], *spellings: Sequence[str]) -> list[float]:
    """A weight for each class, or 1 where it is not named. Each of the `spellings` has a name for every class."""
    found = [1.0] * len(spellings[0])
    for name, weight in weights.items():
        places = [place for names in spellings if (place := positions_in(names, [name])[0]) >= 0]
        if not places:
            raise TimletError(f"class_weights: there is no class {name!r}; {suggest(name, spellings[0])}")
        found[places[0]] = weight
    return found
