"""The commands that bring models in and take them out."""

from timlet.cli.arguments import Commands


def add_commands(commands: Commands) -> None:
    pass
