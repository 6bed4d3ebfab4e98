"""Splitting delimited text: first into rows, which is quick, and then some rows into cells."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp

from scan cimport prefetch, scan_count

import numpy as np


cdef extern from "byte_mask.h" nogil:
    uint64_t byte_mask(const uint8_t* p, Py_ssize_t size, const uint8_t* end, uint8_t byte)
    int lowest_bit "__builtin_ctzll"(uint64_t mask)

# A row's fault is 0, its count of cells if that is wrong, or BAD_QUOTE.
cdef enum:
    BAD_QUOTE = -1
    UNFINISHED = -2

cdef enum:
    ROWS_AT_ONCE = 32

cdef enum Line:
    ROW, BLANK, PASSED_OVER

# Where the cells of one row go, as offsets from `text`. Only the first `width` are kept.
cdef struct Row:
    uint8_t* text
    int32_t* starts
    int32_t* ends


cdef inline const uint8_t* find(const uint8_t* p, const uint8_t* end, uint8_t byte) noexcept nogil:
    cdef const uint8_t* found = <const uint8_t*>memchr(p, byte, end - p)
    return found if found else end


cdef inline const uint8_t* closing_quote(
    const uint8_t* p, const uint8_t* end, bint* doubled
) noexcept nogil:
    """Return the quote that closes the one at ``p``, or ``end``. Two in a row stand for one."""
    p = find(p + 1, end, c'"')
    while p < end and p[1] == c'"':
        doubled[0] = True
        p = find(p + 2, end, c'"')
    return p


cdef inline int32_t undouble(uint8_t* text, int32_t start, int32_t end) noexcept nogil:
    """Make one quote of each two, in place, and return the cell's new end."""
    cdef int32_t to = start
    while start < end:
        text[to] = text[start]
        start += 1 + (text[to] == c'"')
        to += 1
    return to


