"""Cutting sorted numbers into nested bins."""

from libc.math cimport fabs, floor, log10, pow
from libc.stdint cimport int64_t, uint8_t

import numpy as np

cdef double SPIKE_SHARE = 0.25
# The edge between zero and all that is above it. It is not zero as a 32-bit float either.
cdef double JUST_ABOVE_ZERO = 2.0 ** -126
ABOVE_ZERO = JUST_ABOVE_ZERO


cdef double roundest(double below, double above) noexcept nogil:
    """Return a number of few digits that is more than ``below`` and at most ``above``."""
    if below <= 0 <= above:
        return min(JUST_ABOVE_ZERO, above) if below == 0 else 0
    cdef int power, extra, first = <int>floor(log10(max(fabs(below), fabs(above))))
    cdef double unit, steps, edge
    for power in range(min(first, 22), max(first - 15, -23), -1):
        unit = pow(10, abs(power))  # exact, so that the edge is the double nearest to its digits
        steps = floor(above / unit if power > 0 else above * unit)
        for extra in range(1, -1, -1):
            edge = (steps + extra) * unit if power > 0 else (steps + extra) / unit
            if below < edge <= above:
                return edge
    return above


def find_edges(
    const double[::1] values not None,
    const int64_t[::1] counts not None,
    const int64_t[::1] resolutions not None,
):
    """Return edges at about equal shares of the rows, and the coarsest resolution of each.

    The finite, distinct and sorted ``values`` are in ``counts`` rows each. ``resolutions`` are
    counts of bins, in rising order. An edge of one is an edge of all finer ones too.
    """
    cdef Py_ssize_t n = values.shape[0], finest = resolutions.shape[0] - 1, i, level, found = 0
    if counts.shape[0] != n or finest < 0:
        raise ValueError("there must be a count for each value, and at least one resolution")
    edges, levels = np.empty(n), np.empty(n, np.uint8)
    cdef double[::1] edge = edges
    cdef uint8_t[::1] level_of = levels
    cdef double rows = 0, total, cap, passed = 0, share = 0, before, weight, larger
    with nogil:
        for i in range(n):
            rows += counts[i]
        # A value that fills several bins is given just one, which leaves the rest for the others.
        total = rows
        for _ in range(20 if n else 0):
            cap, before, total = total / min(resolutions[finest], n), total, 0
            for i in range(n):
                total += min(counts[i], cap)
            if total == before:
                break
        for i in range(n):
            weight = min(counts[i], cap)
            before, share, passed = share, (passed + weight / 2) / total, passed + weight
            if i == 0:
                continue
            level, larger = 0, max(counts[i - 1], counts[i])
            while larger < SPIKE_SHARE * rows and level <= finest and (
                floor(before * resolutions[level]) == floor(share * resolutions[level])
            ):
                level += 1
            if level <= finest or larger > cap or n <= resolutions[finest]:
                edge[found] = roundest(values[i - 1], values[i])
                level_of[found] = min(level, finest)
                found += 1
    return edges[:found], levels[:found]
