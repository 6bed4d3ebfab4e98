"""Linear models and factorization machines on one batch of compressed sparse rows."""

import numpy as np

from mpips._kernels.store.aggregate import known_distinct

from cython cimport floating
from libc.math cimport copysign, exp, fabs, log1p, sqrt
from libc.stdint cimport int32_t, int64_t, uint64_t


cdef extern from "class_rows.h" nogil:
    void margins_float32(const int32_t*, const float*, int64_t, const float*, int64_t, double*)
    void margins_float64(const int32_t*, const float*, int64_t, const double*, int64_t, double*)
    int64_t add_gradients(
        const int32_t* columns, const float* values, int64_t count,
        const float* slopes, int64_t classes, float* gradient, int64_t begun
    )

cdef extern from "factor_rows.h" nogil:
    double pair_margin(
        const int32_t* columns, const float* values, int64_t count,
        const float* factors, int64_t stride, int64_t rank, float* sums
    )
    void pair_gradient(
        const int32_t* columns, const float* values, int64_t count,
        const float* factors, int64_t stride, int64_t rank, const float* sums,
        float slope, float decay, float* gradient
    )

cdef extern from "numbering.h" nogil:
    int64_t number_keys(const uint64_t* keys, int64_t n, uint64_t* distinct, int32_t* numbers)


