"""Keeping parsed rows compactly, and gathering them in any order."""

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from scan cimport scan_mix

import numpy as np

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void*) nogil

# A row is one record: this header, its keys, then its values unless all are 1. One record
# costs one run of cache misses, where four arrays would cost four.
cdef struct Header:
    float label
    uint32_t shape  # the count of keys, shifted left past the two flags

cdef enum:
    WIDE_KEYS = 1
    HAS_VALUES = 2
    AHEAD = 4


def permutation(Py_ssize_t n, uint64_t seed):
    """Return 0..n-1 shuffled. Checkpoints refer to this order, so it may never change."""
    if not 0 <= n < (<Py_ssize_t>1 << 32):
        raise ValueError(f"cannot shuffle {n} rows at once")
    result = np.empty(n, np.int64)
    cdef int64_t[::1] order = result
    cdef Py_ssize_t i, j
    with nogil:
        seed = scan_mix(seed)
        for i in range(n):
            seed += 0x9e3779b97f4a7c15ULL
            j = ((scan_mix(seed) >> 32) * <uint64_t>(i + 1)) >> 32
            order[i] = i
            order[i], order[j] = order[j], order[i]
    return result


cdef class PackedRows:
    """Sparse rows, appended in bulk and then taken by index."""

    cdef list pages, address_pages
    cdef const uintptr_t[::1] addresses
    cdef Py_ssize_t rows
    cdef readonly Py_ssize_t nbytes

    def __cinit__(self):
        self.pages, self.address_pages = [], []
        self.addresses = np.empty(0, np.uintp)

    def __len__(self):
        return self.rows

    def append(
        self,
        const float[::1] labels not None,
        const int64_t[::1] offsets not None,
        const uint64_t[::1] keys not None,
        const float[::1] values not None,
    ):
        cdef Py_ssize_t rows = labels.shape[0], n = keys.shape[0], row, i, count
        if offsets.shape[0] != rows + 1 or values.shape[0] != n:
            raise ValueError("the arrays' lengths do not match")
        if offsets[0] != 0 or offsets[rows] != n or n >= 1 << 30:
            raise ValueError("the offsets must run from 0 to the count of keys, below 2^30")
        for row in range(rows):
            if offsets[row] > offsets[row + 1]:
                raise ValueError("the offsets must not decrease")
        if rows == 0:
            return
        cdef const uint64_t* key = &keys[0] if n else NULL
        cdef const float* value = &values[0] if n else NULL
        cdef uint64_t key_bits = 0
        cdef uint32_t weighted = 0
        with nogil:
            for i in range(n):
                key_bits |= key[i]
            for i in range(n):
                weighted |= value[i] != 1
        cdef uint32_t flags = (WIDE_KEYS if key_bits >> 32 else 0) | (HAS_VALUES if weighted else 0)
        cdef Py_ssize_t width = (8 if flags & WIDE_KEYS else 4) + (4 if weighted else 0)

        page = np.empty(rows * sizeof(Header) + n * width, np.uint8)
        addresses = np.empty(rows, np.uintp)
        cdef uint8_t[::1] page_view = page
        cdef uintptr_t[::1] address = addresses
        cdef uint8_t* p = &page_view[0]
        with nogil:
            for row in range(rows):
                count = offsets[row + 1] - offsets[row]
                address[row] = <uintptr_t>p
                (<Header*>p)[0] = Header(labels[row], <uint32_t>count << 2 | flags)
                p += sizeof(Header)
                if flags & WIDE_KEYS:
                    memcpy(p, key, 8 * count)
                    p += 8 * count
                else:
                    for i in range(count):
                        (<uint32_t*>p)[i] = <uint32_t>key[i]
                    p += 4 * count
                if weighted:
                    memcpy(p, value, 4 * count)
                    p += 4 * count
                key += count
                value += count
        self.pages.append(page)
        self.address_pages.append(addresses)
        self.rows += rows
        self.nbytes += page.nbytes + addresses.nbytes

    def take(self, const int64_t[::1] order not None):
        """Return the labels, offsets, keys and values of the rows ``order``."""
        if self.addresses.shape[0] != self.rows:
            self.address_pages = [np.concatenate(self.address_pages)]
            self.addresses = self.address_pages[0]
        cdef const uintptr_t[::1] address = self.addresses
        cdef Py_ssize_t rows = order.shape[0], row, i, count
        for row in range(rows):
            if not 0 <= order[row] < self.rows:
                raise IndexError(f"row {order[row]} is outside [0, {self.rows})")

        labels, offsets = np.empty(rows, np.float32), np.empty(rows + 1, np.int64)
        cdef float[::1] label = labels
        cdef int64_t[::1] offset = offsets
        cdef const Header* header
        with nogil:
            offset[0] = 0
            for row in range(rows):
                header = <const Header*>address[order[row]]
                label[row] = header.label
                offset[row + 1] = offset[row] + (header.shape >> 2)
        keys, values = np.empty(offset[rows], np.uint64), np.empty(offset[rows], np.float32)
        if offset[rows] == 0:
            return labels, offsets, keys, values

        cdef uint64_t[::1] key_view = keys
        cdef float[::1] value_view = values
        cdef uint64_t* key = &key_view[0]
        cdef float* value = &value_view[0]
        cdef const uint8_t* p
        with nogil:
            for row in range(rows):
                if row + AHEAD < rows:
                    p = <const uint8_t*>address[order[row + AHEAD]]
                    for i in range(1, 5):
                        prefetch(p + 64 * i)
                header = <const Header*>address[order[row]]
                count = header.shape >> 2
                p = <const uint8_t*>(header + 1)
                if header.shape & WIDE_KEYS:
                    memcpy(key, p, 8 * count)
                    p += 8 * count
                else:
                    for i in range(count):
                        key[i] = (<const uint32_t*>p)[i]
                    p += 4 * count
                if header.shape & HAS_VALUES:
                    memcpy(value, p, 4 * count)
                else:
                    for i in range(count):
                        value[i] = 1
                key += count
                value += count
        return labels, offsets, keys, values
