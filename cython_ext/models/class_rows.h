/* One row of a batch against the weights of many classes, which lie side by side for each key. */
#ifndef MPIPS_CLASS_ROWS_H
#define MPIPS_CLASS_ROWS_H

#include <string.h>

#include "clones.h"

#define CLASS_BLOCK 16

/* A block's sums stay in registers. The last block overlaps the one before, and so needs no tail. */
#define DEFINE_CLASS_MARGINS(name, REAL)                                                      \
    MPIPS_INLINE void name##_block(const int32_t *columns, const float *values, int64_t count, \
                                   const REAL *restrict weights, int64_t classes, int block,  \
                                   double *restrict margins) {                                \
        double sums[CLASS_BLOCK] = {0};                                                       \
        for (int64_t j = 0; j < count; j++) {                                                 \
            const REAL *row = weights + columns[j] * classes;                                 \
            double value = values[j];                                                         \
            _Pragma("GCC unroll 1") /* unrolled first, the loop would be left scalar */       \
            for (int k = 0; k < block; k++) sums[k] += row[k] * value;                        \
        }                                                                                     \
        for (int k = 0; k < block; k++) margins[k] = sums[k];                                 \
    }                                                                                         \
    MPIPS_CLONES static void name(const int32_t *columns, const float *values, int64_t count, \
                                  const REAL *weights, int64_t classes, double *margins) {    \
        if (classes < CLASS_BLOCK)                                                            \
            return name##_block(columns, values, count, weights, classes, classes, margins);  \
        for (int64_t k = 0; k < classes; k += CLASS_BLOCK) {                                  \
            if (k > classes - CLASS_BLOCK) k = classes - CLASS_BLOCK;                         \
            name##_block(columns, values, count, weights + k, classes, CLASS_BLOCK, margins + k); \
        }                                                                                     \
    }
DEFINE_CLASS_MARGINS(margins_float32, float)
DEFINE_CLASS_MARGINS(margins_float64, double)

/* The gradient's first `begun` rows hold sums; returns how many do afterwards. A row is cleared as
 * it is first needed, since clearing all of them ahead would take them through the cache twice. */
MPIPS_CLONES static int64_t add_gradients(const int32_t *columns, const float *values, int64_t count,
                                          const float *restrict slopes, int64_t classes,
                                          float *restrict gradient, int64_t begun) {
    for (int64_t j = 0; j < count; j++) {
        float *row = gradient + columns[j] * classes, value = values[j];
        if (columns[j] < begun) {
            for (int64_t k = 0; k < classes; k++) row[k] += slopes[k] * value;
            continue;
        }
        if (columns[j] > begun)
            memset(gradient + begun * classes, 0, (columns[j] - begun) * classes * sizeof *row);
        for (int64_t k = 0; k < classes; k++) row[k] = slopes[k] * value;
        begun = columns[j] + 1;
    }
    return begun;
}

#endif