cdef class SparseRows:
    """A batch whose keys are numbered in order of first appearance.

    Weights have a row for each key, and margins and slopes a row for each row of the batch. All
    have a column for each output of the model: one, or one for each class under softmax.
    """

    cdef readonly object keys
    cdef readonly const int64_t[::1] offsets
    cdef readonly const float[::1] values
    cdef readonly int32_t[::1] columns
    cdef Py_ssize_t rows, width

    def __init__(
        self,
        const int64_t[::1] offsets not None,
        const uint64_t[::1] keys not None,
        const float[::1] values not None,
    ):
        cdef Py_ssize_t i, entries = keys.shape[0]

        self.rows = offsets.shape[0] - 1
        if entries >= 1 << 30:
            raise ValueError(f"a batch has {entries} entries; lower the batch size")
        if self.rows < 0 or values.shape[0] != entries:
            raise ValueError("offsets is empty, or keys and values differ in length")
        if offsets[0] < 0 or offsets[self.rows] > entries:
            raise ValueError("offsets reach outside the keys")
        for i in range(self.rows):
            if offsets[i] > offsets[i + 1]:
                raise ValueError("offsets must not decrease")

        found = np.empty(entries + 1, np.uint64)
        cdef uint64_t[::1] distinct = found
        self.offsets, self.values = offsets, values
        self.columns = np.empty(entries + 1, np.int32)
        with nogil:
            if entries:
                self.width = number_keys(&keys[0], entries, &distinct[0], &self.columns[0])
        if self.width < 0:
            raise MemoryError()
        self.keys = known_distinct(found[:self.width])

    def margins(self, const floating[:, ::1] weights not None):
        """Return ``x . weights`` for each row."""
        cdef Py_ssize_t i, outputs = weights.shape[1]
        cdef int64_t j, end
        cdef double even, odd
        cdef const floating* row

        self.require_width(weights.shape[0])
        result = np.zeros((self.rows, outputs))
        cdef double[:, ::1] out = result
        cdef const int32_t[::1] columns = self.columns
        cdef const float[::1] values = self.values
        with nogil:
            for i in range(self.rows):
                j, end = self.offsets[i], self.offsets[i + 1]
                if outputs == 1:
                    # Two sums, since one would wait on each addition.
                    even, odd, row = 0, 0, &weights[0, 0]
                    while j + 1 < end:
                        even += <double>row[columns[j]] * values[j]
                        odd += <double>row[columns[j + 1]] * values[j + 1]
                        j += 2
                    if j < end:
                        even += <double>row[columns[j]] * values[j]
                    out[i, 0] = even + odd
                elif outputs and j < end:
                    row = &weights[0, 0]
                    if floating is float:
                        margins_float32(&columns[j], &values[j], end - j, row, outputs, &out[i, 0])
                    else:
                        margins_float64(&columns[j], &values[j], end - j, row, outputs, &out[i, 0])
        return result

    def gradient(self, const float[:, ::1] slopes not None):
        """Return, for each key, the sum over rows of slope times value."""
        cdef Py_ssize_t i, outputs = slopes.shape[1]
        cdef int64_t j, begin, end, begun = self.width if outputs == 1 else 0
        cdef float slope
        cdef float* row

        self.require_rows(slopes.shape[0])
        result = (np.zeros if begun else np.empty)((self.width, outputs), np.float32)
        cdef float[:, ::1] out = result
        cdef const int32_t[::1] columns = self.columns
        cdef const float[::1] values = self.values
        with nogil:
            for i in range(self.rows):
                begin, end = self.offsets[i], self.offsets[i + 1]
                if outputs == 1:
                    slope, row = slopes[i, 0], &out[0, 0]
                    for j in range(begin, end):
                        row[columns[j]] += slope * values[j]
                elif outputs and begin < end:
                    begun = add_gradients(
                        &columns[begin], &values[begin], end - begin,
                        &slopes[i, 0], outputs, &out[0, 0], begun,
                    )
        result[begun:] = 0
        return result

    def moments(self):
        """Return, for each key, its count of non-zero values, their sum and their squares' sum."""
        cdef int64_t j
        cdef double value

        result = np.zeros((3, self.width))
        cdef double[:, ::1] out = result
        with nogil:
            for j in range(self.offsets[0], self.offsets[self.rows]):
                value = self.values[j]
                out[0, self.columns[j]] += value != 0
                out[1, self.columns[j]] += value
                out[2, self.columns[j]] += value * value
        return result

    def add_pairs(self, const floating[:, ::1] factors not None, double[:, ::1] margins not None):
        """Add each row's pairwise terms to ``margins``; return its sum of value times factors.

        A key's factors are those of the first output, then those of the second, and so on.
        """
        cdef Py_ssize_t i, k, stride = factors.shape[1], outputs = margins.shape[1]
        cdef Py_ssize_t rank = rank_of(stride, outputs)
        cdef int64_t begin, count

        self.require_width(factors.shape[0])
        self.require_rows(margins.shape[0])
        result = np.zeros((self.rows, stride), np.float32 if floating is float else np.float64)
        cdef floating[:, ::1] sums = result
        with nogil:
            for i in range(self.rows):
                begin = self.offsets[i]
                count = self.offsets[i + 1] - begin
                for k in range(outputs if count else 0):
                    if floating is float:
                        margins[i, k] += pair_margin(
                            &self.columns[begin], &self.values[begin], count,
                            &factors[0, k * rank], stride, rank, &sums[i, k * rank],
                        )
                    else:
                        margins[i, k] += precise_pair_margin(
                            &self.columns[begin], &self.values[begin], count,
                            &factors[0, k * rank], stride, rank, &sums[i, k * rank],
                        )
        return result

    def factor_gradient(
        self,
        const float[:, ::1] factors not None,
        const float[:, ::1] sums not None,
        const float[:, ::1] slopes not None,
        double decay,
    ):
        """Return the factors' gradient, given ``add_pairs``'s sums.

        Each entry of the batch adds the penalty ``decay / 2 * |value * factors|^2``.
        """
        cdef Py_ssize_t i, k, stride = factors.shape[1], outputs = slopes.shape[1]
        cdef Py_ssize_t rank = rank_of(stride, outputs)
        cdef int64_t begin, count

        self.require_width(factors.shape[0])
        self.require_rows(slopes.shape[0])
        self.require_rows(sums.shape[0])
        if sums.shape[1] != stride:
            raise ValueError(f"sums has {sums.shape[1]} columns, factors {stride}")
        result = np.zeros((self.width, stride), np.float32)
        cdef float[:, ::1] out = result
        with nogil:
            for i in range(self.rows):
                begin = self.offsets[i]
                count = self.offsets[i + 1] - begin
                for k in range(outputs if count else 0):
                    pair_gradient(
                        &self.columns[begin], &self.values[begin], count,
                        &factors[0, k * rank], stride, rank, &sums[i, k * rank],
                        slopes[i, k], decay, &out[0, k * rank],
                    )
        return result

    def dense(self, const int64_t[::1] places not None, Py_ssize_t count):
        """Return ``count`` dense columns: key ``i`` goes to ``places[i]``, unless that is -1."""
        cdef Py_ssize_t i
        cdef int64_t j, place

        self.require_places(places, count)
        result = np.zeros((self.rows, count))
        cdef double[:, ::1] out = result
        with nogil:
            for i in range(self.rows):
                for j in range(self.offsets[i], self.offsets[i + 1]):
                    place = places[self.columns[j]]
                    if place >= 0:
                        out[i, place] += self.values[j]
        return result

    def with_dense(
        self,
        const int64_t[::1] places not None,
        const uint64_t[::1] keys not None,
        const double[:, ::1] dense not None,
    ):
        """Return these rows with the columns of ``dense``, named ``keys``, in place of their own.

        ``places`` is as for ``dense``. A column that a row lacked is added to it.
        """
        cdef Py_ssize_t i, k, count = keys.shape[0], size = 0
        cdef int64_t j

        self.require_places(places, count)
        self.require_rows(dense.shape[0])
        if dense.shape[1] != count:
            raise ValueError(f"{dense.shape[1]} columns for {count} keys")
        kept = np.asarray(places) < 0
        cdef const int32_t[::1] renumbered = np.cumsum(kept, dtype=np.int32) + np.int32(count - 1)
        most = self.offsets[self.rows] + self.rows * count
        cdef int64_t[::1] offsets = np.zeros(self.rows + 1, np.int64)
        cdef int32_t[::1] columns = np.empty(most + 1, np.int32)
        cdef float[::1] values = np.empty(most, np.float32)
        with nogil:
            for i in range(self.rows):
                for k in range(count):
                    columns[size + k], values[size + k] = k, <float>dense[i, k]
                size += count
                for j in range(self.offsets[i], self.offsets[i + 1]):
                    if places[self.columns[j]] < 0:
                        columns[size], values[size] = renumbered[self.columns[j]], self.values[j]
                        size += 1
                offsets[i + 1] = size
        cdef SparseRows result = SparseRows.__new__(SparseRows)
        result.keys = np.concatenate([keys, self.keys[kept]])
        result.offsets, result.columns, result.values = offsets, columns[:size + 1], values[:size]
        result.rows, result.width = self.rows, len(result.keys)
        return result

    cdef int require_places(self, const int64_t[::1] places, Py_ssize_t count) except -1:
        self.require_width(places.shape[0])
        if np.asarray(places).max(initial=-1) >= count:
            raise ValueError(f"a place lies outside the {count} columns")
        return 0

    cdef int require_width(self, Py_ssize_t given) except -1:
        if given != self.width:
            raise ValueError(f"{given} parameters for {self.width} keys")
        return 0

    cdef int require_rows(self, Py_ssize_t given) except -1:
        if given != self.rows:
            raise ValueError(f"{given} values for {self.rows} rows")
        return 0


