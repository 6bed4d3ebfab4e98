"""A column of text, in the reader's or Arrow's own buffers, read as keys, numbers or times."""

from libc.math cimport fabs, llround
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdio cimport snprintf
from libc.string cimport memcmp, memcpy

from scan cimport SCAN_HASH_START, scan_hash
from spelling cimport (
    CELL_AMBIGUOUS, CELL_EMPTY, CELL_GOOD, CELL_INVALID, FOLD_AMOUNT, FOLD_MISSING, FOLD_OWN_KEY,
    FOLD_POINT_ZERO, FOLD_TRIM, FOLD_TRUTH, FOLD_VERSION_1, IS_MISSING, IS_NUMERAL, IS_PADDED,
    IS_ROUNDED, IS_TRAILING, IS_TRUTH, MARK_BLANK, MARK_HASHED, MARK_LOST, MARK_UNREAD, MARK_WIDE,
    ROOM, Cell, Rules, cell_trimmed, hashed, is_own_key, read_value, rules_of, shape_of, spelled,
    written,
)

import numpy as np

GOOD, EMPTY, INVALID, AMBIGUOUS = CELL_GOOD, CELL_EMPTY, CELL_INVALID, CELL_AMBIGUOUS
TRIM, POINT_ZERO, MISSING, TRUTH = FOLD_TRIM, FOLD_POINT_ZERO, FOLD_MISSING, FOLD_TRUTH
AMOUNT, VERSION_1, OWN_KEY = FOLD_AMOUNT, FOLD_VERSION_1, FOLD_OWN_KEY
NUMERAL, PADDED, TRAILING_ZERO, ROUNDED = IS_NUMERAL, IS_PADDED, IS_TRAILING, IS_ROUNDED
NO_VALUE, TRUTH_WORD = IS_MISSING, IS_TRUTH

BLANK, LOST, HASHED, WIDE = MARK_BLANK, MARK_LOST, MARK_HASHED, MARK_WIDE
UNREAD = MARK_UNREAD

ctypedef fused integer:
    int64_t
    uint64_t


cdef inline bint is_quote(uint8_t byte) noexcept nogil:
    return byte == c"'" or byte == c'"'


cdef inline bint is_gap(uint8_t byte) noexcept nogil:
    return byte == c"," or byte <= c" "


cdef inline Cell next_item(Cell* rest, Cell separator) noexcept nogil:
    """Cut the first item off a list."""
    cdef Cell item = Cell(rest.text, 0)
    while item.size < rest.size and not (
        rest.text[item.size] == separator.text[0] and item.size + separator.size <= rest.size
        and not memcmp(rest.text + item.size, separator.text, separator.size)
    ):
        item.size += 1
    cdef Py_ssize_t used = min(item.size + separator.size, rest.size)
    rest[0] = Cell(rest.text + used, rest.size - used)
    return cell_trimmed(item)


cdef inline Cell next_bracketed_item(Cell* rest) noexcept nogil:
    """As ``next_item``, for what stands between the brackets of ['a', 'b'] or [1 2]."""
    cdef bint quoted = is_quote(rest.text[0])
    cdef Py_ssize_t end = quoted
    while end < rest.size and not (
        rest.text[end] == rest.text[0] if quoted else is_gap(rest.text[end])
    ):
        end += 1
    cdef Cell item = Cell(rest.text + quoted, end - quoted)
    end = min(end + 1, rest.size)
    rest[0] = Cell(rest.text + end, rest.size - end)
    return item


