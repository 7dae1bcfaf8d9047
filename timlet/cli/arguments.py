"""The parser, and the arguments that commands share. Each module of commands adds its own with `add_commands`."""

import importlib
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NoReturn

from timlet import io, ranks
from timlet.cli.areas import SUMMARIES
from timlet.errors import TimletError
from timlet.io.snapshot import Snapshot
from timlet.io.sources import Which
from timlet.support.messages import printable, say
from timlet.version import __version__


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        line = f"{self.prog}: {printable(message)} (see {self.prog} --help)\n"
        self.exit(2, line if ranks.should_report(message) else None)


class Commands:
    def __init__(self) -> None:
        summary = "Train small neural networks, resume them exactly, and read their dumps."
        self.parser = _Parser(prog="timlet", description=summary)
        self.parser.add_argument("--version", action="version", version=f"timlet {__version__}")
        self._commands = self.parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def list_only(self, names: Iterable[str]) -> None:
        for name in names:
            self._commands.add_parser(name, help=SUMMARIES[name])

    def add(self, name: str, run: Callable[[Namespace], int], *, runs_network: bool = False) -> ArgumentParser:
        summary = SUMMARIES[name]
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
            help="a module or a .py file that defines classes or functions of your own",
        )
        if runs_network:
            general.add_argument("--threads", metavar="N", type=int, help="default: all cores; it changes no result")
        return command


def add_checkpoint(command: ArgumentParser, *names: str, help: str = "a checkpoint or a run") -> None:
    """Add the argument CKPT, or one for each of `names`, and the options that choose within a run."""
    for name in names or ["checkpoint"]:
        command.add_argument(name, metavar=name.upper() if names else "CKPT", help=help)
    add_choice(command)


def add_choice(command: ArgumentParser) -> None:
    choice = command.add_mutually_exclusive_group()
    for which, meaning in (("best", "the weights with the best validation score"), ("last", "the newest checkpoint")):
        choice.add_argument(f"--{which}", dest="which", action="store_const", const=which, help=f"take {meaning}")


def add_force(command: ArgumentParser) -> None:
    command.add_argument("--force", action="store_true", help="replace whatever has the output's name, but no source")


def read_chosen(a: Namespace, level: int = 3, *, default: Which = None) -> io.Snapshot:
    """Read what `add_checkpoint` asked for."""
    return read_and_announce(a.checkpoint, level, a.which or default)


def read_and_announce(path: str, level: int = 3, which: Which = None) -> io.Snapshot:
    snapshot = io.read(path, level, which)
    announce(snapshot, path)
    return snapshot


def announce(found: Snapshot, path: str) -> None:
    """Say which checkpoint `path` was taken to mean, unless that is plain."""
    if found.best_step is not None:
        say(f"Using the best weights, from step {found.best_step:,}, kept in {found.place}")
    elif found.path != Path(path).expanduser():
        say(f"Using {found.place}")


def import_module(name: str) -> None:
    """Import what --import names: a .py file, or a module that is installed or lies in the current folder."""
    from timlet.support.own_code import offer_functions  # few commands need it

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
    offer_functions(found)
