/* The logistic loss of true and false pairs of rows, and its gradient. */
#ifndef MPIPS_PAIR_STEPS_H
#define MPIPS_PAIR_STEPS_H

#include <math.h>

#include "row_math.h"

#define PAIRS_AT_ONCE 32 /* so that the product of their factors, at most 2 each, is finite */

typedef float pair_lanes __attribute__((vector_size(32), aligned(4), may_alias));
typedef float half_lanes __attribute__((vector_size(16), aligned(4), may_alias));

typedef struct {
    ptrdiff_t dim;
    const float *items;
    float *by_items;
} pair_items;

/* Short rows spend much of row_dot's time on its last, partial lanes. */
MPIPS_INLINE float short_dot(const float *a, const float *b, ptrdiff_t dim) {
    pair_lanes lanes = {0};
    ptrdiff_t k = 0;
    for (; k + 8 <= dim; k += 8) lanes += *(const pair_lanes *)(a + k) * *(const pair_lanes *)(b + k);
    half_lanes half = ((half_lanes *)&lanes)[0] + ((half_lanes *)&lanes)[1];
    for (; k + 4 <= dim; k += 4) half += *(const half_lanes *)(a + k) * *(const half_lanes *)(b + k);
    float sum = (half[0] + half[2]) + (half[1] + half[3]);
    for (; k < dim; k++) sum += a[k] * b[k];
    return sum;
}

/* Adds the gradient of a query's pairs with those `chosen` items that are not negative numbers, and
 * returns their loss. The pairs are true if `sign` is 1, and false if it is -1. */
MPIPS_AVX2_CLONE static float add_pairs(const pair_items *side, const float *restrict query,
                                        float *restrict by_query, const int32_t *chosen,
                                        ptrdiff_t count, float sign, float weight) {
    const ptrdiff_t dim = side->dim;
    float loss = 0;
    for (ptrdiff_t next = 0; next < count;) {
        ptrdiff_t starts[PAIRS_AT_ONCE], found = 0;
        float margins[PAIRS_AT_ONCE] = {0}, factors[PAIRS_AT_ONCE], slopes[PAIRS_AT_ONCE];
        for (; next < count && found < PAIRS_AT_ONCE; next++) {
            starts[found] = chosen[next] * dim;
            found += chosen[next] >= 0;
        }
        for (ptrdiff_t j = 0; j < found; j++)
            margins[j] = sign * short_dot(query, side->items + starts[j], dim);
        for (ptrdiff_t first = 0; first < found; first += 8)
            _Pragma("GCC unroll 1") for (int lane = 0; lane < 8; lane++) {
                ptrdiff_t j = first + lane;
                float small = small_exp(-fabsf(margins[j]));
                int32_t is_wrong = (int32_t)bits_of(margins[j]) >> 31;
                float top = float_of((bits_of(1) & is_wrong) | (bits_of(small) & ~is_wrong));
                factors[j] = 1 + small;
                slopes[j] = -sign * weight * top / factors[j];
            }
        float product = 1;
        for (ptrdiff_t j = 0; j < found; j++) {
            const float *restrict item = side->items + starts[j];
            float *restrict by_item = side->by_items + starts[j];
            float slope = slopes[j];
            for (ptrdiff_t k = 0; k < dim; k++) {
                by_query[k] += slope * item[k];
                by_item[k] += slope * query[k];
            }
            product *= factors[j];
            loss += (fabsf(margins[j]) - margins[j]) / 2;
        }
        loss += logf(product);
    }
    return weight * loss;
}

#endif
