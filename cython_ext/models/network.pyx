"""What a deep model's network does between its matrix products. All of it works in place."""

from libc.stdint cimport int64_t


cdef extern from "network_rows.h" nogil:
    void pair_products(float* pooled, int64_t rows, int64_t slots, int64_t dim)
    void pair_products_back(
        const float* pooled, float* gradient, int64_t rows, int64_t slots, int64_t dim, float decay
    )
    void rectified(float* signals, const float* biases, int64_t rows, int64_t width)
    void rectified_back(
        const float* signals, float* gradient, float* of_biases, int64_t rows, int64_t width
    )


def add_pairs(float[:, :, ::1] pooled not None):
    """Set each row's last vector to the sum of the elementwise products of the others' pairs."""
    if pooled.shape[0] and pooled.shape[1]:
        with nogil:
            pair_products(&pooled[0, 0, 0], pooled.shape[0], pooled.shape[1] - 1, pooled.shape[2])


def pairs_gradient(
    const float[:, :, ::1] pooled not None, float[:, :, ::1] gradient not None, float decay
):
    """Hand the gradient of ``add_pairs``'s vector on to the others, with ``decay`` times each."""
    cdef int64_t rows = pooled.shape[0], slots = pooled.shape[1], dim = pooled.shape[2]
    if (gradient.shape[0], gradient.shape[1], gradient.shape[2]) != (rows, slots, dim):
        raise ValueError(f"the gradient must be {rows} x {slots} x {dim}")
    if rows and slots:
        with nogil:
            pair_products_back(&pooled[0, 0, 0], &gradient[0, 0, 0], rows, slots - 1, dim, decay)


def rectify(float[:, ::1] signals not None, const float[::1] biases not None):
    """Add the biases to each row, and set what is then negative to zero."""
    if biases.shape[0] != signals.shape[1]:
        raise ValueError(f"{biases.shape[0]} biases for {signals.shape[1]} columns")
    if signals.shape[0]:
        with nogil:
            rectified(&signals[0, 0], &biases[0], signals.shape[0], signals.shape[1])


def rectify_gradient(
    const float[:, ::1] signals not None,
    float[:, ::1] gradient not None,
    float[::1] of_biases not None,
):
    """Take ``gradient`` back through the ``rectify`` that gave ``signals``; fill ``of_biases``."""
    cdef int64_t rows = signals.shape[0], width = signals.shape[1]
    if (gradient.shape[0], gradient.shape[1], of_biases.shape[0]) != (rows, width, width):
        raise ValueError(f"the gradient must be {rows} x {width}, with {width} biases")
    of_biases[:] = 0
    if rows:
        with nogil:
            rectified_back(&signals[0, 0], &gradient[0, 0], &of_biases[0], rows, width)
