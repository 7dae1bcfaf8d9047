"""The options that say what data a command takes. Commands that take none don't import the readers."""

from argparse import Action, ArgumentParser, BooleanOptionalAction, Namespace
from typing import Any

from timlet.datasets import NAMES, DataSettings


class _Once(Action):
    """For a source. A second one would replace the first, where the user surely means both."""

    def __call__(self, parser: ArgumentParser, found: Namespace, value: Any, spelling: str | None = None) -> None:
        if (first := getattr(found, self.dest)) not in (None, value):
            parser.error(f"{spelling} takes one source, but got both {first} and {value}; join them first")
        setattr(found, self.dest, value)


_COLUMNS = {"metavar": "COLUMN", "action": "append"}
_READING: dict[str, dict[str, Any]] = {
    "label": _COLUMNS | {"help": "the labels: a column's name or position from 0, an array's name, or an .npy file"},
    "samples": {"metavar": "ARRAY", "action": "append", "help": "the samples' array; repeat it for several inputs"},
    "header": {"action": BooleanOptionalAction, "help": "whether a table's first row names its columns"},
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "a table's decimal mark, . or ,"},
    "separator": {"metavar": "C", "help": "what stands between a table's cells: a character, tab or space"},
    "charset": {"metavar": "NAME", "help": "a table's code page, such as cp1251, if it is not Unicode"},
    "missing": {"metavar": "VALUE", "action": "append", "help": "a value that means no value, such as -200"},
    "hop": {"metavar": "N", "type": int, "help": "cut recordings into windows of the input's length, N steps apart"},
    "names": {"metavar": "PATTERN", "help": "what the names of recordings say, as in '{label}_{group}_*.wav'"},
    "normal": {"metavar": "LABEL", "action": "append", "help": "for an auto-encoder: a label that is no anomaly"},
    "channels_first": {"action": BooleanOptionalAction, "help": "whether arrays have their channels first"},
}
_LEARNING: dict[str, dict[str, Any]] = {
    "validation": {"metavar": "SRC", "action": _Once, "help": "validation data of its own"},
    "test": {"metavar": "SRC", "action": _Once, "help": "test data of its own"},
    "hold_out": {"metavar": "SHARE", "type": float, "help": "the share of the training data to validate on, or 0"},
    "split_seed": {"metavar": "N", "type": int, "help": "chooses which samples are held out"},
    "group": _COLUMNS | {"help": "the column that names a row's person or recording, whose rows stay on one side"},
    "sample_weight": {"metavar": "COLUMN", "help": "the column that says how much each row counts in training"},
    "split_by": {"choices": ["group", "time", "sample"], "help": "what is held out (default: the first that applies)"},
    "ahead": {"metavar": "N", "type": int, "help": "forecast: a window's label is that of N steps after its last"},
    "background": {"metavar": "SRC", "action": _Once, "help": "sound to mix into the training samples as noise"},
    "ignore": _COLUMNS | {"help": "leave a column out"},
    "keep": _COLUMNS | {"help": "use a column as it is, although it looks like an id or a clock"},
    "text": _COLUMNS | {"help": "take a column's values as categories, not as numbers"},
    "resize": {"choices": ["stretch", "crop", "pad"], "help": "how images get the input's size (default: stretch)"},
}


def add_data_options(command: ArgumentParser, default: str | None = None, *, training: bool = False) -> None:
    """`default` says in words what serves without `--data`. With none, the option is required."""
    sources = f"a table, a folder of images or recordings, a file of arrays, or one of {', '.join(NAMES)}"
    sources += f" (default: {default})" if default else ""
    command.add_argument("--data", metavar="SRC", action=_Once, required=default is None, help=sources)
    add_reading_options(command, training=training)


def add_reading_options(command: ArgumentParser, *, training: bool = False) -> None:
    group = command.add_argument_group("data options")
    for key, details in (_READING | _LEARNING if training else _READING).items():
        group.add_argument(f"--{key.replace('_', '-')}", dest=f"data_{key}", **details)


def data_from(a: Namespace) -> DataSettings:
    """What the options say. Its `source` is None without `--data`."""
    given = {key: getattr(a, f"data_{key}", None) for key in _READING | _LEARNING}
    values = {key: value[0] if isinstance(value, list) and len(value) == 1 else value for key, value in given.items()}
    return DataSettings.from_table(values | {"source": getattr(a, "data", None)})
