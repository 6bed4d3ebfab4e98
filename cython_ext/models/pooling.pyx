"""The kernels of mpips.pooling."""

cimport numpy as cnp
from buffers cimport data_of, new_matrix, new_vector
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

cnp.import_array()


cdef extern from "numbering.h" nogil:
    int64_t number_keys(const uint64_t* keys, int64_t n, uint64_t* distinct, int32_t* numbers)


cdef extern from "bag_sums.h" nogil:
    ctypedef struct bags_t:
        int64_t count, entries, field_count, dim
        const int64_t* offsets
        const int32_t* positions
        const uint16_t* fields
        const void* weights
    void sum_bags_float32(bags_t, const float*, float*, int backward)
    void sum_bags_float64(bags_t, const double*, double*, int backward)


def distinct(keys):
    """Return the distinct keys in order of first appearance, and each key's position among them."""
    cdef int64_t count, n = len(keys)
    cdef const uint64_t* key = <uint64_t*>data_of(keys, n, 8)
    if n >= INT32_MAX:
        raise ValueError(f"a batch takes under {INT32_MAX} keys; split it")
    cdef cnp.ndarray found = new_vector(n + 1, cnp.NPY_UINT64)
    cdef cnp.ndarray positions = new_vector(n, cnp.NPY_INT32)
    cdef uint64_t* key_out = <uint64_t*>cnp.PyArray_DATA(found)
    cdef int32_t* position = <int32_t*>cnp.PyArray_DATA(positions)
    with nogil:
        count = number_keys(key, n, key_out, position)
    if count < 0:
        raise MemoryError()
    return found[:count], positions


cdef check(bags_t bags, int64_t rows):
    cdef int64_t i
    cdef uint32_t last_row = 0
    cdef uint16_t last_field = 0
    cdef bint falls = bags.offsets[0] != 0 or bags.offsets[bags.count] > bags.entries
    with nogil:
        for i in range(bags.count):
            falls |= bags.offsets[i] > bags.offsets[i + 1]
        for i in range(bags.entries):
            last_row = max(last_row, <uint32_t>bags.positions[i])
        for i in range(bags.entries if bags.fields else 0):
            last_field = max(last_field, bags.fields[i])
    if falls:
        raise ValueError(f"offsets must start at 0 and rise to at most the {bags.entries} entries")
    if bags.entries and last_row >= min(rows, INT32_MAX):
        raise IndexError(f"position {<int32_t>last_row} is outside the {rows} rows")
    if last_field >= bags.field_count:
        raise IndexError(f"field {last_field} is outside the {bags.field_count} fields")


def sum_bags(
    positions, offsets, weights, fields, int64_t field_count, cnp.ndarray given not None, rows=None
):
    """Return the vectors of the bags from the ``given`` rows, a matrix row for each bag and field.

    With a number of ``rows``, the vectors are given, and it returns their sums for each row.
    """
    cdef bint backward = rows is not None
    cdef int kind = cnp.PyArray_TYPE(given)
    cdef int64_t size = cnp.PyArray_ITEMSIZE(given)
    if cnp.PyArray_NDIM(given) != 2 or kind not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64):
        raise TypeError("expected a matrix of float32 or float64")
    if len(offsets) < 1 or field_count < 1 or (fields is None and field_count > 1):
        raise ValueError("expected at least one offset, and a field for each entry if several")
    cdef bags_t bags
    bags.count, bags.entries = len(offsets) - 1, len(positions)
    bags.field_count, bags.dim = field_count, cnp.PyArray_DIM(given, 1)
    bags.offsets = <int64_t*>data_of(offsets, bags.count + 1, 8)
    bags.positions = <int32_t*>data_of(positions, bags.entries, 4)
    bags.fields = <uint16_t*>data_of(fields, bags.entries, 2)
    bags.weights = data_of(weights, bags.entries, size)
    cdef int64_t row_count = rows if backward else len(given), vectors = bags.count * field_count
    cdef void* source = data_of(given, (vectors if backward else row_count) * bags.dim, size)
    check(bags, row_count)

    cdef cnp.ndarray result = new_matrix(row_count if backward else vectors, bags.dim, kind)
    cdef void* target = cnp.PyArray_DATA(result)
    with nogil:
        if backward:
            memset(target, 0, row_count * bags.dim * size)
        if kind == cnp.NPY_FLOAT32:
            sum_bags_float32(bags, <float*>source, <float*>target, backward)
        else:
            sum_bags_float64(bags, <double*>source, <double*>target, backward)
    return result
