"""The loss of negative sampling on one batch, and its gradient."""

from libc.stdint cimport int32_t

import numpy as np


cdef extern from "pair_steps.h" nogil:
    ctypedef struct pair_items:
        Py_ssize_t dim
        const float* items
        float* by_items

    float add_pairs(
        const pair_items*, const float* query, float* by_query, const int32_t* chosen,
        Py_ssize_t count, float sign, float weight
    )


cdef inline Py_ssize_t present(const int32_t* chosen, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j, found = 0
    for j in range(count):
        found += chosen[j] >= 0
    return found


def gradients(
    const float[:, ::1] queries not None,
    const float[:, ::1] items not None,
    const int32_t[::1] asked not None,
    const int32_t[:, ::1] positives not None,
    const int32_t[:, ::1] negatives not None,
    float ratio,
):
    """Return the summed loss, and its gradients by ``queries`` and by ``items``."""
    cdef Py_ssize_t i, trues, falses, count = asked.shape[0], dim = queries.shape[1]
    cdef Py_ssize_t most_true = positives.shape[1], most_false = negatives.shape[1]
    if items.shape[1] != dim:
        raise ValueError(f"queries have {dim} numbers each, but items have {items.shape[1]}")
    if not positives.shape[0] == negatives.shape[0] == count:
        raise ValueError(f"each of the {count} asked needs a row of positives and one of negatives")
    if count and not 0 <= np.min(asked) <= np.max(asked) < queries.shape[0]:
        raise IndexError(f"a position in asked is outside the {queries.shape[0]} queries")
    if max(np.max(positives, initial=-1), np.max(negatives, initial=-1)) >= items.shape[0]:
        raise IndexError(f"a positive or a negative is outside the {items.shape[0]} items")
    results = np.zeros_like(queries), np.zeros_like(items)
    if not (dim and most_true and items.shape[0]):
        return 0.0, *results
    cdef float[:, ::1] by_queries = results[0], by_items = results[1]
    cdef pair_items side = pair_items(dim, &items[0, 0], &by_items[0, 0])
    cdef const float* query
    cdef float* by_query
    cdef double loss = 0
    with nogil:
        for i in range(count):
            trues = present(&positives[i, 0], most_true)
            falses = present(&negatives[i, 0], most_false) if trues and most_false else 0
            query, by_query = &queries[asked[i], 0], &by_queries[asked[i], 0]
            loss += add_pairs(&side, query, by_query, &positives[i, 0], most_true, 1, 1)
            if falses:
                loss += add_pairs(
                    &side, query, by_query, &negatives[i, 0], most_false, -1, ratio * trues / falses
                )
    return loss, *results
