"""Read the recordings that were found, as logs or as sound."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from timlet.codec.dataset import Dataset, DataSettings, Split
from timlet.codec.encoding import RecordingForm
from timlet.codec.recordings.logs import Logs
from timlet.codec.recordings.recordings import Recordings, as_classes
from timlet.codec.tables.table import Table
from timlet.datasets.recordings import edge_impulse
from timlet.datasets.recordings.finding import Found, sort_into_splits, with_labels
from timlet.datasets.recordings.name_patterns import Named, NamePattern
from timlet.datasets.recordings.sound_files import SoundFile, is_sound
from timlet.datasets.recordings.sounds import Sounds
from timlet.errors import TimletError
from timlet.support.messages import counted, option, say


@dataclass(frozen=True)
class Reader:
    """Reads recordings as the `options` say. `known` is what a network has learned, and `read_table` reads one log."""

    options: DataSettings
    known: RecordingForm | None
    read_table: Callable[[Path], Table]

    @property
    def expects_recordings(self) -> bool:
        return bool(self.known or self.options.recording_form != RecordingForm())

    def read_file(self, path: Path) -> Dataset:
        return Dataset(self._split(str(path), self._named(path, [Found(str(path), (path.name,))])))

    def read_folder(self, folder: Path, files: list[Found]) -> Dataset:
        """Folders of classes, perhaps under train, val and test, or else files whose names give their classes."""
        by_split = sort_into_splits(folder, files)
        splits = {}
        for name, found in by_split.items():
            origin = str(folder) if len(by_split) == 1 else f"{folder}, {name} split"
            splits[name] = self._split(origin, with_labels(folder, self._named(folder, found)))
        return Dataset(splits.get("train"), splits.get("validation"), splits.get("test"))

    def read_all(self, folder: Path, files: list[Found]) -> Recordings:
        """Every recording, with no regard to splits and classes."""
        return self._recordings(str(folder), self._named(folder, files) if self.options.names else files)

    def _named(self, source: Path, files: list[Found]) -> list[Found]:
        """With what their names say. The pattern of training serves again if they all fit it."""
        if not (text := self.options.names or (self.known and self.known.names)):
            return files
        pattern = NamePattern(text)
        names = [pattern.match(Path(file.path).absolute().parts) for file in files]
        others = [file.path for file, named in zip(files, names, strict=True) if named is None]
        if others and not self.options.names:
            return files
        if len(others) == len(files):
            raise TimletError(f"{source}: no file's name fits {option('names', text)}; the first is {others[0]}")
        if others:
            say(f"{source}: left out {counted(len(others), 'file')} whose name doesn't fit {text}, such as {others[0]}")
        return [_with_name(file, named) for file, named in zip(files, names, strict=True) if named]

    def _split(self, origin: str, files: list[Found]) -> Split:
        labels = [file.label for file in files]
        return Split(self._recordings(origin, files), as_classes(labels) if all(labels) else None)

    def _recordings(self, origin: str, files: list[Found]) -> Recordings:
        groups, form = tuple(file.group for file in files), self.options.recording_form
        has_spans = any(file.spans and file.spans.labels for file in files)
        if is_sound(files[0].path):
            if has_spans:
                raise TimletError(f"{origin}: a sound file can have only one label; split it by label in Edge Impulse")
            return Sounds(origin, tuple(SoundFile.open(file.path) for file in files), groups, form)
        tables = [self._table(Path(file.path)) for file in files]
        if has_spans:
            labels = [file.spans or edge_impulse.Label() for file in files]
            tables = list(map(edge_impulse.with_labels, tables, labels))
        return Logs(origin, tuple(tables), groups, form)

    def _table(self, path: Path) -> Table:
        if path.suffix.lower() in edge_impulse.LOG_ENDINGS:
            return edge_impulse.read_log(path, self.options.choices).with_missing(self.options.missing_words)
        return self.read_table(path)


def _with_name(file: Found, named: Named) -> Found:
    return file._replace(label=named.label or file.label, group=named.group)
