"""Turning all the columns of some rows into codes in one call. The stub has the contract."""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from coding cimport (
    MOST_CYCLES, TILE, Cycle, Plan, Source, codes_of, hash_cells, own_name, write_codes,
)
from scan cimport SCAN_HASH_START, prefetch, scan_hash
from spelling cimport ROOM, Cell, Rules, rules_of

import numpy as np

from mpips._kernels.readers.cells import Cells


cdef extern from "repeats.h" nogil:
    enum:
        ROWS_ON_TRIAL

    int32_t number_cells(
        const uint8_t* text, int64_t text_size, const int32_t* starts, const int32_t* ends,
        int64_t n, int32_t* numbers, int32_t* own_starts, int32_t* own_ends,
    )
    int32_t number_values(const double* values, int64_t n, int32_t* numbers, double* own_values)


cdef enum:
    FEW_ROWS = 32  # whose codes stay in the first-level cache while all their columns are done


cdef class Coder:
    cdef readonly object plan_bytes
    cdef list owned
    cdef Plan* plans
    cdef Py_ssize_t capacity
    cdef readonly Py_ssize_t columns, width

    def __init__(self, Py_ssize_t capacity):
        self.plan_bytes, self.owned = np.zeros((capacity + 1) * sizeof(Plan), np.uint8), []
        cdef uint8_t[::1] view = self.plan_bytes
        self.plans, self.capacity = <Plan*>&view[0], capacity

    def add(
        self, bytes prefix not None, spelling, str reading="", str order="?", bint is_unix=False,
        int64_t first_bin=-1, tuple edges=(), tuple scale=(), cycles=(),
    ):
        if self.columns == self.capacity or len(cycles) > MOST_CYCLES:
            raise ValueError("there are too many columns or cycles")
        cdef Plan* plan = &self.plans[self.columns]
        cdef Py_ssize_t i, count = len(edges), step = 1
        while 2 * step <= count:
            step *= 2
        # The second half is for 32-bit floats: one that stands for an edge must fall on it.
        padded = np.empty(4 * step)
        cdef double[::1] edge = padded
        for i in range(2 * step):
            edge[i] = edges[i] if i < count else INFINITY
            edge[2 * step + i] = <float>edge[i]
        self.owned += [prefix, padded]
        plan.prefix = Cell(<const uint8_t*>prefix, len(prefix))
        plan.prefix_hash = scan_hash(SCAN_HASH_START, plan.prefix.text, plan.prefix.size)
        plan.has_key, plan.rules = spelling is not None, rules_of(spelling)
        plan.reading, plan.order, plan.is_unix = ord(reading[:1] or "\0"), ord(order), is_unix
        plan.first_bin, plan.edges = first_bin, &edge[0]
        plan.edge_count, plan.first_step = count, step
        plan.is_scaled = len(scale) > 0
        plan.mean, plan.deviation, plan.low, plan.high = scale or (0, 1, 0, 0)
        plan.cycle_count = len(cycles)
        for i, (first, seconds, parts) in enumerate(cycles):
            plan.cycles[i] = Cycle(first, max(seconds, 1), max(parts, 1))
        self.columns += 1
        self.width += codes_of(plan)


cdef void keep_distinct(Source* source, Py_ssize_t rows, double* room) noexcept nogil:
    """Have a column stand for its distinct cells, if that pays. ``room`` is for 2 doubles a row."""
    cdef int32_t* starts = <int32_t*>room
    cdef int32_t* distinct = starts + 2 * rows
    cdef int32_t count = 0
    if source.starts and not source.values and not source.indices:
        count = number_cells(
            source.text, source.text_size, source.starts, source.ends, rows, distinct, starts,
            starts + rows,
        )
        if count:
            source.starts, source.ends = starts, starts + rows
    elif not source.starts and not source.indices:
        count = number_values(source.values, rows, distinct, room)
        if count:
            source.values = room
    if count:
        source.distinct, source.key_count = distinct, count


