"""The commands that trace samples, replay a step and run frames."""

from timlet.cli.arguments import Commands


def add_commands(commands: Commands) -> None:
    pass
