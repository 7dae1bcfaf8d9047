from collections.abc import Iterator, Mapping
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

    Labels that are given as text become positions in `names`. For several inputs or heads, `x` or `y` is a dictionary.
    """

    x: Samples
    y: Samples = None
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        x, y, names = self.x, self.y, self.names
        if is_by_name(y):
            y = {head: _as_labels(labels, None)[0] for head, labels in y.items()}
        else:
            y, names = _as_labels(y, names)
        x = {name: _as_samples(samples) for name, samples in x.items()} if is_by_name(x) else _as_samples(x)
        vars(self).update(x=x, y=y, names=names)
        samples, labels = _by_name(x), _by_name(y)
        if any(getattr(values, "ndim", 1) == 0 for values in (*samples.values(), *labels.values())):
            raise TimletError("the samples and the labels must each be an array, not a single value")
        for noun, arrays in (("sample", samples), ("label", labels)):
            for name, values in arrays.items():
                if len(values) != len(self):
                    other = counted(len(values), noun) + (f" for {name}" if name else "")
                    raise TimletError(f"there are {counted(len(self), 'sample')} but {other}")

    @classmethod
    def of(cls, pair: Any) -> "Split":
        """From a split, or from `(x, y)`."""
        if isinstance(pair, Split):
            return pair
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TimletError(f"expected the samples and their labels as (x, y), not a {type(pair).__name__}")
        return cls(*pair)

    def __len__(self) -> int:
        return len(next(iter(_by_name(self.x).values())))

    def __iter__(self) -> Iterator[Samples]:
        return iter((self.x, self.y))


def is_by_name(values: Any) -> bool:
    """Whether these are the samples of several inputs, or the labels of several heads."""
    return isinstance(values, Mapping) and bool(values) and all(isinstance(key, str) for key in values)


def _by_name(values: Any) -> Mapping[str, Samples]:
    return values if isinstance(values, dict) else {} if values is None else {"": values}


def _as_samples(x: Any) -> Samples:
    if is_frame(x) and all(isinstance(name, str) for name in x.columns):
        from timlet.codec.frames import from_inputs

        return from_inputs(x)
    return x if isinstance(x, Rows | Encodable) else as_numbers(x, "the samples")


def _as_labels(given: Any, names: tuple[str, ...] | None) -> tuple[Samples, tuple[str, ...] | None]:
    if isinstance(given, Rows | None):
        return given, names
    y, found = numbered(given)
    names = found or names or names_behind(given)
    return NamePositions.of(y, names) if names else y, names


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
