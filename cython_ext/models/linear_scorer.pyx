"""The margins of a saved linear model or factorization machine, in one pass without the GIL.

It adds the same numbers in the same order as ``SparseRows``, so the two agree to the last bit.
"""

from cpython.pycapsule cimport PyCapsule_New
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from key_map cimport key_map
from saved_rows cimport find, indexed
from scoring cimport Entries, Scorer

import numpy as np


cdef extern from "factor_rows.h" nogil:
    double pair_margin(
        const int32_t* columns, const float* values, int64_t count,
        const float* factors, int64_t stride, int64_t rank, float* sums
    )

ctypedef struct Machine:
    key_map weights, factors
    const double* bias
    Py_ssize_t outputs, rank

ctypedef struct Room:
    const void** rows
    int32_t* columns
    float* values
    float* factors
    float* sums


cdef class LinearScorer:
    cdef Machine machine
    cdef Scorer scorer
    cdef list owned
    cdef readonly object capsule

    def __init__(self, const double[::1] bias not None, weights, factors=None):
        cdef Py_ssize_t outputs = bias.shape[0]
        if not outputs or weights.dim != outputs or factors is not None and factors.dim % outputs:
            raise ValueError("the bias, the weights and the factors are not of one model")
        self.owned = [bias]
        self.machine.bias, self.machine.outputs = &bias[0], outputs
        self.machine.weights = indexed(weights, np.float64, self.owned)
        if factors is not None:
            self.machine.factors = indexed(factors, np.float32, self.owned)
            self.machine.rank = factors.dim // outputs
        self.scorer = Scorer(&self.machine, outputs, score)
        self.capsule = PyCapsule_New(&self.scorer, "scorer", NULL)


cdef inline void set_linear_terms(
    const Machine* machine, const double** rows, const float* values, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t j, k
    cdef double even = 0, odd = 0
    if machine.outputs == 1:
        for j in range(0, count, 2):
            even += rows[j][0] * values[j] if rows[j] else 0
            odd += rows[j + 1][0] * values[j + 1] if j + 1 < count and rows[j + 1] else 0
        out[0] = even + odd
    else:
        memset(out, 0, 8 * machine.outputs)
        for j in range(count):
            for k in range(machine.outputs if rows[j] else 0):
                out[k] += rows[j][k] * values[j]
    for k in range(machine.outputs):
        out[k] += machine.bias[k]


cdef inline void add_pair_terms(
    const Machine* machine, const Room* room, const float* values, Py_ssize_t count, double* out
) noexcept nogil:
    cdef Py_ssize_t j, k, known = 0, rank = machine.rank, stride = rank * machine.outputs
    for j in range(count):
        if room.rows[j]:
            for k in range(stride):
                room.factors[known * stride + k] = (<const float*>room.rows[j])[k]
            room.columns[known], room.values[known] = known, values[j]
            known += 1
    for k in range(machine.outputs):
        memset(room.sums, 0, 4 * rank)
        out[k] += pair_margin(
            room.columns, room.values, known, room.factors + k * rank, stride, rank, room.sums
        )


cdef bint score(const void* model, const Entries* entries, double* margins) noexcept nogil:
    cdef const int64_t* offsets = entries.offsets
    cdef const uint64_t* keys = entries.keys
    cdef const float* values = entries.values
    cdef const Machine* machine = <const Machine*>model
    cdef Py_ssize_t i, first, count, longest = 0, stride = machine.rank * machine.outputs
    cdef double* out
    cdef Room room
    for i in range(entries.rows):
        longest = max(longest, offsets[i + 1] - offsets[i])
    room.rows = <const void**>malloc(longest * (16 + 4 * stride) + 4 * machine.rank + 1)
    if not room.rows:
        return False
    room.columns = <int32_t*>(room.rows + longest)
    room.values = <float*>(room.columns + longest)
    room.factors = room.values + longest
    room.sums = room.factors + longest * stride
    for i in range(entries.rows):
        first, count, out = offsets[i], offsets[i + 1] - offsets[i], margins + i * machine.outputs
        find(&machine.weights, keys + first, count, room.rows)
        set_linear_terms(machine, <const double**>room.rows, values + first, count, out)
        if machine.rank:
            find(&machine.factors, keys + first, count, room.rows)
            add_pair_terms(machine, &room, values + first, count, out)
    free(room.rows)
    return True
