"""Packs rows for a receiver that knows most of them: only those that differ travel.

Packed rows are the length of the rest, a bit for each row, and then the rows whose bits are set.
What the receiver knows is the matrix ``known`` for the first rows, and ``blank`` for all others.
"""

from mpips._kernels.store.aggregate import number_keys

import numpy as np

cimport numpy as cnp
from buffers cimport data_of, new_vector
from libc.stdint cimport int64_t, uint8_t, uint32_t
from libc.string cimport memcmp, memcpy, memset
from views cimport padded, start_of

cnp.import_array()


cdef struct batch_t:
    uint8_t* marks
    char* changed
    char* rows
    const uint32_t* sources
    const char* known
    const char* blank
    int64_t count, known_count, row_bytes


cpdef int64_t head_bytes(int64_t count) noexcept:
    """Return where the rows begin, if ``count`` are packed."""
    return 8 + padded((count + 7) // 8)


cdef batch_t describe(cnp.ndarray packed, cnp.ndarray rows, sources, known, blank) except *:
    cdef batch_t batch
    cdef int64_t i, width = rows.shape[1], itemsize = cnp.PyArray_ITEMSIZE(rows), given = len(rows)
    cdef uint32_t highest = 0
    batch.count = given if sources is None else len(sources)
    batch.known_count, batch.row_bytes = 0 if known is None else len(known), width * itemsize
    batch.rows = <char*>data_of(rows, given * width, itemsize)
    batch.sources = <uint32_t*>data_of(sources, batch.count, 4)
    batch.known = <char*>data_of(known, batch.known_count * width, itemsize)
    batch.blank = <char*>data_of(blank, width, itemsize)
    batch.marks = <uint8_t*>data_of(packed, len(packed), 1) + 8
    batch.changed = start_of(packed) + head_bytes(batch.count)
    if batch.sources:
        for i in range(batch.count):
            highest = max(highest, batch.sources[i])
    if (batch.count and highest >= given) or len(packed) < head_bytes(batch.count):
        raise IndexError("the rows do not fit their arrays")
    return batch


cdef inline int64_t pack_each(batch_t batch, int64_t size) noexcept nogil:
    cdef int64_t i, used = 0
    cdef bint differs
    for i in range(batch.count):
        row = batch.rows + (batch.sources[i] if batch.sources else i) * size
        known = batch.known + i * size if i < batch.known_count else batch.blank
        differs = memcmp(row, known, size) != 0
        memcpy(batch.changed + used, row, size)  # always, so that there is no branch to mispredict
        batch.marks[i >> 3] |= differs << (i & 7)
        used += differs * size
    return used


cdef inline void unpack_each(batch_t batch, int64_t size) noexcept nogil:
    cdef int64_t i, used = 0
    cdef int differs
    cdef const char* choices[2]
    for i in range(batch.count):
        differs = batch.marks[i >> 3] >> (i & 7) & 1
        choices[0] = batch.known + i * size if i < batch.known_count else batch.blank
        choices[1] = batch.changed + used
        row = batch.rows + (batch.sources[i] if batch.sources else i) * size
        memcpy(row, choices[differs], size)
        used += differs * size


def pack(cnp.ndarray rows not None, sources, known, blank not None, cnp.ndarray packed not None):
    """Pack ``rows[sources]`` into bytes that have room for all, and return how many were used."""
    cdef batch_t batch = describe(packed, rows, sources, known, blank)
    cdef int64_t used, head = head_bytes(batch.count)
    if len(packed) < head + batch.count * batch.row_bytes:
        raise IndexError("the rows do not fit their arrays")
    with nogil:
        memset(batch.marks, 0, head - 8)
        used = pack_each(batch, 4) if batch.row_bytes == 4 else pack_each(batch, batch.row_bytes)
    (<int64_t*>start_of(packed))[0] = used
    return head + used


def changed_count(cnp.ndarray packed not None, int64_t count):
    """Return how many of the ``count`` packed rows differ."""
    return int(np.bitwise_count(packed[8:head_bytes(count)].view(np.uint64)).sum())


def unpack(cnp.ndarray packed not None, known, blank not None, cnp.ndarray rows not None, sources):
    """Fill ``rows[sources]`` with what ``pack`` was given, and return the bytes that it used."""
    cdef batch_t batch = describe(packed, rows, sources, known, blank)
    cdef int64_t used = head_bytes(batch.count) + (<int64_t*>start_of(packed))[0]
    if used > len(packed):
        raise IndexError("the packed rows are cut short")
    with nogil:
        if batch.row_bytes == 4:
            unpack_each(batch, 4)
        else:
            unpack_each(batch, batch.row_bytes)
    return used


def match_keys(earlier, keys):
    """Return which ``earlier`` keys are among ``keys``, and an order of ``keys``.

    It has those first, as ``earlier`` has them, and then the new ones. Neither list has repeats.
    """
    cdef int64_t i, at = 0, old = len(earlier), n = len(keys)
    numbers = number_keys(np.concatenate([earlier, keys]))[1]
    kept = np.zeros(old, bool)
    if numbers is None:
        return kept, np.arange(n, dtype=np.uint32)
    cdef cnp.ndarray order = new_vector(n + 1, cnp.NPY_UINT32)
    cdef cnp.ndarray places = np.full(old + n, n, np.uint32)
    cdef const uint32_t* number = <uint32_t*>start_of(numbers) + old
    cdef uint32_t* order_out = <uint32_t*>start_of(order)
    cdef uint32_t* place = <uint32_t*>start_of(places)
    cdef uint8_t* is_kept = <uint8_t*>start_of(kept)
    with nogil:
        for i in range(n):
            place[number[i]] = i
        for i in range(old + n):
            order_out[at] = place[i]
            at += place[i] < n
        for i in range(old):
            is_kept[i] = place[i] < n
    return kept, order[:n]
