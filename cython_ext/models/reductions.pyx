"""Sums and checks of a model's matrices in one pass, where NumPy would take several."""

import numpy as np

cimport numpy as cnp
from buffers cimport data_of
from cython cimport floating
from libc.math cimport isnan
from libc.stdint cimport uint16_t
from libc.string cimport memset

cnp.import_array()


cdef bint is_within(const floating* numbers, Py_ssize_t count, floating limit) noexcept nogil:
    cdef Py_ssize_t i
    cdef int within = 1

    for i in range(count):
        within &= (numbers[i] < limit) & (numbers[i] > -limit)
    return within


def all_within(values not None, double limit):
    """Return whether all numbers of a float32 or float64 array are smaller than ``limit``."""
    cdef cnp.ndarray array = cnp.PyArray_GETCONTIGUOUS(<cnp.ndarray?>values)
    cdef Py_ssize_t count = cnp.PyArray_SIZE(array)
    cdef bint within, is_single = cnp.PyArray_ITEMSIZE(array) == 4
    cdef void* numbers = data_of(array, count, 4 if is_single else 8)

    with nogil:
        if is_single:
            within = is_within(<float*>numbers, count, <float>limit)
        else:
            within = is_within(<double*>numbers, count, limit)
    return within


def clear_missing(float[:, ::1] rows not None):
    """Set to zero the rows that begin with NaN, and return which those were."""
    cdef Py_ssize_t i
    cdef cnp.ndarray result = np.zeros(rows.shape[0], bool)
    cdef char* missing = <char*>cnp.PyArray_DATA(result)

    with nogil:
        for i in range(rows.shape[0] if rows.shape[1] else 0):
            if isnan(rows[i, 0]):
                missing[i] = True
                memset(&rows[i, 0], 0, rows.shape[1] * sizeof(float))
    return result


def group_moments(matrix not None, const uint16_t[::1] groups not None, Py_ssize_t count):
    """Return the sum of each group's rows and of their squares, in shape ``(count, 2, width)``.

    A row of several numbers counts less its mean.
    """
    cdef const double[:, ::1] rows = np.ascontiguousarray(matrix, np.float64)
    cdef Py_ssize_t i, k, width = rows.shape[1]
    cdef double mean, value
    cdef double* sums
    cdef const double* row

    if groups.shape[0] != rows.shape[0] or (rows.shape[0] and np.max(groups) >= count):
        raise ValueError(f"each of the {rows.shape[0]} rows needs a group below {count}")
    cdef const double[::1] totals = np.einsum("ij->i", rows)
    result = np.zeros((count, 2, width))
    cdef double[:, :, ::1] out = result
    with nogil:
        for i in range(rows.shape[0] if width else 0):
            row, sums = &rows[i, 0], &out[groups[i], 0, 0]
            mean = totals[i] / width if width > 1 else 0
            for k in range(width):
                value = row[k] - mean
                sums[k] += value
                sums[width + k] += value * value
    return result
