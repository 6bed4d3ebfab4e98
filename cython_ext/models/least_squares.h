/* Weighted least squares for one row at a time, by preconditioned conjugate gradients.
 *
 * A row x with pairs j minimises  sum_j (weight_j (x.y_j)^2 - 2 target_j x.y_j) + sum_k d_k x_k^2,
 * where y_j are the rows of the other side, and d is `diagonal` times the row's scale, plus its
 * penalty. Rows are padded to a multiple of LANES. Sums have a fixed order, so every clone gives
 * the same bits. */
#ifndef MPIPS_LEAST_SQUARES_H
#define MPIPS_LEAST_SQUARES_H

#include <stddef.h>
#include <string.h>

#include "clones.h"

/* A wider vector than the processor's would be taken apart on the stack, at several times the cost. */
#define LANES 8
#define GROUP 4 /* pairs at once, which share the loads and stores of the row */

typedef float lanes __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef float half_lanes __attribute__((vector_size(2 * LANES), aligned(4), may_alias));

typedef struct {
    const int64_t *offsets;
    const int32_t *columns;
    const float *weights, *targets, *others, *diagonal, *penalties, *scales;
    ptrdiff_t count, width;
} row_problems;

MPIPS_INLINE float sum_lanes(const lanes *of) {
    union { lanes whole; half_lanes halves[2]; } sum = {*of};
    half_lanes half = sum.halves[0] + sum.halves[1];
    return (half[0] + half[2]) + (half[1] + half[3]);
}

MPIPS_INLINE float dot_lanes(const lanes *a, const lanes *b, ptrdiff_t n) {
    lanes sum = a[0] * b[0];
    for (ptrdiff_t k = 1; k < n; k++) sum += a[k] * b[k];
    return sum_lanes(&sum);
}

/* Adds weight_j (v.y_j) y_j to `out`, for each pair of a row. With `squares` it is the row's first
 * pass: it adds (target_j - weight_j v.y_j) y_j instead, and weight_j y_j^2 to `squares`, and
 * returns the pairs' share of the objective. */
MPIPS_INLINE double visit_pairs(const row_problems *all, ptrdiff_t row, const lanes *restrict v,
                                lanes *restrict out, lanes *restrict squares, const ptrdiff_t n) {
    const int64_t begin = all->offsets[row], end = all->offsets[row + 1];
    const int64_t last = all->offsets[all->count] - 1, ahead = n > 16 ? GROUP : 3 * GROUP;
    const int is_cold = squares || (end - begin) * n > 8192; /* or else still in the cache */
    const lanes *others = (const lanes *)all->others;
    double objective = 0;
    for (int64_t j = begin; j < end; j += GROUP) {
        const lanes *y[GROUP], *next[GROUP];
        lanes sums[GROUP];
        float weights[GROUP], pulls[GROUP];
        for (int g = 0; g < GROUP; g++) {
            y[g] = others + all->columns[j + g < end ? j + g : j] * n;
            next[g] = others + all->columns[j + g + ahead < last ? j + g + ahead : last] * n;
            weights[g] = j + g < end ? all->weights[j + g] : 0;
            sums[g] = (lanes){0};
        }
        for (ptrdiff_t k = 0; k < n; k++)
            for (int g = 0; g < GROUP; g++) sums[g] += v[k] * y[g][k];
        for (int g = 0; g < GROUP; g++) {
            float score = sum_lanes(sums + g), target = j + g < end ? all->targets[j + g] : 0;
            pulls[g] = squares ? target - weights[g] * score : weights[g] * score;
            if (squares) objective -= score * (target + pulls[g]);
        }
        for (ptrdiff_t k = 0; k < n; k++) {
            lanes a = y[0][k], b = y[1][k], c = y[2][k], d = y[3][k];
            out[k] += (pulls[0] * a + pulls[1] * b) + (pulls[2] * c + pulls[3] * d);
            if (squares)
                squares[k] += (weights[0] * a * a + weights[1] * b * b) +
                              (weights[2] * c * c + weights[3] * d * d);
            if (is_cold && !(k & 1))
                for (int g = 0; g < GROUP; g++) __builtin_prefetch(next[g] + k);
        }
    }
    return objective;
}

/* Moves x by some steps, and returns its objective there. A row is n times `lanes`. */
MPIPS_INLINE double solve_row(const row_problems *all, ptrdiff_t row, lanes *restrict x, int steps,
                              const ptrdiff_t n) {
    lanes diagonal[n], scale[n], residual[n], direction[n], product[n], scaled[n];
    for (ptrdiff_t k = 0; k < n; k++) {
        diagonal[k] = all->scales[row] * ((const lanes *)all->diagonal)[k] + all->penalties[row];
        scale[k] = diagonal[k];
        residual[k] = -diagonal[k] * x[k];
    }
    double objective = -dot_lanes(residual, x, n);
    objective += visit_pairs(all, row, x, residual, scale, n);
    for (ptrdiff_t k = 0; k < n; k++) {
        scale[k] = 1 / (scale[k] + 1e-12f);
        direction[k] = scale[k] * residual[k];
    }
    float left = dot_lanes(residual, direction, n);
    const float enough = 1e-10f * left + 1e-20f;
    for (int step = 0; step < steps && left > enough; step++) {
        for (ptrdiff_t k = 0; k < n; k++) product[k] = diagonal[k] * direction[k];
        visit_pairs(all, row, direction, product, NULL, n);
        float curvature = dot_lanes(direction, product, n);
        if (!(curvature > 0)) break;
        float length = left / curvature, before = left;
        objective -= length * left;
        for (ptrdiff_t k = 0; k < n; k++) {
            x[k] += length * direction[k];
            residual[k] -= length * product[k];
            scaled[k] = scale[k] * residual[k];
        }
        left = dot_lanes(residual, scaled, n);
        for (ptrdiff_t k = 0; k < n; k++) direction[k] = scaled[k] + left / before * direction[k];
    }
    return objective;
}

/* A constant width unrolls the loops of narrow rows. */
MPIPS_CLONES static double solve_rows(const row_problems *all, float *rows, int steps) {
    double objective = 0;
    for (ptrdiff_t row = 0; row < all->count; row++) {
        lanes *x = (lanes *)(rows + row * all->width);
        switch (all->width / LANES) {
        case 4: objective += solve_row(all, row, x, steps, 4); break;
        case 8: objective += solve_row(all, row, x, steps, 8); break;
        default: objective += solve_row(all, row, x, steps, all->width / LANES);
        }
    }
    return objective;
}

#endif
