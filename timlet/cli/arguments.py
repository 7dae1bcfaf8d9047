"""What the commands' arguments have in common. Each module of commands adds its own with `add_commands`."""

import argparse
from collections.abc import Callable
from typing import NoReturn

from timlet import ranks
from timlet.support.messages import printable
from timlet.version import __version__

CHECKPOINT_HELP = "a checkpoint or a run"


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
