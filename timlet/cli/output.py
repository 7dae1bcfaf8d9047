"""What commands share: the checkpoint that they read, and results on stdout, as safe text or as JSON."""

import json
import shutil
import textwrap
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from timlet import io
from timlet.cli.arguments import CHECKPOINT_HELP
from timlet.io.snapshot import Snapshot
from timlet.io.sources import Which
from timlet.support.messages import printable, say


def add_checkpoint(command: ArgumentParser, *names: str, help: str = CHECKPOINT_HELP) -> None:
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


def print_json(result: object) -> None:
    print(json_text(result))


def json_text(result: object) -> str:
    """msgspec knows dataclasses and writes null for NaN; json then escapes every control character."""
    return json.dumps(msgspec.json.decode(msgspec.json.encode(result, enc_hook=lambda array: array.tolist())))


def print_line(text: str = "") -> None:
    print(printable(text))


def print_wrapped(text: str, indent: str = "") -> None:
    """Print text in lines that fit the terminal. Names and paths stay in one piece, so that they can be copied."""
    wrapper = textwrap.TextWrapper(terminal_width(), indent, "  ", break_long_words=False, break_on_hyphens=False)
    print(wrapper.fill(printable(text)))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> None:
    """Print a table whose first `text_columns` are aligned left, and the figures after them right.

    The columns move closer where that makes it fit the terminal.
    """
    from tabulate import simple_separated_format, tabulate  # slow to import

    titles, *cells = ([_cell(value) for value in row] for row in (headers, *rows))
    widths = [max(map(len, column)) for column in zip(titles, *cells, strict=True)]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= terminal_width() else " "
    alignment = ["left" if column < text_columns else "right" for column in range(len(titles))]
    lines = [titles, ["-" * width for width in widths], *cells]
    print(tabulate(lines, tablefmt=simple_separated_format(gap), disable_numparse=True, colalign=alignment))


def terminal_width() -> int:
    return max(40, shutil.get_terminal_size().columns)


def _cell(value: object) -> str:
    match value:
        case None:
            return "-"
        case float():
            return f"{value:.4g}"
        case int():
            return f"{value:,}"
    return printable(value)
