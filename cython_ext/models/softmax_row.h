/* One row's softmax loss, and its slopes by the margins. */
#ifndef MPIPS_SOFTMAX_ROW_H
#define MPIPS_SOFTMAX_ROW_H

#include <math.h>

#include "clones.h"
#include "row_math.h"

/* A margin that is not finite makes the loss and all slopes NaN, so that divergence shows. */
MPIPS_CLONES static double softmax_row(const double *restrict margins, ptrdiff_t classes,
                                       ptrdiff_t target, float *restrict slopes) {
    double highest[LANES], top = margins[0];
    for (int lane = 0; lane < LANES; lane++) highest[lane] = top;
    EACH_LANE(classes, highest[lane] = margins[k] > highest[lane] ? margins[k] : highest[lane]);
    for (int lane = 0; lane < LANES; lane++) top = highest[lane] > top ? highest[lane] : top;

    float lanes[LANES] = {0};
    for (ptrdiff_t k = 0; k < classes; k++) slopes[k] = margins[k] - top;
    EACH_LANE(classes, lanes[lane] += slopes[k] = series_exp(slopes[k], 1) + 0 * slopes[k]);
    float sum = sum_of_lanes(lanes), scale = 1 / sum;
    for (ptrdiff_t k = 0; k < classes; k++) slopes[k] *= scale;
    slopes[target] -= 1;
    return log(sum) + (top - margins[target]);
}

#endif
