# How a model's kernel scores the rows of a reader's kernel, with no return to Python in between.
# A thread that takes the GIL back only once a call seldom has to wait for it.
from libc.stdint cimport int64_t, uint64_t

# A capsule named "scorer" holds one. Its function returns whether there was memory enough.
ctypedef struct Scorer:
    const void* model
    Py_ssize_t outputs
    bint (*score)(
        const void* model, const int64_t* offsets, const uint64_t* keys, const float* values,
        Py_ssize_t rows, double* margins,
    ) noexcept nogil
