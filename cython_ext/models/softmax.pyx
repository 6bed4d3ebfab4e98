"""The loss of many classes."""

import numpy as np


cdef extern from "softmax_row.h" nogil:
    double softmax_row(const double* margins, Py_ssize_t classes, Py_ssize_t target, float* slopes)


def softmax_loss(const double[:, ::1] margins not None, const Py_ssize_t[::1] targets not None):
    """Return each row's loss, and its slopes by the margins. A target is a column."""
    cdef Py_ssize_t row, rows = margins.shape[0], classes = margins.shape[1]
    if targets.shape[0] != rows:
        raise ValueError(f"there are {rows} rows of margins, but {targets.shape[0]} targets")
    for row in range(rows):
        if not 0 <= targets[row] < classes:
            raise IndexError(f"class {targets[row]} is outside [0, {classes})")
    losses, slopes = np.empty(rows), np.empty((rows, classes), np.float32)
    cdef double[::1] loss = losses
    cdef float[:, ::1] slope = slopes
    with nogil:
        for row in range(rows):
            loss[row] = softmax_row(&margins[row, 0], classes, targets[row], &slope[row, 0])
    return losses, slopes
