"""Pairs of a user and an item: plain lines in one pass, and ids as the numbers that they may be."""

from libc.math cimport fabs, isfinite, rint
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from scan cimport (
    SCAN_HASH_START, mix_key, scan_count, scan_decimal, scan_hash, scan_is_digit, scan_unsigned
)
from spelling cimport Cell, cell_trimmed

import numpy as np

cdef enum:
    LONGEST_NUMBER = 63


cdef inline Cell unquoted(Cell cell) noexcept nogil:
    if cell.size >= 2 and cell.text[0] == c'"' and cell.text[cell.size - 1] == c'"':
        return Cell(cell.text + 1, cell.size - 2)
    return cell


cdef inline bint read_grouped(Cell field, uint64_t* key) noexcept nogil:
    """Read a number that a spreadsheet has cut into thousands, such as 1,234,567."""
    cdef Py_ssize_t i, size = field.size
    if not 5 <= size <= 23 or size % 4 == 0 or field.text[0] == c"0":
        return False
    cdef uint8_t mark = field.text[size - 4]
    key[0] = 0
    for i in range(size):
        if (size - i) % 4 == 0:
            if field.text[i] != mark or mark not in b",. '":
                return False
        elif scan_is_digit(field.text[i]):
            key[0] = key[0] * 10 + (field.text[i] - c"0")
        else:
            return False
    return True


cdef inline uint64_t lenient_key(Cell field) noexcept nogil:
    cdef uint8_t copy[LONGEST_NUMBER + 1]
    cdef const uint8_t* p
    cdef const uint8_t* end
    cdef Py_ssize_t size = field.size
    cdef uint64_t key = 0
    cdef double number
    if read_grouped(field, &key):
        return key
    if 0 < size <= LONGEST_NUMBER and (scan_is_digit(field.text[0]) or field.text[0] == c"-"):
        memcpy(copy, field.text, size)
        copy[size] = c"\n"
        end = copy + size
        p = scan_unsigned(copy + (copy[0] == c"-"), end, &key)
        if p != NULL and (p == end or (end - p == 2 and p[0] in b".," and p[1] == c"0")):
            return -key if copy[0] == c"-" else key
        if p == copy + 1 and p[0] in b".," and size > 6 and copy[size - 3] == c"+":
            copy[1] = c"."
            if scan_decimal(copy, &number) == end and number < 1e15:
                if fabs(number - rint(number)) <= 1e-15 * number:
                    return <uint64_t><int64_t>rint(number)
    return mix_key(scan_hash(SCAN_HASH_START, field.text, size))


def lenient_keys(
    const int32_t[::1] starts not None,
    const int32_t[::1] ends not None,
    const uint8_t[::1] text not None,
):
    """Return the whole number that each cell stands for, in any notation, or else its hash.

    Saved models have these keys, so they must not change.
    """
    cdef Py_ssize_t i, n = starts.shape[0]
    cdef const uint8_t* base = b""
    if ends.shape[0] != n:
        raise ValueError("there must be as many ends as starts")
    for i in range(n):
        if not 0 <= starts[i] <= ends[i] <= text.shape[0]:
            raise ValueError("a cell reaches outside the text")
    if text.shape[0]:
        base = &text[0]
    keys = np.empty(n, np.uint64)
    cdef uint64_t[::1] key = keys
    cdef Cell cell
    with nogil:
        for i in range(n):
            cell = cell_trimmed(Cell(base + starts[i], ends[i] - starts[i]))
            key[i] = lenient_key(unquoted(cell))
    return keys


cdef enum Role:
    USER, ITEM, RATING, UNUSED


cdef inline const uint8_t* plain_field(
    const uint8_t* start, const uint8_t* end, uint8_t role, uint8_t separator, uint64_t* pair,
    float* rating
) noexcept nogil:
    """Read a field that needs no cleaning, and return its end; NULL for any other."""
    cdef const uint8_t* p = start
    cdef double number = 0
    if role < RATING:
        p = scan_unsigned(start, end, pair + role)
        if p == NULL or (start[0] == c"0" and p - start > 1):
            return NULL
        return p
    if role == RATING:
        p = scan_decimal(start, &number)
        rating[0] = <float>number
        if p == NULL or p - start > LONGEST_NUMBER or not isfinite(rating[0]):
            return NULL
        return p
    while c"#" < p[0] < 128 and p[0] != separator:  # no blank, quote or comment
        p += 1
    if p == start:
        return NULL
    return p


def read_plain_lines(const uint8_t[::1] text not None, uint8_t separator, int width, columns):
    """Return the ratings and the interleaved keys of lines, or None unless all lines are plain.

    A plain line has ``width`` fields. Its ``columns`` hold two whole numbers, and perhaps a
    decimal one, which is otherwise 1.
    """
    cdef Py_ssize_t size = text.shape[0], row
    cdef int place
    if size == 0 or text[size - 1] != c"\n":
        return None
    if not 2 <= len(set(columns)) == len(columns) <= 3 or set(columns) - set(range(width)):
        raise ValueError("the user, the item and any rating each need a column of the line")
    cdef uint8_t[::1] roles = np.full(width, UNUSED, np.uint8)
    for role, place in enumerate(columns):
        roles[place] = role
    cdef const uint8_t* p = &text[0]
    cdef const uint8_t* end = p + size
    cdef Py_ssize_t rows = scan_count(p, size, c"\n")
    ratings, keys = np.ones(rows, np.float32), np.empty(2 * rows, np.uint64)
    cdef float[::1] rating = ratings
    cdef uint64_t[::1] key = keys
    with nogil:
        for row in range(rows):
            for place in range(width):
                p = plain_field(p, end, roles[place], separator, &key[2 * row], &rating[row])
                if p == NULL or p[0] != (separator if place + 1 < width else c"\n"):
                    with gil:
                        return None
                p += 1
    return ratings, keys
