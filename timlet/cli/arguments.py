"""The parser, and the arguments that commands share. Each module of commands adds its own with `add_commands`."""

import argparse
import importlib
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from timlet import ranks
from timlet.datasets import NAMES, DataSettings
from timlet.errors import TimletError
from timlet.support.messages import printable
from timlet.version import __version__

CHECKPOINT_HELP = "a checkpoint or a run"
_COLUMNS = {"metavar": "COLUMN", "action": "append"}
_READING: dict[str, dict[str, Any]] = {
    "label": _COLUMNS | {"help": "the labels: a column's name or position from 0, an array's name, or an .npy file"},
    "samples": {"metavar": "ARRAY", "help": "the samples' name in an .npz or HDF5 file"},
    "header": {"action": BooleanOptionalAction, "help": "whether a table's first row names its columns"},
    "decimal": {"choices": [".", ","], "metavar": "MARK", "help": "a table's decimal mark, . or ,"},
    "channels_first": {"action": BooleanOptionalAction, "help": "whether arrays have their channels first"},
}
_LEARNING: dict[str, dict[str, Any]] = {
    "validation": {"metavar": "SRC", "help": "validation data of its own"},
    "test": {"metavar": "SRC", "help": "test data of its own"},
    "hold_out": {"metavar": "SHARE", "type": float, "help": "the share of the training data to validate on, or 0"},
    "split_seed": {"metavar": "N", "type": int, "help": "chooses which samples are held out"},
    "ignore": _COLUMNS | {"help": "leave a column out"},
    "keep": _COLUMNS | {"help": "use a column although it looks like a row id"},
    "text": _COLUMNS | {"help": "take a column's values as categories, not as numbers"},
    "resize": {"choices": ["stretch", "crop", "pad"], "help": "how images get the input's size (default: stretch)"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        line = f"{self.prog}: {printable(message)} (see {self.prog} --help)\n"
        self.exit(2, line if ranks.is_the_one_to_tell(message) else None)


class Commands:
    def __init__(self) -> None:
        summary = "Train small neural networks, resume them exactly, and read their dumps."
        self.parser = _Parser(prog="timlet", description=summary)
        self.parser.add_argument("--version", action="version", version=f"timlet {__version__}")
        self._commands = self.parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(
        self, name: str, run: Callable[[argparse.Namespace], int], summary: str, *, runs_network: bool = False
    ) -> argparse.ArgumentParser:
        command = self._commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(run=run, threads=None)
        general = command.add_argument_group("general options")
        general.add_argument("--json", action="store_true", help="print the result as JSON")
        general.add_argument(
            "--import",
            dest="modules",
            metavar="MODULE",
            action="append",
            default=[],
            help="a module or a .py file that defines layers or callbacks of your own",
        )
        if runs_network:
            general.add_argument("--threads", metavar="N", type=int, help="default: all cores; it changes no result")
        return command


def add_data_options(command: ArgumentParser, default: str | None = None, *, training: bool = False) -> None:
    """`default` says in words what serves without `--data`. With none, the option is required."""
    sources = f"a table, a folder of images, a file of arrays, or one of {', '.join(NAMES)}"
    sources += f" (default: {default})" if default else ""
    command.add_argument("--data", metavar="SRC", required=default is None, help=sources)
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


def import_module(name: str) -> None:
    """Import what --import names: a .py file, or a module that is installed or lies in the current folder."""
    folder, module, file = Path.cwd(), name, None
    if name.endswith(".py"):
        file = Path(name).expanduser()
        if not file.is_file():
            raise TimletError(f"--import {name}: no such file")
        folder, module = file.absolute().parent, file.stem
    sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except Exception as error:
        raise TimletError(f"--import {name}: {type(error).__name__}: {error}") from error
    if file and not file.samefile(getattr(found, "__file__", None) or folder):
        raise TimletError(f"--import {name}: another module is called {module} already, so rename the file")
