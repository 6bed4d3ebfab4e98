"""Turning the cells of one column into codes. ``Coder.add`` makes a plan, and its stub explains."""

from libc.math cimport fabs, floor
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from spelling cimport (
    CELL_EMPTY, MARK_UNREAD, ROOM, Cell, Rules, hashed, read_value, spelled, whole_part,
)

cdef enum:
    TILE = 128  # the most cells that one call codes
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
    bint is_mixed  # a row has its cell or, where that is empty, its value
    uint64_t* keys  # room for those of the cells
    Py_ssize_t first_key
    Py_ssize_t key_count
    Py_ssize_t text_size
    const int32_t* distinct  # if the cells or values are the distinct ones, which each row has
    uint64_t* codes  # of those


cdef inline Cell own_name(
    const Source* source, const Rules* rules, Py_ssize_t i, uint8_t* room
) noexcept nogil:
    if source.starts and not (source.is_mixed and source.starts[i] == source.ends[i]):
        return spelled(
            Cell(source.text + source.starts[i], source.ends[i] - source.starts[i]), rules, room
        )
    return whole_part(source.values[i], 2.0 ** 24 if source.is_float32 else 2.0 ** 53, rules, room)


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


cdef inline uint8_t hash_cells(
    const Plan* plan, Source source, int thousands, Py_ssize_t first, Py_ssize_t n
) noexcept nogil:
    cdef Rules rules = plan.rules
    cdef uint8_t room[ROOM]
    cdef uint8_t marks = 0
    cdef Py_ssize_t i
    rules.thousands = thousands
    for i in range(first, first + n):
        marks |= hashed(plan.prefix_hash, own_name(&source, &rules, i, room), &source.keys[i])
    return marks


cdef inline Py_ssize_t codes_of(const Plan* plan) noexcept nogil:
    return plan.has_key + (plan.first_bin >= 0) + plan.cycle_count


cdef inline uint8_t write_codes(
    const Plan* plan, Source source, int thousands, Py_ssize_t first, Py_ssize_t n, uint64_t* out,
    Py_ssize_t width, double* numbers, Py_ssize_t columns,
) noexcept nogil:
    """Write the codes of up to TILE rows of a column, and any ``numbers``; return its marks."""
    cdef double values[TILE]
    cdef uint8_t marks = 0
    cdef Py_ssize_t i, cycle
    cdef int state, notation = thousands if plan.reading == c"n" else plan.order
    cdef Cell cell
    if plan.has_key:
        if not source.indices:
            marks = hash_cells(plan, source, thousands, first, n)
        for i in range(first, first + n):
            out[(i - first) * width] = source.keys[source.indices[i] if source.indices else i]
        out += 1
    if not plan.reading:
        return marks
    if source.values:
        memcpy(values, source.values + first, 8 * n)
    for i in range(n if source.is_mixed or not source.values else 0):
        cell.text = source.text + source.starts[first + i]
        cell.size = source.ends[first + i] - source.starts[first + i]
        if cell.size or not source.is_mixed:
            state = read_value(cell, plan.reading, notation, &values[i])
            marks |= MARK_UNREAD * (state > CELL_EMPTY)
    for i in range(n if numbers else 0):
        numbers[i * columns] = values[i]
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
