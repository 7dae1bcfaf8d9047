"""The commands that make a network for a device, and check the device against it."""

from timlet.cli.arguments import Commands


def add_commands(commands: Commands) -> None:
    pass
