"""Sums a batch's repeated keys without copying the rows that are not repeated."""

cimport numpy as cnp
from buffers cimport data_of, new_matrix, new_vector
from libc.stdint cimport int64_t, uint32_t, uint64_t

cnp.import_array()


cdef extern from "aggregate.h" nogil:
    enum:
        FLOAT32, FLOAT64, INT32, INT64
    int64_t find_repeats(const uint64_t*, int64_t, uint64_t*, uint32_t*, uint32_t*)
    int64_t sum_repeats(
        int, int64_t, int64_t, const char*, int64_t, uint32_t*, const uint32_t*, int64_t, char*
    )
    int64_t add_numbered(int, int64_t, int64_t, const char*, const uint32_t*, int64_t, char*)
    bint all_finite_float32(const uint32_t*, int64_t)
    bint all_finite_float64(const uint64_t*, int64_t)
    void gather_rows(char*, const char*, int64_t, const char*, const uint32_t*, int64_t, int64_t)
    void scatter_rows(char*, const char*, const uint32_t*, int64_t, int64_t)


cdef char* rows_of(cnp.ndarray array, int64_t rows, cnp.ndarray like) except? NULL:
    if cnp.PyArray_NDIM(like) != 2:
        raise ValueError("expected a row for each key")
    return <char*>data_of(array, rows * cnp.PyArray_DIM(like, 1), cnp.PyArray_ITEMSIZE(like))


cdef inline int64_t row_bytes(cnp.ndarray rows):
    return cnp.PyArray_DIM(rows, 1) * cnp.PyArray_ITEMSIZE(rows)


cdef int type_of(cnp.ndarray values):
    cdef bint narrow = cnp.PyArray_ITEMSIZE(values) == 4
    if cnp.PyArray_ISFLOAT(values):
        return FLOAT32 if narrow else FLOAT64
    return INT32 if narrow else INT64


cdef const uint32_t* sources_below(sources, int64_t rows) except? NULL:
    cdef int64_t i, n = len(sources)
    cdef const uint32_t* source = <uint32_t*>data_of(sources, n, 4)
    cdef uint32_t highest = 0
    for i in range(n):
        highest = max(highest, source[i])
    if n and highest >= rows:
        raise IndexError(f"row {highest} is outside the {rows} rows given")
    return source


def all_finite(cnp.ndarray values not None):
    """Return whether a C-ordered array is free of NaN and infinity."""
    cdef int64_t n = cnp.PyArray_SIZE(values), itemsize = cnp.PyArray_ITEMSIZE(values)
    cdef void* numbers = data_of(values, n, 4 if itemsize == 4 else 8)
    cdef bint finite
    if not cnp.PyArray_ISFLOAT(values):
        return True
    with nogil:
        if itemsize == 4:
            finite = all_finite_float32(<uint32_t*>numbers, n)
        else:
            finite = all_finite_float64(<uint64_t*>numbers, n)
    return finite


def sum_by_key(keys, cnp.ndarray values not None):
    """Return the distinct keys, in order of first appearance, their sources, and sums.

    Key ``i`` has row ``sources[i]`` of ``values`` continued by ``sums``. Without repeats both are
    None. An integer sum that overflows raises ``OverflowError(key)``.
    """
    cdef int64_t count, used, n = len(keys)
    cdef const uint64_t* key = <uint64_t*>data_of(keys, n, 8)
    cdef const char* given = rows_of(values, n, values)
    if n < 2:
        return keys, None, None
    cdef cnp.ndarray distinct = new_vector(n, cnp.NPY_UINT64)
    cdef cnp.ndarray numbers = new_vector(3 * n, cnp.NPY_UINT32)
    cdef uint64_t* key_out = <uint64_t*>cnp.PyArray_DATA(distinct)
    cdef uint32_t* sources = <uint32_t*>cnp.PyArray_DATA(numbers)
    with nogil:
        count = find_repeats(key, n, key_out, sources, sources + n)
    if count < 0:
        raise MemoryError()
    if count == n:
        return keys, None, None

    cdef int64_t dim = cnp.PyArray_DIM(values, 1), size = row_bytes(values)
    cdef int kind = type_of(values)
    cdef cnp.ndarray sums = new_matrix(min(count, n - count), dim, cnp.PyArray_TYPE(values))
    cdef char* sum_out = <char*>cnp.PyArray_DATA(sums)
    with nogil:
        used = sum_repeats(kind, dim, size, given, n, sources, sources + n, n - count, sum_out)
    if used < 0:
        raise OverflowError(key[-1 - used])
    return distinct[:count], numbers[:count], sums[:used]


