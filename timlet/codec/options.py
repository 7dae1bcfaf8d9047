"""The [data] table, which says what `--data` and its options say."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from msgspec import Meta

from timlet.codec.encoding import Resize
from timlet.settings import Settings, spelled
from timlet.support.paths import PathLike

NAMED_SETS = ("digits", "mnist", "fashion-mnist", "cifar10", "cifar100")

ColumnKey: TypeAlias = str | int
_Columns: TypeAlias = Annotated[
    str | int | tuple[str | int, ...], Meta(description="a column's name or its position from 0, or a list of them")
]


class DataSettings(Settings):
    """Where the data is, and how to read it. None leaves a choice to the data itself."""

    source: str | None = None
    validation: Annotated[str, Meta(description="a file or a folder; for a share of the data, use hold_out")] | None = (
        None
    )
    test: str | None = None
    label: _Columns | None = None
    samples: str | None = None
    hold_out: Annotated[float, Meta(ge=0, lt=1, description="a share from 0 to below 1, such as 0.2")] | None = None
    split_seed: Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0")] | None = None
    header: bool | None = None
    decimal: Annotated[Literal[".", ","], Meta(description='"." or ","')] | None = None
    ignore: _Columns | None = None
    keep: _Columns | None = None
    text: _Columns | None = None
    channels_first: bool | None = None
    resize: Annotated[Resize, Meta(description='"stretch", "crop" or "pad"')] | None = None

    def over(self, defaults: Self) -> Self:
        """These settings, with what they leave open taken from `defaults`."""
        return replace(defaults, **{key: value for key, value in vars(self).items() if value is not None})

    def paths(self) -> dict[str, Any]:
        """The keys that name files."""
        sources = {"source": self.source, "validation": self.validation, "test": self.test}
        found = {key: source for key, source in sources.items() if source and not name_of(source)}
        is_file = isinstance(self.label, str) and self.label.lower().endswith(".npy")
        return found | ({"label": self.label} if is_file else {})

    def starting_from(self, folder: Path) -> Self:
        changes: dict[str, Any] = {key: str(folder / Path(path).expanduser()) for key, path in self.paths().items()}
        return replace(self, **changes)

    def without_paths(self) -> Self:
        """What a checkpoint records. Paths belong in the run's log."""
        return self.without(self.paths())

    def without(self, keys: Iterable[str]) -> Self:
        changes: dict[str, Any] = dict.fromkeys(keys)
        return replace(self, **changes)


def name_of(source: object) -> str | None:
    """The data set that `source` names. A name never means a path; for a folder called mnist, write ./mnist."""
    return spelled(source, NAMED_SETS) if isinstance(source, str) else None


def as_source(source: PathLike) -> str:
    """As text that means the same. A path object is never a data set's name."""
    text = os.fspath(source)
    return f"./{text}" if not isinstance(source, str) and name_of(text) else text


def listed(keys: ColumnKey | tuple[ColumnKey, ...] | None) -> tuple[ColumnKey, ...]:
    return () if keys is None else keys if isinstance(keys, tuple) else (keys,)
