"""A trained network's samples from any source, encoded as its level 1 records."""

from dataclasses import dataclass
from typing import Any, Literal

from timlet import datasets
from timlet.datasets import Data, Dataset, DataSettings, Split
from timlet.errors import at
from timlet.network import Network
from timlet.network.samples import check_finite


@dataclass(frozen=True)
class Inputs:
    """`x` and `y` may stream from a file: take a slice or an array of positions, or `np.asarray` for all.

    `y` is as the cost layer takes it, or None. `description` says in words which samples these are.
    """

    split: str
    description: str
    x: Any
    y: Any


def inputs_for(
    network: Network,
    data: Data,
    split: str | None = None,
    *,
    labels: Literal["required", "optional", "unused"] = "optional",
    prefer: Literal["test", "train"] = "test",
) -> Inputs:
    """One split of the data. With none named: the first there is of test, validation and train, or the reverse."""
    source = (data.source or "") if isinstance(data, DataSettings) else data
    found = Dataset(source) if isinstance(source, Split) else source
    dataset = found if isinstance(found, Dataset) else datasets.load(found)
    name, chosen = dataset.reported(split or ("train" if prefer == "train" and dataset.train else None))
    with at(dataset.source or "the data"):
        x, y = network.checked_batch(*chosen)
        check_finite(x)
    return Inputs(name, f"the {name} split", x, None if labels == "unused" else y)
