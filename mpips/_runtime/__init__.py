"""The roles of a job: scheduler, servers and workers. Importing most of them starts MPI."""

from mpips._runtime.srun import warn_if_bare

warn_if_bare()