cdef class Cells:
    """Strings, of which number ``i`` is ``text[starts[i]:ends[i]]``. The stub has the rules."""

    cdef readonly object starts, ends, text
    cdef const int32_t* start
    cdef const int32_t* end
    cdef const uint8_t* base
    cdef Py_ssize_t count

    def __init__(self, starts, ends, text):
        cdef const int32_t[::1] start = starts, end = ends
        cdef const uint8_t[::1] view = text
        cdef Py_ssize_t i
        if start.shape[0] != end.shape[0] or view.shape[0] >> 31:
            raise ValueError("there must be as many ends as starts, and under 2 GiB of text")
        cdef int32_t size = view.shape[0], negative = 0
        self.starts, self.ends, self.text, self.count = starts, ends, text, start.shape[0]
        self.base = &view[0] if size else <const uint8_t*>&self.count  # never read, but not null
        if self.count:
            self.start, self.end = &start[0], &end[0]
        with nogil:
            for i in range(self.count):
                negative |= start[i] | end[i] | (end[i] - start[i]) | (size - end[i])
        if negative < 0:
            raise ValueError("a cell reaches outside the text")

    def __len__(self):
        return self.count

    def __reduce__(self):
        packed = self.joined()  # the text may hold many other columns
        return Cells, (packed.starts, packed.ends, packed.text)

    cdef inline Cell at(self, Py_ssize_t i) noexcept nogil:
        return Cell(self.base + self.start[i], self.end[i] - self.start[i])

    def take(self, indices):
        return Cells(self.starts[indices], self.ends[indices], self.text)

    def to_pylist(self):
        return [
            (<const char*>self.base)[self.start[i]:self.end[i]].decode(errors="surrogateescape")
            for i in range(self.count)
        ]

    def hash(self, bytes prefix=b"", spelling=None):
        return self.keys(prefix, spelling)[0]

    def keys(self, bytes prefix, spelling):
        keys, marks = np.empty(self.count, np.uint64), np.empty(self.count, np.uint8)
        cdef uint64_t[::1] key = keys
        cdef uint8_t[::1] mark = marks
        cdef uint64_t state = scan_hash(SCAN_HASH_START, prefix, len(prefix))
        cdef Rules rules = rules_of(spelling)
        cdef uint8_t room[ROOM]
        cdef uint8_t found = 0
        cdef Py_ssize_t i
        cdef Cell cell
        with nogil:
            for i in range(self.count):
                cell = spelled(self.at(i), &rules, room)
                if rules.folds & FOLD_OWN_KEY and is_own_key(cell, &key[i]):
                    mark[i] = 0
                else:
                    mark[i] = hashed(state, cell, &key[i])
                found |= mark[i]
        return keys, marks, found

    def joined(self, bytes prefix=b"", spelling=None, Cells before=None):
        if before is not None and before.count != self.count:
            raise ValueError(f"cannot join {before.count} cells to {self.count}")
        cdef const uint8_t* middle = prefix
        cdef Py_ssize_t i, middle_size = len(prefix)
        cdef int64_t size = middle_size * self.count
        cdef bint follows = before is not None
        cdef Rules rules = rules_of(spelling)
        cdef uint8_t room[ROOM]
        with nogil:
            for i in range(self.count):
                size += spelled(self.at(i), &rules, room).size
                size += before.at(i).size if follows else 0
        cdef Writer out = Writer(self.count, size)
        with nogil:
            for i in range(self.count):
                if follows:
                    out.add(before.at(i))
                out.add(Cell(middle, middle_size))
                out.add(spelled(self.at(i), &rules, room))
                out.end_cell()
        return out.cells()

    def shapes(self, str thousands=""):
        shapes = np.empty(self.count, np.uint32)
        cdef uint32_t[::1] shape = shapes
        cdef uint8_t point = c"," if thousands == "." else c"."
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.count):
                shape[i] = shape_of(self.at(i), point)
        return shapes

    def distinct_shapes(self, str thousands=""):
        cdef uint32_t[::1] shape = self.shapes(thousands)
        cdef uint32_t recent[16]  # most repeats are dropped here, before they become objects
        cdef Py_ssize_t i, count = 0
        with nogil:
            for i in range(16):
                recent[i] = i + 1  # what no shape in that place can be
            for i in range(self.count):
                if recent[shape[i] & 15] != shape[i]:
                    recent[shape[i] & 15] = shape[count] = shape[i]
                    count += 1
        return {shape[i] for i in range(count)}

    def split(self, bytes separator):
        if not separator:
            raise ValueError("the separator of a list cannot be empty")
        cdef Cell mark = Cell(<const uint8_t*>separator, len(separator)), rest, item
        cdef Py_ssize_t i, most = 0, count = 0
        cdef bint bracketed
        for i in range(self.count):
            most += self.at(i).size // 2 + 1
        offsets, bounds = np.zeros(self.count + 1, np.int64), np.empty((2, most + 1), np.int32)
        cdef int64_t[::1] offset = offsets
        cdef int32_t[::1] first = bounds[0], last = bounds[1]
        with nogil:
            for i in range(self.count):
                rest = cell_trimmed(self.at(i))
                bracketed = (
                    rest.size > 1 and rest.text[0] == c"[" and rest.text[rest.size - 1] == c"]"
                )
                rest = Cell(rest.text + bracketed, rest.size - 2 * bracketed)
                while rest.size:
                    item = next_bracketed_item(&rest) if bracketed else next_item(&rest, mark)
                    first[count] = item.text - self.base
                    last[count] = first[count] + item.size
                    count += item.size > 0
                offset[i + 1] = count
        return offsets, Cells(bounds[0, :count], bounds[1, :count], self.text)

    def numbers(self, str thousands):
        return self.read("number", thousands)

    def read(self, str kind, str notation):
        cdef int reading = ord(kind[0]), mark = ord(notation or "\0")
        values, states = np.empty(self.count), np.empty(self.count, np.uint8)
        cdef double[::1] value = values
        cdef uint8_t[::1] state = states
        cdef Py_ssize_t i
        with nogil:
            for i in range(self.count):
                state[i] = read_value(self.at(i), reading, mark, &value[i])
        return values, states


