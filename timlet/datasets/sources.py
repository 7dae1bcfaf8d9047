"""Load a data set from a name, a file, a folder or an object."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from timlet.codec.dataset import Dataset, DataSettings, Split, as_source, listed, name_of
from timlet.codec.encoding import Schema
from timlet.codec.recordings.logs import Logs
from timlet.codec.recordings.recordings import Recordings
from timlet.codec.tables.table import Table
from timlet.datasets import arrays, cifar, idx, images, masks, named, own, recordings, text_files
from timlet.datasets.naming import files_in, folders_in, role_of
from timlet.datasets.recordings.sound_files import is_sound
from timlet.datasets.recordings.sounds import Sounds
from timlet.datasets.tables import formats
from timlet.errors import TimletError, at, suggest
from timlet.support.arrays import Samples, is_frame
from timlet.support.messages import option, say
from timlet.support.names import number_of_name, positions_in
from timlet.support.paths import PathLike

Data: TypeAlias = Dataset | Split | DataSettings | PathLike


_HDF5_ENDINGS = ".h5", ".hdf5", ".hdf"
_SPLIT_FILE_ENDINGS = ".csv", ".tsv", ".csv.gz", ".tsv.gz", ".txt", ".npz", *_HDF5_ENDINGS, *formats.ENDINGS
_ADVICE = {
    **dict.fromkeys([".numbers", ".feather", ".json", ".jsonl"], "save it as CSV"),
    **dict.fromkeys([".zip", ".7z", ".rar", ".bz2", ".xz", ".zst"], "unpack it, and name what was inside"),
    **dict.fromkeys([".pkl", ".pickle", ".pt", ".pth", ".joblib"], "it never unpickles, so save plain arrays as .npz"),
    **dict.fromkeys([".heic", ".heif", ".avif", ".svg"], "save the image as PNG or JPEG"),
    **dict.fromkeys([".m4a", ".aac", ".wma", ".amr", ".webm"], "save the sound as WAV or FLAC"),
}


def load(source: Any, **options: Any) -> Dataset:
    """Load a data set by name, from a file or a folder, from a pandas data frame, or from a source of one's own.

    The options are the keys of [data], such as `label="species"`.
    """
    data = load_for(Schema(), source, DataSettings.from_table(options))
    if data.train and isinstance(table := data.train.x, Table):
        if table.labels and data.train.y is None:
            raise TimletError(f"{table.origin}: {table.why_no_labels()}")
        if not _names_images(data.train):
            table.input_shape()  # refuses a bad cell now, and not at the first fit
    return data


def load_samples(source: Any, **options: Any) -> Samples:
    """Samples to predict for: each row of a table, each file under a folder, or a data set's test split."""
    return samples_for(Schema(), source, DataSettings.from_table(options))


def load_for(schema: Schema, source: Any, options: DataSettings) -> Dataset:
    """As `load`, for a network whose inputs and heads say what to look for."""
    source, options = _with_source(source, options)
    data = _read(source, options, schema)
    for split in ("validation", "test"):
        if other := getattr(options, split):
            if 0 < (number_of_name(other) or 0) < 1 and not Path(other).exists():
                share = option("hold_out", number_of_name(other))
                raise TimletError(f"{option(split)} takes a file or a folder; to validate on a share, use {share}")
            beside = replace(options, label=None) if "label" in options.paths() else options
            data = data.with_split(split, _read(other, beside, schema))
    tables = {name: split.x for name, split in data.splits.items() if isinstance(split.x, Table)}
    splits: dict[str, Any] = {}
    for name, table in tables.items():
        needed = name != "test"
        alike = _like_training(table, tables.get("train", table), needed)
        if schema.is_plain or alike.choices.label is not None:  # else each head finds its own
            splits[name] = Split.of_table(alike.with_label_columns(schema.encoding, needed))
    if unused := _unused(options, data):
        say(f"{options.source or 'the data'}: these options don't apply to such data: {', '.join(unused)}")
    options = options.starting_from(Path.cwd())
    return replace(data, **splits, source=options.source, settings=options, may_hold_out=True)


def samples_for(schema: Schema, source: Any, options: DataSettings) -> Samples:
    """As `load_samples`, for a network."""
    source, options = _with_source(source, options)
    is_folder = options.source and not name_of(source) and (path := _existing(source)).is_dir()
    if is_folder and schema.takes_masks and (found := masks.images_beside_masks(path)):
        return found
    if is_folder and not _reader_of(path, options, schema):
        reader = _recordings_reader(options, schema)
        files = recordings.find(path, reader.expects_recordings)
        return reader.read_all(path, files) if files else images.all_under(path)
    x = _read(source, options, schema).reported()[1].x
    if not isinstance(x, Table):
        return x
    if not schema.is_plain and x.choices.label is None:  # so that no row is left out for lack of a label
        return replace(x, choices=x.choices._replace(label=()))
    return x.with_label_columns(schema.encoding, needed=True)


