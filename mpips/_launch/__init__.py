"""Starting a job's ranks in their roles, and ending them together."""

from mpips._launcher import prepare_for_mpi

prepare_for_mpi()