cdef class Writer:
    """Room for ``count`` cells end to end, of at most ``size`` bytes in all."""

    cdef object text, offsets
    cdef uint8_t* out
    cdef int32_t* offset
    cdef Py_ssize_t size

    def __init__(self, Py_ssize_t count, int64_t size):
        if size >> 31:
            raise ValueError("the cells must stay below 2 GiB")
        self.text, self.offsets = np.empty(size + 1, np.uint8), np.zeros(count + 1, np.int32)
        cdef uint8_t[::1] text = self.text
        cdef int32_t[::1] offsets = self.offsets
        self.out, self.offset = &text[0], &offsets[0]

    cdef inline void add(self, Cell cell) noexcept nogil:
        if cell.size:
            memcpy(self.out + self.size, cell.text, cell.size)
            self.size += cell.size

    cdef inline void end_cell(self) noexcept nogil:
        self.offset += 1
        self.offset[0] = self.size

    cdef cells(self):
        count = len(self.offsets) - 1
        return Cells(self.offsets[:count], self.offsets[1:], self.text[:self.size])


def concatenate(list columns not None):
    cdef Cells cells
    cdef Py_ssize_t i
    cdef int64_t size = 0
    for cells in columns:
        if cells is None:
            raise TypeError("only Cells can be concatenated")
        for i in range(cells.count):
            size += cells.at(i).size
    cdef Writer out = Writer(sum(map(len, columns)), size)
    for cells in columns:
        with nogil:
            for i in range(cells.count):
                out.add(cells.at(i))
                out.end_cell()
    return out.cells()


def integer_cells(const integer[::1] values not None):
    cdef Writer out = Writer(values.shape[0], 20 * values.shape[0])
    cdef uint8_t room[ROOM]
    cdef Py_ssize_t i
    cdef bint negative
    with nogil:
        for i in range(values.shape[0]):
            negative = integer is int64_t and <int64_t>values[i] < 0
            out.add(written(-<uint64_t>values[i] if negative else values[i], negative, 1, room))
            out.end_cell()
    return out.cells()


def duration_cells(const double[::1] seconds not None):
    cdef Writer out = Writer(seconds.shape[0], 32 * seconds.shape[0])
    cdef char room[32]
    cdef Py_ssize_t i, size
    cdef long long ticks
    with nogil:
        for i in range(seconds.shape[0]):
            if fabs(seconds[i]) < 1e12:
                ticks = llround(fabs(seconds[i]) * 1e6)
                size = snprintf(
                    room, 32, b"%.*s%02lld:%02lld:%02lld.%06lld", <int>(seconds[i] < 0), b"-",
                    ticks // 3600000000LL, ticks // 60000000 % 60, ticks // 1000000 % 60,
                    ticks % 1000000,
                )
                out.add(Cell(<const uint8_t*>room, size if ticks % 1000000 else size - 7))
            out.end_cell()
    return out.cells()
