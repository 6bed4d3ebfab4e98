# How a model's kernel scores the rows of a reader's kernel, with no return to Python in between.
# A thread that takes the GIL back only once a call seldom has to wait for it.
from libc.stdint cimport int64_t, uint16_t, uint64_t

ctypedef struct Entries:  # as in a Batch
    Py_ssize_t rows
    int64_t* offsets
    uint64_t* keys
    float* values
    uint16_t* fields

# A capsule named "scorer" holds one. Its function returns whether there was memory enough.
ctypedef struct Scorer:
    const void* model
    Py_ssize_t outputs
    bint (*score)(const void* model, const Entries* entries, double* margins) noexcept nogil
