"""Checkpoints on disk. Reading them needs neither numba nor any layer's code."""

from timlet.io.recipe import read_recipe
from timlet.io.snapshot import Record, Snapshot
from timlet.io.sources import Source, read
from timlet.io.writing import save, write

__all__ = ["Record", "Snapshot", "Source", "read", "read_recipe", "save", "write"]
