"""Load a data set from a name, a file, a folder or an object."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from timlet.arrays import is_frame
from timlet.datasets import formats, images, named, own
from timlet.datasets.dataset import Dataset, Split
from timlet.datasets.settings import DataSettings
from timlet.datasets.tables.labelling import labelled, like_training, with_label_columns
from timlet.datasets.tables.table import Table
from timlet.encoding import Encoding
from timlet.errors import TimletError, at, suggest
from timlet.messages import say
from timlet.names import number_of_name
from timlet.paths import PathLike
from timlet.rows import Samples

Data: TypeAlias = Dataset | Split | DataSettings | PathLike


def load(source: Any, **options: Any) -> Dataset:
    """A data set by name, from a file or a folder, from a pandas data frame, or from a source of one's own.

    The options are the keys of [data], such as `label="species"`.
    """
    data = load_for(Encoding(), source, DataSettings.from_table(options))
    if data.train and isinstance(table := data.train.x, Table):
        if table.labels and data.train.y is None:
            raise TimletError(f"{table.origin}: the label column {table.labels[0]} is empty")
        table.input_shape()  # refuses a bad cell now, and not at the first fit
    return data


def load_samples(source: Any, **options: Any) -> Samples:
    """Samples to predict for: each row of a table, each image under a folder, or a data set's test split."""
    return samples_for(Encoding(), source, DataSettings.from_table(options))


def load_for(known: Encoding, source: Any, options: DataSettings) -> Dataset:
    """As `load`, for a network that may already know its columns."""
    source, options = _apart(source, options)
    data = _read(source, options, known)
    for split in ("validation", "test"):
        if other := getattr(options, split):
            if 0 < (number_of_name(other) or 0) < 1 and not Path(other).exists():
                raise TimletError(f"--{split} takes a file or a folder; to validate on a share, use --hold-out {other}")
            beside = replace(options, label=None) if "label" in options.paths() else options
            data = data.with_split(split, _read(other, beside, known))
    tables = {name: split.x for name, split in data.splits.items() if isinstance(split.x, Table)}
    splits: dict[str, Any] = {}
    for name, table in tables.items():
        needed = name != "test"
        alike = like_training(table, tables.get("train", table), needed)
        splits[name] = labelled(with_label_columns(alike, known, needed))
    if unused := _unused(options, data):
        say(f"{options.source or 'the data'}: these options don't apply to such data: {', '.join(unused)}")
    options = options.starting_from(Path.cwd())
    return replace(data, **splits, source=options.source, settings=options, may_hold_out=True)


def samples_for(known: Encoding, source: Any, options: DataSettings) -> Samples:
    source, options = _apart(source, options)
    is_folder = options.source and not named.name_of(source) and (path := _existing(source)).is_dir()
    if is_folder and not formats.reader_of_files(path):
        return images.all_under(path)
    x = _read(source, options, known).reported()[1].x
    return with_label_columns(x, known, needed=True) if isinstance(x, Table) else x


def paths_of(*sources: Any) -> list[str]:
    """The files and folders that these data sources name. Named sets and arrays have none."""
    paths: list[str] = []
    for source in sources:
        if isinstance(source, Dataset):
            source = source.settings
        elif isinstance(source, str | os.PathLike):
            source = _apart(source, DataSettings())[1]
        if isinstance(source, DataSettings):
            paths += source.paths().values()
    return paths


def _unused(options: DataSettings, data: Dataset) -> list[str]:
    """The options that were given, but are for other kinds of data."""
    kinds = {type(split.x) for split in data.splits.values()}
    keys = [] if Table in kinds else ["header", "decimal", "ignore", "keep", "text"]
    keys += [] if images.ImageFiles in kinds else ["resize"]
    keys += ["samples"] if kinds <= {Table, images.ImageFiles} else []
    keys += ["label"] if kinds == {images.ImageFiles} else []
    return [key for key in keys if getattr(options, key) is not None]


def _apart(source: Any, options: DataSettings) -> tuple[Any, DataSettings]:
    """The source, and the options with its name or its path, if it has one."""
    if isinstance(source, DataSettings):
        options = options.over(source)
        if (source := options.source) is None:
            raise TimletError("say where the data is: --data, or `source`")
    if not isinstance(source, str | os.PathLike):
        return source, options
    return source, replace(options, source=named.name_of(source) or named.as_source(source))


def _read(source: Any, options: DataSettings, known: Encoding) -> Dataset:
    if name := named.name_of(source):
        return named.read(name, options.label)
    if isinstance(source, str | os.PathLike):
        if not (path := _existing(source)).is_dir():
            return formats.read_file(path, options, known)
        reader = formats.reader_of_files(path)
        return reader(options, known) if reader else images.read_folder(path, options)
    if is_frame(source):
        from timlet.datasets.tables.frames import from_frame

        return Dataset(Split(from_frame(source, options)))
    if isinstance(source, Dataset):
        return source
    with at("the data"):
        if isinstance(source, Split | tuple):
            return Dataset(Split.of(source))
        return Dataset(own.split_of(source) if own.is_own_source(source) else Split(source))


def _existing(source: PathLike) -> Path:
    path = Path(source).expanduser()
    with at(source):
        if not str(source) or not path.exists():
            is_word = path.name == str(source) and not path.suffix
            hint = f", and no data set has that name; {suggest(source, named.NAMES)}" if is_word else ""
            raise TimletError(f"no such file or folder{hint}")
    return path
