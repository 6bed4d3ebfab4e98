"""Turning rows of codes, a few for each column, into sparse rows."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from expansion cimport IS_BIN, IS_KEY, IS_UNUSED, IS_VALUED_BIN, Layout, expand_row, layout_of
from scan cimport mix_key, prefetch

import numpy as np

cdef enum:
    ROWS_AHEAD = 4

KEY, BIN, VALUED_BIN, UNUSED = IS_KEY, IS_BIN, IS_VALUED_BIN, IS_UNUSED


def first_in_row(const int64_t[::1] rows not None, const uint64_t[::1] keys not None):
    """Mark each key that is not a repeat within its row. The entries of a row must be together."""
    cdef Py_ssize_t n = keys.shape[0], start = 0, end, i
    if rows.shape[0] != n:
        raise ValueError(f"there are {rows.shape[0]} rows for {n} keys")
    firsts = np.empty(n, np.bool_)
    cdef uint8_t[::1] first = firsts.view(np.uint8)
    # A slot holds the place of an entry plus one, so those of earlier rows count as free.
    cdef int64_t[::1] slots = np.zeros(4 * n + 4, np.int64)
    cdef uint64_t slot, mask
    with nogil:
        while start < n:
            end, mask = start, 1
            while end < n and rows[end] == rows[start]:
                end += 1
            while mask < <uint64_t>(2 * (end - start)):
                mask = 2 * mask + 1
            for i in range(start, end):
                slot = mix_key(keys[i]) & mask
                while slots[slot] > start and keys[slots[slot] - 1] != keys[i]:
                    slot = (slot + 1) & mask
                first[i], slots[slot] = slots[slot] <= start, i + 1
            start = end
    return firsts


def expand(
    const uint64_t[:, ::1] codes not None,
    const uint32_t[::1] order not None,
    const uint8_t[::1] kinds not None,
    const uint16_t[::1] code_fields not None,
    const float[::1] code_values not None,
    const uint64_t[::1] value_keys not None,
    const uint64_t[:, ::1] bin_keys not None,
    const int64_t[::1] gaps not None,
):
    """Return the offsets, keys, values and fields of the rows ``order`` of ``codes``.

    Each of a row's codes has its kind, field, value and value key. A KEY stands for itself. A BIN
    is a row of ``bin_keys``, which holds three keys and how many of them count. So is the low half
    of a VALUED_BIN, whose high half is a float: the value of its value key. Each row ends with room
    for ``gaps[row]`` more entries.
    """
    cdef Py_ssize_t rows = order.shape[0], width = codes.shape[1], row, i, n = 0, count = 0
    cdef Layout layout = layout_of(kinds, code_fields, code_values, value_keys, bin_keys)
    if gaps.shape[0] != rows or layout.width != width:
        raise ValueError("there must be a gap for each row, and a kind for each code")
    cdef Py_ssize_t most = rows * layout.widest + 1
    for row in range(rows):
        if order[row] >= codes.shape[0] or gaps[row] < 0:
            raise IndexError(f"row {order[row]} does not exist, or its gap is negative")
        most += gaps[row]
    offsets, keys = np.zeros(rows + 1, np.int64), np.empty(most, np.uint64)
    values, fields = np.empty(most, np.float32), np.empty(most, np.uint16)
    cdef int64_t[::1] offset = offsets
    cdef uint64_t[::1] key_view = keys
    cdef float[::1] value_view = values
    cdef uint16_t[::1] field_view = fields
    cdef const uint64_t* code = NULL
    with nogil:
        for row in range(rows):
            if width:
                code = &codes[order[min(row + ROWS_AHEAD, rows - 1)], 0]
                for i in range(0, min(width + 7, 64), 8):
                    prefetch(code + i)
                code = &codes[order[row], 0]
            count = expand_row(layout, code, &key_view[n], &value_view[n], &field_view[n])
            if count < 0:
                break
            n += count + gaps[row]
            offset[row + 1] = n
    if count < 0:
        raise IndexError("a code names a bin that does not exist")
    return offsets, keys[:n], values[:n], fields[:n]
