"""Rows that come as dicts, to their cells, their entries or their margins. See the stub."""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cimport numpy as cnp
from coding cimport TILE, Plan, Source, codes_of, write_codes
from expansion cimport Layout, expand_row, layout_of
from gathering cimport (
    REFUSES_NUMBERS, TAKES_ITEMS, TAKES_NUMBERS, TAKES_WORDS, Gathered, gather, release,
)
from row_keys cimport CrossPart, Items, hash_cross_part, write_list, write_terms
from scoring cimport Entries, Scorer
from spelling cimport MARK_LOST, MARK_UNREAD

import numpy as np

from mpips._kernels.readers.cells import Cells
from mpips._kernels.readers.coder import Coder

cdef extern from "gil_turns.h" nogil:
    void begin_turn()
    void end_turn()

cnp.import_array()

NUMBERS, ITEMS, WORDS, NO_NUMBERS = TAKES_NUMBERS, TAKES_ITEMS, TAKES_WORDS, REFUSES_NUMBERS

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
    cdef list owned
    cdef bytes ways
    cdef dict places
    cdef const Plan* plans
    cdef const Plan* bags
    cdef const CrossPart* cross_parts
    cdef Py_ssize_t coded, bag_count, first_bag, cross_part_count
    cdef double pair_value, text_length
    cdef Layout layout
    cdef Items bin_names

    def __init__(
        self, coder, tuple layout not None, tuple crosses not None, tuple bags not None,
        bytes ways not None, dict places not None,
    ):
        bag_coder, self.first_bag, self.pair_value, self.text_length = bags
        if not isinstance(coder, Coder) or not isinstance(bag_coder, Coder):
            raise TypeError("the columns and the bags need a Coder each")
        cdef const uint8_t[::1] plans = coder.plan_bytes, bag_plans = bag_coder.plan_bytes
        self.owned, self.ways, self.places = [coder, layout, bag_coder], ways, places
        self.plans, self.bags = <const Plan*>&plans[0], <const Plan*>&bag_plans[0]
        self.coded, self.bag_count = coder.columns, bag_coder.columns
        self.layout = layout_of(layout[0], layout[1], layout[2], layout[3], layout[4])
        if [way & TAKES_ITEMS > 0 for way in ways] != [0] * self.coded + [1] * self.bag_count:
            raise ValueError("the ways are not those of the coders")
        self.take_crosses(crosses[0], crosses[1], coder.width)

    cdef take_crosses(self, list parts, names, Py_ssize_t first_code):
        if (
            not all([0 <= column < self.coded and at < first_code for column, at, _ in parts])
            or [bool(part[2]) for part in parts].count(True) != self.layout.width - first_code
            or parts and not parts[len(parts) - 1][2]
        ):
            raise ValueError("the crosses are not those of the layout")
        if not isinstance(names, Cells):
            raise TypeError("the names of the bins must be Cells")
        cdef const int64_t[:, ::1] table = np.array([*parts, (0, 0, 0)], np.int64)
        cdef const int32_t[::1] bounds = np.append(np.c_[names.starts, names.ends], np.int32(0))
        cdef const uint8_t[::1] text = np.append(names.text, np.uint8(0))
        self.owned += [table, bounds, text]
        self.cross_parts, self.cross_part_count = <const CrossPart*>&table[0, 0], len(parts)
        self.bin_names = Items(&text[0], &bounds[0], len(names))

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
                end_turn()
                status = self.encode(&cells, &out)
                if status == DONE and scorer and not scorer.score(scorer.model, &out, margin):
                    status = NO_MEMORY
                begin_turn()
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
        cdef Py_ssize_t most = rows * (self.layout.widest + self.bag_count) + 2 * cells.item_count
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
                for column in range(self.bag_count):
                    if added >= 0:
                        size += added
                        added = self.write_bag(cells, column, row, out, size)
                if added < 0:
                    return BAD_CELL
                size += added
                out.offsets[row + 1] = size
        return DONE

    cdef uint8_t write_tile(
        self, const Gathered* cells, Py_ssize_t first, Py_ssize_t count, uint64_t* codes
    ) noexcept nogil:
        """Write the codes of some rows, and return their marks. Behind them is room for keys."""
        cdef Py_ssize_t column, i, width = self.layout.width
        cdef uint64_t* out = codes
        cdef const CrossPart* part
        cdef uint8_t marks = 0
        cdef Source source
        for column in range(self.coded):
            source = self.source_of(cells, column, first)
            source.keys = codes + count * width
            marks |= write_codes(self.plans + column, source, c",", 0, count, out, width, NULL, 0)
            out += codes_of(self.plans + column)
        for i in range(self.cross_part_count):
            part = self.cross_parts + i
            source = self.source_of(cells, part.column, first)
            hash_cross_part(
                part, i == 0 or (part - 1).is_last, self.plans + part.column, &source,
                self.bin_names, count, codes, width, out,
            )
            out += part.is_last != 0
        return marks

    cdef inline Source source_of(
        self, const Gathered* cells, Py_ssize_t column, Py_ssize_t first
    ) noexcept nogil:
        cdef Py_ssize_t at = column * cells.rows + first
        cdef Source source
        memset(&source, 0, sizeof(source))
        source.text, source.starts, source.ends = cells.text, cells.starts + at, cells.ends + at
        source.is_mixed = self.plans[column].reading == c"n"
        source.values = cells.values + at if source.is_mixed else NULL
        return source

    cdef Py_ssize_t write_bag(
        self, const Gathered* cells, Py_ssize_t bag, Py_ssize_t row, Entries* out, Py_ssize_t first
    ) noexcept nogil:
        """Write a row's entries of a list or of text; return their count, or -1."""
        cdef const Plan* plan = self.bags + bag
        cdef Py_ssize_t at = (self.coded + bag) * cells.rows + row, i, count
        cdef Items items = Items(
            cells.text, cells.items + 2 * cells.starts[at], cells.ends[at] - cells.starts[at]
        )
        if plan.has_key:
            count = write_list(plan, items, out.keys + first, out.values + first)
        else:
            count = write_terms(
                plan, items, self.pair_value, self.text_length, out.keys + first, out.values + first
            )
        for i in range(first, first + count):
            out.fields[i] = self.first_bag + bag
        return count
