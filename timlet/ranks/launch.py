"""What a launcher says about this process, in its environment."""

import os
from typing import NamedTuple

# Open MPI; MPICH and Intel MPI; Slurm's srun. A batch script itself has SLURM_NTASKS too, but it is not a step.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


class Launch(NamedTuple):
    rank: int = 0
    size: int = 1


def launched() -> Launch:
    """With TIMLET_MPI=0 each process is on its own, as in a sweep that gives each a run."""
    for names in _VARIABLES if os.environ.get("TIMLET_MPI") != "0" else ():
        if all(os.environ.get(name, "").isdecimal() for name in names):
            return Launch(*(int(os.environ[name]) for name in names))
    return Launch()


def rank() -> int:
    """This process's number among those that train together. It is 0 for the one that writes, and for a lone one."""
    return launched().rank
