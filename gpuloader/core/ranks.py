"""How many ranks share this machine."""

import os

# Set by torchrun, Open MPI, MPICH and Slurm.
_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")


def local_ranks() -> int:
    return max(next((int(os.environ[name]) for name in _VARIABLES if os.environ.get(name, "").isdecimal()), 1), 1)
