"""The options that say what data a command takes."""

from argparse import ArgumentParser

from timlet.datasets import NAMES


def add_data_options(command: ArgumentParser, default: str | None = None) -> None:
    """`default` says in words what serves without `--data`. With none, the option is required."""
    sources = f"{', '.join(NAMES)}, an .npz file, or IDX files" + (f" (default: {default})" if default else "")
    command.add_argument("--data", metavar="SRC", required=default is None, help=sources)
