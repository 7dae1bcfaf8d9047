"""Checkpoints on disk. Reading them needs neither numba nor any layer's code."""

from timlet.io.opening import read
from timlet.io.recipe import read_recipe
from timlet.io.snapshot import Record, Snapshot
from timlet.io.sources import Source
from timlet.io.writing import save, write

__all__ = ["Record", "Snapshot", "Source", "read", "read_recipe", "save", "write"]
