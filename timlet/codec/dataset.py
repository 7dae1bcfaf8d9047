"""A data set: the [data] table that says where it is and how to read it, and its splits as the source has them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from msgspec import Meta

from timlet.codec.encoding import Ahead, RecordingForm, Resize
from timlet.codec.samples import as_stored, input_shape_for
from timlet.codec.splits.record import SplitBy
from timlet.codec.tables.table import Choices, ColumnKeys, Table
from timlet.codec.targets.masks import Masks
from timlet.errors import TimletError
from timlet.settings import Count, Name, Settings, spelled
from timlet.support.annotations import MaybeNone
from timlet.support.arrays import Rows, Samples
from timlet.support.messages import abridged, counted, printable, shape_text
from timlet.support.names import NamePositions, names_behind, number_labels, positions_in
from timlet.support.paths import PathLike

SPLITS = ("train", "validation", "test")
NAMED_SETS = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100")
_NAMES_SHOWN = 10

_Columns: TypeAlias = Annotated[
    str | int | tuple[str | int, ...], Meta(description="a column's name or its position from 0, or a list of them")
]
_Arrays: TypeAlias = Annotated[str | tuple[str, ...], Meta(description="an array's name, or a list of them")]
_Separator: TypeAlias = Annotated[
    str, Meta(pattern=r"^([\t !#-~]|tab|\\t|space)$", description='one character, such as ";", or "tab" or "space"')
]
_Values: TypeAlias = Annotated[
    str | int | float | tuple[str | int | float, ...], Meta(description="a number or a word, or a list of them")
]
_Source: TypeAlias = Annotated[str, Meta(description="a file or a folder; for a share of the data, use hold_out")]


class DataSettings(Settings):
    """Where the data is, and how to read it. None leaves a choice to the data itself."""

    source: str | None = None
    validation: _Source | None = None
    test: str | None = None
    label: _Columns | None = None
    samples: _Arrays | None = None
    hold_out: Annotated[float, Meta(ge=0, lt=1, description="a share from 0 to below 1, such as 0.2")] | None = None
    split_seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0")] | None = None
    header: bool | None = None
    decimal: Annotated[Literal[".", ","], Meta(description='"." or ","')] | None = None
    ignore: _Columns | None = None
    keep: _Columns | None = None
    text: _Columns | None = None
    channels_first: bool | None = None
    resize: Annotated[Resize, Meta(description='"stretch", "crop" or "pad"')] | None = None
    separator: _Separator | None = None
    charset: str | None = None
    missing: _Values | None = None
    group: _Columns | None = None
    split_by: SplitBy | None = None
    hop: Count | None = None
    ahead: Ahead | None = None
    names: Name | None = None
    normal: _Values | None = None
    background: Annotated[str, Meta(min_length=1, description="a sound file, or a folder of them")] | None = None
    sample_weight: Annotated[str, Meta(min_length=1, description="a column's name")] | None = None

    @property
    def choices(self) -> Choices:
        label = None if self.label is None else listed(self.label)
        ignore = listed(self.ignore) + listed(self.sample_weight)
        return Choices(label, ignore, listed(self.keep), listed(self.text), listed(self.group))

    @property
    def recording_form(self) -> RecordingForm:
        return RecordingForm(self.hop, self.ahead, self.names)

    @property
    def has_groups(self) -> bool:
        """Whether the user has said whose each sample is."""
        return self.group is not None or "{group}" in (self.names or "").lower()

    @property
    def missing_words(self) -> tuple[str, ...]:
        return _as_words(self.missing)

    @property
    def normal_labels(self) -> tuple[str, ...]:
        return _as_words(self.normal)

    def over(self, defaults: Self) -> Self:
        """These settings, with what they leave open taken from `defaults`."""
        return replace(defaults, **{key: value for key, value in vars(self).items() if value is not None})

    def paths(self) -> dict[str, Any]:
        """The keys that name files."""
        sources = {"source": self.source, "validation": self.validation, "test": self.test}
        found = {key: source for key, source in sources.items() if source and not name_of(source)}
        found |= {"background": self.background} if self.background else {}
        is_file = isinstance(self.label, str) and self.label.lower().endswith(".npy")
        return found | ({"label": self.label} if is_file else {})

    def starting_from(self, folder: Path) -> Self:
        changes: dict[str, Any] = {key: str(folder / Path(path).expanduser()) for key, path in self.paths().items()}
        return replace(self, **changes)

    def without_paths(self) -> Self:
        """The settings that a checkpoint records. Paths belong in the run's log."""
        return self.without(self.paths())

    def without(self, keys: Iterable[str]) -> Self:
        changes: dict[str, Any] = dict.fromkeys(keys)
        return replace(self, **changes)


def _as_words(values: Any) -> tuple[str, ...]:
    return tuple(map(str, values if isinstance(values, tuple) else () if values is None else (values,)))


def name_of(source: object) -> str | None:
    """The data set that `source` names. A name never means a path; for a folder called mnist, write ./mnist."""
    return spelled(source, NAMED_SETS) if isinstance(source, str) else None


