"""What a deep model's network does between its matrix products. All of it works in place."""

import numpy as np

from cython cimport floating


def add_pairs(floating[:, :, ::1] pooled not None):
    """Set each row's last vector to the sum of the elementwise products of the others' pairs."""
    cdef Py_ssize_t i, slot, k, last = pooled.shape[1] - 1, dim = pooled.shape[2]
    cdef floating *own
    cdef floating *pairs

    cdef floating[::1] room = np.empty(dim, np.float32 if floating is float else np.float64)
    cdef floating* total = &room[0]
    with nogil:
        for i in range(pooled.shape[0] if last >= 0 else 0):
            pairs = &pooled[i, last, 0]
            for k in range(dim):
                total[k] = pairs[k] = 0
            for slot in range(last):
                own = &pooled[i, slot, 0]
                for k in range(dim):
                    pairs[k] += total[k] * own[k]
                    total[k] += own[k]


def pairs_gradient(const float[:, :, ::1] pooled not None, float[:, :, ::1] gradient not None):
    """Hand the gradient of the vector that ``add_pairs`` has set on to the other vectors."""
    cdef Py_ssize_t i, slot, k, last = pooled.shape[1] - 1, dim = pooled.shape[2]
    cdef const float *own
    cdef float *of_own
    cdef float *of_pairs

    if (gradient.shape[0], gradient.shape[1], gradient.shape[2]) != (len(pooled), last + 1, dim):
        raise ValueError(f"the gradient must be {len(pooled)} x {last + 1} x {dim}")
    cdef float[::1] room = np.empty(dim, np.float32)
    cdef float* total = &room[0]
    with nogil:
        for i in range(pooled.shape[0] if last >= 0 else 0):
            of_pairs = &gradient[i, last, 0]
            for k in range(dim):
                total[k] = 0
            for slot in range(last):
                own = &pooled[i, slot, 0]
                for k in range(dim):
                    total[k] += own[k]
            for slot in range(last):
                own, of_own = &pooled[i, slot, 0], &gradient[i, slot, 0]
                for k in range(dim):
                    of_own[k] += of_pairs[k] * (total[k] - own[k])


def rectify(floating[:, ::1] signals not None, const floating[::1] biases not None):
    """Add the biases to each row, and set what is then negative to zero."""
    cdef Py_ssize_t i, k, width = signals.shape[1]
    cdef floating signal
    cdef floating* row
    cdef const floating* bias = &biases[0]

    if biases.shape[0] != width:
        raise ValueError(f"{biases.shape[0]} biases for {width} columns")
    with nogil:
        for i in range(signals.shape[0]):
            row = &signals[i, 0]
            for k in range(width):
                signal = row[k] + bias[k]
                row[k] = 0 if signal < 0 else signal


def rectify_gradient(
    const float[:, ::1] signals not None,
    float[:, ::1] gradient not None,
    float[::1] of_biases not None,
):
    """Take ``gradient`` back through the ``rectify`` that gave ``signals``; fill ``of_biases``."""
    cdef Py_ssize_t i, k, rows = signals.shape[0], width = signals.shape[1]
    cdef float passed
    cdef const float* signal
    cdef float* row
    cdef float* total = &of_biases[0]

    if (gradient.shape[0], gradient.shape[1], of_biases.shape[0]) != (rows, width, width):
        raise ValueError(f"the gradient must be {rows} x {width}, with {width} biases")
    of_biases[:] = 0
    with nogil:
        for i in range(rows):
            signal, row = &signals[i, 0], &gradient[i, 0]
            # In one loop the compiler would branch on each sign.
            for k in range(width):
                passed = row[k]
                row[k] = passed if signal[k] > 0 else 0
            for k in range(width):
                total[k] += row[k]
