"""The `timlet` command: arguments and printing, around the public functions."""

import importlib
import io
import signal
import sys
from collections.abc import Sequence

from timlet.cli.areas import AREAS, SUMMARIES
from timlet.cli.arguments import Commands, import_module
from timlet.cli.spelling import CommandLine
from timlet.errors import DamageError, TimletError, is_echo
from timlet.support import files, system
from timlet.support.messages import STDERR, flush_or_discard, printable, spelled_by
from timlet.support.threads import set_threads

_SIGPIPE = 13  # which Windows lacks


def _commands_for(words: Sequence[str]) -> Commands:
    """Only the module of the command that is asked for is imported. The others are just listed."""
    commands, asked = Commands(), next((word for word in words if word in SUMMARIES), None)
    for area, names in AREAS.items():
        if asked in names:
            importlib.import_module(f"timlet.cli.{area}").add_commands(commands)
        else:
            commands.list_only(names)
    return commands


@spelled_by(CommandLine())
def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 1 for a difference or damage, 2 for bad usage or input, 128 + the signal after a stop."""
    words = sys.argv[1:] if argv is None else argv
    arguments = _commands_for(words).parser.parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding=system.OUTPUT_ENCODING, errors="backslashreplace")  # it may lack a letter
    try:
        if arguments.threads is not None:
            set_threads(arguments.threads)
        for module in arguments.modules:
            import_module(module)
        status = arguments.run(arguments)
        if sys.stdout:
            sys.stdout.flush()
    except (TimletError, MemoryError) as error:
        cause = error if isinstance(error, TimletError) else f"out of memory: {error}"
        if not is_echo(error):
            print(f"timlet: {printable(cause)}", file=STDERR)
        return 1 if isinstance(error, DamageError) else 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except OSError as error:
        stdout_failure = flush_or_discard(sys.stdout)
        if isinstance(error, BrokenPipeError) or (stdout_failure and files.is_broken_pipe(stdout_failure)):
            return 128 + _SIGPIPE  # as under `| head`
        if not stdout_failure:
            raise
        print(f"timlet: the output can't be written: {stdout_failure.strerror}", file=STDERR)
        return 2
    return status
