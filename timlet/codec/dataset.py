from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from timlet.codec.encoding import Encodable
from timlet.errors import TimletError
from timlet.support.arrays import Rows, Samples, as_numbers, is_frame
from timlet.support.messages import counted
from timlet.support.names import NamePositions, names_behind, numbered, positions_in

if TYPE_CHECKING:
    from timlet.codec.options import DataSettings

SPLITS = ("train", "validation", "test")
_MOST_COLOURS = 4


@dataclass(frozen=True, eq=False)
class Split:
    """Samples `x` and their labels `y`, or None. Its length counts the samples, and `x, y = split` unpacks it.

    Labels that are given as text become positions in `names`.
    """

    x: Samples
    y: Samples = None
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if is_frame(self.x) and all(isinstance(name, str) for name in self.x.columns):
            from timlet.codec.frames import from_inputs

            object.__setattr__(self, "x", from_inputs(self.x))
        elif not isinstance(self.x, Rows | Encodable):
            object.__setattr__(self, "x", as_numbers(self.x, "the samples"))
        if not isinstance(self.y, Rows | None):
            self._take_labels()
        if 0 in (getattr(self.x, "ndim", 1), getattr(self.y, "ndim", 1)):
            raise TimletError("the samples and the labels must each be an array, not a single value")
        if self.y is not None and len(self.x) != len(self.y):
            raise TimletError(f"there are {counted(len(self.x), 'sample')} but {counted(len(self.y), 'label')}")

    def _take_labels(self) -> None:
        y, names = numbered(self.y)
        names = names or self.names or names_behind(self.y)
        object.__setattr__(self, "y", NamePositions.of(y, names) if names else y)
        object.__setattr__(self, "names", names)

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

    def __iter__(self) -> Iterator[Samples]:
        return iter((self.x, self.y))


@dataclass(frozen=True, eq=False)
class Dataset:
    """A split that the source doesn't have is None. `source` and `settings` are what `load` took to read it.

    Where `may_hold_out` is set, as `load` does, `fit` keeps some of a lone split for validation.
    """

    train: Split | None
    validation: Split | None = None
    test: Split | None = None
    classes: tuple[str, ...] | None = None
    source: str | None = None
    settings: "DataSettings | None" = field(default=None, repr=False)
    may_hold_out: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        splits = {name: Split.of(getattr(self, name)) for name in SPLITS if getattr(self, name) is not None}
        classes = tuple(map(str, () if self.classes is None else self.classes))
        for split in splits.values():  # so that a number means one class in every split
            names = split.names or ()
            classes += tuple(name for name, at in zip(names, positions_in(classes, names), strict=True) if at < 0)
        for name, split in splits.items():
            if split.names and split.names != classes:
                split = replace(split, y=positions_in(classes, split.names)[split.y], names=classes)
            object.__setattr__(self, name, split)
        object.__setattr__(self, "classes", classes or None)

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @property
    def input_shape(self) -> tuple[int, ...]:
        """A sample's shape, channels last. A table has one input for each column of numbers and for each category."""
        x = (self.train or self.reported()[1]).x
        if isinstance(x, Encodable):
            return x.input_shape()
        shape, is_planar = x.shape[1:] or (1,), self.settings.channels_first if self.settings else None
        if is_planar is None:
            is_planar = len(shape) == 3 and shape[0] in (1, 3) and min(shape[1:]) > _MOST_COLOURS
        return (*shape[1:], shape[0]) if is_planar else shape

    def with_split(self, name: str, other: "Dataset") -> "Dataset":
        """With this split taken from other data: the one of that name there, or else the one that it would report."""
        changes: dict[str, Any] = {name: other.splits.get(name) or other.reported()[1]}
        return replace(self, classes=self.classes or other.classes, **changes)

    def reported(self, split: str | None = None) -> tuple[str, Split]:
        """A split and its name: by default test, or else validation, or else train. A lone split is called "only"."""
        found = {name: samples for name, samples in self.splits.items() if samples}
        for name in [split] if split else reversed(SPLITS):
            if name in found:
                return name if split or len(found) > 1 else "only", found[name]
        raise TimletError(f"{self.source or 'the data'}: there are no {f'{split} ' if split else ''}samples")
