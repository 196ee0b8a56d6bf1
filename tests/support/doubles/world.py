"""A double's place among the ranks, from what its launcher left in the environment."""

import os

_VARIABLES = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
]


def rank_and_size():
    for rank, size in _VARIABLES:
        if size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1