cdef Py_ssize_t rank_of(Py_ssize_t factors, Py_ssize_t outputs) except -1:
    if not 0 < outputs <= factors or factors % outputs:
        raise ValueError(f"{factors} factors do not divide among {outputs} outputs")
    return factors // outputs


cdef double precise_pair_margin(
    const int32_t* columns, const float* values, int64_t count,
    const double* factors, int64_t stride, int64_t rank, double* sums
) noexcept nogil:
    """``pair_margin`` in double precision, which values far from zero need."""
    cdef int64_t j, k
    cdef double term, margin = 0

    for j in range(count):
        for k in range(rank):
            term = values[j] * factors[columns[j] * stride + k]
            margin += term * sums[k]
            sums[k] += term
    return margin


def logistic_loss(const double[:, ::1] margins not None, const float[::1] targets not None):
    """Return each row's loss, and its derivative by the margin.

    Targets are -1 and +1. No margin is too large.
    """
    cdef Py_ssize_t i, rows = margins.shape[0]
    cdef double agreement, tail

    if targets.shape[0] != rows or margins.shape[1] != 1:
        raise ValueError(f"{targets.shape[0]} targets for {rows} x {margins.shape[1]} margins")
    result = np.empty(rows), np.empty((rows, 1), np.float32)
    cdef double[::1] losses = result[0]
    cdef float[:, ::1] slopes = result[1]
    with nogil:
        for i in range(rows):
            agreement = targets[i] * margins[i, 0]
            tail = exp(-fabs(agreement))
            losses[i] = log1p(tail) + (0 if agreement > 0 else -agreement)
            slopes[i, 0] = <float>(-targets[i] * (tail if agreement > 0 else 1) / (1 + tail))
    return result


def step_scaled_ftrl(
    float[:, :] values not None,
    float[:, :] state not None,
    const float[:, :] pushed not None,
    double lr,
    double beta,
    double l1,
    double l2,
):
    """Take a step of FTRL-Proximal in each row's own unit: the root mean square of its feature.

    A pushed row is the gradient, the count of the feature's values, and the sum of their squares.
    A row of ``state`` is the sums of squared gradients, how far the penalties have pulled each
    weight so far, the count of all values, and their mean square.
    """
    cdef Py_ssize_t i, k, rows = values.shape[0], dim = values.shape[1]
    cdef double count, unit, gradient, stiffness, target, shrunk, moved

    if (state.shape[0], state.shape[1]) != (rows, 2 * dim + 2):
        raise ValueError(f"the state of {rows} x {dim} values must be {rows} x {2 * dim + 2}")
    if (pushed.shape[0], pushed.shape[1]) != (rows, dim + 2):
        raise ValueError(f"a push to {rows} x {dim} values must be {rows} x {dim + 2}")
    with nogil:
        for i in range(rows):
            count = pushed[i, dim]
            state[i, 2 * dim] += count
            unit = state[i, 2 * dim + 1]
            unit += (pushed[i, dim + 1] - count * unit) / max(state[i, 2 * dim], 1)
            state[i, 2 * dim + 1] = <float>unit
            if not state[i, 2 * dim + 1] > 0:
                unit = 1
            for k in range(dim):
                gradient = pushed[i, k]
                state[i, k] += gradient * gradient / unit
                stiffness = unit * (beta + sqrt(state[i, k])) / lr
                target = stiffness * values[i, k] - gradient - state[i, dim + k]
                shrunk = copysign(fabs(target) - l1, target) if fabs(target) > l1 else 0
                moved = shrunk / (stiffness + l2)
                values[i, k] = <float>moved
                state[i, dim + k] = <float>(shrunk - target - l2 * moved)
