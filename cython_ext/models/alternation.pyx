"""Half a sweep of alternating least squares: one side's rows, given those of the other."""

from libc.stdint cimport int32_t, int64_t


cdef extern from "least_squares.h" nogil:
    enum: LANES

    ctypedef struct row_problems:
        const int64_t* offsets
        const int32_t* columns
        const float* weights
        const float* targets
        const float* others
        const float* diagonal
        const float* penalties
        const float* scales
        Py_ssize_t count, width

    double solve_rows(const row_problems*, float* rows, int steps)

ROW_MULTIPLE = LANES
cdef Py_ssize_t WIDEST = 4096  # a row's scratch is on the stack


cdef class Problems:
    """Row ``i`` has the pairs from ``offsets[i]`` to ``offsets[i + 1]``; see least_squares.h."""

    cdef const int64_t[::1] offsets
    cdef const int32_t[::1] columns
    cdef const float[::1] weights, targets, penalties, scales
    cdef int32_t highest_column

    def __cinit__(
        self,
        const int64_t[::1] offsets not None,
        const int32_t[::1] columns not None,
        const float[::1] weights not None,
        const float[::1] targets not None,
        const float[::1] penalties not None,
        const float[::1] scales not None,
    ):
        cdef Py_ssize_t i, count = penalties.shape[0], pairs = columns.shape[0]
        cdef int32_t lowest = 0, highest = 0
        if offsets.shape[0] != count + 1 or offsets[0] or offsets[count] != pairs:
            raise ValueError("the offsets do not fit the penalties and the columns")
        if scales.shape[0] != count:
            raise ValueError("each row needs a penalty and a scale")
        if not weights.shape[0] == targets.shape[0] == pairs > 0:
            raise ValueError("there must be pairs, and each needs a weight and a target")
        for i in range(count):
            if offsets[i] > offsets[i + 1]:
                raise ValueError("the offsets must not decrease")
        with nogil:
            for i in range(pairs):
                lowest, highest = min(lowest, columns[i]), max(highest, columns[i])
        if lowest < 0:
            raise IndexError(f"column {lowest} is negative")
        self.offsets, self.columns, self.highest_column = offsets, columns, highest
        self.weights, self.targets = weights, targets
        self.penalties, self.scales = penalties, scales

    def solve(
        self,
        float[:, ::1] rows not None,
        const float[:, ::1] others not None,
        const float[::1] diagonal not None,
        int steps,
    ):
        """Improve ``rows`` in place by some ``steps``, and return the sum of their objectives."""
        cdef Py_ssize_t width = diagonal.shape[0]
        cdef double objective
        if not (rows.shape[1] == others.shape[1] == width and 0 < width <= WIDEST) or width % LANES:
            raise ValueError(f"all rows need one width, a multiple of {LANES} up to {WIDEST}")
        if rows.shape[0] != self.penalties.shape[0] or others.shape[0] <= self.highest_column:
            raise IndexError("the rows do not fit the pairs")
        cdef row_problems problems = row_problems(
            &self.offsets[0],
            &self.columns[0],
            &self.weights[0],
            &self.targets[0],
            &others[0, 0],
            &diagonal[0],
            &self.penalties[0],
            &self.scales[0],
            rows.shape[0],
            width,
        )
        with nogil:
            objective = solve_rows(&problems, &rows[0, 0], steps)
        return objective