def as_source(source: PathLike) -> str:
    """A source as text that means the same. A path object is never a data set's name."""
    text = os.fspath(source)
    return f"./{text}" if not isinstance(source, str) and name_of(text) else text


def listed(keys: str | int | ColumnKeys | None) -> ColumnKeys:
    """An option that names one thing or several, as a tuple."""
    return () if keys is None else keys if isinstance(keys, tuple) else (keys,)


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
        x = {name: as_stored(samples) for name, samples in x.items()} if is_by_name(x) else as_stored(x)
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
        """A split, from one or from `(x, y)`."""
        if isinstance(pair, Split):
            return pair
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TimletError(f"expected the samples and their labels as (x, y), not a {type(pair).__name__}")
        return cls(*pair)

    @classmethod
    def of_table(cls, table: Table) -> "Split":
        """The rows that have labels, and those. Several columns of which some hold names are for several heads."""
        if (rows := table.labelled_rows()) is None:
            return cls(table)
        if len(rows.labels) > 1 and any(rows.columns[name].as_binary().is_text for name in rows.labels):
            return cls(rows, {name: rows.label_values([name]) for name in rows.labels})
        return cls(rows, rows.label_values(rows.labels))

    def __len__(self) -> int:
        return len(next(iter(_by_name(self.x).values())))

    def __iter__(self) -> Iterator[Samples]:
        return iter((self.x, self.y))

    def __repr__(self) -> str:
        labels = "no labels" if self.y is None else f"y {_describe(self.y)}"
        return printable(f"<Split of {counted(len(self), 'sample')}: x {_describe(self.x)}; {labels}>")


def _describe(values: Samples) -> str:
    if isinstance(values, dict):
        return abridged((f"{name} {_describe(each)}" for name, each in values.items()), _NAMES_SHOWN)
    if isinstance(values, Table):
        return f"a table of {counted(len(values.columns), 'column')}"
    if hasattr(values, "dtype"):
        return f"{shape_text(values.shape)} {values.dtype}"
    return f"from {getattr(values, 'origin', type(values).__name__)}"


def is_by_name(values: Any) -> bool:
    """Whether these are the samples of several inputs, or the labels of several heads."""
    return isinstance(values, Mapping) and bool(values) and all(isinstance(key, str) for key in values)


def _by_name(values: Any) -> Mapping[str, Samples]:
    return values if isinstance(values, dict) else {} if values is None else {"": values}


def _as_labels(given: Any, names: tuple[str, ...] | None) -> tuple[Samples, tuple[str, ...] | None]:
    if isinstance(given, Rows | Masks | None):
        return given, names
    y, found = number_labels(given)
    names = found or names or names_behind(given)
    return NamePositions.of(y, names) if names else y, names


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set: its train, validation and test splits, with None for those that it lacks.

    `source` and `settings` are what `load` took to read it.
    Where `may_hold_out` is set, as `load` does, `fit` keeps some of a lone split for validation.
    """

    train: Split | MaybeNone
    validation: Split | MaybeNone = None
    test: Split | MaybeNone = None
    classes: tuple[str, ...] | MaybeNone = None
    source: str | None = None
    settings: DataSettings | None = field(default=None, repr=False)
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

    def __repr__(self) -> str:
        parts = [", ".join(f"{len(split):,} {name}" for name, split in self.splits.items()) or "no samples"]
        parts += [f"{name} x {_describe(split.x)}" for name, split in self.splits.items()][:1]
        if self.classes:
            parts.append(f"classes {abridged(self.classes, _NAMES_SHOWN)}")
        return printable(f"<Dataset{f' {self.source!r}' if self.source else ''}: {'; '.join(parts)}>")

    @property
    def splits(self) -> dict[str, Split]:
        return {name: split for name in SPLITS if (split := getattr(self, name)) is not None}

    @property
    def input_shape(self) -> tuple[int, ...]:
        """A sample's shape, channels last. A table has one input for each column of numbers and for each category."""
        x = (self.train or self.reported()[1]).x
        if isinstance(x, dict):
            raise TimletError(f"it has samples for several inputs, each with its own shape: {', '.join(x)}")
        return input_shape_for(x, self.settings.channels_first if self.settings else None)

    def with_split(self, name: str, other: "Dataset") -> "Dataset":
        """The data with a split from other data: the one of that name there, or else the one that it would report."""
        changes: dict[str, Any] = {name: other.splits.get(name) or other.reported()[1]}
        return replace(self, classes=self.classes or other.classes, **changes)

    def reported(self, split: str | None = None) -> tuple[str, Split]:
        """A split and its name: by default test, or else validation, or else train. A lone split is called "only"."""
        found = {name: samples for name, samples in self.splits.items() if samples}
        for name in [split] if split else reversed(SPLITS):
            if name in found:
                return name if split or len(found) > 1 else "only", found[name]
        raise TimletError(f"{self.source or 'the data'}: there are no {f'{split} ' if split else ''}samples")
