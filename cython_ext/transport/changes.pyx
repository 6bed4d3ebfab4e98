"""Packs keys and rows for a receiver that knows most of them: only those that differ travel.

Packed rows are the length of the rest, a bit for each row, and then the rows whose bits are set.
What the receiver knows is the matrix ``known`` for the first rows, and ``blank`` for all others.
"""

import numpy as np

cimport numpy as cnp
from buffers cimport data_of, new_vector
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset
from views cimport bytes_of, padded, start_of, view_of

cnp.import_array()


cdef extern from "aggregate.h" nogil:
    int64_t find_repeats(const uint64_t*, int64_t, uint64_t*, uint32_t*, uint32_t*)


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


def pack_keys(earlier, keys, sources):
    """Put first those ``keys`` that the receiver has among ``earlier``, in their order there.

    Returns the keys and their sources in that order, how many it has, and the packed keys: a bit
    for each earlier one, and then the new ones. Neither list has repeats.
    """
    cdef int64_t i, place, count, hot = 0, old = len(earlier), n = len(keys)
    cdef int64_t head = head_bytes(old) - 8
    cdef cnp.ndarray lists = new_vector(2 * (old + n), cnp.NPY_UINT64)
    cdef cnp.ndarray numbers = new_vector(4 * (old + n), cnp.NPY_UINT32)
    cdef cnp.ndarray ordered = new_vector(n, cnp.NPY_UINT64), order = new_vector(n, cnp.NPY_UINT32)
    cdef cnp.ndarray packed = new_vector(head + 8 * n, cnp.NPY_UINT8)
    cdef const uint32_t* source = <uint32_t*>data_of(sources, n, 4)
    cdef uint64_t* both = <uint64_t*>start_of(lists)
    cdef uint64_t* key_out = <uint64_t*>start_of(ordered)
    cdef uint32_t* source_out = <uint32_t*>start_of(order)
    cdef uint32_t* firsts = <uint32_t*>start_of(numbers)
    cdef uint32_t* places = firsts + old + n
    cdef uint32_t* repeats = places + old + n
    cdef uint8_t* marks = <uint8_t*>start_of(packed)
    memcpy(both, data_of(earlier, old, 8), 8 * old)
    memcpy(both + old, data_of(keys, n, 8), 8 * n)
    with nogil:
        count = find_repeats(both, old + n, both + old + n, firsts, repeats)
        if count < 0:
            raise MemoryError()
        memset(marks, 0, head)
        memset(places, 0, 4 * old)
        for i in range(old + n - count):
            if repeats[2 * i] < old or repeats[2 * i + 1] >= old or places[repeats[2 * i + 1]]:
                raise ValueError("a key is repeated")
            places[repeats[2 * i + 1]] = repeats[2 * i]
        for i in range(old):
            marks[i >> 3] |= (places[i] > 0) << (i & 7)
            firsts[hot] = places[i]
            hot += places[i] > 0
        for i in range(n):
            place = firsts[i if i < hot else old + i - hot] - old
            key_out[i], source_out[i] = both[old + place], source[place] if source else place
        memcpy(marks + head, key_out + hot, 8 * (n - hot))
    return ordered, order, hot, bytes_of(packed, 0, head + 8 * (n - hot))


cdef inline void keep_each(
    char* out, const char* rows, const uint8_t* marks, int64_t count, int64_t size
) noexcept nogil:
    cdef int64_t i
    for i in range(count):
        memcpy(out, rows + i * size, size)  # always, as in pack_each
        out += (marks[i >> 3] >> (i & 7) & 1) * size


def kept(cnp.ndarray packed not None, cnp.ndarray earlier not None, cnp.ndarray new=None):
    """Return those ``earlier`` keys or rows that packed keys mark, and after them any ``new``."""
    cdef int64_t i, hot = 0, old = len(earlier), more = 0 if new is None else len(new)
    cdef int64_t width = earlier.shape[1] if earlier.ndim == 2 else 0
    cdef int64_t itemsize = cnp.PyArray_ITEMSIZE(earlier), size = max(width, 1) * itemsize
    cdef const char* rows = <char*>data_of(earlier, old * max(width, 1), itemsize)
    cdef const uint8_t* marks = <uint8_t*>data_of(packed, len(packed), 1)
    if 8 * len(packed) < old:
        raise IndexError("the packed keys are cut short")
    for i in range(old):
        hot += marks[i >> 3] >> (i & 7) & 1
    cdef cnp.ndarray room = new_vector((hot + more + 1) * size, cnp.NPY_UINT8)
    cdef char* out = start_of(room)
    with nogil:
        if size == 4:
            keep_each(out, rows, marks, old, 4)
        elif size == 8:
            keep_each(out, rows, marks, old, 8)
        else:
            keep_each(out, rows, marks, old, size)
    if more:
        memcpy(out + hot * size, data_of(new, more * max(width, 1), itemsize), more * size)
    return view_of(room, 0, cnp.PyArray_TYPE(earlier), hot + more, width)
