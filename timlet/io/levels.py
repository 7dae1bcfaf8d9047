"""Old names, until their importers have moved."""

from timlet.io.snapshot import file_name

__all__ = ["file_name"]
