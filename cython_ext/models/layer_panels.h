/* A dense layer for a few rows, on the calling thread alone, which the BLAS cannot promise. */
#ifndef MPIPS_LAYER_PANELS_H
#define MPIPS_LAYER_PANELS_H

#include "clones.h"

enum { PANEL = 8, ROWS_TOGETHER = 4 };

typedef double half_panel __attribute__((vector_size(32), aligned(8), may_alias));

/* The sums of `rows` rows, a constant, stay in registers. */
MPIPS_INLINE void panel_rows(const half_panel *panel, int64_t inputs, const double *from,
                             double *to, int64_t stride, int rows) {
    half_panel low[ROWS_TOGETHER], high[ROWS_TOGETHER];
    for (int i = 0; i < rows; i++) low[i] = panel[2 * inputs], high[i] = panel[2 * inputs + 1];
    for (int64_t k = 0; k < inputs; k++)
        for (int i = 0; i < rows; i++) {
            low[i] += panel[2 * k] * from[i * stride + k];
            high[i] += panel[2 * k + 1] * from[i * stride + k];
        }
    for (int i = 0; i < rows; i++) {
        *(half_panel *)(to + i * stride) = low[i];
        *(half_panel *)(to + i * stride + PANEL / 2) = high[i];
    }
}

/* A panel has PANEL columns of the layer: a row for each input, and then the biases. Rows of
 * `from` and `to` are `stride` apart, and whole panels are written. */
MPIPS_AVX2_CLONE static void apply_layer(const double *panels, int64_t inputs, int64_t outputs,
                                         const double *from, double *to, int64_t stride,
                                         int64_t rows, int rectifies) {
    for (int64_t first = 0; first < outputs; first += PANEL) {
        const half_panel *panel = (const half_panel *)(panels + first * (inputs + 1));
        int64_t at = 0, end = rows * stride;
        for (; at + ROWS_TOGETHER * stride <= end; at += ROWS_TOGETHER * stride)
            panel_rows(panel, inputs, from + at, to + at + first, stride, ROWS_TOGETHER);
        for (; at < end; at += stride)
            panel_rows(panel, inputs, from + at, to + at + first, stride, 1);
    }
    for (int64_t i = 0; i < rows * rectifies; i++, to += stride)
        for (int64_t k = 0; k < outputs; k++) to[k] = to[k] < 0 ? 0 : to[k];
}

#endif
