/* Arithmetic on rows of floats that vectorizes, and gives the same bits in every clone. */
#ifndef MPIPS_ROW_MATH_H
#define MPIPS_ROW_MATH_H

#include <stddef.h>
#include <string.h>

#include "float_bits.h"

/* Sums run in this many lanes and in a fixed order, so every clone gives the same bits. */
#define LANES 16
#define EACH_LANE(count, statement)                                          \
    do {                                                                     \
        ptrdiff_t first = 0;                                                 \
        for (; first + LANES <= (count); first += LANES)                     \
            _Pragma("GCC unroll 1") for (int lane = 0; lane < LANES; lane++) { \
                ptrdiff_t k = first + lane;                                  \
                statement;                                                   \
            }                                                                \
        for (ptrdiff_t k = first, lane = 0; k < (count); k++, lane++) statement; \
    } while (0)

/* Weights this far below the largest count as 0, since subnormal numbers slow the products down. */
#define LEAST_EXPONENT -30.0f

MPIPS_INLINE float sum_of_lanes(float *lanes) {
    for (int half = LANES / 2; half; half /= 2)
        for (int lane = 0; lane < half; lane++) lanes[lane] += lanes[lane + half];
    return lanes[0];
}

MPIPS_INLINE float row_dot(const float *a, const float *b, ptrdiff_t dim) {
    float lanes[LANES] = {0};
    EACH_LANE(dim, lanes[lane] += a[k] * b[k]);
    return sum_of_lanes(lanes);
}

MPIPS_INLINE void add_scaled(float *restrict to, const float *restrict row, float factor,
                             ptrdiff_t dim) {
    for (ptrdiff_t k = 0; k < dim; k++) to[k] += factor * row[k];
}

/* Maps a float's bits to an integer in the same order, and back. Maxima of integers vectorize. */
MPIPS_INLINE int32_t ordered(int32_t bits) { return bits ^ (bits >> 31 & INT32_MAX); }

/* exp(x) for x <= 0: a whole power of two times a short series. It is within 4e-6 of itself, or if
 * `exact`, within a float's rounding. */
MPIPS_INLINE float series_exp(float x, int exact) {
    const float rounder = 0x1.8p23f;
    float power = x * 1.44269504f + rounder, rest = x - (power - rounder) * 0.693147181f;
    float series = exact ? 1 / 120.f + rest * (1 / 720.f + rest * (1 / 5040.f)) : 1 / 120.f;
    series = 1 / 24.f + rest * series;
    series = 1 + rest * (1 + rest * (0.5f + rest * (1 / 6.f + rest * series)));
    uint32_t bits = bits_of(series) + (bits_of(power) << 23);
    return float_of(bits & -(uint32_t)(x > LEAST_EXPONENT));
}

MPIPS_INLINE float small_exp(float x) { return series_exp(x, 0); }

#endif
