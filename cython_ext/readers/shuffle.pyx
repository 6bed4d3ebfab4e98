"""Keeping parsed rows compactly, and gathering them in any order."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.string cimport memcpy

from scan cimport mix_key, prefetch

import numpy as np


cdef extern from "packing.h" nogil:
    bint any_key_is_wide(const uint64_t* keys, int64_t n)
    bint any_value_is_not_one(const float* values, int64_t n)
    void narrow_keys(uint32_t* to, const uint64_t* keys, int64_t n)
    void widen_keys(uint64_t* to, const uint32_t* keys, int64_t n)

# A row is one record of 32-bit words: its label, its count of keys shifted left past two flags,
# its keys, then its values unless all are 1. That costs one run of cache misses, not four.
cdef enum:
    HEADER = 2
    WIDE_KEYS = 1
    HAS_VALUES = 2
    LINES_AHEAD = 32


def permutation(Py_ssize_t n, uint64_t seed):
    """Return 0..n-1 shuffled. Checkpoints refer to this order, so it may never change."""
    if not 0 <= n < (<Py_ssize_t>1 << 32):
        raise ValueError(f"cannot shuffle {n} rows at once")
    result = np.empty(n, np.uint32)
    cdef uint32_t[::1] order = result
    cdef Py_ssize_t i, j
    with nogil:
        seed = mix_key(seed)
        for i in range(n):
            seed += 0x9e3779b97f4a7c15ULL
            j = ((mix_key(seed) >> 32) * <uint64_t>(i + 1)) >> 32
            order[i] = i
            order[i], order[j] = order[j], order[i]
    return result


cdef class PackedRows:
    """Sparse rows, appended in bulk and then taken by index.

    They share one buffer, at first of ``room`` bytes: a large one gets huge pages, without which
    each row taken would also miss the TLB.
    """

    cdef object words, starts
    cdef Py_ssize_t rows, used
    cdef Py_ssize_t stride  # the words in a record, while all have as many; else 0
    cdef Py_ssize_t narrowest  # the fewest words that any record spends on a key
    cdef bint weighted

    def __cinit__(self, Py_ssize_t room=0):
        self.words, self.starts = np.empty(room // 4, np.uint32), np.zeros(1, np.uint32)
        self.narrowest = 3

    def __len__(self):
        return self.rows

    @property
    def nbytes(self):
        """The size after ``trim``."""
        return 4 * (self.used + (0 if self.stride else self.rows))

    def trim(self):
        """Give back the room that was not used."""
        self.words.resize(self.used, refcheck=False)
        self.starts.resize(1 if self.stride else self.rows + 1, refcheck=False)

    def move(self, to):
        """Replace its arrays by what ``to`` makes of them, which may be read-only."""
        self.words, self.starts = to((self.words, self.starts))

    def append(
        self,
        const float[::1] labels not None,
        const int64_t[::1] offsets not None,
        const uint64_t[::1] keys not None,
        const float[::1] values not None,
    ):
        cdef Py_ssize_t rows = labels.shape[0], n = keys.shape[0], row, count
        if offsets.shape[0] != rows + 1 or values.shape[0] != n:
            raise ValueError("the arrays' lengths do not match")
        if offsets[0] != 0 or offsets[rows] != n or n >= 1 << 30:
            raise ValueError("the offsets must run from 0 to the count of keys, below 2^30")
        if rows == 0:
            return
        cdef bint even = True
        for row in range(rows):
            if offsets[row] > offsets[row + 1]:
                raise ValueError("the offsets must not decrease")
            even &= offsets[row + 1] - offsets[row] == offsets[1]
        cdef const uint64_t* key = &keys[0] if n else NULL
        cdef const float* value = &values[0] if n else NULL
        cdef bint wide, weighted
        with nogil:
            wide, weighted = any_key_is_wide(key, n), any_value_is_not_one(value, n)
        cdef uint32_t flags = (WIDE_KEYS if wide else 0) | (HAS_VALUES if weighted else 0)
        cdef Py_ssize_t width = (2 if flags & WIDE_KEYS else 1) + (weighted != 0)
        cdef Py_ssize_t at = self.used, after = at + HEADER * rows + width * n
        if after >= <Py_ssize_t>1 << 32:
            raise ValueError("packed rows must stay below 16 GiB")

        cdef Py_ssize_t stride = HEADER + width * offsets[1] if even else 0
        if self.rows and self.stride and stride != self.stride:
            self.starts = np.arange(self.rows + 1, dtype=np.uint32) * np.uint32(self.stride)
        if self.rows and stride != self.stride:
            stride = 0
        if not stride:
            self.starts = grown(self.starts, self.rows + 1, self.rows + rows + 1)
        self.words = grown(self.words, at, after)
        cdef uint32_t[::1] words = self.words, starts = self.starts
        cdef uint32_t* p = &words[at]
        with nogil:
            for row in range(rows):
                count = offsets[row + 1] - offsets[row]
                memcpy(p, &labels[row], 4)
                p[1] = <uint32_t>count << 2 | flags
                p += HEADER
                if flags & WIDE_KEYS:
                    memcpy(p, key, 8 * count)
                    p += 2 * count
                else:
                    narrow_keys(p, key, count)
                    p += count
                if weighted:
                    memcpy(p, value, 4 * count)
                    p += count
                key += count
                value += count
                if not stride:
                    starts[self.rows + row + 1] = p - &words[0]
        self.rows, self.used, self.stride = self.rows + rows, after, stride
        self.narrowest, self.weighted = min(self.narrowest, width), self.weighted or weighted

    def take(self, const uint32_t[::1] order not None):
        """Return the labels, offsets, keys and values of the rows ``order``."""
        cdef const uint32_t[::1] words = self.words, starts = self.starts
        cdef Py_ssize_t rows = order.shape[0], stride = self.stride, size = 0, row, i, count
        for row in range(rows):
            if order[row] >= self.rows:
                raise IndexError(f"row {order[row]} is outside [0, {self.rows})")
        labels, offsets = np.empty(rows, np.float32), np.empty(rows + 1, np.int64)
        cdef float[::1] label = labels
        cdef int64_t[::1] offset = offsets
        # Until a row is copied, its end offset holds where its record starts.
        with nogil:
            offset[0] = 0
            for row in range(rows):
                i = order[row]
                offset[row + 1] = i * stride if stride else starts[i]
                size += stride if stride else starts[i + 1] - starts[i]

        cdef Py_ssize_t most = (size - HEADER * rows) // self.narrowest, n = 0
        keys, values = np.empty(most + 1, np.uint64), np.empty(most + 1, np.float32)
        cdef uint64_t[::1] key_view = keys
        cdef float[::1] value_view = values
        cdef uint64_t* key = &key_view[0]
        cdef float* value = &value_view[0]
        cdef Py_ssize_t length = size // max(rows, 1)
        cdef Py_ssize_t lines = 1 if length < 8 else min(length // 16 + 2, 8)
        cdef Py_ssize_t ahead = LINES_AHEAD // lines
        cdef bint weighted = self.weighted
        cdef const uint32_t* p
        with nogil:
            for row in range(rows):
                if row + ahead < rows:
                    p = &words[offset[row + ahead + 1]]
                    for i in range(lines):
                        prefetch(p + 16 * i)
                p = &words[offset[row + 1]]
                memcpy(&label[row], p, 4)
                count = p[1] >> 2
                if p[1] & WIDE_KEYS:
                    memcpy(key + n, p + HEADER, 8 * count)
                else:
                    widen_keys(key + n, p + HEADER, count)
                if p[1] & HAS_VALUES:
                    memcpy(value + n, p + HEADER + (count << (p[1] & WIDE_KEYS)), 4 * count)
                elif weighted:
                    for i in range(count):
                        value[n + i] = 1
                n += count
                offset[row + 1] = n
            if not weighted:
                for i in range(n):
                    value[i] = 1
        return labels, offsets, keys[:n], values[:n]


cdef grown(array, Py_ssize_t used, Py_ssize_t needed):
    """Return ``array``, or a longer one with the same first ``used`` items."""
    if needed <= len(array):
        return array
    longer = np.empty(max(needed, 2 * len(array)), array.dtype)
    longer[:used] = array[:used]
    return longer