cdef inline void deal(
    int32_t* column, const int32_t* cell, Py_ssize_t rows, Py_ssize_t stride
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(0, ROWS_AT_ONCE, 16):
        prefetch(column + ROWS_AT_ONCE + i)
    for i in range(rows):
        column[i] = cell[i * stride]


cdef class Splitter:
    """Splits text whose lines each end with a line feed into rows of ``width`` cells.

    A quote opens a cell only at its start, and must close just before a separator or a line's end.
    Any other opening quote makes its line a bad row, or is plain text if ``stray_quotes`` is set.
    Blank lines and repeats of the ``header`` line are not rows. Nor, unless ``empty_rows`` is set,
    are lines of separators alone. A ``loose`` table may have comments, and empty cells to spare.
    """

    cdef uint8_t separator
    cdef Py_ssize_t width, header_size
    cdef bytes header
    cdef const uint8_t* header_text
    cdef bint quoting, stray_quotes, empty_rows, loose

    def __init__(
        self,
        uint8_t separator,
        Py_ssize_t width,
        bytes header not None,
        *,
        bint quoting,
        bint stray_quotes,
        bint empty_rows,
        bint loose,
    ):
        if width < 1 or separator in b'"\n':
            raise ValueError("a row needs a cell, and a separator that is no quote or line feed")
        self.separator, self.width = separator, width
        self.header, self.header_text, self.header_size = header, header, len(header)
        self.quoting, self.stray_quotes = quoting, stray_quotes
        self.empty_rows, self.loose = empty_rows, loose

    cdef inline Line kind_of(self, const uint8_t* p, const uint8_t* line_end) noexcept nogil:
        cdef Line kind = BLANK
        cdef const uint8_t* start = p
        if 0 < line_end - p == self.header_size:
            if not memcmp(p, self.header_text, self.header_size):
                return PASSED_OVER
        while self.loose and p[0] in b"#%":
            p += 1
            kind = PASSED_OVER
            if p[0] == c" " or (p[0] == c"%" and p == start + 1):
                return kind
        while p < line_end:
            if p[0] == self.separator:
                if self.empty_rows:
                    return ROW
                kind = PASSED_OVER
            elif p[0] not in b" \t\x1a":
                return ROW
            p += 1
        return kind

    cdef Py_ssize_t quoted_row(
        self, const uint8_t** position, const uint8_t* end, bint final, Row* row
    ) noexcept nogil:
        """Move past a row, filling ``row`` if there is one; return its width or its fault."""
        cdef const uint8_t* p = position[0]
        cdef const uint8_t* start
        cdef const uint8_t* closing
        cdef const uint8_t* stop
        cdef uint8_t separator = self.separator
        cdef Py_ssize_t cells = 0
        cdef bint doubled, has_more = False
        while True:
            start, stop, doubled = p, NULL, False
            while p[0] == c" " and separator != c" ":
                p += 1
            if p[0] == c'"':
                start = p
                closing = closing_quote(p, end, &doubled) if self.quoting else end
                if closing == end and self.quoting and not final:
                    return UNFINISHED
                p = closing + (closing < end)
                while p < end and p[0] == c" " and separator != c" ":
                    p += 1
                if p < end and (p[0] == separator or p[0] == c"\n"):
                    start, stop = start + 1, closing
                elif self.stray_quotes:
                    p, doubled = start, False
                else:
                    return BAD_QUOTE
            if not stop:
                while p[0] != separator and p[0] != c"\n":
                    p += 1
                stop = p
            if cells >= self.width:
                has_more |= stop > start
            elif row:
                row.starts[cells], row.ends[cells] = start - row.text, stop - row.text
                if doubled:
                    row.ends[cells] = undouble(row.text, row.starts[cells], row.ends[cells])
            cells += 1
            if p[0] == c"\n":
                position[0] = p + 1
                return min(cells, self.width) if self.loose and not has_more else cells
            p += 1

    cdef inline Py_ssize_t plain_row(
        self, int32_t at, int32_t line_end, const uint8_t* end, Row* row
    ) noexcept nogil:
        """As ``quoted_row``, for a line without quotes. ``row`` needs room for 65 more cells."""
        cdef Py_ssize_t cells = 0, width = self.width, i
        cdef int32_t* ends = row.ends
        cdef uint64_t mask
        row.starts[0] = at
        while at < line_end and cells < width:
            mask = byte_mask(row.text + at, line_end - at, end, self.separator)
            while mask:
                ends[cells] = at + lowest_bit(mask)
                cells += 1
                mask &= mask - 1
            at += 64
        if at < line_end:
            cells += scan_count(row.text + at, line_end - at, self.separator)
        if cells < width:
            ends[cells] = line_end
        cells += 1
        if cells > width and self.loose and line_end - ends[width - 1] == cells - width:
            cells = width
        for i in range(1, min(cells, width)):
            row.starts[i] = ends[i - 1] + 1
        return cells

    def find_rows(self, const uint8_t[::1] text not None, bint final, bint one_line=False):
        """Return the whole rows, the bytes and the lines that were used, and those passed over.

        Each row has four numbers: its start, its end, the index of its line, and how many lines
        that are not blank were passed over just above it; for the last, below it too. Unless the
        text is ``final``, or rows must be ``one_line``, a row whose quote is open is left unused.
        """
        cdef Py_ssize_t size = text.shape[0], most, count = 0, line = 0, cells
        cdef Py_ssize_t passed = 0, all_passed = 0
        if size == 0 or size >> 30 or text[size - 1] != c"\n":
            raise ValueError("the text must end with a line feed, and stay below 1 GiB")
        cdef const uint8_t* start = &text[0]
        cdef const uint8_t* p = start
        cdef const uint8_t* end = p + size
        cdef const uint8_t* quote = end
        cdef const uint8_t* line_end
        cdef const uint8_t* after
        cdef Line kind
        with nogil:
            most = scan_count(p, size, c"\n")
            if not one_line:
                quote = find(p, end, c'"')
        rows = np.empty((most, 4), np.int32)
        cdef int32_t[:, ::1] row = rows
        with nogil:
            while p < end:
                line_end = find(p, end, c"\n")
                after, kind = line_end + 1, self.kind_of(p, line_end)
                if kind == ROW:
                    if quote < p:
                        quote = find(p, end, c'"')
                    row[count, 2] = line
                    if quote < line_end:
                        after = p
                        cells = self.quoted_row(&after, end, final, NULL)
                        if cells == UNFINISHED:
                            break
                        if cells == BAD_QUOTE:
                            after = line_end + 1
                        line += scan_count(line_end + 1, after - line_end - 1, c"\n")
                    row[count, 0], row[count, 1], row[count, 3] = p - start, after - start, passed
                    count, passed = count + 1, 0
                passed += kind == PASSED_OVER
                all_passed += kind == PASSED_OVER
                p, line = after, line + 1
            if count:
                row[count - 1, 3] += passed
        return rows[:count], p - start, line, all_passed

    def cut(
        self,
        const uint8_t[::1] text not None,
        const int32_t[:, ::1] rows not None,
        const int64_t[::1] places not None,
    ):
        """Return ``(text, starts, ends, faults)`` for some of the rows that ``find_rows`` gave.

        The cell of row ``r`` in column ``places[c]`` runs from ``starts[c, r]`` to ``ends[c, r]``
        in the returned text, without its quotes. A row with a fault has empty cells.
        """
        cdef Py_ssize_t count = rows.shape[0], wanted = places.shape[0], r, c, cells
        for r in range(count):
            if not (rows[r - 1, 1] if r else 0) <= rows[r, 0] < rows[r, 1] <= text.shape[0]:
                raise ValueError("the rows must lie in the text, in order")
            if text[rows[r, 1] - 1] != c"\n":
                raise ValueError("a row must end with a line feed")
        for c in range(wanted):
            if not 0 <= places[c] < self.width:
                raise IndexError(f"column {places[c]} is outside [0, {self.width})")
        starts, ends = np.empty((2, wanted, count), np.int32)
        faults = np.zeros(count, np.int32)
        if count == 0:
            return np.empty(0, np.uint8), starts, ends, faults
        cdef int32_t first = rows[0, 0], size = rows[count - 1, 1] - first
        used = np.asarray(text)[first : first + size]
        if memchr(&text[first], c'"', size):
            used = used.copy()  # doubled quotes are undone in place
        cdef const uint8_t[::1] view = used
        # Some rows are cut before any is dealt to the columns, which then get whole cache lines.
        cdef Py_ssize_t stride = self.width + 65, held, begin
        cdef int32_t[:, ::1] room = np.empty((2, ROWS_AT_ONCE * stride), np.int32)
        cdef int32_t[:, ::1] start_of = starts, end_of = ends
        cdef int32_t[::1] fault_of = faults
        cdef Row row = Row(<uint8_t*>&view[0], &room[0, 0], &room[1, 0])
        cdef const uint8_t* end = row.text + size
        cdef const uint8_t* p
        cdef const uint8_t* after
        cdef const uint8_t* quote
        with nogil:
            quote = find(row.text, end, c'"')
            for r in range(count):
                p, after = row.text + (rows[r, 0] - first), row.text + (rows[r, 1] - first)
                held = r % ROWS_AT_ONCE
                row.starts, row.ends = &room[0, held * stride], &room[1, held * stride]
                if quote < p:
                    quote = find(p, end, c'"')
                if quote < after:
                    cells = self.quoted_row(&p, after, True, &row)
                else:
                    cells = self.plain_row(p - row.text, after - 1 - row.text, end, &row)
                if cells != self.width:
                    fault_of[r] = cells
                    for c in range(self.width):
                        row.starts[c] = row.ends[c] = 0
                begin = r - held
                for c in range(wanted if held + 1 == ROWS_AT_ONCE or r + 1 == count else 0):
                    deal(&start_of[c, begin], &room[0, places[c]], held + 1, stride)
                    deal(&end_of[c, begin], &room[1, places[c]], held + 1, stride)
        return used, starts, ends, faults
