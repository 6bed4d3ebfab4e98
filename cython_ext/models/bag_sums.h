/* The sums of a pooled lookup, forward and backward. */
#ifndef MPIPS_BAG_SUMS_H
#define MPIPS_BAG_SUMS_H

#include <string.h>

#include "clones.h"

typedef struct {
    int64_t count, entries, field_count, dim;
    const int64_t *offsets;   /* bag i has the entries from offsets[i] up to offsets[i + 1] */
    const int32_t *positions; /* each entry's row */
    const uint16_t *fields;   /* which of its bag's vectors it belongs to, or NULL */
    const void *weights;      /* or NULL */
} bags_t;

#define ROWS_AHEAD 12

/* Sums the entries' rows into the vectors, or `backward` adds each entry's vector to its row.
 * Rows are too short for the compiler's own vectorizer, whose set-up would cost more than they. */
#define DEFINE_BAG_SUMS(name, REAL)                                                               \
    typedef REAL name##_lanes __attribute__((vector_size(32), aligned(sizeof(REAL)), may_alias)); \
    MPIPS_AVX2_CLONE static void name(bags_t bags, const REAL *from, REAL *to, int backward) {    \
        const int64_t dim = bags.dim, lanes = sizeof(name##_lanes) / sizeof(REAL);                \
        const int64_t bag_size = bags.field_count * dim, whole = dim - dim % lanes;               \
        const REAL *weights = bags.weights, *rows = backward ? to : from;                         \
        for (int64_t bag = 0; bag < bags.count; bag++) {                                          \
            if (!backward) memset(to + bag * bag_size, 0, bag_size * sizeof(REAL));               \
            for (int64_t at = bags.offsets[bag], end = bags.offsets[bag + 1]; at < end; at++) {   \
                if (at + ROWS_AHEAD < bags.entries) {                                             \
                    const REAL *coming = rows + bags.positions[at + ROWS_AHEAD] * dim;            \
                    for (int64_t k = 0; k < dim; k += 2 * lanes) __builtin_prefetch(coming + k);  \
                }                                                                                 \
                int64_t row = bags.positions[at] * dim, k = 0;                                    \
                int64_t vector = bag * bag_size + (bags.fields ? bags.fields[at] * dim : 0);      \
                const REAL *added = from + (backward ? vector : row);                             \
                REAL *sum = to + (backward ? row : vector), weight = weights ? weights[at] : 1;   \
                for (; k < whole; k += lanes)                                                     \
                    *(name##_lanes *)(sum + k) += weight * *(const name##_lanes *)(added + k);    \
                for (; k < dim; k++) sum[k] += weight * added[k];                                 \
            }                                                                                     \
        }                                                                                         \
    }
DEFINE_BAG_SUMS(sum_bags_float32, float)
DEFINE_BAG_SUMS(sum_bags_float64, double)

#endif
