"""Parsers that turn whole lines of text into compressed sparse rows."""

from libc.math cimport fabs, isfinite, log
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr

from scan cimport SCAN_HASH_START, mix_key, scan_count, scan_decimal, scan_hash, scan_unsigned

import numpy as np


cdef extern from "short_entries.h" nogil:
    enum:
        SPARE_COLONS

    void list_colons(const uint8_t* text, uint32_t size, uint32_t* places)
    int64_t read_short_entries(
        const uint8_t* text, uint32_t size, const uint8_t** field, const uint32_t** colon,
        uint64_t* keys, float* values
    )

cdef enum:
    INTEGER_COLUMNS = 13
    COLUMNS = 39
    TABULATED = 1024
    LARGEST_EXACT = 16777216  # float32 holds every whole number up to this

cdef enum Fault:
    NO_FAULT, BAD_LABEL, BAD_INDEX, BAD_VALUE, BAD_COUNT, BAD_WIDTH

FAULTS = (None, "label", "index", "value", "count", "width")

cdef struct Output:
    float* labels
    int64_t* offsets
    uint64_t* keys
    float* values
    Py_ssize_t rows
    const uint8_t* text
    const uint8_t* end
    const uint32_t* colon  # of LIBSVM text: see read_short_entries
    uint8_t separator
    bint exact
    Fault fault

# Reads one line. Returns its newline or, with `fault` set, the start of the field at fault.
ctypedef const uint8_t* (*LineParser)(const uint8_t*, Output*) noexcept nogil


cdef inline const uint8_t* refuse(const uint8_t* field, Output* out, Fault fault) noexcept nogil:
    out.fault = fault
    return field


cdef inline const uint8_t* line_end(const uint8_t* p, const uint8_t* end) noexcept nogil:
    return <const uint8_t*>memchr(p, c"\n", end - p)


cdef inline const uint8_t* skip_blanks(const uint8_t* p) noexcept nogil:
    while p[0] == c" " or p[0] == c"\t":
        p += 1
    return p


cdef inline const uint8_t* read_float(const uint8_t* p, float* value) noexcept nogil:
    """Return the end of the finite number that fills the word at ``p``, or NULL."""
    cdef double exact
    p = scan_decimal(p, &exact)
    if p == NULL or not (p[0] == c" " or p[0] == c"\n" or p[0] == c"\t" or p[0] == c"#"):
        return NULL
    value[0] = <float>exact
    return p if isfinite(value[0]) else NULL


cdef const uint8_t* libsvm_line(const uint8_t* p, Output* out) noexcept nogil:
    cdef const uint8_t* field
    cdef const uint8_t* digits
    cdef const uint8_t* end = out.end
    cdef uint64_t* keys = out.keys
    cdef float* values = out.values
    cdef int64_t n = out.offsets[out.rows]
    cdef uint64_t key
    cdef double value = 0
    cdef bint is_short = True  # whether the last value was one digit, as the next then may be

    field = skip_blanks(p)
    if field[0] == c"\n" or field[0] == c"#":
        return line_end(field, end)
    p = read_float(field, &out.labels[out.rows])
    if p == NULL:
        return refuse(field, out, BAD_LABEL)
    while True:
        field = skip_blanks(p)
        if is_short:
            n += read_short_entries(
                out.text, end - out.text, &field, &out.colon, keys + n, values + n
            )
        p = scan_unsigned(field, end, &key)
        if p != NULL and p[0] == c":":
            keys[n] = key
            is_short = p[1] != c"\n" and p[2] == c" "
            digits = p + 1
            p = read_float(digits, &values[n])
            if p == NULL:
                return refuse(field, out, BAD_VALUE)
            if out.exact and fabs(values[n]) >= LARGEST_EXACT:
                scan_decimal(digits, &value)
                keys[n + 1], values[n + 1] = key, <float>(value - values[n])
                n += 1
            n += 1
        elif field[0] == c"\n" or field[0] == c"#":
            break
        elif field[0] == c" " or field[0] == c"\t":
            p = field
        elif (
            field[0] | 32 == c"q" and field[1] | 32 == c"i" and field[2] | 32 == c"d"
            and field[3] == c":"
        ):
            p = field + 4
            while p[0] not in b" \t\n#:":
                p += 1
        else:
            return refuse(field, out, BAD_INDEX)
    out.rows += 1
    out.offsets[out.rows] = n
    return field if field[0] == c"\n" else line_end(field, end)


cdef uint64_t column_states[COLUMNS]  # the hash of "I1=" to "C26=", to be continued
cdef uint64_t small_count_keys[INTEGER_COLUMNS][TABULATED]


cdef uint64_t count_key(int column, double count) noexcept nogil:
    cdef uint8_t text[8]
    cdef int start = 8
    cdef double size = fabs(count)
    cdef int bucket = <int>size if size < 3 else 2 + <int>(log(size) * log(size))
    while start == 8 or bucket:
        start -= 1
        text[start] = c"0" + bucket % 10
        bucket //= 10
    if count <= -1:
        start -= 1
        text[start] = c"-"
    return mix_key(scan_hash(column_states[column], &text[start], 8 - start))


