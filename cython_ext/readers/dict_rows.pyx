"""Rows that come as dicts, to their cells, their entries or their margins. See the stub."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport pow
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cimport numpy as cnp
from coding cimport TILE, Plan, Source, codes_of, write_codes
from expansion cimport Layout, expand_row, layout_of
from gathering cimport REFUSES_NUMBERS, TAKES_ITEMS, TAKES_NUMBERS, Gathered, gather, release
from scoring cimport Entries, Scorer
from spelling cimport MARK_BLANK, MARK_LOST, MARK_UNREAD, ROOM, Cell, hashed, spelled

from mpips._kernels.readers.cells import Cells
from mpips._kernels.readers.coder import Coder

cnp.import_array()

NUMBERS, ITEMS, NO_NUMBERS = TAKES_NUMBERS, TAKES_ITEMS, REFUSES_NUMBERS

cdef enum:
    DONE, BAD_CELL, NO_MEMORY


cdef cnp.ndarray copied(const void* memory, cnp.npy_intp count, int kind):
    cdef cnp.ndarray array = cnp.PyArray_EMPTY(1, &count, kind, False)
    if count:
        memcpy(cnp.PyArray_DATA(array), memory, cnp.PyArray_NBYTES(array))
    return array


def cells_of(list rows not None, bytes ways not None, dict places not None, helper):
    cdef Gathered cells
    memset(&cells, 0, sizeof(cells))
    try:
        gather(&cells, rows, bytes([way & ~TAKES_NUMBERS for way in ways]), places, helper)
        shape = len(ways), cells.rows
        starts = copied(cells.starts, len(ways) * cells.rows, cnp.NPY_INT32).reshape(shape)
        ends = copied(cells.ends, len(ways) * cells.rows, cnp.NPY_INT32).reshape(shape)
        items = copied(cells.items, 2 * cells.item_count, cnp.NPY_INT32)
        text = copied(cells.text, cells.text_size, cnp.NPY_UINT8)
    finally:
        release(&cells)
    return starts, ends, text, Cells(items[::2].copy(), items[1::2].copy(), text)


cdef class DictCoder:
    cdef tuple owned
    cdef bytes ways
    cdef dict places
    cdef const Plan* plans
    cdef const Plan* lists
    cdef Py_ssize_t coded, list_count, first_list
    cdef Layout layout

    def __init__(
        self, coder, tuple layout not None, lists, Py_ssize_t first_list, bytes ways not None,
        dict places not None,
    ):
        if not isinstance(coder, Coder) or not isinstance(lists, Coder):
            raise TypeError("the columns and the lists need a Coder each")
        cdef const uint8_t[::1] plans = coder.plan_bytes, list_plans = lists.plan_bytes
        self.owned, self.ways, self.places = (coder, layout, lists), ways, places
        self.plans, self.lists = <const Plan*>&plans[0], <const Plan*>&list_plans[0]
        self.coded, self.list_count, self.first_list = coder.columns, lists.columns, first_list
        self.layout = layout_of(layout[0], layout[1], layout[2], layout[3], layout[4])
        has_items = [way & TAKES_ITEMS > 0 for way in ways]
        if self.layout.width != coder.width or has_items != [0] * self.coded + [1] * lists.columns:
            raise ValueError("the layout or the ways are not those of the coders")

    def entries(self, list rows not None, helper):
        return self.run(rows, helper, NULL)

    def margins(self, list rows not None, helper, scorer):
        capsule = scorer.capsule
        return self.run(rows, helper, <const Scorer*>PyCapsule_GetPointer(capsule, "scorer"))

    cdef run(self, list rows, helper, const Scorer* scorer):
        cdef Gathered cells
        cdef Entries out
        cdef cnp.npy_intp shape[2]
        cdef double* margin = NULL
        cdef int status
        memset(&cells, 0, sizeof(cells))
        out.offsets = NULL  # the start of all its memory
        try:
            gather(&cells, rows, self.ways, self.places, helper)
            if scorer:
                shape[0], shape[1] = cells.rows, scorer.outputs
                margins = cnp.PyArray_EMPTY(2, shape, cnp.NPY_FLOAT64, False)
                margin = <double*>cnp.PyArray_DATA(margins)
            with nogil:
                status = self.encode(&cells, &out)
                if status == DONE and scorer and not scorer.score(scorer.model, &out, margin):
                    status = NO_MEMORY
            if status == NO_MEMORY:
                raise MemoryError()
            if status == BAD_CELL:
                return None
            if scorer:
                return margins
            return (
                copied(out.offsets, cells.rows + 1, cnp.NPY_INT64),
                copied(out.keys, out.offsets[cells.rows], cnp.NPY_UINT64),
                copied(out.values, out.offsets[cells.rows], cnp.NPY_FLOAT32),
                copied(out.fields, out.offsets[cells.rows], cnp.NPY_UINT16),
            )
        finally:
            release(&cells)
            free(out.offsets)

    cdef int encode(self, const Gathered* cells, Entries* out) noexcept nogil:
        cdef Py_ssize_t rows = cells.rows, width = self.layout.width, size = 0
        cdef Py_ssize_t most = rows * (self.layout.widest + self.list_count) + cells.item_count
        cdef Py_ssize_t tile, first, count, row, column, added, room = min(rows, TILE) * (width + 1)
        out.offsets = <int64_t*>malloc(8 * (rows + 1 + room) + 14 * most)
        if not out.offsets:
            return NO_MEMORY
        cdef uint64_t* codes = <uint64_t*>out.offsets + rows + 1
        out.keys = codes + room
        out.values = <float*>(out.keys + most)
        out.fields = <uint16_t*>(out.values + most)
        out.rows, out.offsets[0] = rows, 0
        for tile in range((rows + TILE - 1) // TILE):
            first = tile * TILE
            count = min(TILE, rows - first)
            if self.write_tile(cells, first, count, codes) & (MARK_LOST | MARK_UNREAD):
                return BAD_CELL
            for row in range(first, first + count):
                added = expand_row(
                    self.layout, codes + (row - first) * width, out.keys + size, out.values + size,
                    out.fields + size,
                )
                for column in range(self.list_count):
                    if added >= 0:
                        size += added
                        added = self.write_list(cells, column, row, out, size)
                if added < 0:
                    return BAD_CELL
                size += added
                out.offsets[row + 1] = size
        return DONE

    cdef uint8_t write_tile(
        self, const Gathered* cells, Py_ssize_t first, Py_ssize_t count, uint64_t* codes
    ) noexcept nogil:
        """Write the codes of some rows, and return their marks. Behind them is room for keys."""
        cdef Py_ssize_t column, at, width = self.layout.width
        cdef uint8_t marks = 0
        cdef Source source
        memset(&source, 0, sizeof(source))
        source.text, source.keys = cells.text, codes + count * width
        for column in range(self.coded):
            at = column * cells.rows + first
            source.starts, source.ends = cells.starts + at, cells.ends + at
            source.is_mixed = self.plans[column].reading == c"n"
            source.values = cells.values + at if source.is_mixed else NULL
            marks |= write_codes(self.plans + column, source, c",", 0, count, codes, width, NULL, 0)
            codes += codes_of(self.plans + column)
        return marks

    cdef Py_ssize_t write_list(
        self, const Gathered* cells, Py_ssize_t column, Py_ssize_t row, Entries* out,
        Py_ssize_t first,
    ) noexcept nogil:
        """Write a row's entries as ``items_as_bag`` does; return their count, or -1."""
        cdef const Plan* plan = self.lists + column
        cdef Py_ssize_t at = (self.coded + column) * cells.rows + row, i, count = 0
        cdef uint64_t* key = out.keys + first
        cdef uint8_t room[ROOM]
        cdef uint8_t mark
        cdef Cell item
        for i in range(cells.starts[at], cells.ends[at]):
            item.text = cells.text + cells.items[2 * i]
            item.size = cells.items[2 * i + 1] - cells.items[2 * i]
            mark = hashed(plan.prefix_hash, spelled(item, &plan.rules, room), key + count)
            if mark == MARK_LOST:
                return -1
            count += mark != MARK_BLANK
        if not count:
            hashed(plan.prefix_hash, Cell(&room[0], 0), key)
            count = 1
        cdef float value = <float>pow(count, -0.5)
        for i in range(first, first + count):
            out.values[i], out.fields[i] = value, self.first_list + column
        return count
