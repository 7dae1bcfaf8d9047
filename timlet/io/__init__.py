"""Checkpoints on disk. Reading them needs neither numba nor any layer's code."""

from timlet.io.checkpoint import write
from timlet.io.recipe import read_recipe
from timlet.io.snapshot import Record, Snapshot
from timlet.io.sources import Source, read

__all__ = ["Record", "Snapshot", "Source", "read", "read_recipe", "write"]
