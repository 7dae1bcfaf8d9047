"""Whether checkpoints still hold what was written."""

import os
from dataclasses import dataclass
from pathlib import Path

from timlet.errors import DamageError
from timlet.io.checkpoint import read_checkpoint
from timlet.io.sources import locate


@dataclass(frozen=True)
class Verdict:
    path: str
    sound: bool
    level: int | None = None
    damage: str | None = None


def verify(path: str | os.PathLike[str]) -> list[Verdict]:
    """Check level 1's digest and every array's checksum, for a checkpoint or for each one in a run."""
    return [_verdict(folder) for folder in locate(path)]


def _verdict(folder: Path) -> Verdict:
    try:
        return Verdict(str(folder), sound=True, level=read_checkpoint(folder).level)
    except DamageError as error:
        return Verdict(str(folder), sound=False, damage=str(error))