def paths_of(*sources: Any) -> list[str]:
    """The files and folders that these data sources name. Named sets and arrays have none."""
    paths: list[str] = []
    for source in sources:
        if isinstance(source, Dataset):
            source = source.settings
        elif isinstance(source, str | os.PathLike):
            source = _with_source(source, DataSettings())[1]
        if isinstance(source, DataSettings):
            paths += source.paths().values()
    return paths


def _like_training(table: Table, training: Table, needed: bool) -> Table:
    """A table whose `label` means the columns that it does in the training table, though they may be elsewhere.

    Unless the labels are `needed`, a table that is just so much narrower has none.
    """
    if training.choices.label is None or table is training:
        return table
    with at(training.origin):
        names = training.names_of(training.choices.label)
    if table.has_header and training.has_header and (positions_in(list(table.columns), names) >= 0).all():
        return replace(table, choices=table.choices._replace(label=names))
    if not needed and len(table.columns) == len(training.columns) - len(names):
        return replace(table, choices=table.choices._replace(label=()))
    return table


def _unused(options: DataSettings, data: Dataset) -> list[str]:
    """The options that were given, but are for other kinds of data."""
    kinds = {type(split.x) for split in data.splits.values()}
    of_tables = ["header", "decimal", "separator", "missing", "ignore", "keep", "text", "group"]
    keys = [] if kinds & {Table, Logs} else of_tables
    keys += [] if any(issubclass(kind, Recordings) for kind in kinds) else ["hop", "ahead", "names"]
    if options.resize and images.ImageFiles not in kinds and not any(map(_names_images, data.splits.values())):
        keys.append("resize")
    keys += ["samples"] if kinds <= {Table, images.ImageFiles, Logs, Sounds} else []
    keys += ["label"] if kinds in ({images.ImageFiles}, {Sounds}) else []
    return [key for key in keys if getattr(options, key) is not None]


def _names_images(split: Split) -> bool:
    columns = split.x.columns.values() if isinstance(split.x, Table) else ()
    return any(images.is_image(word) for cells in columns for word in (cells.words or [])[:2])


def _with_source(source: Any, options: DataSettings) -> tuple[Any, DataSettings]:
    """The source, and the options with its name or its path, if it has one."""
    if isinstance(source, DataSettings):
        options = options.over(source)
        if (source := options.source) is None:
            raise TimletError(f"say where the data is: {option('source')}")
    if not isinstance(source, str | os.PathLike):
        return source, options
    return source, replace(options, source=name_of(source) or as_source(source))


def _read(source: Any, options: DataSettings, schema: Schema) -> Dataset:
    if name := name_of(source):
        return named.read(name, options.label)
    if isinstance(source, str | os.PathLike):
        if not (path := _existing(source)).is_dir():
            return _read_file(path, options, schema)
        if schema.takes_masks and (data := masks.read_folder(path, options, are_expected=True)):
            return data
        reader = _reader_of(path, options, schema)
        return reader() if reader else _read_folder(path, options, schema)
    if is_frame(source):
        data = _of_frame(source, "the data frame", options, schema)
        is_log = _recordings_reader(options, schema).expects_recordings
        return Dataset(Split(Logs.of(data.splits["train"].x, options.recording_form))) if is_log else data
    if isinstance(source, Dataset):
        return source
    with at("the data"):
        if isinstance(source, Split | tuple):
            return Dataset(Split.of(source))
        return Dataset(own.split_of(source, options, schema) if own.is_own_source(source) else Split(source))


def _existing(source: PathLike) -> Path:
    path = Path(source).expanduser()
    with at(source):
        if not str(source) or not path.exists():
            is_word = path.name == str(source) and not path.suffix
            hint = f", and no data set has that name; {suggest(source, named.NAMES)}" if is_word else ""
            raise TimletError(f"no such file or folder{hint}")
    return path


def _read_folder(folder: Path, options: DataSettings, schema: Schema) -> Dataset:
    """Recordings, or else images."""
    reader = _recordings_reader(options, schema)
    files = recordings.find(folder, reader.expects_recordings)
    if files:
        return reader.read_folder(folder, files)
    return masks.read_folder(folder, options, are_expected=False) or images.read_folder(folder, options)


def _recordings_reader(options: DataSettings, schema: Schema) -> recordings.Reader:
    def read_table(path: Path) -> Table:
        if not isinstance(table := _read_format(path, options, schema).reported()[1].x, Table):
            raise TimletError(f"{path}: it lies among logs, but is no table")
        return table

    return recordings.Reader(options, next((each.recording for each in schema.learned.values()), None), read_table)


def _read_file(path: Path, options: DataSettings, schema: Schema) -> Dataset:
    """The data set in a file. Where the options or the network say so, a table is one long log."""
    reader, name = _recordings_reader(options, schema), path.name.lower()
    if path.is_file() and (is_sound(name) or (reader.expects_recordings and name.endswith(recordings.LOG_ENDINGS))):
        return reader.read_file(path)
    data = _read_format(path, options, schema)
    if reader.expects_recordings and data.train and isinstance(table := data.train.x, Table):
        return replace(reader, read_table=lambda _: table).read_file(path)
    return data


