"""Several processes that train one network together. Without a launcher, nothing here imports MPI."""

import functools
from collections.abc import Callable

from timlet.ranks.launch import launched, rank
from timlet.ranks.team import Team


def team() -> Team:
    """This process alone, or all those that `mpiexec` or `srun` started with it."""
    return Team() if launched().size == 1 else _joined()


@functools.cache
def _joined() -> Team:
    from timlet.ranks.mpi import join

    return join()


def by_lead(action: Callable[[], object]) -> None:
    """Once ranks train together, only the first does this, since they all have the same state."""
    (_joined() if _joined.cache_info().currsize else Team()).by_lead(action)


__all__ = ["Team", "by_lead", "rank", "team"]
