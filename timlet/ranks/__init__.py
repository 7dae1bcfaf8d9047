"""Several processes that train one network together. Without a launcher, nothing here imports MPI."""

from collections.abc import Callable

from timlet.errors import TimletError, is_echo
from timlet.ranks.mpi import join, say_if_bound
from timlet.ranks.team import Team
from timlet.support.threads import rank, read_launch


def team() -> Team:
    """This process alone, or all those that `mpiexec` or `srun` started with it."""
    say_if_bound()
    return Team() if read_launch().size == 1 else join()


def by_lead(action: Callable[[], object]) -> None:
    """Once ranks train together, only the first does this, since they all have the same state."""
    (join() if join.cache_info().currsize else Team()).by_lead(action)


def is_the_one_to_tell(message: str) -> bool:
    """Whether to show an error that other ranks may have too. They wait, or the launcher might kill the teller."""
    try:
        with team().together():
            raise TimletError(message)
    except TimletError as error:
        return not is_echo(error)


__all__ = ["Team", "by_lead", "is_the_one_to_tell", "rank", "team"]