cdef uint8_t code_distinct(const Plan* plan, Source source, int thousands) noexcept nogil:
    cdef Py_ssize_t tile, first, width = codes_of(plan)
    cdef uint8_t marks = 0
    for tile in range((source.key_count + TILE - 1) // TILE):
        first = tile * TILE
        marks |= write_codes(
            plan, source, thousands, first, min(TILE, source.key_count - first),
            source.codes + first * width, width, NULL, 0,
        )
    return marks


cdef inline void copy_codes(
    const Source* source, Py_ssize_t own_width, Py_ssize_t first, Py_ssize_t n, uint64_t* out,
    Py_ssize_t width,
) noexcept nogil:
    cdef const int32_t* distinct = source.distinct + first
    cdef const uint64_t* codes = source.codes
    cdef Py_ssize_t i, place
    prefetch(distinct + 2 * n)
    for place in range(own_width):
        for i in range(n):
            out[i * width + place] = codes[distinct[i] * own_width + place]


cdef class Coded:
    cdef readonly object keys, marks
    cdef Coder coder
    cdef list owned
    cdef Source* sources
    cdef int thousands
    cdef Py_ssize_t rows

    def __init__(
        self, Coder coder not None, list columns not None, str thousands,
        uint64_t[:, ::1] codes not None, double[:, ::1] numbers=None,
    ):
        cdef Py_ssize_t count = coder.columns, column, first, place, i, n, line, key_count = 0
        cdef const uint64_t* later
        if len(columns) != count or codes.shape[1] < coder.width:
            raise ValueError("the columns or the codes are not those of the coder")
        if numbers is not None and (numbers.shape[0], numbers.shape[1]) != (codes.shape[0], count):
            raise ValueError("there must be a number for each cell")
        self.coder, self.rows, self.thousands = coder, codes.shape[0], ord(thousands or "\0")
        cdef uint8_t[::1] source_bytes = np.zeros((count + 1) * sizeof(Source), np.uint8)
        self.owned, self.sources = [source_bytes, *columns], <Source*>&source_bytes[0]
        cdef Source* sources = self.sources
        cdef const Plan* plans = coder.plans
        for column in range(count):
            self.open(plans + column, sources + column, columns[column])
        if numbers is None and self.rows > ROWS_ON_TRIAL:
            self.find_repeats()
        for column in range(count):
            sources[column].first_key = key_count
            key_count += sources[column].key_count
        keys, marks = np.empty(key_count + 1, np.uint64), np.zeros(count + 1, np.uint8)
        cdef uint64_t[::1] key_view = keys
        cdef uint8_t[::1] mark = marks
        self.keys, self.marks = keys[:key_count], marks[:count]
        if self.rows == 0 or count == 0:
            return
        with nogil:
            for column in range(count):
                sources[column].keys = &key_view[sources[column].first_key]
                if sources[column].distinct:
                    mark[column] = code_distinct(plans + column, sources[column], self.thousands)
                elif sources[column].indices:
                    mark[column] = hash_cells(
                        plans + column, sources[column], self.thousands, 0,
                        sources[column].key_count,
                    )
            for i in range((self.rows + FEW_ROWS - 1) // FEW_ROWS):
                first, place = i * FEW_ROWS, 0
                n = min(FEW_ROWS, self.rows - first)
                later = &codes[first, 0] + FEW_ROWS * codes.shape[1]
                for column in range(count):
                    # A column's stores each go to another line, so the next rows' are fetched now.
                    for line in range(FEW_ROWS // 8 * codes_of(plans + column)):
                        prefetch(later + FEW_ROWS * place + 8 * line)
                    if sources[column].distinct:
                        copy_codes(
                            sources + column, codes_of(plans + column), first, n,
                            &codes[first, place], codes.shape[1],
                        )
                    else:
                        mark[column] |= write_codes(
                            plans + column, sources[column], self.thousands, first, n,
                            &codes[first, place], codes.shape[1],
                            NULL if numbers is None else &numbers[first, column], count,
                        )
                    place += codes_of(plans + column)

    cdef find_repeats(self):
        """Reduce the columns that have keys to their distinct cells, with room for their codes."""
        cdef double[::1] room = None
        cdef uint64_t[::1] codes
        cdef Source* source
        cdef Py_ssize_t column
        for column in range(self.coder.columns):
            source = self.sources + column
            if not self.coder.plans[column].has_key:
                continue
            if room is None:
                room = np.empty(2 * self.rows)
            with nogil:
                keep_distinct(source, self.rows, &room[0])
            if source.distinct:
                codes = np.empty(source.key_count * codes_of(self.coder.plans + column), np.uint64)
                self.owned += [room, codes]
                source.codes, room = &codes[0], None

    cdef open(self, const Plan* plan, Source* source, column):
        """Check a column, and note where its buffers are."""
        cdef const int32_t[::1] starts, ends, indices
        cdef const uint8_t[::1] text
        cdef const double[::1] values
        cdef uint32_t highest = 0
        cdef Py_ssize_t i
        if isinstance(column, Cells):
            column = column, None, None, False
        cells, indices, values, source.is_float32 = column
        source.key_count = self.rows
        if cells is not None:
            if not isinstance(cells, Cells):
                raise TypeError("cells must be Cells")
            starts, ends, text = cells.starts, cells.ends, cells.text
            source.key_count = starts.shape[0]
            if starts.shape[0]:
                source.starts, source.ends = &starts[0], &ends[0]
            source.text = &text[0] if text.shape[0] else <const uint8_t*>source
            source.text_size = text.shape[0]
        if values is None and (cells is None or plan.reading and indices is not None):
            raise ValueError("a column lacks its values")
        if self.rows != (source.key_count if indices is None else indices.shape[0]) or (
            values is not None and values.shape[0] != self.rows
        ):
            raise ValueError(f"a column does not have {self.rows} rows")
        if self.rows and values is not None:
            source.values = &values[0]
        if self.rows and indices is not None:
            for i in range(self.rows):
                highest = max(highest, <uint32_t>indices[i])
            if highest >= source.key_count:
                raise IndexError(f"a column has no cell {highest}")
            source.indices = &indices[0]
        source.key_count *= plan.has_key

    def names(self, const int64_t[::1] places not None):
        cdef Py_ssize_t n = places.shape[0], count = self.coder.columns, i, column = 0, size = 0
        cdef Py_ssize_t key_count = len(self.keys)
        for i in range(n):
            if not 0 <= places[i] < key_count:
                raise IndexError(f"there is no key {places[i]}")
        offsets, text = np.zeros(n + 1, np.int32), np.empty(32 * n + 1, np.uint8)
        cdef int32_t[::1] offset = offsets
        cdef uint8_t[::1] out = text
        cdef uint8_t room[ROOM]
        cdef Rules rules
        cdef Cell name, prefix
        for i in range(n):
            column *= places[i] >= self.sources[column].first_key
            while column + 1 < count and places[i] >= self.sources[column + 1].first_key:
                column += 1
            rules, prefix = self.coder.plans[column].rules, self.coder.plans[column].prefix
            rules.thousands = self.thousands
            name = own_name(
                &self.sources[column], &rules, places[i] - self.sources[column].first_key, room
            )
            if (size + prefix.size + name.size) >> 31:
                raise ValueError("the names must stay below 2 GiB")
            if size + prefix.size + name.size >= out.shape[0]:
                out = text = np.resize(text, 2 * (size + prefix.size + name.size))
            memcpy(&out[size], prefix.text, prefix.size)
            if name.size:
                memcpy(&out[size + prefix.size], name.text, name.size)
            size += prefix.size + name.size
            offset[i + 1] = size
        return Cells(offsets[:n], offsets[1:], text[:size])

    def row_names(self, Py_ssize_t column):
        if not (0 <= column < self.coder.columns and self.coder.plans[column].has_key):
            raise IndexError(f"column {column} has no keys")
        cdef Source source = self.sources[column]
        names = self.names(np.arange(source.first_key, source.first_key + source.key_count))
        if source.distinct:
            return names.take(np.array(<const int32_t[:self.rows]>source.distinct))
        return names.take(self.owned[1 + column][1]) if source.indices else names
