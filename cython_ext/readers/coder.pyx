"""Turning all the columns of some rows into codes in one call. The stub has the contract."""

from libc.math cimport INFINITY, fabs, floor
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from scan cimport SCAN_HASH_START, scan_hash
from spelling cimport (
    CELL_EMPTY, MARK_UNREAD, ROOM, Cell, Rules, hashed, read_value, rules_of, spelled, whole_part,
)

import numpy as np

from mpips._kernels.readers.cells import Cells

cdef enum:
    TILE = 128  # rows, whose text and codes stay in the cache while all their columns are done
    MOST_CYCLES = 2

ctypedef struct Cycle:
    int64_t first_bin
    int64_t step
    int64_t parts

ctypedef struct Plan:
    Cell prefix
    uint64_t prefix_hash
    bint has_key
    Rules rules
    int reading  # 0 for a category
    int order
    bint is_unix
    int64_t first_bin  # or -1
    Py_ssize_t edge_count
    Py_ssize_t first_step  # of the search; the edges are padded to twice as many
    const double* edges
    bint is_scaled
    double mean, deviation, low, high
    Py_ssize_t cycle_count
    Cycle cycles[MOST_CYCLES]

ctypedef struct Source:
    const int32_t* starts  # null if there are no cells
    const int32_t* ends
    const uint8_t* text
    const int32_t* indices
    const double* values
    bint is_float32
    Py_ssize_t first_key
    Py_ssize_t key_count


cdef class Coder:
    cdef object plan_bytes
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
        self.width += plan.has_key + (first_bin >= 0) + plan.cycle_count


cdef inline Cell own_name(
    const Source* source, const Rules* rules, Py_ssize_t i, uint8_t* room
) noexcept nogil:
    if source.starts:
        return spelled(
            Cell(source.text + source.starts[i], source.ends[i] - source.starts[i]), rules, room
        )
    return whole_part(source.values[i], 2.0 ** (24 if source.is_float32 else 53), rules, room)


cdef inline void write_bins(
    const Plan* plan, bint is_float32, const double* values, Py_ssize_t n, uint64_t* out,
    Py_ssize_t width,
) noexcept nogil:
    cdef const double* edges = plan.edges + 2 * plan.first_step * is_float32
    cdef Py_ssize_t i, j, run, step, count = plan.edge_count
    cdef Py_ssize_t below[8]
    cdef double value[8]
    cdef float standard
    cdef uint32_t bits
    # Eight searches in step and with no branch, since each alone waits on its loads.
    for i in range(0, n, 8):
        run = min(n - i, 8)
        for j in range(8):
            below[j], value[j] = 0, values[i + min(j, run - 1)]
        step = plan.first_step
        while step:
            for j in range(8):
                below[j] += step & -<Py_ssize_t>(edges[below[j] + step - 1] <= value[j])
            step >>= 1
        for j in range(run):
            out[(i + j) * width] = (
                plan.first_bin + min(below[j], count) + (count + 1) * (value[j] != value[j])
            )
    for i in range(n if plan.is_scaled else 0):
        if values[i] == values[i]:
            standard = <float>(
                (min(max(values[i], plan.low), plan.high) - plan.mean) / plan.deviation
            )
            memcpy(&bits, &standard, 4)
            out[i * width] |= <uint64_t>bits << 32


cdef inline int64_t part_of(const Cycle* cycle, double seconds) noexcept nogil:
    if not fabs(seconds) < 2.0 ** 53:
        return cycle.parts
    cdef int64_t part = <int64_t>floor(seconds / cycle.step) % cycle.parts
    return part + cycle.parts * (part < 0)


cdef inline double unix_seconds(double number) noexcept nogil:
    cdef double size = fabs(number)
    return number / (1 if size < 1e11 else 1e3 if size < 1e14 else 1e6 if size < 1e17 else 1e9)


