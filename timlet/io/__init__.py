"""Checkpoints and runs on disk. Reading them needs neither numba nor any layer's code."""

from timlet.io.outputs import save, write
from timlet.io.recipe import read_recipe
from timlet.io.snapshot import Record, Snapshot
from timlet.io.sources import Source, open_snapshot, read

__all__ = ["Record", "Snapshot", "Source", "open_snapshot", "read", "read_recipe", "save", "write"]
