"""Turning pairs of keys into a sparse matrix."""

from key_map cimport key_map, map_prefetch, map_resize, map_seek, map_slot
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t

import numpy as np

cdef enum:
    AHEAD = 16  # keys whose cache misses overlap


cdef class Numbering:
    """Numbers keys from 0 as they first appear, over any number of calls."""

    cdef key_map table  # from a key to its number plus one
    cdef object slots
    cdef readonly Py_ssize_t count

    def __cinit__(self):
        self.slots = map_resize(&self.table, 1024)

    def add(self, const uint64_t[:] keys not None):
        """Return the number of each key."""
        cdef Py_ssize_t i = 0, n = keys.shape[0]
        cdef map_slot* slot
        if self.count + n > INT32_MAX:
            raise OverflowError("one worker can number at most 2^31 - 1 keys; use more workers")
        result = np.empty(n, np.int32)
        cdef int32_t[::1] numbers = result
        while i < n:
            if 2 * self.count >= <Py_ssize_t>self.table.size:
                self.slots = map_resize(&self.table, 2 * self.table.size)
            with nogil:
                while i < n and 2 * self.count < <Py_ssize_t>self.table.size:
                    if i + AHEAD < n:
                        map_prefetch(&self.table, keys[i + AHEAD])
                    slot = map_seek(&self.table, keys[i])
                    if not slot.value:
                        self.count += 1
                        slot[0] = map_slot(keys[i], self.count)
                    numbers[i] = slot.value - 1
                    i += 1
        return result

    def find(self, const uint64_t[:] keys not None):
        """Return the number of each key, or -1 if it has none."""
        cdef Py_ssize_t i, n = keys.shape[0]
        result = np.empty(n, np.int32)
        cdef int32_t[::1] numbers = result
        with nogil:
            for i in range(n):
                if i + AHEAD < n:
                    map_prefetch(&self.table, keys[i + AHEAD])
                numbers[i] = <int32_t>map_seek(&self.table, keys[i]).value - 1
        return result

    def keys(self):
        """Return the keys in the order of their numbers."""
        cdef uint64_t at
        result = np.empty(self.count, np.uint64)
        cdef uint64_t[::1] keys = result
        with nogil:
            for at in range(self.table.size):
                if self.table.slots[at].value:
                    keys[self.table.slots[at].value - 1] = self.table.slots[at].key
        return result


cdef struct Entry:
    int32_t column
    float value


def scatter(
    const int32_t[::1] rows not None,
    const int32_t[::1] columns not None,
    const float[::1] values not None,
    int64_t[::1] ends not None,
    int64_t[::1] entries not None,
):
    """Append each column and value, as one entry, to its row, which so far reaches to its end."""
    cdef Py_ssize_t i, n = rows.shape[0], stopped = -1
    cdef int32_t row
    if not columns.shape[0] == values.shape[0] == n:
        raise ValueError("each pair needs a row, a column and a value")
    with nogil:
        for i in range(n):
            row = rows[i]
            if not (0 <= row < ends.shape[0] and 0 <= ends[row] < entries.shape[0]):
                stopped = i
                break
            (<Entry*>&entries[0])[ends[row]] = Entry(columns[i], values[i])
            ends[row] += 1
    if stopped >= 0:
        raise IndexError(f"row {rows[stopped]} is unknown, or has no room left")


def merge_repeats(
    int64_t[::1] offsets not None, const int64_t[::1] entries not None, Py_ssize_t column_count
):
    """Return the columns and values of the entries, with a row's repeats summed; mend offsets."""
    cdef Py_ssize_t row, j, begin = 0, kept = 0, n = entries.shape[0], rows = offsets.shape[0] - 1
    cdef Entry entry
    cdef bint fits = True
    if rows < 0 or offsets[0] or offsets[rows] != n or (np.diff(offsets) < 0).any():
        raise ValueError("the offsets do not fit the entries")
    all_columns, all_values = np.empty(n, np.int32), np.empty(n, np.float32)
    cdef int32_t[::1] columns = all_columns
    cdef float[::1] values = all_values
    cdef int64_t[::1] last_place = np.full(column_count, -1, np.int64)
    with nogil:
        for row in range(rows):
            for j in range(begin, offsets[row + 1]):
                entry = (<const Entry*>&entries[0])[j]
                if not 0 <= entry.column < column_count:
                    fits = False
                elif last_place[entry.column] >= offsets[row]:
                    values[last_place[entry.column]] += entry.value
                else:
                    columns[kept], values[kept] = entry.column, entry.value
                    last_place[entry.column] = kept
                    kept += 1
            begin, offsets[row + 1] = offsets[row + 1], kept
    if not fits:
        raise IndexError(f"a column is outside [0, {column_count})")
    return all_columns[:kept], all_values[:kept]
