"""The worker's role: it runs the user's function."""

from mpips._launcher import prepare_for_mpi

prepare_for_mpi()
