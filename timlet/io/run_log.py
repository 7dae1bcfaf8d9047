"""Old names, until their importers have moved."""

from timlet.io.runs import RUN_LOG, logged

__all__ = ["RUN_LOG", "logged"]
