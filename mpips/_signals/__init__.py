"""The signals that warn of a job's end, in a rank and in its children. Nothing here uses MPI."""

from mpips._signals.stop import StopSignals

__all__ = ["StopSignals"]
