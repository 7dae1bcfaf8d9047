"""Open MPI binds its processes to cores unasked, and one or two of them to a single core each."""

import functools
import os

from timlet import threads
from timlet.cgroups import cpu_quota
from timlet.messages import counted, say


@functools.cache
def say_if_bound() -> None:
    """Once, and only if that leaves cores idle which the threads could use."""
    neighbours = os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE", "")
    was_asked_for = "OMPI_MCA_hwloc_base_binding_policy" in os.environ
    if not neighbours.isdecimal() or was_asked_for or not hasattr(os, "sched_setaffinity"):
        return
    bound, share = len(threads.usable_cores()), int(min(_cores_if_unbound(), cpu_quota() + 0.5)) // int(neighbours)
    if bound < min(share, threads.chosen_count() or share):
        say(
            f"mpiexec has bound this rank to {counted(bound, 'core')}, though each could have {share}. "
            "To use them all, give mpiexec --bind-to none."
        )


def _cores_if_unbound() -> int:
    """Linux cuts a mask down to the cores that the job may have, so ask for all of them for a moment."""
    bound = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, bound.union(range(os.cpu_count() or 1)))
    except OSError:
        return len(bound)
    unbound = os.sched_getaffinity(0)
    os.sched_setaffinity(0, bound)
    return len(unbound)
