/* The loops of network.pyx, cloned for wider vectors. */
#ifndef MPIPS_NETWORK_ROWS_H
#define MPIPS_NETWORK_ROWS_H

#include "clones.h"

/* A row has `slots` vectors and then one more, for their pairs. They are taken eight numbers at a
 * time, which stay in a register; `lanes` is a constant but for the last few. */
MPIPS_INLINE void pair_lanes(float *row, int64_t slots, int64_t dim, int lanes) {
    float sum[8] = {0}, pairs[8] = {0};
    for (int64_t slot = 0; slot < slots; slot++)
        for (int k = 0; k < lanes; k++) {
            pairs[k] += sum[k] * row[slot * dim + k];
            sum[k] += row[slot * dim + k];
        }
    for (int k = 0; k < lanes; k++) row[slots * dim + k] = pairs[k];
}

MPIPS_INLINE void pair_lanes_back(const float *restrict row, float *restrict gradient,
                                  int64_t slots, int64_t dim, float decay, int lanes) {
    float sum[8] = {0}, of_pairs[8];
    for (int k = 0; k < lanes; k++) of_pairs[k] = gradient[slots * dim + k];
    for (int64_t slot = 0; slot < slots; slot++)
        for (int k = 0; k < lanes; k++) sum[k] += row[slot * dim + k];
    for (int64_t slot = 0; slot < slots; slot++)
        for (int k = 0; k < lanes; k++) {
            float own = row[slot * dim + k];
            gradient[slot * dim + k] += of_pairs[k] * (sum[k] - own) + decay * own;
        }
}

MPIPS_AVX2_CLONE static void pair_products(float *pooled, int64_t rows, int64_t slots,
                                           int64_t dim) {
    for (int64_t i = 0; i < rows; i++) {
        int64_t at = i * (slots + 1) * dim, end = at + dim;
        for (; at + 8 <= end; at += 8) pair_lanes(pooled + at, slots, dim, 8);
        if (at < end) pair_lanes(pooled + at, slots, dim, end - at);
    }
}

MPIPS_AVX2_CLONE static void pair_products_back(const float *pooled, float *gradient, int64_t rows,
                                                int64_t slots, int64_t dim, float decay) {
    for (int64_t i = 0; i < rows; i++) {
        int64_t at = i * (slots + 1) * dim, end = at + dim;
        for (; at + 8 <= end; at += 8)
            pair_lanes_back(pooled + at, gradient + at, slots, dim, decay, 8);
        if (at < end) pair_lanes_back(pooled + at, gradient + at, slots, dim, decay, end - at);
    }
}

MPIPS_AVX2_CLONE static void rectified(float *restrict signals, const float *restrict biases,
                                       int64_t rows, int64_t width) {
    for (int64_t i = 0; i < rows; i++, signals += width)
        for (int64_t k = 0; k < width; k++) {
            float sum = signals[k] + biases[k];
            signals[k] = sum < 0 ? 0 : sum;
        }
}

MPIPS_AVX2_CLONE static void rectified_back(const float *restrict signals, float *restrict gradient,
                                            float *restrict of_biases, int64_t rows,
                                            int64_t width) {
    for (int64_t i = 0; i < rows; i++, signals += width, gradient += width)
        for (int64_t k = 0; k < width; k++) {
            float passed = gradient[k];
            gradient[k] = signals[k] > 0 ? passed : 0;
        }
    gradient -= rows * width;
    for (int64_t i = 0; i < rows; i++, gradient += width)
        for (int64_t k = 0; k < width; k++) of_biases[k] += gradient[k];
}

#endif
