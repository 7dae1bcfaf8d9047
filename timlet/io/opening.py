"""Old names, until their importers have moved."""

from typing import TypeAlias

from timlet.io.sources import Source, Which, open_snapshot
from timlet.io.stored import Stored

Openable: TypeAlias = Source


def open_stored(source: Source, which: Which = None, *, check: bool = True) -> Stored:
    return Stored.of(open_snapshot(source, which, check=check))