cdef class Coded:
    cdef readonly object keys, marks
    cdef Coder coder
    cdef list owned
    cdef Source* sources
    cdef uint64_t* key
    cdef int thousands
    cdef Py_ssize_t rows

    def __init__(
        self, Coder coder not None, list columns not None, str thousands,
        uint64_t[:, ::1] codes not None, double[:, ::1] numbers=None,
    ):
        cdef Py_ssize_t count = coder.columns, column, first, place, i, key_count = 0
        if len(columns) != count or codes.shape[1] < coder.width:
            raise ValueError("the columns or the codes are not those of the coder")
        if numbers is not None and (numbers.shape[0], numbers.shape[1]) != (codes.shape[0], count):
            raise ValueError("there must be a number for each cell")
        self.coder, self.rows, self.thousands = coder, codes.shape[0], ord(thousands or "\0")
        cdef uint8_t[::1] source_bytes = np.zeros((count + 1) * sizeof(Source), np.uint8)
        self.owned, self.sources = [source_bytes, *columns], <Source*>&source_bytes[0]
        for column in range(count):
            self.open(&coder.plans[column], &self.sources[column], columns[column])
            self.sources[column].first_key = key_count
            key_count += self.sources[column].key_count
        keys, marks = np.empty(key_count + 1, np.uint64), np.zeros(count + 1, np.uint8)
        cdef uint64_t[::1] key_view = keys
        cdef uint8_t[::1] mark = marks
        self.key, self.keys, self.marks = &key_view[0], keys[:key_count], marks[:count]
        if self.rows == 0 or count == 0:
            return
        with nogil:
            for column in range(count):
                if self.sources[column].indices:
                    mark[column] = self.hash(column, 0, self.sources[column].key_count)
            for i in range((self.rows + TILE - 1) // TILE):
                first, place = i * TILE, 0
                for column in range(count):
                    mark[column] |= self.write(
                        column, first, min(TILE, self.rows - first), &codes[first, place],
                        codes.shape[1], NULL if numbers is None else &numbers[first, column],
                    )
                    place += coder.plans[column].has_key + coder.plans[column].cycle_count
                    place += coder.plans[column].first_bin >= 0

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

    cdef uint8_t hash(self, Py_ssize_t column, Py_ssize_t first, Py_ssize_t n) noexcept nogil:
        cdef const Plan* plan = &self.coder.plans[column]
        cdef Source source = self.sources[column]
        cdef Rules rules = plan.rules
        cdef uint64_t* key = self.key + source.first_key
        cdef uint8_t room[ROOM]
        cdef uint8_t marks = 0
        cdef Py_ssize_t i
        rules.thousands = self.thousands
        for i in range(first, first + n):
            marks |= hashed(plan.prefix_hash, own_name(&source, &rules, i, room), &key[i])
        return marks

    cdef uint8_t write(
        self, Py_ssize_t column, Py_ssize_t first, Py_ssize_t n, uint64_t* out, Py_ssize_t width,
        double* numbers,
    ) noexcept nogil:
        """Write the codes of ``n`` rows of a column, and return its marks."""
        cdef const Plan* plan = &self.coder.plans[column]
        cdef Source source = self.sources[column]
        cdef const uint64_t* key = self.key + source.first_key
        cdef double values[TILE]
        cdef uint8_t marks = 0
        cdef Py_ssize_t i, cycle
        cdef int state, notation = self.thousands if plan.reading == c"n" else plan.order
        cdef Cell cell
        if plan.has_key:
            if not source.indices:
                marks = self.hash(column, first, n)
            for i in range(first, first + n):
                out[(i - first) * width] = key[source.indices[i] if source.indices else i]
            out += 1
        if not plan.reading:
            return marks
        if source.values:
            memcpy(values, source.values + first, 8 * n)
        else:
            for i in range(n):
                cell.text = source.text + source.starts[first + i]
                cell.size = source.ends[first + i] - source.starts[first + i]
                state = read_value(cell, plan.reading, notation, &values[i])
                marks |= MARK_UNREAD * (state > CELL_EMPTY)
        for i in range(n if numbers else 0):
            numbers[i * self.coder.columns] = values[i]
        for i in range(n if plan.is_unix else 0):
            values[i] = unix_seconds(values[i])
        if plan.first_bin >= 0:
            write_bins(plan, source.is_float32, values, n, out, width)
            out += 1
        for cycle in range(plan.cycle_count):
            for i in range(n):
                out[i * width + cycle] = (
                    plan.cycles[cycle].first_bin + part_of(&plan.cycles[cycle], values[i])
                )
        return marks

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
        return names.take(self.owned[1 + column][1]) if source.indices else names