cdef void tabulate_criteo():
    cdef int column, count
    cdef bytes name
    for column in range(COLUMNS):
        if column < INTEGER_COLUMNS:
            name = b"I%d=" % (column + 1)
        else:
            name = b"C%d=" % (column + 1 - INTEGER_COLUMNS)
        column_states[column] = scan_hash(SCAN_HASH_START, name, len(name))
    for column in range(INTEGER_COLUMNS):
        for count in range(TABULATED):
            small_count_keys[column][count] = count_key(column, count)


tabulate_criteo()


cdef inline const uint8_t* next_field(
    const uint8_t* p, uint8_t separator, const uint8_t** first, const uint8_t** last
) noexcept nogil:
    """Return the end of the field at ``p``, and its bounds without spaces and quotes."""
    cdef const uint8_t* start = p
    while p[0] != separator and p[0] != c"\n":
        p += 1
    cdef const uint8_t* stop = p
    while start < stop and (start[0] == c" " or start[0] == c'"'):
        start += 1
    while start < stop and ((stop - 1)[0] == c" " or (stop - 1)[0] == c'"'):
        stop -= 1
    first[0], last[0] = start, stop
    return p


cdef const uint8_t* criteo_line(const uint8_t* line, Output* out) noexcept nogil:
    cdef const uint8_t* p = line
    cdef const uint8_t* first
    cdef const uint8_t* last
    cdef const uint8_t* digits_end
    cdef uint8_t separator = out.separator
    cdef int64_t n = out.offsets[out.rows]
    cdef int column
    cdef uint64_t whole = 0
    cdef double number

    while p[0] == separator or p[0] == c" " or p[0] == c"\t":
        p += 1
    if p[0] == c"\n":
        return p
    p = next_field(line, separator, &first, &last)
    if scan_decimal(first, &number) != last or not isfinite(<float>number):
        return refuse(line, out, BAD_LABEL)
    out.labels[out.rows] = <float>number
    for column in range(COLUMNS):
        if p[0] == c"\n":
            return refuse(line, out, BAD_WIDTH)
        p = next_field(p + 1, separator, &first, &last)
        if first == last:
            continue
        if column >= INTEGER_COLUMNS:
            out.keys[n] = mix_key(scan_hash(column_states[column], first, last - first))
        else:
            digits_end = scan_unsigned(first + (first[0] == c"-"), out.end, &whole)
            # pandas writes a column with gaps as floats.
            if digits_end == last - 2 and digits_end[0] == c"." and digits_end[1] == c"0":
                digits_end = last
            if digits_end != last:
                return refuse(first, out, BAD_COUNT)
            if first[0] == c"-":
                out.keys[n] = count_key(column, -<double>whole)
            elif whole < TABULATED:
                out.keys[n] = small_count_keys[column][whole]
            else:
                out.keys[n] = count_key(column, whole)
        out.values[n] = 1
        n += 1
    while p[0] == separator or p[0] == c" ":
        p += 1
    if p[0] != c"\n":
        return refuse(line, out, BAD_WIDTH)
    out.rows += 1
    out.offsets[out.rows] = n
    return p


cdef parse(
    const uint8_t[::1] text, LineParser parse_line, uint8_t separator, bint skip, bint exact=False
):
    cdef Py_ssize_t size = text.shape[0], most_rows, most_keys, skipped = 0
    if not 0 < size < <Py_ssize_t>1 << 31 or text[size - 1] != c"\n":
        raise ValueError("the text must end with a newline, and be shorter than 2 GiB")
    cdef const uint8_t* p = &text[0]
    with nogil:
        most_rows = scan_count(p, size, c"\n")
        most_keys = scan_count(p, size, separator)

    labels, offsets = np.empty(most_rows, np.float32), np.empty(most_rows + 1, np.int64)
    room = most_keys * (1 + exact) + 1
    keys, values = np.empty(room, np.uint64), np.empty(room, np.float32)
    cdef float[::1] label_view = labels, value_view = values
    cdef int64_t[::1] offset_view = offsets
    cdef uint64_t[::1] key_view = keys
    cdef uint32_t[::1] colons = np.empty(most_keys + SPARE_COLONS, np.uint32)
    cdef Output out = Output(
        &label_view[0], &offset_view[0], &key_view[0], &value_view[0], 0, p, p + size, &colons[0],
        separator, exact, NO_FAULT,
    )
    out.offsets[0] = 0
    with nogil:
        if separator == c":":
            list_colons(p, size, &colons[0])
        while p < out.end:
            p = parse_line(p, &out)
            if out.fault != NO_FAULT:
                if not skip:
                    break
                skipped += 1
                out.fault = NO_FAULT
                p = line_end(p, out.end)
            p += 1
    n = out.offsets[out.rows]
    arrays = labels[:out.rows], offsets[:out.rows + 1], keys[:n], values[:n]
    return arrays, skipped, FAULTS[<int>out.fault], p - &text[0]


def parse_libsvm(const uint8_t[::1] text not None, bint skip_bad_lines, bint exact=False):
    """Return the rows' arrays, the count of lines skipped, and any fault's kind and offset."""
    return parse(text, libsvm_line, c":", skip_bad_lines, exact)


def parse_criteo(const uint8_t[::1] text not None, uint8_t separator, bint skip_bad_lines):
    """As ``parse_libsvm``, for fields divided by ``separator``."""
    if separator not in b"\t,;":
        raise ValueError("the separator must be a tab, a comma or a semicolon")
    return parse(text, criteo_line, separator, skip_bad_lines)
