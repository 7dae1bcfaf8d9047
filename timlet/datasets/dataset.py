from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from timlet.errors import TimletError
from timlet.messages import counted

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """Samples `x` and their labels `y`. Its length counts the samples, and `x, y = split` unpacks it."""

    x: NDArray[Any]
    y: NDArray[Any]

    def __post_init__(self) -> None:
        if 0 in (np.ndim(self.x), np.ndim(self.y)):
            raise TimletError("the samples and the labels must each be an array, not a single value")
        if len(self.x) != len(self.y):
            raise TimletError(f"there are {counted(len(self.x), 'sample')} but {counted(len(self.y), 'label')}")

    def __len__(self) -> int:
        return len(self.x)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return iter((self.x, self.y))


@dataclass(frozen=True, eq=False)
class Dataset:
    """A split that the source doesn't have is None. `source` is what `load` takes to read the data again."""

    train: Split | None
    validation: Split | None = None
    test: Split | None = None
    classes: tuple[str, ...] | None = None
    source: str | None = None

    def reported(self, split: str | None = None) -> tuple[str, Split]:
        """A split and its name. By default the test split, or else the validation split, or else the training split."""
        for name in [split] if split else reversed(SPLITS):
            if name in SPLITS and (found := getattr(self, name)):
                return name, found
        raise TimletError(f"{self.source or 'the data'}: there are no {f'{split} ' if split else ''}samples")
