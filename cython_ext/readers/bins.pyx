"""Summing up a column of numbers: its ranks, bins and scale, and how its labels vary."""

from libc.math cimport fabs, floor, isfinite, log10, pow, sqrt
from libc.stdint cimport int64_t, uint8_t, uint64_t

import numpy as np

cdef double SPIKE_SHARE = 0.25
# The edge between zero and all that is above it. It is not zero as a 32-bit float either.
cdef double JUST_ABOVE_ZERO = 2.0 ** -126
ABOVE_ZERO = JUST_ABOVE_ZERO


cdef class Ranking:
    """The distinct finite ones among numbers or keys. The stub has the contract."""

    cdef readonly object values, order, distinct, counts, firsts
    cdef readonly Py_ssize_t singles
    cdef readonly bint are_whole
    cdef const int64_t[::1] rising
    cdef const uint64_t[::1] bits
    cdef bint of_numbers

    def __init__(self, values):
        self.values, self.of_numbers = values, values.dtype == np.float64
        self.rising = self.order = values.argsort()
        self.bits = values.view(np.uint64)
        self.firsts, self.counts = np.empty(len(values), np.int64), np.empty(len(values), np.int64)
        cdef int64_t[::1] first = self.firsts, count = self.counts
        cdef Py_ssize_t i, begin = 0, end = self.rising.shape[0], found = 0
        with nogil:
            while begin < end and not self.is_finite(begin):
                begin += 1
            while begin < end and not self.is_finite(end - 1):
                end -= 1
            self.are_whole, self.singles = self.of_numbers, 0
            for i in range(begin, end):
                if i == begin or not self.repeats(i):
                    first[found], count[found] = self.rising[i], 0
                    found += 1
                    self.are_whole = self.are_whole and floor(self.number(i)) == self.number(i)
                first[found - 1] = min(first[found - 1], self.rising[i])
                count[found - 1] += 1
            for i in range(found):
                self.singles += count[i] == 1
        self.order, self.firsts = self.order[begin:end], self.firsts[:found]
        self.distinct, self.counts = values[self.firsts], self.counts[:found]

    cdef inline double number(self, Py_ssize_t rank) noexcept nogil:
        return (<const double*>&self.bits[0])[self.rising[rank]]

    cdef inline bint is_finite(self, Py_ssize_t rank) noexcept nogil:
        return not self.of_numbers or isfinite(self.number(rank))

    cdef inline bint repeats(self, Py_ssize_t rank) noexcept nogil:
        if self.of_numbers:
            return self.number(rank) == self.number(rank - 1)
        return self.bits[self.rising[rank]] == self.bits[self.rising[rank - 1]]

    def count_steps(self, const int64_t[::1] labels not None):
        cdef Py_ssize_t i, n = self.rising.shape[0], repeats = 0, changes = 0, rises = 0, falls = 0
        if labels.shape[0] != n:
            raise ValueError("there must be a label for each value")
        cdef int64_t step
        cdef bint is_repeat
        with nogil:
            for i in range(1, n):
                step = labels[self.rising[i]] - labels[self.rising[i - 1]]
                is_repeat = self.repeats(i)
                repeats, changes = repeats + is_repeat, changes + (is_repeat & (step != 0))
                rises, falls = rises + (step > 0), falls + (step < 0)
        return repeats, changes, rises, falls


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


def find_scale(const double[::1] values not None, const int64_t[::1] counts not None):
    """Return the mean and the deviation, and the limits beyond which a value is an outlier.

    The values and their counts are as for ``find_edges``.
    """
    cdef Py_ssize_t n = values.shape[0], i
    if counts.shape[0] != n or n == 0:
        raise ValueError("there must be some values, and a count for each")
    cdef int64_t rows = 0, passed = 0
    cdef double low = 0, high = 0, mean = 0, variance = 0
    with nogil:
        for i in range(n):
            rows += counts[i]
        for i in range(n):
            if passed <= rows // 1000:
                low = min(max(values[i], -1e100), 1e100)
            if passed < rows - rows // 1000:
                high = min(max(values[i], -1e100), 1e100)
            passed += counts[i]
        low, high = low - (high - low), high + (high - low)
        for i in range(n):
            mean += min(max(values[i], low), high) * counts[i]
        mean /= rows
        for i in range(n):
            variance += (min(max(values[i], low), high) - mean) ** 2 * counts[i] / rows
    return mean, sqrt(variance) or 1.0, low, high


def compare_neighbours(const double[::1] values not None, const double[::1] labels not None):
    """Return how alike the labels are of rows with the same value, and with the next value.

    The finite ``values`` are sorted, and the ``labels`` centred. Each of the two results is a
    covariance, its standard error, and the count of values that it is the mean of.
    """
    cdef Py_ssize_t n = values.shape[0], start = 0, end, count, last_count = 0, which
    if labels.shape[0] != n:
        raise ValueError("there must be a label for each value")
    cdef double total, squares, last_mean = 0, weight
    cdef double term[2]
    cdef Py_ssize_t rows[2]
    # The count of terms; the sums of w and w t; and those of w w, w w t and w w t t.
    cdef double[:, ::1] sums = np.zeros((2, 6))
    with nogil:
        while start < n:
            end, total, squares = start, 0, 0
            while end == start or end < n and values[end] == values[start]:
                total, squares, end = total + labels[end], squares + labels[end] ** 2, end + 1
            count = end - start
            term[0], rows[0] = (total * total - squares) / max(count * (count - 1), 1), count - 1
            term[1], rows[1] = total / count * last_mean, min(count, last_count)
            for which in range(2):
                weight = min(rows[which], 8)  # a value counts by its rows, up to a few
                sums[which, 0] += weight > 0
                sums[which, 1] += weight
                sums[which, 2] += weight * term[which]
                sums[which, 3] += weight ** 2
                sums[which, 4] += weight ** 2 * term[which]
                sums[which, 5] += (weight * term[which]) ** 2
            start, last_count, last_mean = end, count, total / count
    found = []
    for which in range(2):
        weight = max(sums[which, 1], 1)
        total = sums[which, 2] / weight
        squares = sums[which, 5] - 2 * total * sums[which, 4] + total ** 2 * sums[which, 3]
        found.append((total, sqrt(max(squares, 0)) / weight, sums[which, 0]))
    return found
