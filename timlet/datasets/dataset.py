from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from timlet.arrays import as_numbers
from timlet.errors import TimletError
from timlet.messages import counted

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, eq=False)
class Split:
    """Samples `x` and their labels `y`. Its length counts the samples, and `x, y = split` unpacks it."""

    x: NDArray[Any]
    y: NDArray[Any]

    def __post_init__(self) -> None:
        object.__setattr__(self, "x", as_numbers(self.x, "the samples"))
        object.__setattr__(self, "y", as_numbers(self.y, "the labels"))
        if 0 in (self.x.ndim, self.y.ndim):
            raise TimletError("the samples and the labels must each be an array, not a single value")
        if len(self.x) != len(self.y):
            raise TimletError(f"there are {counted(len(self.x), 'sample')} but {counted(len(self.y), 'label')}")

    @classmethod
    def of(cls, pair: Any) -> "Split":
        """From a split, or from `(x, y)`."""
        if isinstance(pair, Split):
            return pair
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TimletError(f"expected the samples and their labels as (x, y), not a {type(pair).__name__}")
        return cls(*pair)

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

    def __post_init__(self) -> None:
        for name in SPLITS:
            if getattr(self, name) is not None:
                object.__setattr__(self, name, Split.of(getattr(self, name)))
        if self.classes is not None:
            object.__setattr__(self, "classes", tuple(map(str, self.classes)))

    def reported(self, split: str | None = None) -> tuple[str, Split]:
        """A split and its name: by default test, or else validation, or else train. A lone split is called "only"."""
        for name in [split] if split else reversed(SPLITS):
            if name in SPLITS and (found := getattr(self, name)):
                return name if split or sum(bool(getattr(self, s)) for s in SPLITS) > 1 else "only", found
        raise TimletError(f"{self.source or 'the data'}: there are no {f'{split} ' if split else ''}samples")
