"""Copying the values of dicts out of Python's objects. It is all that needs the GIL."""

from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcpy, memset

from spelling cimport ROOM, Cell, written


# These take bare pointers: counting references would write to memory that other threads read.
cdef extern from "Python.h":
    bint PyFloat_Check(PyObject*)
    double PyFloat_AS_DOUBLE(PyObject*)
    bint PyLong_CheckExact(PyObject*)
    long long PyLong_AsLongLongAndOverflow(PyObject*, int* overflow)
    bint PyUnicode_CheckExact(PyObject*)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject*)
    void* PyUnicode_DATA(PyObject*)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject*)

cdef enum:  # how a column takes its values; these add up
    TAKES_NUMBERS = 1  # as they are, and not as their text
    TAKES_ITEMS = 2
    REFUSES_NUMBERS = 4
    TAKES_WORDS = 8  # as its items

cdef enum:
    REMEMBERED_KEYS = 256

# Each array has a column after the other.
ctypedef struct Gathered:
    Py_ssize_t rows
    double* values  # NaN unless a number was taken
    int32_t* starts  # of a cell in the text, or of a list among the items
    int32_t* ends
    uint8_t* text
    Py_ssize_t text_size, text_room
    int32_t* items  # the start and the end of each
    Py_ssize_t item_count, item_room


cdef inline void release(Gathered* cells) noexcept nogil:
    free(cells.values)
    free(cells.text)
    free(cells.items)


cdef inline void* grown(void* memory, Py_ssize_t size) except NULL:
    memory = realloc(memory, size)
    if not memory:
        raise MemoryError()
    return memory


cdef inline int make_room(Gathered* cells, Py_ssize_t size) except -1:
    if (cells.text_size + size) >> 29:
        raise OverflowError("the text of a few rows must stay below 512 MiB")
    cells.text_room = 2 * (cells.text_size + size)
    cells.text = <uint8_t*>grown(cells.text, cells.text_room)
    return 0


cdef inline int add_text(Gathered* cells, const void* text, Py_ssize_t size) except -1:
    if cells.text_size + size > cells.text_room:
        make_room(cells, size)
    memcpy(cells.text + cells.text_size, text, size)
    cells.text_size += size
    return 0


cdef inline int add_cell(
    Gathered* cells, PyObject* value, int way, double* number, Py_ssize_t column, helper
) except -1:
    """Add the text of ``value``, or else set ``number``."""
    cdef int overflow = True
    cdef int64_t whole = 0
    if PyUnicode_CheckExact(value) and PyUnicode_IS_COMPACT_ASCII(value):
        return add_text(cells, PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
    if PyLong_CheckExact(value) and not way & REFUSES_NUMBERS:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
    if not overflow:
        if not (way & TAKES_NUMBERS and -(1LL << 53) < whole < 1LL << 53):
            return add_digits(cells, whole)
        number[0] = whole
    elif way & TAKES_NUMBERS and PyFloat_Check(value):
        number[0] = PyFloat_AS_DOUBLE(value)
    elif value != <PyObject*>None:
        return add_other(cells, <object>value, column, helper)
    return 0


cdef inline int add_digits(Gathered* cells, int64_t whole) except -1:
    cdef uint8_t room[ROOM]
    cdef uint64_t size = -<uint64_t>whole if whole < 0 else <uint64_t>whole
    cdef Cell digits = written(size, whole < 0, 1, room)
    return add_text(cells, digits.text, digits.size)


cdef inline int add_other(Gathered* cells, value, Py_ssize_t column, helper) except -1:
    cdef bytes text = (
        b"True" if value is True else b"False" if value is False else helper.text_of(value, column)
    )
    return add_text(cells, <const char*>text, len(text))


cdef inline int add_items(Gathered* cells, value, int way, Py_ssize_t column, helper) except -1:
    is_ready = type(value) is list and not way & TAKES_WORDS
    for item in <list>(value if is_ready else list(helper.items_of(value, column))):
        if cells.item_count == cells.item_room:
            if cells.item_count >> 29:
                raise OverflowError("the lists of a few rows must stay below 500 million items")
            cells.item_room = 2 * cells.item_room + 64
            cells.items = <int32_t*>grown(cells.items, 8 * cells.item_room)
        cells.items[2 * cells.item_count] = cells.text_size
        add_cell(cells, <PyObject*>item, way, NULL, column, helper)
        cells.items[2 * cells.item_count + 1] = cells.text_size
        cells.item_count += 1
    return 0


cdef inline int gather(Gathered* cells, list rows, bytes ways, dict places, helper) except -1:
    """Fill ``cells``, which were zeros, and which the caller releases even after an error."""
    cdef Py_ssize_t n = len(rows), size = n * len(ways), i, at, position, place, column
    cdef const uint8_t* way = ways
    cdef PyObject* key
    cdef PyObject* found
    cdef dict row
    # Rows mostly have the very same keys in the same order, which then need no lookup.
    cdef list kept_alive = []
    cdef PyObject* known_keys[REMEMBERED_KEYS]
    cdef Py_ssize_t known = 0, columns = len(ways)
    cdef Py_ssize_t known_columns[REMEMBERED_KEYS]
    cells.rows, cells.values = n, <double*>calloc(size + 1, 16)
    if not cells.values:
        raise MemoryError()
    memset(cells.values, 0xFF, 8 * size)
    cells.starts = <int32_t*>(cells.values + size)
    cells.ends = cells.starts + size
    cells.text_room = 8 * size + 64
    cells.text = <uint8_t*>grown(NULL, cells.text_room)
    for i in range(n):
        if i >= len(rows):
            raise ValueError("the list of dicts was changed while it was read")
        given = rows[i]
        row = given if type(given) is dict else helper.as_dict(given)
        position = place = 0
        while PyDict_Next(row, &position, &key, &found):
            if place < known and known_keys[place] == key:
                column = known_columns[place]
            elif (exact := places.get(<object>key)) is None:
                kept_alive.append(<object>found)  # whatever the helper sets going
                column = helper.place_of(<object>key, row)
            else:
                column = exact
                if place == known < REMEMBERED_KEYS and n > 1:
                    kept_alive.append(<object>key)
                    known_keys[place], known_columns[place] = key, column
                    known += 1
            place += 1
            if not 0 <= column < columns:
                continue
            at = column * n + i
            if way[column] & TAKES_ITEMS:
                cells.starts[at] = cells.item_count
                add_items(cells, <object>found, way[column] & ~TAKES_NUMBERS, column, helper)
                cells.ends[at] = cells.item_count
            else:
                cells.starts[at] = cells.text_size
                add_cell(cells, found, way[column], cells.values + at, column, helper)
                cells.ends[at] = cells.text_size
    return 0