cdef class _Distinct:
    """Owns the memory of keys that do not repeat."""

    cdef object keys


def known_distinct(keys):
    """Return a read-only view of keys that never repeat or change, which spares others a check."""
    cdef cnp.npy_intp n = len(keys)
    cdef void* memory = data_of(keys, n, 8)
    cdef cnp.ndarray view = cnp.PyArray_SimpleNewFromData(1, &n, cnp.NPY_UINT64, memory)
    cdef _Distinct owner = _Distinct()
    owner.keys = keys
    cnp.set_array_base(view, owner)
    cnp.PyArray_CLEARFLAGS(view, cnp.NPY_ARRAY_WRITEABLE)
    return view


def number_keys(keys):
    """Return the distinct keys, as they first appear and safe from change, and each key's number.

    Without repeats the numbers are None.
    """
    if isinstance(getattr(keys, "base", None), _Distinct):  # which no view of those keys has
        return keys, None
    cdef int64_t i, count, n = len(keys)
    cdef const uint64_t* key = <uint64_t*>data_of(keys, n, 8)
    cdef cnp.ndarray distinct = new_vector(n, cnp.NPY_UINT64)
    cdef cnp.ndarray scratch = new_vector(3 * n, cnp.NPY_UINT32)
    cdef uint64_t* key_out = <uint64_t*>cnp.PyArray_DATA(distinct)
    cdef uint32_t* firsts = <uint32_t*>cnp.PyArray_DATA(scratch)
    cdef uint32_t* repeats = firsts + n
    with nogil:
        count = find_repeats(key, n, key_out, firsts, repeats)
    if count < 0:
        raise MemoryError()
    if count == n:
        return distinct, None
    cdef cnp.ndarray numbers = new_vector(n, cnp.NPY_UINT32)
    cdef uint32_t* number = <uint32_t*>cnp.PyArray_DATA(numbers)
    with nogil:
        for i in range(count):
            number[firsts[i]] = i
        for i in range(n - count):
            number[repeats[2 * i]] = repeats[2 * i + 1]
    return distinct[:count], numbers


def add_rows(cnp.ndarray rows not None, numbers not None, cnp.ndarray sums not None):
    """Do ``np.add.at(sums, numbers, rows)``. An overflow raises ``OverflowError(number)``."""
    cdef int64_t failed, n = len(numbers)
    cdef char* sum_out = rows_of(sums, len(sums), sums)
    cdef const char* given = rows_of(rows, n, sums)
    cdef const uint32_t* number = sources_below(numbers, len(sums))
    cdef int64_t dim = cnp.PyArray_DIM(sums, 1), size = row_bytes(sums)
    cdef int kind = type_of(sums)
    with nogil:
        failed = add_numbered(kind, dim, size, given, number, n, sum_out)
    if failed >= 0:
        raise OverflowError(number[failed])


def gather(cnp.ndarray values not None, sources, sums=None, out=None):
    """Return a copy of the rows that ``sources`` names; of all ``values`` if it is None."""
    cdef int64_t rows = len(values), summed = 0 if sums is None else len(sums)
    cdef int64_t n = rows if sources is None else len(sources)
    cdef const char* given = rows_of(values, rows, values)
    cdef const char* extra = rows_of(sums, summed, values)
    cdef int64_t size = row_bytes(values)
    if out is None:
        out = new_matrix(n, cnp.PyArray_DIM(values, 1), cnp.PyArray_TYPE(values))
    if sources is None:
        out[...] = values
        return out
    cdef const uint32_t* source = sources_below(sources, rows + summed)
    cdef char* target = rows_of(out, n, values)
    with nogil:
        gather_rows(target, given, rows, extra, source, n, size)
    return out


def scatter(cnp.ndarray rows not None, sources, cnp.ndarray out not None):
    """Do ``out[sources] = rows``; None stands for all of ``out``."""
    if sources is None:
        out[...] = rows
        return
    cdef int64_t n = len(sources)
    cdef char* target = rows_of(out, len(out), out)
    cdef const char* given = rows_of(rows, n, out)
    cdef const uint32_t* source = sources_below(sources, len(out))
    cdef int64_t size = row_bytes(out)
    with nogil:
        scatter_rows(target, given, source, n, size)
