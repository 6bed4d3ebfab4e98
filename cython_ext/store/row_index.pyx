"""A hash index over rows that never change, such as those of a saved table."""

import numpy as np

from key_map cimport key_map, map_prefetch, map_resize, map_seek, map_slot
from libc.stdint cimport uint8_t, uint64_t, uintptr_t
from libc.string cimport memcpy
from mixer cimport prefetch


cdef enum:
    BLOCK = 64  # keys whose cache misses overlap


cdef class RowIndex:
    """Finds up to ``capacity`` rows of ``row_bytes`` bytes by key, leaving them where they are."""

    cdef key_map table  # from a key to the address of its row
    cdef readonly object slots
    cdef Py_ssize_t room, row_bytes
    cdef list buffers

    def __cinit__(self, Py_ssize_t capacity, Py_ssize_t row_bytes):
        if not 0 <= capacity < (1ULL << 56) or row_bytes < 1:
            raise ValueError(f"cannot index {capacity} rows of {row_bytes} bytes")
        self.slots = map_resize(&self.table, capacity * 4 // 3 + 1)
        self.room = capacity
        self.row_bytes = row_bytes
        self.buffers = []

    def add(
        self,
        const uint64_t[::1] keys not None,
        const uint8_t[:, ::1] rows not None,
        const uint8_t[::1] chosen=None,
    ):
        """Index ``rows``, or those that are ``chosen``, and keep them alive."""
        cdef Py_ssize_t i, n = keys.shape[0]
        cdef bint every = chosen is None
        cdef Py_ssize_t count = n if every else np.count_nonzero(chosen)
        fits = rows.shape[0] == n and rows.shape[1] == self.row_bytes and count <= self.room
        if not (fits and (every or chosen.shape[0] == n)):
            raise ValueError(f"{n} keys and their rows do not fit this index")
        self.room -= count
        self.buffers.append(rows)
        with nogil:
            for i in range(n):
                if i + BLOCK < n:
                    map_prefetch(&self.table, keys[i + BLOCK])
                if every or chosen[i]:
                    map_seek(&self.table, keys[i])[0] = map_slot(keys[i], <uintptr_t>&rows[i, 0])

    def contains(self, const uint64_t[::1] keys not None):
        """Return which keys have a row."""
        cdef Py_ssize_t i, n = keys.shape[0]
        stored = np.empty(n, np.bool_)
        cdef uint8_t[::1] flags = stored.view(np.uint8)
        with nogil:
            for i in range(n):
                if i + BLOCK < n:
                    map_prefetch(&self.table, keys[i + BLOCK])
                flags[i] = map_seek(&self.table, keys[i]).value != 0
        return stored

    def gather(
        self,
        const uint64_t[::1] keys not None,
        uint8_t[:, ::1] out not None,
        uint8_t[::1] missing not None,
    ):
        """Copy each key's row to ``out``, or else flag it in ``missing``."""
        cdef Py_ssize_t i, count, start = 0, n = keys.shape[0]
        cdef const uint8_t* found[BLOCK]
        if out.shape[0] != n or out.shape[1] != self.row_bytes or missing.shape[0] != n:
            raise ValueError(f"the outputs do not fit {n} rows of {self.row_bytes} bytes")
        with nogil:
            while start < n:
                count = min(<Py_ssize_t>BLOCK, n - start)
                for i in range(count):
                    map_prefetch(&self.table, keys[start + i])
                for i in range(count):
                    found[i] = <uint8_t*><uintptr_t>map_seek(&self.table, keys[start + i]).value
                    prefetch(found[i])
                for i in range(count):
                    missing[start + i] = found[i] == NULL
                    if found[i] != NULL:
                        memcpy(&out[start + i, 0], found[i], self.row_bytes)
                start += count
