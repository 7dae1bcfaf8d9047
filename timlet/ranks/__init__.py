"""Several processes that train one network together. Without a launcher, nothing here imports MPI."""

import functools
from collections.abc import Callable

from timlet.ranks.launch import launched, rank
from timlet.ranks.team import Team


@functools.cache
def team() -> Team:
    """This process alone, or all those that `mpiexec` or `srun` started with it."""
    if launched().size == 1:
        return Team()
    from timlet.ranks.mpi import join

    return join()


def by_lead(action: Callable[[], object]) -> None:
    """Once ranks train together, only the first does this, since they all have the same state."""
    (team() if team.cache_info().currsize else Team()).by_lead(action)


__all__ = ["Team", "by_lead", "rank", "team"]
