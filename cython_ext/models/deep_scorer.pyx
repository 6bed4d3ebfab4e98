"""The margins of a saved deep model, in one pass without the GIL.

Like the model's own ``margins`` it pools in float32 and in order, runs the network in double
precision, and rounds its outputs to float32, which hides the order of the layers' sums.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport int64_t, uint16_t
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from key_map cimport key_map
from saved_rows cimport find, indexed
from scoring cimport Entries, Scorer

import numpy as np


cdef extern from "layer_panels.h" nogil:
    enum:
        PANEL

    void apply_layer(
        const double* panels, int64_t inputs, int64_t outputs, const double* source,
        double* target, int64_t stride, int64_t rows, bint rectifies,
    )

cdef enum:
    ROWS_AT_ONCE = 16
    KEYS_AT_ONCE = 64

# A row's signals lie side by side: its pooled vectors, the last hidden layer, and then the others.
ctypedef struct Layer:
    const double* panels
    Py_ssize_t inputs, outputs, source, target

ctypedef struct Network:
    const Scorer* linear
    key_map vectors
    const uint16_t* slot_of
    const Layer* layers
    Py_ssize_t fields, slots, dim, layer_count, signals
    double linear_share, network_share, shift


cdef class DeepScorer:
    cdef Network network
    cdef Scorer scorer
    cdef list owned
    cdef readonly object capsule

    def __init__(self, linear, vectors, const uint16_t[::1] slot_of not None, layers, blend):
        cdef Network* network = &self.network
        cdef Py_ssize_t at, count = len(layers), split = len(layers[0]) - 1
        cdef const double[::1] panels
        capsule = linear.capsule
        network.linear = <const Scorer*>PyCapsule_GetPointer(capsule, "scorer")
        network.dim, network.slots = vectors.dim, split // vectors.dim - 1
        widths = [each.shape[1] for each in layers]
        inputs = [split, *widths[:count - 2], split + widths[count - 2]]
        if (
            [len(each) - 1 for each in layers] != inputs or split % network.dim
            or widths[count - 1] != network.linear.outputs or np.max(slot_of) >= network.slots
        ):
            raise ValueError("the vectors, the slots and the layers are not of one model")
        cdef unsigned char[::1] memory = np.zeros(count * sizeof(Layer), np.uint8)
        cdef Layer* layer = <Layer*>&memory[0]
        self.owned = [linear, slot_of, memory]
        network.vectors = indexed(vectors, np.float32, self.owned)
        network.slot_of, network.fields = &slot_of[0], slot_of.shape[0]
        network.layers, network.layer_count = layer, count
        network.linear_share, network.network_share, network.shift = blend
        network.signals = inputs[count - 1] + PANEL
        for at in range(count):
            padded = np.pad(np.asarray(layers[at], np.float64), [(0, 0), (0, -widths[at] % PANEL)])
            panels = padded.reshape(len(padded), -1, PANEL).transpose(1, 0, 2).ravel()
            self.owned.append(panels)
            layer[at] = Layer(&panels[0], inputs[at], widths[at], 0, split)
            if 0 < at < count - 1:
                layer[at].source = layer[at - 1].target
            if at != count - 2:
                layer[at].target = network.signals
                network.signals += padded.shape[1]
        self.scorer = Scorer(network, network.linear.outputs, score)
        self.capsule = PyCapsule_New(&self.scorer, "scorer", NULL)


cdef inline void pool(
    const Network* network, const Entries* entries, Py_ssize_t row, float* pooled, double* signals
) noexcept nogil:
    """Write a row's vectors, and behind them the sum of the products of their pairs."""
    cdef Py_ssize_t first = entries.offsets[row], end = entries.offsets[row + 1], count, j, k, slot
    cdef Py_ssize_t dim = network.dim, size = network.slots * dim
    cdef const void* found[KEYS_AT_ONCE]
    cdef const float* vector
    cdef float* sums
    cdef float value
    cdef double total, pairs
    memset(pooled, 0, 4 * size)
    while first < end:
        count = min(end - first, KEYS_AT_ONCE)
        find(&network.vectors, entries.keys + first, count, found)
        for j in range(count):
            if found[j] and entries.fields[first + j] < network.fields:
                vector, value = <const float*>found[j], entries.values[first + j]
                sums = pooled + dim * network.slot_of[entries.fields[first + j]]
                for k in range(dim):
                    sums[k] += value * vector[k]
        first += count
    for k in range(size):
        signals[k] = pooled[k]
    for k in range(dim):
        total = pairs = 0
        for slot in range(network.slots):
            pairs += total * signals[slot * dim + k]
            total += signals[slot * dim + k]
        signals[size + k] = pairs


cdef bint score(const void* model, const Entries* entries, double* margins) noexcept nogil:
    cdef const Network* network = <const Network*>model
    cdef const Layer* layer = NULL
    cdef Py_ssize_t first = 0, rows, i, k, at, stride = network.signals
    cdef double output
    if not network.linear.score(network.linear.model, entries, margins):
        return False
    cdef double* signals = <double*>malloc(8 * stride * (ROWS_AT_ONCE + 1))
    if not signals:
        return False
    cdef float* pooled = <float*>(signals + ROWS_AT_ONCE * stride)
    while first < entries.rows:
        rows = min(entries.rows - first, ROWS_AT_ONCE)
        for i in range(rows):
            pool(network, entries, first + i, pooled, signals + i * stride)
        for at in range(network.layer_count):
            layer = network.layers + at
            apply_layer(
                layer.panels, layer.inputs, layer.outputs, signals + layer.source,
                signals + layer.target, stride, rows, at < network.layer_count - 1,
            )
        for i in range(rows):
            for k in range(layer.outputs):
                output = network.network_share * <float>signals[i * stride + layer.target + k]
                margins[k] = network.linear_share * margins[k] + output + network.shift
            margins += layer.outputs
        first += rows
    free(signals)
    return True
