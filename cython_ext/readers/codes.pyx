"""Turning rows of codes, a few for each column, into sparse rows."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from scan cimport mix_key, prefetch

import numpy as np

cdef enum:
    LEVELS = 3
    ROWS_AHEAD = 4

cdef enum:
    IS_KEY, IS_BIN, IS_VALUED_BIN, IS_UNUSED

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
    cdef Py_ssize_t rows = order.shape[0], width = codes.shape[1], row, place, i, n = 0
    cdef Py_ssize_t mixed = 0, widest = 0
    if gaps.shape[0] != rows or bin_keys.shape[1] != LEVELS + 1:
        raise ValueError("there must be a gap for each row, and three keys and a count for a bin")
    if {kinds.shape[0], code_fields.shape[0], code_values.shape[0], value_keys.shape[0]} != {width}:
        raise ValueError("each code of a row needs a kind, a field, a value and a value key")
    for place in range(width):
        widest += 1 if kinds[place] == IS_KEY else LEVELS + (kinds[place] != IS_BIN)
        if kinds[place] != IS_KEY:
            mixed = place + 1  # all codes after these are keys
    cdef Py_ssize_t most = rows * widest + 1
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
    cdef uint64_t* key = &key_view[0]
    cdef float* value = &value_view[0]
    cdef uint16_t* field = &field_view[0]
    cdef const uint64_t* code = NULL
    cdef const uint64_t* found
    cdef uint32_t bits
    cdef bint outside = False
    with nogil:
        for row in range(rows):
            if width:
                code = &codes[order[min(row + ROWS_AHEAD, rows - 1)], 0]
                for i in range(0, min(width + 7, 64), 8):
                    prefetch(code + i)
                code = &codes[order[row], 0]
            for place in range(mixed):
                if kinds[place] == IS_KEY:
                    key[n], field[n], value[n] = code[place], code_fields[place], code_values[place]
                    n += 1
                    continue
                if kinds[place] == IS_UNUSED:
                    continue
                bits = <uint32_t>code[place]
                if bits >= bin_keys.shape[0]:
                    outside = True
                    break
                found = &bin_keys[bits, 0]
                memcpy(key + n, found, 8 * LEVELS)
                for i in range(LEVELS):
                    field[n + i], value[n + i] = code_fields[place], code_values[place]
                n += min(found[LEVELS], <uint64_t>LEVELS)
                if kinds[place] != IS_BIN:
                    bits = code[place] >> 32
                    key[n], field[n] = value_keys[place], code_fields[place]
                    memcpy(value + n, &bits, 4)
                    n += 1
            if mixed < width:
                memcpy(key + n, code + mixed, 8 * (width - mixed))
                memcpy(value + n, &code_values[mixed], 4 * (width - mixed))
                memcpy(field + n, &code_fields[mixed], 2 * (width - mixed))
            n += width - mixed + gaps[row]
            offset[row + 1] = n
    if outside:
        raise IndexError("a code names a bin that does not exist")
    return offsets, keys[:n], values[:n], fields[:n]
