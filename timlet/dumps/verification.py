"""Whether checkpoints still hold what was written."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from timlet.errors import DamageError
from timlet.io.checkpoint import VanishedError
from timlet.io.sources import locate, open_one
from timlet.support.paths import PathLike


@dataclass(frozen=True)
class Verdict:
    path: str
    sound: bool
    level: int | None = None
    damage: str | None = None


def verify(path: PathLike) -> list[Verdict]:
    """Check level 1's digest and every array's checksum, for a checkpoint or for each one in a run."""
    verdicts: list[Verdict] = []
    while not verdicts:  # a run that is training may prune all that were listed, once it has newer ones
        for checkpoint in locate(path):
            with contextlib.suppress(VanishedError):
                verdicts.append(_verdict(checkpoint))
    return verdicts


def _verdict(path: Path) -> Verdict:
    try:
        return Verdict(str(path), sound=True, level=open_one(path).checked().level)
    except DamageError as error:
        return Verdict(str(path), sound=False, damage=str(error))
