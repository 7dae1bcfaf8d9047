"""Several processes that train one network together. Without a launcher, nothing here imports MPI."""

import functools

from timlet.ranks.launch import launched, rank
from timlet.ranks.team import Team


@functools.cache
def team() -> Team:
    """This process alone, or all those that `mpiexec` or `srun` started with it."""
    if launched().size == 1:
        return Team()
    from timlet.ranks.mpi import join

    return join()


__all__ = ["Team", "rank", "team"]
