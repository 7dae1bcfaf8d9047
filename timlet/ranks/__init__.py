"""Several processes that train one network together. Without a launcher, nothing here imports MPI."""

from collections.abc import Callable

from timlet.errors import TimletError, is_echo
from timlet.ranks.communicator import Communicator
from timlet.ranks.mpi import join, say_if_bound
from timlet.support.threads import rank, read_launch


def world() -> Communicator:
    """This process alone, or all those that `mpiexec` or `srun` started with it."""
    say_if_bound()
    return Communicator() if read_launch().size == 1 else join()


def run_on_lead(action: Callable[[], object]) -> None:
    """Run an action. Once ranks train together only the first does, since they all have the same state."""
    (join() if join.cache_info().currsize else Communicator()).run_on_lead(action)


def should_report(message: str) -> bool:
    """Whether to show an error that other ranks may have too. They wait, or the launcher might kill the teller."""
    try:
        with world().sharing_errors():
            raise TimletError(message)
    except TimletError as error:
        return not is_echo(error)


__all__ = ["Communicator", "rank", "run_on_lead", "should_report", "world"]