def _read_format(path: Path, options: DataSettings, schema: Schema) -> Dataset:
    """The data set in a file, whose ending or first bytes give its format. A table's labels are not taken out yet."""
    name, ending = path.name.lower(), path.suffix.lower()
    if ending in _ADVICE:
        raise TimletError(f"{path}: timlet doesn't read {ending} files; {_ADVICE[ending]}")
    if not path.is_file():
        raise TimletError(f"{path}: data must be in a plain file, so that it can be read again for a resume")
    if ending == ".npz":
        return arrays.read_npz(path, options, schema)
    if ending == ".npy":
        return arrays.read_npy(path, options)
    if ending in formats.PARQUET_ENDINGS:
        return _of_frame(formats.read_parquet(path), str(path), options, schema)
    if name.endswith((".arff", ".arff.gz")):
        return _of_frame(formats.read_arff(text_files.Text(path, options.charset)), str(path), options, schema)
    if ending in formats.WORKBOOK_ENDINGS:
        return _of_text(formats.Sheet(path), replace(options, separator=","), schema)
    if images.is_image(name):
        return Dataset(Split(images.ImageFiles([str(path)], str(path), options.resize)))
    with at(path), text_files.unpacked(path) as file:
        start = file.read(4)
    if ending in _HDF5_ENDINGS or start == b"\x89HDF":
        from timlet.datasets import hdf5  # loads h5py

        return hdf5.read(path, options, schema)
    if name.endswith((".bin", ".tar.gz", ".tgz", ".tar")) and "idx" not in name:
        return cifar.read(path, options.label)
    if idx.MAGIC.match(start):
        return Dataset(idx.read_pair(path))
    return _read_text(path, options, schema)


def _read_text(path: Path, options: DataSettings, schema: Schema) -> Dataset:
    """A table or a list of images."""
    text = text_files.Text(path, options.charset, schema.encoding.has_first_reading)
    if text.head and re.fullmatch(r"[^,;\t]*\.(h5|hdf5)\s*", text.head[0]):
        raise TimletError(f"{path}: it is a list of HDF5 files; name the one that holds the data, or join them first")
    if images.is_list(text.head):
        return images.read_list(path, text.whole, options)
    return _of_text(text, options, schema)


def _of_text(text: text_files.Text, options: DataSettings, schema: Schema) -> Dataset:
    from timlet.datasets.tables.parsing import parse  # loads pandas

    names = schema.columns or listed(options.label)
    expected = [name for name in names if isinstance(name, str) and not name.removeprefix("-").isdecimal()]
    return _of_table(parse(text, options, expected, schema.encoding.has_first_reading), options, schema)


def _of_frame(frame: Any, origin: str, options: DataSettings, schema: Schema) -> Dataset:
    return _of_table(Table.from_frame(frame, options.choices, options.decimal, origin), options, schema)


def _of_table(table: Table, options: DataSettings, schema: Schema) -> Dataset:
    learned = (word for encoding in schema.learned.values() for word in encoding.missing or ())
    table = table.with_missing(list(dict.fromkeys([*learned, *options.missing_words])))
    return Dataset(Split(replace(table, files_in=partial(images.in_column, resize=options.resize))))


def _reader_of(folder: Path, options: DataSettings, schema: Schema) -> Callable[[], Dataset] | None:
    """How to read a folder, unless it is one of images or recordings."""
    files = files_in(folder)
    with at(folder):
        for file in files:
            cifar.check_not_pickled(file.name)
    if any(map(idx.split_in_name, files)):
        return partial(idx.read_folder, folder)
    if any(cifar.is_split_file(file.name) for file in files):
        return partial(cifar.read, folder, options.label)
    npy_files = [file for file in files if file.suffix.lower() == ".npy"]
    if arrays.has_samples([file.stem for file in npy_files], options, schema):
        return partial(arrays.read_folder, folder, npy_files, options, schema)
    splits = [file for file in files if file.name.lower().endswith(_SPLIT_FILE_ENDINGS) and role_of(file.name).split]
    if options.names or recordings.has_lists_of_splits(folder):
        return None
    if splits and not any(folders_in(inner) for inner in folders_in(folder) if role_of(inner.name).split):
        return partial(_read_split_files, folder, splits, options, schema)
    return None


def _read_split_files(folder: Path, files: list[Path], options: DataSettings, schema: Schema) -> Dataset:
    """A data set with a file for each split, such as train.csv and test.csv."""
    by_split: dict[str | None, Path] = {}
    for file in files:
        if (first := by_split.setdefault(split := role_of(file.name).split, file)) != file:
            raise TimletError(f"{folder}: both {first.name} and {file.name} could be the {split} split; name one file")
    data = Dataset(None)
    for split, file in by_split.items():
        data = data.with_split(str(split), _read_file(file, options, schema))
    return data
