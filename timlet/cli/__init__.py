"""The `timlet` command: arguments and printing, around the public functions."""

import os
import signal
import sys
from collections.abc import Sequence

from timlet.cli import deploying, exchange, profiling, reading, scoring, tracing, training
from timlet.cli.arguments import Commands
from timlet.cli.user_code import import_module
from timlet.errors import DamageError, TimletError, is_echo
from timlet.messages import printable
from timlet.threads import set_threads


def main(argv: Sequence[str] | None = None) -> int:
    """0 for success, 1 for a difference or damage, 2 for bad usage or input, 128 + the signal after a stop."""
    commands = Commands()
    for area in (training, scoring, reading, tracing, exchange, deploying, profiling):
        area.add_commands(commands)
    arguments = commands.parser.parse_args(argv)
    try:
        if arguments.threads is not None:
            set_threads(arguments.threads)
        for module in arguments.modules:
            import_module(module)
        status = arguments.run(arguments)
        sys.stdout.flush()
    except (TimletError, MemoryError) as error:
        cause = f"out of memory: {error}" if isinstance(error, MemoryError) else error
        if not is_echo(error):
            print(f"timlet: {printable(cause)}", file=sys.stderr)
        return 1 if isinstance(error, DamageError) else 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return status
